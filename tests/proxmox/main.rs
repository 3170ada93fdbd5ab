//! The real binary in front of a simulated Proxmox, seen from outside.

#[path = "../support/mod.rs"]
mod support;

mod budgets;
mod callers;
mod calls;
mod data_path;
mod faults;
mod mutations;
mod named;
mod other_waits;
mod streams;
mod stuck_shutdown;
mod tasks;
mod telemetry;
mod truth;
