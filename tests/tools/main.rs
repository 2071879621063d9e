//! Real tools give the same output as unsandboxed. The commands come from `docs/tools.md`.

#[path = "../support/mod.rs"]
mod support;

mod ahead;
mod desk;
mod explain;
mod fetched;
mod fonts;
mod heavy;
mod recipes;
mod runtimes;
mod setups;
