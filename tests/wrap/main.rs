//! `wrap` and `shim`, alone and through a server.

mod guards;
#[allow(dead_code, reason = "the server's own tests use the rest")]
#[path = "../server/harness.rs"]
mod harness;
mod lines;
mod property;
mod shims;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod tools;
