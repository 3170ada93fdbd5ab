//! Real clients through the real binary. `tests/interop/run` installs them and runs this.

#[path = "../support/mod.rs"]
mod support;

mod alerts;
mod aws;
mod kubernetes;
mod programs;
mod proxmox;
mod sidecar;
mod vsphere;
