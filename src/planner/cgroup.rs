//! Finds a delegated cgroup v2 folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, CWD};
use rustix::io::Errno;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::{BudgetMode, Policy};
use crate::supervisor::cgroup::sweep;
use crate::sys::descriptors::write_at;

const MOUNT: &str = "/sys/fs/cgroup";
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
