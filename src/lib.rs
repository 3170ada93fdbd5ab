//! A reverse proxy that gives each whole infrastructure operation one deadline, and ends it with
//! an error that the client shows. `docs/architecture.md` follows a request through these modules.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod admin;
pub mod cli;
pub mod clock;
pub mod config;
pub mod dialect;
pub mod engine;
pub mod identity;
pub mod proxy;
pub mod state;
pub mod store;
pub mod telemetry;
pub mod tls;
