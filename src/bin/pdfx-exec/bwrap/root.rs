//! From bwrap's file system options to the plan's mounts.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::{fs, io};

use pdfx_sandbox::internal::{Access, BwrapMount, Mount, MountKind, claim_inherited};

use super::arguments::{Action, Fd, Operation, Sharing};
use super::error::{Error, OrCannot};
use super::read_to_end;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("fd", "/proc/self/fd"),
    ("core", "/proc/kcore"),
    ("ptmx", "pts/ptmx"),
];
/// Through these the host's uid 0 changes the machine, with no capability.
const ROOTS_CONTROLS: [&str; 4] = ["sys", "sysrq-trigger", "irq", "bus"];

pub fn mounts(operations: &[Operation]) -> Result<Vec<Mount>, Error> {
    let mut mounts = Vec::with_capacity(operations.len());
    for operation in operations {
        let Some(kind) = kind(operation)? else { continue };
        let parent_mode = parent_mode(operation);
        mounts.push(Mount { path: operation.path.clone(), kind, parent_mode });
        let below = |(name, kind)| Mount::new(Path::new(&operation.path).join(name), kind);
        match operation.action {
            Action::Dev => mounts.extend(devices().into_iter().map(below)),
            Action::Proc if rustix::process::geteuid().is_root() => {
                mounts.extend(
                    ROOTS_CONTROLS.map(|name| below((name, MountKind::Bwrap(BwrapMount::Protect)))),
                );
            }
            _ => {}
        }
    }
    Ok(mounts)
}

/// `None` for an optional bind with no source.
fn kind(Operation { path, action, mode }: &Operation) -> Result<Option<MountKind>, Error> {
    let contents = |fd: &Fd| read_to_end(*fd).or_cannot_at("write data to file", path);
    let tmpfs = |bytes| MountKind::Tmpfs {
        mode: mode.unwrap_or(0o755),
        bytes,
        inodes: None,
        executable: true,
    };
    Ok(Some(match action {
        Action::Bind { source, sharing, optional } => match fs::canonicalize(source) {
            Err(error) if *optional && error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => MountKind::Bind {
                source: found.or_cannot_at("find source path", source)?.into(),
                access: access(*sharing),
                optional: *optional,
            },
        },
        Action::BindFd { fd, sharing } => bind_opened(*fd, access(*sharing))
            .or_cannot_at("find source path", OsStr::new(&format!("/proc/self/fd/{fd}")))?,
        Action::BindData { fd, sharing } => MountKind::Bwrap(BwrapMount::Data {
            mode: mode.unwrap_or(0o600),
            contents: contents(fd)?,
            access: access(*sharing),
        }),
        Action::File { fd } => {
            MountKind::File { mode: mode.unwrap_or(0o666), contents: contents(fd)? }
        }
        Action::Symlink { target } => MountKind::Symlink { target: target.clone() },
        Action::Tmpfs { bytes } => tmpfs(*bytes),
        Action::Dev => tmpfs(None),
        Action::Directory => MountKind::Directory { mode: mode.unwrap_or(0o755) },
        Action::Proc => MountKind::Proc { writable: true, optional: false },
        Action::Mqueue => MountKind::Bwrap(BwrapMount::Mqueue),
        Action::RemountReadOnly => MountKind::Seal,
        Action::Chmod => MountKind::Bwrap(BwrapMount::Chmod { mode: mode.unwrap_or_default() }),
    }))
}

/// A descriptor cannot be mounted from another namespace, so this goes by its path.
fn bind_opened(fd: Fd, access: Access) -> io::Result<MountKind> {
    let source = fs::canonicalize(format!("/proc/self/fd/{fd}"))?.into();
    let opened = rustix::fs::fstat(claim_inherited(fd)?)?;
    Ok(MountKind::BindSame { source, access, identity: (opened.st_dev, opened.st_ino) })
}

fn access(sharing: Sharing) -> Access {
    match sharing {
        Sharing::ReadOnly => Access::ReadOnly,
        Sharing::Writable => Access::Writable,
        Sharing::Devices => Access::WritableWithDevices,
    }
}

/// A class of users that gets nothing of a file gets nothing of its new parents. Whatever its manual
/// says, bwrap 0.12.0 counts an option that takes no `--perms` as giving them nothing.
fn parent_mode(operation: &Operation) -> u32 {
    let mode = operation.mode.unwrap_or(match operation.action {
        Action::Directory | Action::Tmpfs { .. } | Action::File { .. } => 0o755,
        _ => 0o700,
    });
    [0o070, 0o007]
        .into_iter()
        .filter(|class| mode & class == 0)
        .fold(0o755, |parent, class| parent & !class)
}

fn devices() -> Vec<(&'static str, MountKind)> {
    let device = |source: OsString| MountKind::Bind {
        source,
        access: Access::WritableWithDevices,
        optional: false,
    };
    let mut entries = Vec::from(DEVICES.map(|name| (name, device(format!("/dev/{name}").into()))));
    entries.extend(
        DEVICE_LINKS.map(|(name, target)| (name, MountKind::Symlink { target: target.into() })),
    );
    entries.extend([
        ("shm", MountKind::Directory { mode: 0o755 }),
        ("pts", MountKind::Bwrap(BwrapMount::Devpts)),
    ]);
    if let Ok(terminal) = rustix::termios::ttyname(io::stdout(), Vec::new()) {
        entries.push(("console", device(OsString::from_vec(terminal.into_bytes()))));
    }
    entries
}
