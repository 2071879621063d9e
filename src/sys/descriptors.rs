//! Operations on descriptors that the standard library lacks.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::check;
use super::process::Detached;

const FIRST_AFTER_STDIO: u32 = 3;

fn close_range(first: u32, last: u32) -> Result<(), Errno> {
    // SAFETY: no memory is passed. A detached process never returns to these numbers' owners.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }).map(drop)
}

impl Detached {
    /// Closes every descriptor above 2 but `keep`. Their owners are in frames that never run again.
    pub fn close_all_except(&self, keep: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd().unsigned_abs()).collect();
        keep.sort_unstable();
        let mut next = FIRST_AFTER_STDIO;
        for fd in keep {
            if fd > next {
                close_range(next, fd - 1)?;
            }
            next = next.max(fd + 1);
        }
        close_range(next, u32::MAX)
    }
}

/// A path that leads to what is open, for calls that take no descriptor.
pub fn path_to(opened: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/thread-self/fd/{}", opened.as_raw_fd()).into()
}

/// `fchmod` for an `O_PATH` descriptor.
pub fn chmod_opened(place: BorrowedFd<'_>, mode: u32) -> Result<(), Errno> {
    fs::chmod(path_to(place), Mode::from_raw_mode(mode))
}

/// Writes one of the kernel's setting files, in the single write that it requires.
pub fn write_at(folder: impl AsFd, file: impl rustix::path::Arg, text: &str) -> Result<(), Errno> {
    let file = fs::openat(folder, file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes()).map(drop)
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
