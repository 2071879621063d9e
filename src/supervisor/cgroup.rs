//! A cgroup for each command, in which the kernel enforces its memory and process budgets.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::meter::{field, read_at};
use crate::protocol::retry_under_load;
use crate::protocol::{Limit, Limits};
use crate::sys::descriptors::write_at;
use crate::tree::{FOLDER, random_name};

const PREFIX: &str = "pdfx-job-";
/// Room for init and the namespaces, which are in the group too.
const MEMORY_SLACK: u64 = 2 << 20;
/// `pids.max` takes no more than the kernel can have.
const MOST_PROCESSES: u64 = 1 << 22;
/// Removes the groups of supervisors that were killed. A live one holds a lock on its group.
pub fn sweep(folder: &Path) {
    let groups = fs::read_dir(folder).into_iter().flatten().flatten();
    for group in
        groups.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
    {
        if let Ok(_claim) = claim(CWD, &group.path()) {
            let _ = fs::remove_dir(group.path());
        }
    }
}

fn claim(parent: BorrowedFd<'_>, name: &Path) -> Result<OwnedFd, Errno> {
    let folder = rustix::fs::openat(parent, name, FOLDER, Mode::empty())?;
    rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
    rustix::fs::statat(parent, name, AtFlags::empty()).map(|_| folder)
}

/// One command's group. Drop it after its processes are dead.
pub struct Group {
    parent: OwnedFd,
    name: String,
    folder: OwnedFd,
    /// Spent on set-up.
    cpu_before: Duration,
}

impl Group {
    pub fn create(parent: &Path) -> Result<Self, Errno> {
        let parent = rustix::fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (folder, name) = retry_under_load(|| {
            let name = format!("{PREFIX}{}", random_name()?);
            rustix::fs::mkdirat(&parent, &name, Mode::from_raw_mode(0o755))?;
            // A sweep may come between these two steps.
            let claimed = claim(parent.as_fd(), name.as_ref());
            Ok((
                claimed
                    .map_err(|errno| if errno == Errno::NOENT { Errno::AGAIN } else { errno })?,
                name,
            ))
        })?;
        Ok(Self { parent, name, folder, cpu_before: Duration::ZERO })
    }

    pub fn begin(&mut self, limits: &Limits) -> io::Result<()> {
        self.cpu_before = self.cpu()?;
        let or_max =
            |value: u64, most: u64| if value < most { value.to_string() } else { "max".into() };
        write_at(
            &self.folder,
            "memory.max",
            &or_max(limits.memory.saturating_add(MEMORY_SLACK), 1 << 63),
        )?;
        write_at(
            &self.folder,
            "pids.max",
            &or_max(limits.processes.saturating_add(1), MOST_PROCESSES),
        )?;
        match write_at(&self.folder, "memory.swap.max", "0") {
            // The kernel was built without swap, or does not account for it.
            Err(Errno::NOENT) => Ok(()),
            written => Ok(written?),
        }
    }

    fn counter(&self, file: &str, key: &str) -> io::Result<u64> {
        Ok(field(&read_at(self, file)?.ok_or(Errno::NOENT)?, key))
    }

    pub fn cpu(&self) -> io::Result<Duration> {
        Ok(Duration::from_micros(self.counter("cpu.stat", "usage_usec ")?)
            .saturating_sub(self.cpu_before))
    }

    /// The limit that the job has reached. `memory` may be that of a cgroup
    /// around this one, which shows only as a kill.
    pub fn crossed(&self, limits: &Limits) -> io::Result<Option<Limit>> {
        Ok(match () {
            () if self.ran_out_of_memory()? || self.counter("memory.events", "oom_kill ")? > 0 => {
                Some(Limit::Memory)
            }
            () if self.counter("pids.events", "max ")? > 0 => Some(Limit::Processes),
            () if self.cpu()? > limits.cpu_time => Some(Limit::CpuTime),
            () => None,
        })
    }

    /// Whether it has reached its own limit.
    pub fn ran_out_of_memory(&self) -> io::Result<bool> {
        Ok(self.counter("memory.events", "oom ")? > 0)
    }
}

impl AsFd for Group {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // If this fails, a later sandbox sweeps it.
        let _ = rustix::fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
    }
}
