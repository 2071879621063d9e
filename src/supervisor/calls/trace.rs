//! For `explain`: the paths that a tool asks for.

use std::fs;
use std::path::PathBuf;

use syscalls::Sysno::{self, *};

use super::path_in_memory;
use crate::protocol::Trace;
use crate::sys::seccomp::Notification;

/// The tool chooses what is traced, so the trace is bounded.
const MAX_PATHS: usize = 20_000;

/// The calls that `explain` watches, each with the index of its path argument.
#[rustfmt::skip]
pub const TAKES_PATH: &[&[(Sysno, usize)]] = &[
    &[(openat, 1), (statx, 1), (faccessat, 1), (faccessat2, 1), (readlinkat, 1), (execveat, 1),
      (execve, 0), (chdir, 0), (statfs, 0)],
    #[cfg(target_arch = "x86_64")]
    &[(newfstatat, 1), (open, 0), (stat, 0), (lstat, 0), (access, 0), (readlink, 0)],
    #[cfg(target_arch = "aarch64")]
    &[(fstatat, 1)],
];

pub fn record(trace: &mut Trace, call: &Notification) {
    let takes_path = TAKES_PATH
        .iter()
        .copied()
        .flatten()
        .find(|(known, _)| known.id().unsigned_abs() == call.number);
    if let Some(&(known, index)) = takes_path
        && trace.paths.len() < MAX_PATHS
        && let Some(path) = absolute_path(call, index)
    {
        if known == openat
            && call.arguments[2] as i32 & (libc::O_DIRECTORY | libc::O_PATH) == libc::O_DIRECTORY
        {
            trace.listed.insert(path.clone().into());
        }
        trace.paths.insert(path.into());
    }
}

fn absolute_path(call: &Notification, index: usize) -> Option<PathBuf> {
    let path = path_in_memory::<{ libc::PATH_MAX as usize }>(call, index)?;
    let base = match (index, call.arguments[0] as i32) {
        _ if path.as_os_str().is_empty() => return None,
        _ if path.is_absolute() => return Some(path.components().collect()),
        (0, _) | (_, libc::AT_FDCWD) => "cwd".into(),
        (_, fd) => format!("fd/{fd}"),
    };
    Some(fs::read_link(format!("{}/{base}", call.thread)).ok()?.join(path).components().collect())
}
