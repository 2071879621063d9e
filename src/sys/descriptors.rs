//! Operations on descriptors that no Rust value owns.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;

use super::check;

const FIRST_AFTER_STDIO: u32 = 3;

fn close_range(first: u32, last: u32, flags: u32) -> Result<(), Errno> {
    // SAFETY: no memory is passed. Each caller says why no owner will use these numbers again.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) }).map(drop)
}

/// Closes every descriptor above 2 but `keep`.
///
/// Only for a new process that never returns to the code that opened the others.
pub fn close_all_except(keep: &[BorrowedFd<'_>]) -> Result<(), Errno> {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd().unsigned_abs()).collect();
    keep.sort_unstable();
    let mut next = FIRST_AFTER_STDIO;
    for fd in keep {
        if fd > next {
            close_range(next, fd - 1, 0)?;
        }
        next = next.max(fd + 1);
    }
    close_range(next, u32::MAX, 0)
}

/// Marks every descriptor above 2 close-on-exec, however high its number. None is closed yet.
pub fn close_rest_on_exec() -> Result<(), Errno> {
    close_range(FIRST_AFTER_STDIO, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
}

/// Takes a descriptor that this process inherited and that its command line names by number.
/// The number itself stays open until exec, so naming it twice is harmless.
pub fn claim_inherited(number: RawFd) -> Result<OwnedFd, Errno> {
    // SAFETY: `fcntl` checks the number, and these two commands close nothing.
    let copy = check(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, FIRST_AFTER_STDIO) })?;
    // SAFETY: the kernel has just made `copy`, so it has no other owner.
    let copy = unsafe { OwnedFd::from_raw_fd(copy as RawFd) };
    // SAFETY: as for the first call.
    check(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    Ok(copy)
}
