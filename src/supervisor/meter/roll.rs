//! Reaches all of a job's processes in a small part of the time that a scan takes. A job that leaves
//! the watchdog little of a core can still be timed and killed this way.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Signal, pidfd_send_signal};

use super::processes::{crowd, demote};
use super::{cores, pidfd_of, read};
use crate::sys::process::id_in_namespace;

/// How many of the host's newest ids are tried.
const MAX_NEW_IDS: usize = 4096;
/// This many steps of niceness leave a thread less than half its share.
const STEPS_TO_HALVE: i32 = 4;

/// The processes that a scan found, and the host's newest id before it began.
#[derive(Clone)]
pub struct Roll {
    namespace: Arc<OwnedFd>,
    scanned: Arc<[u32]>,
    newest_id: u32,
}

/// Ids are given out in order, up to a maximum after which they start again.
pub fn newest_id() -> io::Result<u32> {
    Ok(read("loadavg")?.split_whitespace().nth(4).and_then(|id| id.parse().ok()).unwrap_or(0))
}

impl Roll {
    pub fn new(init: u32) -> io::Result<Self> {
        let namespace = rustix::fs::open(format!("{init}/ns/pid"), OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { namespace: Arc::new(namespace), scanned: Arc::default(), newest_id: init })
    }

    pub fn update(&mut self, scanned: Arc<[u32]>, newest_id: u32) {
        (self.scanned, self.newest_id) = (scanned, newest_id);
    }

    /// Never init, which must live to report the job's usage.
    fn is_member(&self, id: u32) -> bool {
        id_in_namespace(self.namespace.as_fd(), id).is_ok_and(|inside| inside > 1)
    }

    /// The threads and processes that are newer than the scan. Before Linux 6.11, none is found.
    fn new_ids(&self) -> impl Iterator<Item = u32> {
        let new = (1..=newest_id().unwrap_or(0)).rev().take_while(|id| *id != self.newest_id);
        new.take(MAX_NEW_IDS).filter(|id| self.is_member(*id))
    }

    fn ids(&self) -> impl Iterator<Item = u32> {
        self.scanned.iter().copied().chain(self.new_ids())
    }

    /// Each process's id and CPU time.
    pub fn call(&self) -> impl Iterator<Item = (u32, Duration)> {
        self.ids().filter_map(|id| Some((id, cpu_time(id)?)))
    }

    pub fn has_new_crowd(&self) -> bool {
        self.new_ids().filter_map(cpu_time).nth(2 * crowd()).is_some()
    }

    pub fn demote(&self, steps: i32) {
        self.ids().filter(|id| self.is_member(*id)).for_each(|id| demote(id, steps));
    }

    /// Leaves all the processes together no more of the CPU than four for each core would get.
    pub fn lighten(&self) {
        let per_core = self.call().count() / cores() as usize;
        if let Some(doublings @ 1..) = (per_core / 2).checked_ilog2() {
            self.demote(STEPS_TO_HALVE * doublings.cast_signed());
        }
    }

    /// The CPU time that the processes have used since `before` was called.
    pub fn used_since(&self, before: &BTreeMap<u32, Duration>) -> Duration {
        let used = |(id, now): (u32, Duration)| {
            now.saturating_sub(before.get(&id).copied().unwrap_or_default())
        };
        self.call().map(used).sum()
    }

    /// Init kills them too, but they can keep it waiting for a core.
    pub fn kill(&self) {
        for (id, _) in self.call() {
            // In this order, an id that has passed to another process does it no harm.
            if let Some(pidfd) = pidfd_of(id).filter(|_| self.is_member(id)) {
                let _ = pidfd_send_signal(pidfd, Signal::KILL);
            }
        }
    }
}

/// `None` for a thread, and for a process that has gone.
fn cpu_time(process: u32) -> Option<Duration> {
    // What `clock_getcpuclockid` returns, without its syscall.
    ClockId::from_raw((!process << 3 | 2).cast_signed()).now().ok().map(Into::into)
}
