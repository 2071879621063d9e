//! Seccomp user notification, which `seccompiler` lacks.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use seccompiler::sock_filter;

use super::check;

/// Applies to every thread of the process.
pub fn install(program: &[sock_filter]) -> Result<(), Errno> {
    // Any other result is the id of a thread that could not be given the filter.
    if load(program, libc::SECCOMP_FILTER_FLAG_TSYNC)? == 0 { Ok(()) } else { Err(Errno::SRCH) }
}

/// Installs `program`, and returns the descriptor on which its notifications arrive.
pub fn install_with_listener(program: &[sock_filter]) -> Result<OwnedFd, Errno> {
    // From Linux 5.19, a signal no longer interrupts a call that the supervisor is answering.
    let fd = match load(
        program,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
    ) {
        Err(Errno::INVAL) => load(program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER),
        loaded => loaded,
    }?;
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
pub struct Listener(OwnedFd);

/// A syscall that waits for an answer.
pub struct Notification {
    /// One more than that of the filter's previous notification.
    pub id: u64,
    pub thread: u32,
    pub number: u32,
    pub arguments: [u64; 6],
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: the argument is a number. From Linux 6.6, this hands the core over with each call.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Ends the call with a new descriptor for `file` as its result.
    pub fn answer_with(
        &self,
        call: &Notification,
        file: BorrowedFd<'_>,
        newfd_flags: u32,
    ) -> Result<(), Errno> {
        let (flags, srcfd) =
            (libc::SECCOMP_ADDFD_FLAG_SEND as u32, file.as_raw_fd().cast_unsigned());
        let addition =
            libc::seccomp_notif_addfd { id: call.id, flags, srcfd, newfd: 0, newfd_flags };
        // SAFETY: the request number encodes the size of `addition`, which the kernel reads.
        check(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const addition)
        })
        .map(drop)
    }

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

impl Notification {
    /// Copies from the calling thread's memory, which it can change at any time. Returns the length.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<usize, Errno> {
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
        // SAFETY: the kernel writes only to `bytes`, and checks the other process's address.
        check(unsafe {
            libc::process_vm_readv(self.thread as _, &raw const local, 1, &raw const remote, 1, 0)
        } as i64)
        .map(|length| length as usize)
    }

    /// Gives a `sysinfo` call the host's answer, with no swap and this many bytes of total and free memory.
    pub fn fill_sysinfo(&self, total: u64, free: u64) -> Result<(), Errno> {
        // SAFETY: plain data, which `sysinfo` fills. The kernel only reads it for the copy, and checks
        // the other process's address.
        unsafe {
            let mut info: libc::sysinfo = std::mem::zeroed();
            check(libc::sysinfo(&raw mut info))?;
            (info.totalram, info.freeram, info.mem_unit) = (total, free, 1);
            (info.sharedram, info.bufferram, info.totalswap, info.freeswap) = (0, 0, 0, 0);
            let local =
                libc::iovec { iov_base: (&raw mut info).cast(), iov_len: size_of_val(&info) };
            let remote = libc::iovec { iov_base: self.arguments[0] as _, ..local };
            check(libc::process_vm_writev(
                self.thread as _,
                &raw const local,
                1,
                &raw const remote,
                1,
                0,
            ) as i64)
            .map(drop)
        }
    }
}
