//! From a [`Policy`](crate::Policy) to a [`Plan`]. This reads the host and changes nothing.
#![allow(missing_docs, reason = "public only through `internal`")]

mod blueprint;
pub mod bpf;
mod describe;
pub mod elf;
mod environment;
pub mod filter;
mod home;
mod host_files;
mod host_mounts;
mod identity;
pub mod landlock;
pub mod ld_cache;
pub mod libraries;
mod own_mounts;
mod prefix;
mod program;
pub mod shebang;
pub mod syscalls;
mod system_view;
mod view;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use blueprint::Blueprint;
pub use bpf::{Filter, Instruction};
pub use environment::Environment;
pub use host_files::HostFiles;
pub use identity::{IdMap, Mapping};
pub use own_mounts::{TMPFS_INODE_BYTES, TMPFS_SLACK};
pub use program::Program;
pub use view::{FileView, part_within};

/// Where the tool sees its workspace.
pub const WORK: &str = "/work";
/// The tool's home folder, which lasts for one command.
pub const HOME: &str = "/tmp/home";
/// The job's own tmpfs mounts, which count as memory.
pub const SCRATCH: [&str; 2] = ["/tmp", "/dev/shm"];

/// Everything that the jail does, decided in advance. The user, mount and PID namespaces are not
/// in it, because they are not optional.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    pub ids: IdMap,
    pub shared: SharedNamespaces,
    pub hostname: Option<OsString>,
    /// Bring `lo` up in the new network namespace.
    pub loopback: bool,
    /// Values for files of `/proc`, written by init once it is in its namespaces.
    pub proc_settings: Vec<(String, String)>,
    /// Applied in order to an empty tmpfs, which then becomes the root.
    pub mounts: Vec<Mount>,
    /// Files of the new root on which init holds a shared lock.
    pub locks: Vec<OsString>,
    /// Folders whose contents init reports at the end.
    pub scratch: Vec<OsString>,
    /// Folders to start in: the first that can be entered.
    pub directories: Vec<OsString>,
    pub session: Session,
    pub umask: u32,
    pub rlimits: Vec<Rlimit>,
    pub landlock: Option<landlock::Rules>,
    pub filters: Vec<Filter>,
}

/// The end of a plan, which takes a look at the host's files. The jail's namespaces are made
/// meanwhile.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostPart {
    pub mounts: Vec<Mount>,
    pub grants: Vec<(OsString, landlock::Grant)>,
}

impl Plan {
    pub fn completed_by(&self, part: HostPart) -> Self {
        let mut plan = self.clone();
        plan.mounts.extend(part.mounts);
        if let Some(rules) = &mut plan.landlock {
            rules.grants.extend(part.grants);
        }
        plan
    }

    /// The size at which the kernel stops a file from growing.
    pub fn file_size_limit(&self) -> u64 {
        let limit = self.rlimits.iter().find(|limit| matches!(limit.resource, Resource::FileSize));
        limit.map_or(u64::MAX, |limit| limit.value)
    }
}

/// Whose terminal session the tool is in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Session {
    #[default]
    Own,
    /// A new one too, but the tool is no leader, and so can still call `setsid`.
    Inits,
    Callers,
}

/// The host's namespaces that the job stays in. By default, none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedNamespaces {
    pub network: bool,
    pub ipc: bool,
    pub uts: bool,
    pub cgroup: bool,
}

/// One change to the new root. Missing parents of `path` are created, and a link at its end is
/// not a place to mount on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub path: OsString,
    pub kind: MountKind,
    /// The mode of the parents that are created.
    pub parent_mode: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    Directory {
        mode: u32,
    },
    File {
        mode: u32,
        contents: Vec<u8>,
    },
    Symlink {
        target: OsString,
    },
    /// A path of the host, with the mounts below it. An `optional` one may be missing.
    /// `source` has its links resolved: a `..` that reached `/` would go on in the new root.
    Bind {
        source: OsString,
        access: Access,
        optional: bool,
    },
    /// A bind that fails unless `source` is still the file with this device and inode number.
    BindSame {
        source: OsString,
        access: Access,
        identity: (u64, u64),
    },
    /// A file with these contents, mounted over `path`.
    BindData {
        mode: u32,
        contents: Vec<u8>,
        access: Access,
    },
    /// The job's workspace.
    Workspace,
    Tmpfs {
        mode: u32,
        bytes: Option<u64>,
        inodes: Option<u64>,
        executable: bool,
    },
    /// A procfs for the new PID namespace. An `optional` one may be refused by the kernel.
    Proc {
        writable: bool,
        optional: bool,
    },
    /// Makes an existing file read as empty. A missing one is fine.
    Blank,
    /// Makes an existing path read-only by binding it to itself. A missing one is fine.
    Protect,
    Devpts,
    Mqueue,
    /// Makes the mount at `path` read-only and without devices, but not those below it.
    Seal,
    Chmod {
        mode: u32,
    },
}

/// What a bind allows. None honours setuid bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    Writable,
    /// Devices can be used, but their files cannot be changed.
    Device,
    WritableWithDevices,
}

impl Mount {
    pub fn new(path: impl Into<OsString>, kind: MountKind) -> Self {
        Self { path: path.into(), kind, parent_mode: 0o755 }
    }
}

/// A resource limit, soft and hard. It is lowered to the inherited hard limit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Rlimit {
    pub resource: Resource,
    pub value: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Resource {
    CpuSeconds,
    FileSize,
    OpenFiles,
    Processes,
    Core,
    Nice,
    RealTimePriority,
}
