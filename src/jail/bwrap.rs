//! The steps that only a bwrap command line asks for, and that cannot be taken from outside. No other
//! job reaches this file.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno::{EACCES, ENOENT, ENOEXEC, ENOTDIR};
use nix::unistd::execve;
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{self, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::mounts::{self, COPY, NOEXEC, NOSUID, PLAIN, restrict};
use super::new_root::{LastLink, NewRoot};
use crate::protocol::{Access, BwrapExec, BwrapMount, During, Failure, Mount, Step};
use crate::sys;

pub fn apply(root: &mut NewRoot, mount: &Mount, kind: &BwrapMount) -> Result<(), Failure> {
    let path = &mount.path;
    let detached = match kind {
        BwrapMount::Chmod { mode } => {
            let chmod =
                |(_, place): (_, OwnedFd)| sys::descriptors::chmod_opened(place.as_fd(), *mode);
            return root.open(path, LastLink::Refuse).and_then(chmod).during_at(Step::Chmod, path);
        }
        BwrapMount::Protect => {
            let how = COPY | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
            let copy = |_: &NewRoot, place| mount::open_tree(place, "", how);
            return mounts::cover(root, path, Access::ReadOnly, copy).during_at(Step::Mount, path);
        }
        BwrapMount::Data { mode, contents, access } => {
            restrict(lone_file(*mode, contents).during_at(Step::Create, path)?, access.flags())
        }
        BwrapMount::Devpts => {
            let options = [("ptmxmode", "0666".into()), ("mode", "620".into())];
            mounts::fresh("devpts", &options, NOSUID | NOEXEC).map(|(_, mount)| mount)
        }
        BwrapMount::Mqueue => {
            mounts::fresh("mqueue", &[], MountAttrFlags::empty()).map(|(_, mount)| mount)
        }
    };
    detached.and_then(|detached| mounts::place(root, mount, detached)).during_at(Step::Mount, path)
}

/// A mount of one new file, whose tmpfs is attached only long enough to be copied from.
fn lone_file(mode: u32, contents: &[u8]) -> io::Result<OwnedFd> {
    let (_, holder) = mounts::tmpfs(0o700, None, None, PLAIN)?;
    mounts::new_file(holder.as_fd(), "data".as_ref(), mode)?.write_all(contents)?;
    mount::move_mount(&holder, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    let file = mount::open_tree(&holder, "data", COPY)?;
    mount::unmount("/", UnmountFlags::DETACH)?;
    Ok(file)
}

/// Looks for the program as `execvp` does, with the shell for a file whose format the kernel does not know.
pub fn execute(mut exec: BwrapExec) -> Result<Infallible, Failure> {
    let directory = enter_first(&exec.directories)?;
    exec.environment.extend(CString::new([b"PWD=", directory.as_encoded_bytes()].concat()));
    for filter in exec.filters {
        sys::seccomp::install(&Vec::from_iter(filter.into_iter().map(Into::into)))
            .during(Step::Seccomp)?;
    }
    let (shell, mut worst) = (c"/bin/sh".into(), ENOENT);
    for path in &exec.candidates {
        let Err(errno) = execve(path, &exec.arguments, &exec.environment);
        if errno == ENOEXEC {
            let words = [&shell, path].into_iter().chain(exec.arguments.iter().skip(1));
            let Err(_) = execve(&shell, &Vec::from_iter(words), &exec.environment);
        }
        if !matches!(errno, ENOENT | ENOTDIR) {
            worst = errno;
        }
        if !matches!(worst, ENOENT | EACCES) {
            break;
        }
    }
    Err(worst).during(Step::Exec)
}

fn enter_first(directories: &[OsString]) -> Result<&OsString, Failure> {
    let mut entered = Err(Errno::NOENT).during(Step::Chdir);
    for directory in directories {
        entered =
            rustix::process::chdir(directory).map(|()| directory).during_at(Step::Chdir, directory);
        if entered.is_ok() {
            break;
        }
    }
    entered
}
