//! Budgets for a job as a whole, enforced from outside it.
//!
//! The watchdog always runs. Where a cgroup is available, the kernel also holds the job to its
//! memory and process budgets, with no overshoot.

mod cpu;
mod memory;
mod processes;
mod storage;
mod watchdog;

pub use watchdog::{FIRST_LOOK, Watchdog};

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use std::os::fd::{AsFd, OwnedFd};

use crate::protocol::Tally;
use crate::tree::{Next, tally};
use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

/// A job with this much memory or disk left is looked at less often.
const FAR_BYTES: u64 = 1 << 30;

/// Reads a file of `/proc` or of a cgroup. `None` means that its process has gone.
pub fn read_at(folder: impl AsFd, path: impl AsRef<Path>) -> io::Result<Option<String>> {
    let mut bytes = Vec::with_capacity(2048);
    let file = rustix::fs::openat(folder, path.as_ref(), OFlags::CLOEXEC, Mode::empty())
        .map_err(io::Error::from);
    // `take` keeps `read_to_end` from asking for a size that these files do not have.
    let read = file.and_then(|file| File::from(file).take(u64::MAX).read_to_end(&mut bytes));
    Ok(unless_gone(read)?.map(|_| String::from_utf8_lossy(&bytes).into_owned()))
}

fn read(path: impl AsRef<Path>) -> io::Result<Option<String>> {
    read_at(rustix::fs::CWD, path)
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
    let clock = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = clock();
    (work(), clock().saturating_sub(before))
}

/// What a job left in its own tmpfs mounts.
pub fn tally_scratch(mounts: &[OwnedFd], file_size: u64) -> io::Result<Tally> {
    let mut total = Tally::default();
    for mount in mounts {
        let mut used = Tally::of_filesystem(&rustix::fs::fstatvfs(mount)?);
        if used.bytes > file_size {
            used.oversized =
                tally(mount.as_fd(), file_size, |_, _, _| Ok(Next::Continue))?.oversized;
        }
        total = total.plus(used);
    }
    Ok(total)
}
