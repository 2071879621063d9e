//! Finds a delegated cgroup v2 folder, and the memory limit around the caller.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, CWD};
use rustix::io::Errno;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::units::{Size, Unit};
use crate::policy::{BudgetMode, Policy};
use crate::supervisor::cgroup::sweep;
use crate::sys::descriptors::write_at;

const MOUNT: &str = "/sys/fs/cgroup";
/// Where a server moves itself, to leave room for jobs beside it.
pub const SERVER_GROUP: &str = "pdfx-server";
const CGROUP2_MAGIC: u64 = 0x6367_7270;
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

fn own_group() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(MOUNT).join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// Root can write any group, so for root it takes systemd's mark.
fn is_delegated(folder: &Path) -> bool {
    // A user owns the slices of their own systemd, which alone may make groups in them.
    if folder.extension().is_some_and(|kind| kind == "slice") {
        return false;
    }
    let is_marked = |name| rustix::fs::getxattr(folder, name, &mut [0u8; 8]).is_ok();
    match rustix::process::geteuid().as_raw() {
        0 => is_marked("user.delegate") || is_marked("trusted.delegate"),
        uid => folder.metadata().is_ok_and(|folder| folder.uid() == uid),
    }
}

/// The caller's own group, if jobs could use it once the caller has moved to a subgroup.
pub fn divisible() -> Option<PathBuf> {
    let own = own_group().filter(|_| delegated_to_caller().is_none())?;
    // The machine's real root has no limits, so this one is a container's.
    let is_containers = own == Path::new(MOUNT) && own.join("memory.max").exists();
    let is_usable = lists_controllers(&own, "cgroup.controllers") && is_writable(&own).is_ok();
    (is_usable && (is_containers || is_delegated(&own))).then_some(own)
}

/// The parent of the caller's own group, if that was delegated to it. It is not used if
/// the caller has limits of its own, from which jobs would then escape.
fn delegated_to_caller() -> Option<PathBuf> {
    let own = own_group()?;
    let parent = own.parent().filter(|parent| parent.starts_with(MOUNT))?;
    let is_delegated = own.ends_with(SERVER_GROUP) || is_delegated(parent);
    let is_unlimited = OWN_LIMITS.iter().all(|file| match fs::read_to_string(own.join(file)) {
        Ok(limit) => limit.starts_with("max"),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    });
    (is_delegated && is_unlimited && prepare(parent).is_ok()).then(|| parent.into())
}

/// The lowest limit of this process's cgroup and those above it, in version 1 or 2.
///
/// A container may see its own group at the top of the mount, where the search ends in any case.
pub fn memory_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let places =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", group) => Some(("/sys/fs/cgroup", group, "memory.max")),
            ("memory", group) => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = places.flat_map(|(mount, group, file)| {
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.map(move |group| Path::new(mount).join(group).join(file))
    });
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    // Version 1 writes "no limit" as a number just below 2^63.
    limits.filter(|limit| *limit < 1 << 62).min()
}

pub const SHORTFALL_HINT: &str = "lower --jobs or --memory, or raise the limit: out of memory, \
     the kernel may kill a job that kept to its budget, and Kubernetes kills the whole container";

/// Says so if `jobs` that each use `budget` would not fit in [`memory_limit`].
pub fn memory_shortfall(jobs: usize, budget: u64) -> Option<String> {
    let limit = memory_limit().filter(|limit| budget.saturating_mul(jobs as u64) > *limit)?;
    let (budget, limit) = (Size::format(budget), Size::format(limit));
    Some(format!("jobs may use {jobs} x {budget} of memory, and this cgroup is limited to {limit}"))
}
