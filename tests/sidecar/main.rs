//! `deadlined run` and `deadlined env`, through the binary.

#[path = "../support/mod.rs"]
mod support;

mod command;
mod discovery;
mod env;
mod files;
mod job;
mod kubeconfigs;
mod signals;
mod summary;
mod total;
mod trust;
mod tunnels;
