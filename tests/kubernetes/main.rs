//! The real binary in front of a simulated apiserver, seen from outside.

#[path = "../support/mod.rs"]
mod support;

mod credentials;
mod harvester;
mod helm;
mod http2;
mod inference;
mod kubectl;
mod lending;
mod rig;
mod runs;
mod streams;
mod terraform;
mod watches;
