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
/// Only where nothing will use the others again: they are inherited and unclaimed, or this is a new
/// process that never returns to the code that opened them.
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

/// Closes one descriptor, on the same terms as [`close_all_except`].
pub fn close(number: RawFd) -> Result<(), Errno> {
    close_range(number.unsigned_abs(), number.unsigned_abs(), 0)
}

/// Takes a descriptor that this process inherited and that its command line names by number.
/// Each can be taken once, but 0, 1 and 2 are copied and stay open.
pub fn claim_inherited(number: RawFd) -> Result<OwnedFd, Errno> {
    // SAFETY: `fcntl` checks the number, and this command changes nothing.
    let flags = check(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    // All that this process opens or claims is close-on-exec, and nothing that it inherited is.
    if flags & i64::from(libc::FD_CLOEXEC) != 0 {
        return Err(Errno::BADF);
    }
    let claimed = if number.unsigned_abs() < FIRST_AFTER_STDIO {
        // SAFETY: this command only makes a new descriptor.
        check(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, FIRST_AFTER_STDIO) })? as RawFd
    } else {
        // SAFETY: this command only sets the flag.
        check(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) })?;
        number
    };
    // SAFETY: it is open, and either new or inherited and unclaimed, so it has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(claimed) })
}
