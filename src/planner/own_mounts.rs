//! The parts of the root that do not come from the host's files.

use std::path::{Path, PathBuf};

use super::{Access, HOME, IdMap, Mount, MountKind, SCRATCH, WORK};
use crate::policy::{Policy, ProcMode};
use crate::protocol::{TMPFS_INODE_BYTES, TMPFS_SLACK};

/// A smaller tmpfs could run full and be emptied between two of the watchdog's looks. A tool that
/// ignores the failed write would then exit 0 with half an output.
const SMALLEST_SCRATCH: u64 = 64 << 20;

/// The devices that every job gets.
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Files of a fresh `/proc` that still speak of the host or of other jobs.
#[rustfmt::skip]
const BLANK_IN_PROC: &[&str] = &[
    "/proc/cmdline", "/proc/bootconfig", "/proc/keys", "/proc/key-users", "/proc/interrupts",
    "/proc/sys/kernel/random/boot_id",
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
    let mut mounts = vec![Mount::new(WORK, MountKind::Workspace { executable: policy.allow_exec })];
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
    let bytes = policy.memory.max(SMALLEST_SCRATCH).checked_add(TMPFS_SLACK);
    let inodes = bytes.map(|bytes| bytes / TMPFS_INODE_BYTES);
    let scratch = |executable| MountKind::Tmpfs { mode: 0o1777, bytes, inodes, executable };
    mounts.extend([
        Mount::new(SCRATCH[0], scratch(policy.allow_exec)),
        Mount::new(SCRATCH[1], scratch(false)),
    ]);
    mounts.push(Mount::new(HOME, MountKind::Directory { mode: 0o700 }));
    if policy.proc != ProcMode::Off {
        let optional = policy.proc == ProcMode::Auto;
        mounts.push(Mount::new("/proc", MountKind::Proc { writable: false, optional }));
        // Tools size their heaps and caches by it, so it gives the budget.
        mounts.push(Mount::new(
            "/proc/meminfo",
            MountKind::Filled { source: "dev/shm/meminfo".into() },
        ));
        // uid 0 of a one-id namespace may be the host's in disguise.
        let root_only = if uid == 0 { ROOT_ONLY_IN_PROC } else { &[] };
        mounts.extend(
            BLANK_IN_PROC.iter().chain(root_only).map(|path| Mount::new(path, MountKind::Blank)),
        );
    }
    mounts
}

/// Takes from a plan's mounts the read-only root that jobs can share, and leaves what each job adds
/// to its copy. `None` if a path of the host lies in a job's own folder, or the other way round.
pub fn split_off_root(mounts: &mut Vec<Mount>) -> Option<Vec<Mount>> {
    let rebound = mounts.iter().filter(|mount| matches!(mount.kind, MountKind::Rebind { .. }));
    let mut places = Vec::from([WORK, "/proc", SCRATCH[0], SCRATCH[1]].map(PathBuf::from));
    places.extend(rebound.map(|mount| PathBuf::from(&mount.path)));
    places.sort();
    places.dedup_by(|below, above| below.starts_with(above));
    let is_own =
        |mount: &Mount| places.iter().any(|place| Path::new(&mount.path).starts_with(place));
    let holds_place = |mount: &Mount| places.iter().any(|place| place.starts_with(&mount.path));
    let is_in_the_way = |mount: &Mount| match mount.kind {
        MountKind::Bind { .. } | MountKind::BindSame { .. } => is_own(mount) || holds_place(mount),
        MountKind::Tmpfs { .. } => !is_own(mount) && holds_place(mount),
        _ => false,
    };
    if mounts.iter().any(is_in_the_way) {
        return None;
    }
    let folder = |place| Mount::new(place, MountKind::Directory { mode: 0o755 });
    let mut root = Vec::from_iter(places.iter().map(folder));
    // The kernel mounts a procfs only where there is one already. The job's tmpfs covers this one.
    let proc = mounts.iter().find(|mount| matches!(mount.kind, MountKind::Proc { .. }));
    root.extend(proc.map(|proc| Mount::new(SCRATCH[1], proc.kind.clone())));
    root.extend(mounts.extract_if(.., |mount| !is_own(mount)));
    Some(root)
}
