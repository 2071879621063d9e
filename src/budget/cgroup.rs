//! The cgroup v2 back end: finding a delegated folder, and a group in it for each command.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{Access, CWD, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::{field, read};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::jail::namespaces::write_at;
use crate::policy::{BudgetMode, Limit, Limits, Policy};

const MOUNT: &str = "/sys/fs/cgroup";
const CGROUP2_MAGIC: u64 = 0x6367_7270;
const PREFIX: &str = "pdfx-job-";
/// Room for init and the namespaces, which are in the group too.
const MEMORY_SLACK: u64 = 2 << 20;
/// `pids.max` takes no more than the kernel can have.
const MOST_PROCESSES: u64 = 1 << 22;
/// Each reads `max` when it sets no limit.
const OWN_LIMITS: [&str; 4] = ["memory.max", "memory.high", "pids.max", "cpu.max"];
pub const DELEGATION_HINT: &str = "pass --cgroup a cgroup v2 folder that this user can write, that holds no process itself, \
     and that shares such a parent with the caller; with systemd, set Delegate=yes and DelegateSubgroup=main";

/// The folder in which jobs get their groups, if there is one.
pub fn choose(policy: &Policy) -> Result<Option<PathBuf>> {
    let folder = match &policy.cgroup {
        Some(given) => {
            prepare(given)
                .cannot_at(ErrorKind::CgroupUnavailable, "use the cgroup", given)
                .map_err(|error| error.with_hint(DELEGATION_HINT))?;
            Some(given.clone())
        }
        None => delegated_to_caller(),
    };
    if folder.is_none() && policy.budgets == BudgetMode::Require {
        let message =
            "kernel-enforced budgets are required, and no delegated cgroup v2 folder is available";
        return Err(Error::new(ErrorKind::CgroupUnavailable, message).with_hint(DELEGATION_HINT));
    }
    folder.as_deref().inspect(|folder| sweep(folder));
    Ok(folder)
}

fn lists_controllers(folder: &Path, file: &str) -> bool {
    let list = fs::read_to_string(folder.join(file)).unwrap_or_default();
    ["memory", "pids"].iter().all(|needed| list.split_whitespace().any(|name| name == *needed))
}

fn is_writable(folder: &Path) -> io::Result<()> {
    [folder.into(), folder.join("cgroup.procs")]
        .iter()
        .try_for_each(|path: &PathBuf| Ok(rustix::fs::access(path, Access::WRITE_OK)?))
}

fn prepare(folder: &Path) -> io::Result<()> {
    if rustix::fs::statfs(folder)?.f_type as u64 != CGROUP2_MAGIC {
        return Err(io::Error::other("it is not in a cgroup v2 filesystem"));
    }
    if !lists_controllers(folder, "cgroup.controllers") {
        return Err(io::Error::other("it lacks the memory and pids controllers"));
    }
    is_writable(folder)?;
    if !lists_controllers(folder, "cgroup.subtree_control") {
        match write_at(CWD, folder.join("cgroup.subtree_control"), "+memory +pids") {
            Err(Errno::BUSY) => return Err(io::Error::other("it holds processes itself")),
            enabled => enabled?,
        }
    }
    Ok(())
}

/// The parent of the caller's own group, if that was delegated to it. It is not used if
/// the caller has limits of its own, from which jobs would then escape.
fn delegated_to_caller() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(MOUNT).join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    // A user owns the slices of their own systemd, which alone may make groups in them.
    let is_slice = |folder: &Path| folder.extension().is_some_and(|kind| kind == "slice");
    let parent = own.parent().filter(|parent| parent.starts_with(MOUNT) && !is_slice(parent))?;
    let is_marked = |name| rustix::fs::getxattr(parent, name, &mut [0u8; 8]).is_ok();
    let is_delegated = match rustix::process::geteuid().as_raw() {
        0 => is_marked("user.delegate") || is_marked("trusted.delegate"),
        uid => parent.metadata().ok()?.uid() == uid,
    };
    let is_unlimited = OWN_LIMITS.iter().all(|file| match fs::read_to_string(own.join(file)) {
        Ok(limit) => limit.starts_with("max"),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    });
    (is_delegated && is_unlimited && prepare(parent).is_ok()).then(|| parent.into())
}

/// Removes the groups of supervisors that were killed. A live one holds a lock on its group.
fn sweep(folder: &Path) {
    let groups = fs::read_dir(folder).into_iter().flatten().flatten();
    for group in
        groups.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
    {
        if let Ok(_claim) = claim(&group.path()) {
            let _ = fs::remove_dir(group.path());
        }
    }
}

fn claim(group: &Path) -> Result<OwnedFd, Errno> {
    let folder = rustix::fs::open(group, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::flock(&folder, FlockOperation::NonBlockingLockExclusive)?;
    rustix::fs::access(group, Access::EXISTS).map(|()| folder)
}

/// One command's group. Drop it after its processes are dead.
pub struct Group {
    path: PathBuf,
    folder: OwnedFd,
}

impl Group {
    pub fn create(parent: &Path, limits: &Limits) -> Result<Self, Errno> {
        let group = crate::jail::namespaces::retry_under_load(|| {
            let path = parent.join(format!("{PREFIX}{}", crate::workspace::random_name()?));
            rustix::fs::mkdir(&path, Mode::from_raw_mode(0o755))?;
            // A sweep may come between these two steps.
            let folder = claim(&path)
                .map_err(|errno| if errno == Errno::NOENT { Errno::AGAIN } else { errno })?;
            Ok(Self { path, folder })
        })?;
        let or_max =
            |value: u64, most: u64| if value < most { value.to_string() } else { "max".into() };
        write_at(
            &group.folder,
            "memory.max",
            &or_max(limits.memory.saturating_add(MEMORY_SLACK), 1 << 63),
        )?;
        write_at(
            &group.folder,
            "pids.max",
            &or_max(limits.processes.saturating_add(1), MOST_PROCESSES),
        )?;
        match write_at(&group.folder, "memory.swap.max", "0") {
            // The kernel was built without swap, or does not account for it.
            Ok(()) | Err(Errno::NOENT) => Ok(group),
            Err(errno) => Err(errno),
        }
    }

    fn counter(&self, file: &str, key: &str) -> io::Result<u64> {
        Ok(field(&read(self.path.join(file))?.ok_or(Errno::NOENT)?, key))
    }

    pub fn cpu(&self) -> io::Result<Duration> {
        self.counter("cpu.stat", "usage_usec ").map(Duration::from_micros)
    }

    /// The limit at which the kernel has refused the job something.
    pub fn refusal(&self) -> io::Result<Option<Limit>> {
        Ok(match () {
            () if self.counter("memory.events", "oom ")? > 0 => Some(Limit::Memory),
            () if self.counter("pids.events", "max ")? > 0 => Some(Limit::Processes),
            () => None,
        })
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
        let _ = fs::remove_dir(&self.path);
    }
}
