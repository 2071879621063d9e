//! Watches the host's counters between scans and during them, and pauses a job that could outrun one.

use std::io;
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use super::host::Host;
use super::verdict::{BUFFERS_PER_OBJECT, BYTES_PER_MS, Usage};
use super::watchdog::Job;
use super::{MIB, cores};
use crate::protocol::{Channel, Order, Tally};

/// The host's counters are read before the job can have got this far past a budget...
const OVERSHOOT: u64 = 64 * MIB;
/// ...but no more often than this.
pub const SHORTEST_WAIT: Duration = Duration::from_millis(10);
pub const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub struct Brake<'a> {
    job: &'a Job,
    link: Channel,
    is_on: bool,
    /// As of the last sample.
    pub host: Host,
    pub usage: Usage,
    pub next_check: Instant,
}

impl<'a> Brake<'a> {
    pub fn new(job: &'a Job, link: Channel) -> Self {
        let disk_room = Tally { bytes: job.limits.disk, entries: job.limits.files, ..Tally::NONE };
        let usage = Usage { memory_room: job.limits.memory, disk_room, ..Usage::default() };
        Self { job, link, is_on: false, host: job.host_at_start, usage, next_check: Instant::now() }
    }

    pub fn set(&mut self, is_on: bool) {
        if is_on || self.is_on {
            // If init is gone, so is the job.
            let _ = self
                .link
                .send(&Order::Signal(if is_on { libc::SIGSTOP } else { libc::SIGCONT }), &[]);
        }
        self.is_on = is_on;
    }

    /// The bytes of memory and of disk that the job has left if all the host's growth is its own.
    /// `None` if it may be over.
    fn room(&self) -> io::Result<Option<(u64, u64)>> {
        let (now, then) = (Host::read(self.job.folders.workspace.as_fd())?.0, &self.host);
        let disk = now.disk.minus(then.disk);
        let memory = (now.private + now.shared).saturating_sub(then.private + then.shared)
            + now.kernel.saturating_sub(then.kernel) * BUFFERS_PER_OBJECT;
        let room = self.usage.disk_room;
        let rooms =
            self.usage.memory_room.checked_sub(memory).zip(room.bytes.checked_sub(disk.bytes));
        let rooms =
            rooms.filter(|_| disk.entries <= room.entries && now.disk_is_full == then.disk_is_full);
        Ok(rooms.map(|(memory, disk)| (memory, disk.min(now.free_disk))))
    }

    /// For use during a scan.
    pub fn check(&mut self) {
        if !self.is_on && Instant::now() >= self.next_check {
            self.set(self.room().is_ok_and(|room| room.is_none()));
            self.next_check = Instant::now() + SHORTEST_WAIT;
        }
    }

    /// Returns early if the job may be over, or a scan is asked for. The result is when it meant to.
    pub fn wait_until(&self, routine: Instant) -> io::Result<Instant> {
        let mut room =
            self.usage.memory_room.min(self.usage.disk_room.bytes).min(self.host.free_disk);
        let rate = BYTES_PER_MS / 2 * u64::from(cores());
        loop {
            let safe = Duration::from_millis(room.saturating_add(OVERSHOOT) / rate);
            let due = routine.min(Instant::now() + safe.clamp(SHORTEST_WAIT, LONGEST_WAIT));
            thread::park_timeout(due.saturating_duration_since(Instant::now()));
            if due == routine || Instant::now() < due {
                return Ok(due.min(Instant::now()));
            }
            match self.room()? {
                Some((memory, disk)) => room = memory.min(disk),
                None => return Ok(due),
            }
        }
    }
}
