//! Watches the host's counters between scans and during them, and pauses a job that could outrun one.
//!
//! A scan can wait for a lock that the tool holds, so this has a thread that reads nothing of the job's.

use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::host::Host;
use super::verdict::{BUFFERS_PER_OBJECT, Usage};
use super::watchdog::Job;
use super::{MIB, cores};
use crate::lock;
use crate::protocol::{Channel, Order, Tally};

/// The host's counters are read before the job can have got this far past a budget...
pub const OVERSHOOT: u64 = 64 * MIB;
/// ...but no more often than this, unless memory is filling quickly.
pub const SHORTEST_WAIT: Duration = Duration::from_millis(10);
const HURRIED_WAIT: Duration = Duration::from_millis(3);
pub const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// What one core can fill in a millisecond, with huge pages.
const FAULTED_PER_MS: u64 = 8 * MIB;
/// The stacks of about 64 new threads. A scan puts a crowd behind the watchdog, before it gets busy.
const CROWD_STACKS: u64 = MIB;

pub struct Brake {
    link: Channel,
    /// Whether the job may have gone over since the scanner last asked.
    alarm: AtomicBool,
    last: Mutex<LastScan>,
}

#[derive(Clone, Copy)]
pub struct LastScan {
    number: u64,
    is_paused: bool,
    pub host: Host,
    pub usage: Usage,
}

/// How long the job needs to take `bytes`, on every core.
pub fn time_to_take(bytes: u64) -> Duration {
    Duration::from_millis(bytes / (FAULTED_PER_MS * u64::from(cores())))
}

impl Brake {
    /// `link` leads to init.
    pub fn new(job: &Job, link: Channel) -> Self {
        let disk_room = Tally { bytes: job.limits.disk, entries: job.limits.files, ..Tally::NONE };
        let usage = Usage { memory_room: job.limits.memory, disk_room, ..Usage::default() };
        let last =
            Mutex::new(LastScan { number: 0, is_paused: false, host: job.host_at_start, usage });
        Self { link, alarm: AtomicBool::new(false), last }
    }

    pub fn take_alarm(&self) -> bool {
        self.alarm.swap(false, Ordering::Relaxed)
    }

    pub fn last_scan(&self) -> LastScan {
        *lock(&self.last)
    }

    pub fn after_scan(&self, host: Host, usage: Usage, is_on: bool) {
        let mut last = lock(&self.last);
        *last = LastScan { number: last.number + 1, host, usage, ..*last };
        self.set(&mut last, is_on);
    }

    fn set(&self, last: &mut LastScan, is_on: bool) {
        if std::mem::replace(&mut last.is_paused, is_on) || is_on {
            let signal = if is_on { libc::SIGSTOP } else { libc::SIGCONT };
            // If init is gone, so is the job.
            let _ = self.link.send(&Order::Signal(signal), &[]);
        }
    }

    /// When the job may be over, asks for a scan. If that takes long, or if the job's threads delay
    /// even this one, pauses the job until the scan is done.
    pub fn watch(&self, job: &Job, scanner: &Thread) {
        let (mut late_at, mut asked_after) = (Instant::now() + SHORTEST_WAIT, None);
        let mut private = job.host_at_start.private;
        loop {
            // A scan meets an error too, and reports it.
            let host = Host::read(job.folders.workspace.as_fd()).ok();
            let mut last = lock(&self.last);
            let room = host.and_then(|host| last.room(&host));
            self.alarm.store(room.is_none(), Ordering::Relaxed);
            let asked_before =
                std::mem::replace(&mut asked_after, room.is_none().then_some(last.number));
            if room.is_none() && (asked_before == asked_after || Instant::now() > late_at) {
                self.set(&mut last, true);
            }
            if room.is_none()
                || host.is_some_and(|host| host.stacks > last.host.stacks + CROWD_STACKS)
            {
                scanner.unpark();
            }
            drop(last);
            let before = std::mem::replace(&mut private, host.map_or(0, |host| host.private));
            let filled = private.saturating_sub(before);
            let wait = match room {
                Some(room) if room < 2 * filled => HURRIED_WAIT,
                room => time_to_take(room.unwrap_or(0).saturating_add(OVERSHOOT))
                    .clamp(SHORTEST_WAIT, LONGEST_WAIT),
            };
            late_at = Instant::now() + wait + SHORTEST_WAIT;
            thread::sleep(wait);
        }
    }
}

impl LastScan {
    /// The bytes that the job has left if all the host's growth is its own. `None` if it may be over.
    fn room(&mut self, now: &Host) -> Option<u64> {
        let (then, Usage { memory_room, disk_room, .. }) = (&mut self.host, self.usage);
        // What has been freed may be others', and so makes no room.
        then.private = then.private.min(now.private);
        then.shared = then.shared.min(now.shared);
        let disk = now.disk.minus(then.disk);
        let memory = (now.private + now.shared).saturating_sub(then.private + then.shared)
            + now.kernel.saturating_sub(then.kernel) * BUFFERS_PER_OBJECT;
        let room = memory_room.checked_sub(memory)?.min(disk_room.bytes.checked_sub(disk.bytes)?);
        (disk.entries <= disk_room.entries && now.disk_is_full == then.disk_is_full)
            .then_some(room.min(now.free_disk))
    }
}
