//! Measures a running job from outside, through the host's `/proc`, which is the current directory.
//!
//! Three things are read. The host's counters are cheap, and say when to look closer. A scan lists
//! the job's processes. A census counts its files and kernel objects, takes as long as the tool makes
//! it take, and so has a thread of its own. `verdict` turns what they found into a decision.

mod alarm;
mod brake;
mod census;
mod cpu;
mod exits;
mod growth;
mod host;
mod memory;
mod network;
mod processes;
mod roll;
mod verdict;
mod watchdog;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::time::ClockId;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub use census::{Folders, tally_scratch};
pub use exits::Exits;
pub use host::Host;
pub use network::Network;
pub use processes::children;
pub use watchdog::{FIRST_LOOK, MeteredJob, Readings, Watchdog};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// How many sessions a job may have. The scheduler can give each the share of a whole program,
/// and the watchdog then gets only as much as one of them.
pub fn most_sessions() -> u64 {
    4 + u64::from(cores())
}

fn cores() -> u32 {
    rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count())
}

/// `None` means that the process has gone.
pub fn pidfd_of(process: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(process.cast_signed())?, PidfdFlags::empty()).ok()
}

/// Reads a file of `/proc` or of a cgroup. `None` means that its process has gone.
pub fn read_at(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<Option<String>> {
    let mut bytes = Vec::with_capacity(4096);
    let file = rustix::fs::openat(folder, path.as_ref(), OFlags::CLOEXEC, Mode::empty());
    // `take` keeps `read_to_end` from asking for a size that these files do not have.
    let read = file
        .map_err(Into::into)
        .and_then(|file| File::from(file).take(u64::MAX).read_to_end(&mut bytes));
    Ok(unless_gone(read)?.map(|_| String::from_utf8_lossy(&bytes).into_owned()))
}

/// As [`read_at`] in `/proc`. A process that has gone has empty files.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    read_at(CWD, path).map(Option::unwrap_or_default)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        other => other.map(Some),
    }
}

/// The number after `key` at the start of a line, or 0.
pub fn field(text: &str, key: &str) -> u64 {
    // Not `lines`, which a process could confuse with a carriage return in its name.
    let rest = text.split('\n').find_map(|line| line.strip_prefix(key));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

/// Runs `work`, and returns the CPU time that it took too.
fn costed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let clock = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Into::into);
    let before = clock();
    (work(), clock().saturating_sub(before))
}
