//! The paths that a call names. They are in the tool's memory, so no promise may rest on them.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use syscalls::Sysno::{self, *};

use crate::sys::seccomp::Notification;
use Argument::{At, Plain};

/// A path, by its index among the arguments.
#[derive(Clone, Copy)]
pub enum Argument {
    Plain(usize),
    /// The argument before it is the folder that it starts from.
    At(usize),
}

pub type Table = [&'static [(Sysno, Argument)]];

/// The calls with which a tool finds the files that it needs.
#[rustfmt::skip]
pub const LOOKS_UP: &Table = &[
    &[(openat, At(1)), (openat2, At(1)), (statx, At(1)), (faccessat, At(1)), (faccessat2, At(1)), (readlinkat, At(1)),
      (execveat, At(1)), (execve, Plain(0)), (chdir, Plain(0)), (statfs, Plain(0))],
    #[cfg(target_arch = "x86_64")]
    &[(newfstatat, At(1)), (open, Plain(0)), (stat, Plain(0)), (lstat, Plain(0)), (access, Plain(0)), (readlink, Plain(0))],
    #[cfg(target_arch = "aarch64")]
    &[(fstatat, At(1))],
];

/// All the other calls that take a path.
#[rustfmt::skip]
pub const CHANGES: &Table = &[
    &[(mkdirat, At(1)), (mknodat, At(1)), (unlinkat, At(1)), (utimensat, At(1)), (fchownat, At(1)), (fchmodat, At(1)),
      (fchmodat2, At(1)), (renameat, At(1)), (renameat, At(3)), (renameat2, At(1)), (renameat2, At(3)), (linkat, At(1)),
      (linkat, At(3)), (symlinkat, Plain(0)), (symlinkat, At(2)), (truncate, Plain(0)), (getxattr, Plain(0)),
      (lgetxattr, Plain(0)), (listxattr, Plain(0)), (llistxattr, Plain(0)), (inotify_add_watch, Plain(1))],
    #[cfg(target_arch = "x86_64")]
    &[(creat, Plain(0)), (mkdir, Plain(0)), (mknod, Plain(0)), (unlink, Plain(0)), (rmdir, Plain(0)), (utime, Plain(0)),
      (utimes, Plain(0)), (futimesat, At(1)), (chown, Plain(0)), (lchown, Plain(0)), (chmod, Plain(0)), (rename, Plain(0)),
      (rename, Plain(1)), (link, Plain(0)), (link, Plain(1)), (symlink, Plain(0)), (symlink, Plain(1))],
];

/// Each path of the call, made absolute. `None` stands for one that is empty or cannot be read.
pub fn named<'a>(
    call: &'a Notification,
    table: &'a Table,
) -> impl Iterator<Item = Option<PathBuf>> {
    let rows =
        table.iter().copied().flatten().filter(|row| row.0.id().unsigned_abs() == call.number);
    rows.map(|&(_, argument)| {
        let (index, folder) = match argument {
            Plain(index) => (index, libc::AT_FDCWD),
            At(index) => (index, call.arguments[index - 1] as i32),
        };
        let path = in_memory::<{ libc::PATH_MAX as usize }>(call, index)?;
        let base = match folder {
            _ if path.as_os_str().is_empty() => return None,
            _ if path.is_absolute() => return Some(path.components().collect()),
            libc::AT_FDCWD => "cwd".into(),
            fd => format!("fd/{fd}"),
        };
        Some(
            fs::read_link(format!("{}/{base}", call.thread))
                .ok()?
                .join(path)
                .components()
                .collect(),
        )
    })
}

/// The path that argument `index` points to, if it is shorter than `N` bytes.
pub fn in_memory<const N: usize>(call: &Notification, index: usize) -> Option<PathBuf> {
    let mut bytes = [0; N];
    let length = call.read(call.arguments[index], &mut bytes).ok()?;
    Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_bytes()).into())
}
