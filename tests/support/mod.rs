//! What the black-box tests share: the binary under test, a client, and simulated upstreams.

// Each test target uses a different part.
#![allow(dead_code)]

pub mod check;
pub mod client;
pub mod farm;
pub mod kube;
pub mod proxy;
pub mod pve;
pub mod replay;
pub mod rig;
pub mod sidecar;
pub mod tunnel;
pub mod wire;
