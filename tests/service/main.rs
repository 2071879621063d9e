//! The library inside a busy, threaded or async service.

#[path = "../support/mod.rs"]
mod support;

mod ahead;
mod api;
mod both_apis;
mod commands;
mod launcher;
mod load;
mod policies;
mod pool;
