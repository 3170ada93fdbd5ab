//! What an operator relies on, through the real binary: reloads, restarts, visibility and limits.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod broken_bodies;
mod certificates;
mod config_forms;
mod connections;
mod crashes;
mod drain;
mod failover;
mod limits;
mod live_budgets;
mod observe;
mod reload;
mod restart;
mod rig;
mod schemas;
mod secrets;
mod store;
