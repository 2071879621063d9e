//! Waiting for descriptors, on a clock that all our processes share.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::time::ClockId;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

/// A deadline that does not come.
pub const NEVER: Duration = Duration::MAX;

/// How long clean-up waits after a result has been sent. Its reader is often woken on the same core.
pub const AFTER_RESULT: Duration = Duration::from_millis(1);

/// The monotonic clock. Unlike an `Instant`, it can be sent to another process.
pub fn now() -> Duration {
    // Through the C library: `rustix` would first search the vDSO, in each new process.
    ClockId::CLOCK_MONOTONIC.now().map(Into::into).unwrap_or_default()
}

/// A timeout for the kernel. A long one is cut to a day, and the caller waits again.
pub fn timespec(timeout: Duration) -> Timespec {
    timeout.min(Duration::from_secs(24 * 60 * 60)).try_into().unwrap_or_default()
}

/// Waits until one of `fds` is readable or closed, or until `deadline`, and says which are.
pub fn readable<const N: usize>(
    fds: [Option<BorrowedFd<'_>>; N],
    deadline: Duration,
) -> Result<[PollFlags; N], Errno> {
    let mut polled: Vec<_> =
        fds.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    retry_on_intr(|| poll(&mut polled, Some(&timespec(deadline.saturating_sub(now())))))?;
    let mut events = polled.iter().map(PollFd::revents);
    Ok(fds.map(|fd| fd.and_then(|_| events.next()).unwrap_or(PollFlags::empty())))
}

/// Waits for `events`, a hang-up or an error on one descriptor. Empty means that the time ran out.
pub fn wait_for(fd: impl AsFd, events: PollFlags, timeout: Duration) -> PollFlags {
    let mut polled = [PollFd::new(&fd, events)];
    let deadline = now().saturating_add(timeout);
    match retry_on_intr(|| poll(&mut polled, Some(&timespec(deadline.saturating_sub(now()))))) {
        Ok(_) => polled[0].revents(),
        Err(_) => PollFlags::ERR,
    }
}

/// Whether `events`, a hang-up or an error is there right now.
pub fn is_ready(fd: impl AsFd, events: PollFlags) -> bool {
    !wait_for(fd, events, Duration::ZERO).is_empty()
}

/// Waits until `wanted` is readable. Returns false if the other end of `peer` hangs up first.
pub fn unless_hung_up(wanted: impl AsFd, peer: impl AsFd) -> Result<bool, Errno> {
    let mut polled = [PollFd::new(&wanted, PollFlags::IN), PollFd::new(&peer, PollFlags::RDHUP)];
    retry_on_intr(|| poll(&mut polled, None)).map(|_| polled[1].revents().is_empty())
}

/// Tries again, briefly, while the host is out of namespaces, processes, or room for descriptors in transit.
pub fn retry_under_load<T>(mut attempt: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    // In milliseconds. Dead namespaces count against the limits for a moment.
    for pause in [2, 5, 10, 20, 50, 100, 200] {
        match attempt() {
            Err(Errno::NOSPC | Errno::AGAIN | Errno::TOOMANYREFS) => {
                std::thread::sleep(Duration::from_millis(pause))
            }
            settled => return settled,
        }
    }
    attempt()
}
