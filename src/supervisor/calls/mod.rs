//! Answers the syscalls that the filter hands to the supervisor.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{
    SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO,
    SECCOMP_RET_USER_NOTIF,
};
use rustix::io::Errno;
use syscalls::Sysno::{self, *};

use crate::protocol::filter::NATIVE as ARCHITECTURE;
use crate::protocol::{Filter, Trace};
use crate::sys::seccomp::{Listener, Notification};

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

/// The tool chooses what is traced, so the trace is bounded.
const MAX_TRACED_PATHS: usize = 20_000;
const MAX_TRACED_SYSCALLS: usize = 1_000;

/// Answers one call as `filter` decides it, from its registers alone. `mapping` first hears the
/// size of any shared anonymous mapping, and may refuse it.
pub fn answer(
    listener: &Listener,
    filter: &Filter,
    trace: Option<&mut Trace>,
    mapping: impl FnOnce(u64) -> bool,
) -> Result<(), Errno> {
    let answer = || {
        let call = listener.receive()?;
        let decision = filter.decide(ARCHITECTURE, call.number, call.arguments);
        let errno = match decision & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW => None,
            SECCOMP_RET_USER_NOTIF => (!mapping(call.arguments[1])).then_some(libc::ENOMEM),
            SECCOMP_RET_ERRNO => Some((decision & SECCOMP_RET_DATA).cast_signed()),
            _ => Some(libc::EPERM),
        };
        if let Some(trace) = trace {
            record(trace, &call, errno);
        }
        listener.answer(&call, errno)
    };
    match answer() {
        // The thread was interrupted, and will ask again if it lives.
        Err(Errno::NOENT | Errno::INTR) => Ok(()),
        other => other,
    }
}

fn record(trace: &mut Trace, call: &Notification, errno: Option<i32>) {
    // `ENOTTY` is what an unsandboxed pipe answers too.
    if errno.is_some_and(|errno| errno != 0 && errno != libc::ENOTTY)
        && trace.denied_syscalls.len() < MAX_TRACED_SYSCALLS
    {
        trace.denied_syscalls.insert(call.number);
    }
    let takes_path = TAKES_PATH
        .iter()
        .copied()
        .flatten()
        .find(|(known, _)| known.id().unsigned_abs() == call.number);
    if let Some(&(known, index)) = takes_path
        && trace.paths.len() < MAX_TRACED_PATHS
        && let Some(path) = path_argument(call, index)
    {
        if matches!(known, Sysno::openat)
            && call.arguments[2] as i32 & (libc::O_DIRECTORY | libc::O_PATH) == libc::O_DIRECTORY
        {
            trace.listed.insert(path.clone().into());
        }
        trace.paths.insert(path.into());
    }
}

/// The tool can change this text after it is read, which only makes its own report wrong.
fn path_argument(call: &Notification, index: usize) -> Option<PathBuf> {
    let process = PathBuf::from(call.thread.to_string());
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length =
        File::open(process.join("mem")).ok()?.read_at(&mut bytes, call.arguments[index]).ok()?;
    let path =
        Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_bytes()));
    let base = match (index, call.arguments[0] as i32) {
        _ if path.as_os_str().is_empty() => return None,
        _ if path.is_absolute() => return Some(path.components().collect()),
        (0, _) | (_, libc::AT_FDCWD) => "cwd".into(),
        (_, fd) => format!("fd/{fd}"),
    };
    Some(fs::read_link(process.join(base)).ok()?.join(path).components().collect())
}
