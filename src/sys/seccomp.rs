//! Seccomp user notification, which `seccompiler` lacks.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use seccompiler::sock_filter;

use super::check;

pub fn install(program: &[sock_filter]) -> Result<(), Errno> {
    load(program, 0).map(drop)
}

/// Installs `program`, and returns the descriptor on which its notifications arrive.
pub fn install_with_listener(program: &[sock_filter]) -> Result<OwnedFd, Errno> {
    let fd = load(program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
    // SAFETY: with this flag the result is a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

fn load(program: &[sock_filter], flags: u64) -> Result<i64, Errno> {
    let header = libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::INVAL)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `seccompiler::sock_filter` is `repr(C)` with the kernel's layout, and the kernel
    // copies `len` of them without writing.
    check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const header) })
}

/// The supervisor's end of a filter's notifications.
pub struct Listener(pub OwnedFd);

/// A syscall that waits for an answer.
pub struct Notification {
    id: u64,
    pub thread: u32,
    pub number: u32,
    pub arguments: [u64; 6],
}

impl Listener {
    /// Takes the next notification. `ENOENT` means that its thread has gone on or died.
    pub fn receive(&self) -> Result<Notification, Errno> {
        // SAFETY: plain data, and the kernel requires it zeroed.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
        // SAFETY: the request number encodes the size of `raw`, which the kernel fills.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut raw) })?;
        let number = raw.data.nr.cast_unsigned();
        Ok(Notification { id: raw.id, thread: raw.pid, number, arguments: raw.data.args })
    }

    /// Lets the call run, or ends it with `errno` (0 makes it a success that did nothing).
    pub fn answer(&self, call: &Notification, errno: Option<i32>) -> Result<(), Errno> {
        let flags = if errno.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let error = -errno.unwrap_or(0);
        let response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
        // SAFETY: the request number encodes the size of `response`, which the kernel reads.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw const response) }).map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
