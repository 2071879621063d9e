//! The public API: a [`Sandbox`] makes [`Job`]s, which run [`Command`]s.

mod ahead;
mod backend;
mod builder;
mod check;
mod child;
mod command;
mod connection;
mod denial;
mod files;
mod held;
mod inlet;
#[allow(clippy::module_inception, reason = "the folder and its central type share a name")]
mod job;
mod outcome;
mod outlet;
mod plans;
mod pool;
mod queue;
mod running;
mod sandbox;
mod start;
mod stdin_file;
mod stdio;
mod verdict;

pub use builder::SandboxBuilder;
pub use check::{Check, HostReport};
pub use child::Child;
pub use command::{Command, Layout};
pub use denial::Denial;
pub use job::{Job, Stopper};
pub use outcome::{Budgets, Outcome, Protections, Usage};
pub use sandbox::Sandbox;
pub use stdio::Stdio;
#[cfg(feature = "tokio")]
pub(crate) use {
    job::JobState,
    running::{Progress, Running},
};
