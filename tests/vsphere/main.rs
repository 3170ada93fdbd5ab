//! The real binary between recorded clients and a vCenter that gives their recorded replies.

#[path = "../support/mod.rs"]
mod support;

mod capture;
mod rig;

mod customization;
mod json;
mod rest;
mod tasks;
mod transport;
