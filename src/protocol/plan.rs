//! What a jail is to build.

use std::ffi::OsString;

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::{Filter, Rlimit};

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
    /// Applied in order to an empty tmpfs, which then becomes the root, or to a prebuilt root.
    pub mounts: Vec<Mount>,
    /// Mounts that the supervisor is given, to count what they hold.
    pub scratch: Vec<OsString>,
    pub session: Session,
    /// The length of the tool's turns on a core, if not the caller's.
    pub turn: Option<std::time::Duration>,
    pub umask: u32,
    /// Those that are the same for every command.
    pub rlimits: Vec<Rlimit>,
    pub landlock: Option<Rules>,
    pub filter: Option<Filter>,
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
    /// A file whose contents are these bytes of the jail's data descriptor.
    Copy {
        mode: u32,
        range: std::ops::Range<u64>,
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
    /// The job's workspace.
    Workspace {
        executable: bool,
    },
    /// A folder of the workspace, mounted again. `source` is its path in the new root.
    Rebind {
        source: OsString,
    },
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
    /// As `Blank`, with a file that the supervisor is given to fill. It is made at `source`, a path
    /// from the root that no tool has been able to change, and then unlinked.
    Filled {
        source: OsString,
    },
    /// Makes the mount at `path` read-only and without devices, but not those below it.
    Seal,
    Bwrap(BwrapMount),
}

/// Changes that only a bwrap command line asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum BwrapMount {
    /// A file with these contents, mounted over `path`.
    Data {
        mode: u32,
        contents: Vec<u8>,
        access: Access,
    },
    /// Makes an existing path read-only by binding it to itself. A missing one is fine.
    Protect,
    Devpts,
    Mqueue,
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

/// One id, as the job and as the caller see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub inside: u32,
    pub outside: u32,
}

/// The only user and group that exist in the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdMap {
    pub uid: Mapping,
    pub gid: Mapping,
}

impl Default for IdMap {
    /// The caller's own.
    fn default() -> Self {
        Self::same(geteuid().as_raw(), getegid().as_raw())
    }
}

impl IdMap {
    pub fn same(uid: u32, gid: u32) -> Self {
        let same = |id| Mapping { inside: id, outside: id };
        Self { uid: same(uid), gid: same(gid) }
    }

    pub fn is_another_user(&self) -> bool {
        (self.uid.outside, self.gid.outside) != (geteuid().as_raw(), getegid().as_raw())
    }
}

/// The Landlock rules.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rules {
    pub abi: u8,
    /// Paths inside the sandbox. A rule covers all that is below it.
    pub grants: Vec<(OsString, Grant)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grant {
    Read,
    Execute,
    WriteDevice,
    /// All but executing, making devices, and connecting to others' sockets.
    Modify,
}
