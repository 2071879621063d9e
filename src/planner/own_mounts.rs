//! The parts of the root that do not come from the host's files.

use super::{Access, HOME, IdMap, Mount, MountKind, SCRATCH, WORK};
use crate::policy::{Policy, ProcMode};

/// A tmpfs is this much larger than its budget, so that a crossing can be seen.
pub const TMPFS_SLACK: u64 = 1 << 20;
/// What the kernel spends on one tmpfs entry, at most.
pub const TMPFS_INODE_BYTES: u64 = 1024;

/// The devices that every job gets.
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Files of a fresh `/proc` that still speak of the host or of other jobs.
#[rustfmt::skip]
const BLANK_IN_PROC: &[&str] = &[
    "/proc/cmdline", "/proc/bootconfig", "/proc/keys", "/proc/key-users",
];

/// Files of `/proc` that only the host's uid 0 can read.
#[rustfmt::skip]
const ROOT_ONLY_IN_PROC: &[&str] = &[
    "/proc/timer_list", "/proc/vmallocinfo", "/proc/slabinfo", "/proc/pagetypeinfo",
    "/proc/kpageflags", "/proc/kpagecount", "/proc/kpagecgroup", "/proc/allocinfo",
];

/// The parts of the root that are made for the job.
pub fn own(policy: &Policy, ids: &IdMap) -> Vec<Mount> {
    let uid = ids.uid.inside;
    let mut mounts = vec![Mount::new(WORK, MountKind::Workspace)];
    mounts.extend(DEVICES.iter().map(|path| {
        Mount::new(
            path,
            MountKind::Bind { source: path.into(), access: Access::Device, optional: false },
        )
    }));
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        let target = format!("/proc/self/fd{target}").into();
        mounts.push(Mount::new(format!("/dev/{name}"), MountKind::Symlink { target }));
    }
    let bytes = policy.memory.checked_add(TMPFS_SLACK);
    let inodes = bytes.map(|bytes| bytes / TMPFS_INODE_BYTES);
    let scratch = MountKind::Tmpfs { mode: 0o1777, bytes, inodes, executable: false };
    mounts.extend(SCRATCH.map(|path| Mount::new(path, scratch.clone())));
    mounts.push(Mount::new(HOME, MountKind::Directory { mode: 0o700 }));
    if policy.proc != ProcMode::Off {
        let optional = policy.proc == ProcMode::Auto;
        mounts.push(Mount::new("/proc", MountKind::Proc { writable: false, optional }));
        // uid 0 of a one-id namespace may be the host's in disguise.
        let root_only = if uid == 0 { ROOT_ONLY_IN_PROC } else { &[] };
        mounts.extend(
            BLANK_IN_PROC.iter().chain(root_only).map(|path| Mount::new(path, MountKind::Blank)),
        );
    }
    mounts
}
