//! What a command line says.

use std::ffi::OsString;

/// A descriptor's number.
pub type Fd = i32;

/// What a command line asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Help,
    Version,
    Run,
}

#[derive(Debug, Default)]
pub struct Options {
    /// Not empty, once `parse` has returned [`Request::Run`].
    pub command: Vec<OsString>,
    pub argv0: Option<OsString>,
    pub level_prefix: bool,
    pub unshare_user: bool,
    pub unshare_ipc: bool,
    pub unshare_net: bool,
    pub unshare_uts: bool,
    pub unshare_cgroup: bool,
    pub disable_userns: bool,
    pub assert_userns_disabled: bool,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub hostname: Option<OsString>,
    pub chdir: Option<OsString>,
    /// Options that were given again, so that an earlier value is lost.
    pub repeated: Vec<String>,
    pub clear_environment: bool,
    /// Variables to set or, with no value, to remove, in order.
    pub environment: Vec<(OsString, Option<OsString>)>,
    pub operations: Vec<Operation>,
    pub locks: Vec<OsString>,
    pub seccomp: Option<Fd>,
    pub added_seccomp: Vec<Fd>,
    pub sync_fd: Option<Fd>,
    pub block_fd: Option<Fd>,
    pub info_fd: Option<Fd>,
    pub status_fd: Option<Fd>,
    pub new_session: bool,
    pub die_with_parent: bool,
    pub dropped_capabilities: Vec<OsString>,
}

/// One change to the new root.
#[derive(Debug)]
pub struct Operation {
    pub path: OsString,
    pub action: Action,
    /// From `--perms` or `--chmod`.
    pub mode: Option<u32>,
}

#[derive(Debug)]
pub enum Action {
    Bind { source: OsString, sharing: Sharing, optional: bool },
    BindFd { fd: Fd, sharing: Sharing },
    BindData { fd: Fd, sharing: Sharing },
    File { fd: Fd },
    Symlink { target: OsString },
    Tmpfs { bytes: Option<u64> },
    Directory,
    Proc,
    Dev,
    Mqueue,
    RemountReadOnly,
    Chmod,
}

#[derive(Debug, Clone, Copy)]
pub enum Sharing {
    ReadOnly,
    Writable,
    Devices,
}
