//! A Linux sandbox for running document tools on files that strangers upload.
//!
//! Assume that the file takes over the tool. The tool then reaches nothing but its own job folder:
//! no application source, secrets, other jobs or network, and no more time, memory or disk than its
//! budget. No code path runs a tool unsandboxed.
//!
//! ```
//! use std::time::Duration;
//! use pdfx_sandbox::Sandbox;
//!
//! # let bytes = b"%PDF-1.4";
//! let sandbox = Sandbox::builder().timeout(Duration::from_secs(30)).build()?;
//! let mut job = sandbox.job()?;
//! let input = job.add_input("upload.pdf", &bytes)?;
//! // Any tool goes here, such as pdftotext.
//! let outcome = job.command("cp").arg(&input).arg("out.txt").run()?;
//! outcome.ensure_success()?;
//! let text = job.read_output("out.txt")?;
//! job.cleanup()?;
//! # assert_eq!(text, bytes);
//! # Ok::<(), pdfx_sandbox::Error>(())
//! ```
//!
//! An [`Error`] means that the sandbox failed. Whatever the tool did is an [`Outcome`].
//!
//! Building a [`Sandbox`] starts a small launcher, by running this program's own executable again.
//! A constructor in this crate takes that process over before `main`, so there is nothing to
//! install or call. From a `cdylib`, use [`SandboxBuilder::helper`].

#![warn(missing_docs)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!(
    "pdfx-sandbox runs only on Linux, on x86_64 or aarch64: it is built on Linux namespaces"
);

#[cfg(target_os = "linux")]
mod error;
#[cfg(target_os = "linux")]
mod explain;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_os = "linux")]
mod jail;
#[cfg(target_os = "linux")]
mod job;
#[cfg(target_os = "linux")]
mod planner;
#[cfg(target_os = "linux")]
mod policy;
#[cfg(target_os = "linux")]
mod protocol;
#[cfg(target_os = "linux")]
mod supervisor;
#[cfg(target_os = "linux")]
mod sys;
#[cfg(target_os = "linux")]
mod tree;
#[cfg(target_os = "linux")]
mod workspace;

#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod internal;
#[cfg(all(target_os = "linux", feature = "cli"))]
#[doc(hidden)]
pub mod task;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod testing;
#[cfg(all(target_os = "linux", feature = "tokio"))]
pub mod tokio;

#[cfg(target_os = "linux")]
pub use self::{
    error::{Error, ErrorKind, Result, Status},
    explain::{Explanation, Finding},
    job::{Budgets, Child, Command, Job, Outcome, Protections, Sandbox, SandboxBuilder},
    job::{Check, HostReport},
    job::{Denial, Stdio, Stopper, Usage},
    policy::{BudgetMode, LandlockMode, Limit, Limits, Policy, ProcMode, User, View},
    protocol::Step,
    workspace::{Delivered, Delivery, OutputFile, Replace, Wanted},
};

/// A process that is marked as a launcher, or as the probe of a check, does not come back from this.
#[cfg(target_os = "linux")]
fn before_main() {
    use supervisor::launcher::{LAUNCHER_ROLE, MARKER, PROBE_ROLE, serve};
    const REFUSED: i32 = 125;
    let Some(role) = std::env::var_os(MARKER) else { return };
    sys::process::run_and_exit(|process| match role.to_str() {
        _ if sys::entry::is_secure_exec() => REFUSED,
        Some(LAUNCHER_ROLE) => serve(process).map_or(REFUSED, |()| 0),
        Some(PROBE_ROLE) => host::probe::probe(),
        _ => REFUSED,
    })
}

/// No lock here guards a state that a panic could leave half changed.
#[cfg(target_os = "linux")]
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
