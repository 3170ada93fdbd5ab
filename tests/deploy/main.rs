//! The unit, the package, the image and each way to install. `tests/deploy/run` prepares and runs
//! this.

#[path = "../support/mod.rs"]
mod support;

mod activation;
mod containers;
mod install;
mod job;
mod package;
mod programs;
mod recipes;
mod unit;
