//! The CONNECT listener, and the EC2 and Azure dialects behind it, through the real binary.

#[path = "../support/mod.rs"]
mod support;

mod azure;
mod corporate;
mod destinations;
mod ec2;
mod lifecycle;
mod rig;
mod runs;
mod servers;
