//! Watches the host's counters between scans and during them, and pauses a job that could outrun one.
//! It ends a job that goes on filling the host in spite of the pause.
//!
//! A scan can wait for a lock that the tool holds, so this has threads that read nothing of the job's.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::alarm::{Alarm, Pause};
use super::host::Host;
use super::processes::TO_THE_BACK;
use super::roll::Roll;
use super::verdict::{BUFFERS_PER_OBJECT, Usage};
use super::watchdog::MeteredJob;
use super::{MIB, cores};
use crate::lock;
use crate::protocol::{Channel, Failure, Limit, Order, Tally};

/// The host's counters are read before the job can have got this far past a budget...
pub const OVERSHOOT: u64 = 64 * MIB;
/// ...but no more often than this, unless memory is filling quickly.
pub const SHORTEST_WAIT: Duration = Duration::from_millis(10);
const HURRIED_WAIT: Duration = Duration::from_millis(3);
pub const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// What one core can fill in a millisecond, with huge pages.
const FAULTED_PER_MS: u64 = 8 * MIB;
/// The stacks of about 32 new threads. A crowd is put behind the watchdog before it gets busy.
const CROWD_STACKS: u64 = MIB / 2;
/// A paused job that uses this much time on each core has defeated the pause.
const DEFIANCE: Duration = Duration::from_millis(4);
/// How many looks a scan waits for such a job.
const MAX_LOOKS_GIVEN: u32 = 8;

pub struct Brake {
    job: Arc<MeteredJob>,
    /// These lead to init, and to the supervisor's main thread.
    link: Channel,
    reporter: Channel,
    pub scanner: OnceLock<Thread>,
    last: Mutex<LastScan>,
    alarm: Mutex<Alarm>,
    roll: Mutex<Roll>,
    /// Expires when a look is overdue.
    missed: TimerFd,
}

/// Among a crowd, the scheduler sometimes holds back a thread that has just run. So another stands by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Always,
    Standby,
}

#[derive(Clone, Copy)]
pub struct LastScan {
    pub host: Host,
    pub usage: Usage,
}

/// How long the job needs to take `bytes`, on every core.
pub fn time_to_take(bytes: u64) -> Duration {
    Duration::from_millis(bytes / (FAULTED_PER_MS * u64::from(cores())))
}

impl Brake {
    pub fn new(job: Arc<MeteredJob>, link: Channel, reporter: Channel) -> io::Result<Self> {
        let disk_room = Tally { bytes: job.limits.disk, entries: job.limits.files, ..Tally::NONE };
        let memory_room = if job.in_cgroup { u64::MAX } else { job.limits.memory };
        let usage = Usage { memory_room, disk_room, ..Usage::default() };
        let last = Mutex::new(LastScan { host: job.host_at_start, usage });
        let alarm = Mutex::new(Alarm::Off);
        let roll = Mutex::new(Roll::new(job.init)?);
        let missed = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        Ok(Self { job, link, reporter, scanner: OnceLock::new(), last, alarm, roll, missed })
    }

    pub fn found(&self, processes: Arc<[u32]>, newest_id: u32) {
        lock(&self.roll).update(processes, newest_id);
    }

    fn roll(&self) -> Roll {
        lock(&self.roll).clone()
    }

    /// Kills the job only once the verdict is there to explain it.
    pub fn stop(&self, verdict: Result<Limit, Failure>) {
        if self.reporter.send(&verdict, &[]).is_ok() && verdict.is_ok() {
            self.signal(libc::SIGKILL);
            self.roll().kill();
        }
    }

    pub fn last_scan(&self) -> LastScan {
        *lock(&self.last)
    }

    pub fn after_scan(&self, began: Instant, scan: LastScan, wants_pause: bool) {
        *lock(&self.last) = scan;
        let (before, now) = self.change(|alarm| alarm.after_scan(began, wants_pause));
        if before.is_paused() || now.is_paused() {
            self.pause_or_resume();
        }
    }

    /// Holds a scan back while a job that may be over runs on in its pause. The scan would use up the
    /// watchdog's share of the CPU, and so delay the look that ends the job.
    pub fn give_way(&self) {
        let Alarm::Paused(pause) = lock(&self.alarm).clone() else { return };
        let is_at_rest = |_| {
            let times = self.roll().call().collect();
            thread::sleep(HURRIED_WAIT);
            self.roll().used_since(&times) < HURRIED_WAIT / 2
        };
        if pause.times.get().is_some() {
            pause.given_way.call_once(|| _ = (0..MAX_LOOKS_GIVEN).any(is_at_rest));
        }
    }

    /// Returns the alarm before and after.
    fn change(&self, step: impl FnOnce(&Alarm) -> Alarm) -> (Alarm, Alarm) {
        let mut alarm = lock(&self.alarm);
        let next = step(&alarm);
        (std::mem::replace(&mut alarm, next.clone()), next)
    }

    fn pause_or_resume(&self) {
        let mut sent = None;
        // Another thread may change the alarm meanwhile, and send its signal first.
        loop {
            let signal = if lock(&self.alarm).is_paused() { libc::SIGSTOP } else { libc::SIGCONT };
            if sent.replace(signal) == Some(signal) {
                return;
            }
            self.signal(signal);
        }
    }

    fn is_defied(&self, pause: &Arc<Pause>) -> bool {
        pause.times.get().is_some_and(|times| self.roll().used_since(times) > DEFIANCE * cores())
            // A scan that has ended meanwhile has resumed the job.
            && matches!(&*lock(&self.alarm), Alarm::Paused(now) if Arc::ptr_eq(now, pause))
    }

    /// For a job that is running out of room. Returns the limit at which it must end, if it must.
    fn escalate(&self, host: &Host, may_be_over: bool, is_late: bool) -> Option<Limit> {
        let (before, now) = self.change(|alarm| alarm.after_look(may_be_over, is_late));
        if let Alarm::Off = before {
            // What follows must get a core within milliseconds.
            self.roll().lighten();
        }
        if let (Alarm::Paused(pause), true) = (now, may_be_over) {
            if let Some(limit) = self.last_scan().far_past(host)
                && self.is_defied(&pause)
            {
                return Some(limit);
            }
            // Each time, as a job can resume itself.
            self.pause_or_resume();
            if pause.times.get().is_none() {
                let _ = pause.times.set(self.roll().call().collect());
            }
        }
        None
    }

    /// Never under a lock: init often takes the core, and the sender can then wait long for it.
    fn signal(&self, signal: i32) {
        // If init is gone, so is the job.
        let _ = self.link.send(&Order::Signal(signal), &[]);
    }

    /// When the job may be over, asks for a scan. If that takes long, or if the job's threads delay
    /// even this one, pauses the job until the scan is done.
    pub fn watch(&self, duty: Duty) {
        let mut due = Instant::now();
        let (mut before, mut stacks) = (self.job.host_at_start, self.job.host_at_start.stacks);
        loop {
            // A scan meets an error too, and reports it.
            let host = Host::read(self.job.folders.workspace.as_fd()).unwrap_or(before);
            if host.disk_is_full {
                lock(&self.job.readings).disk_ran_full = true;
            }
            let is_late = due.elapsed() > SHORTEST_WAIT;
            let has_more_threads = host.stacks > stacks + CROWD_STACKS;
            stacks = if has_more_threads { host.stacks } else { stacks.min(host.stacks) };
            if has_more_threads && self.roll().has_new_crowd() {
                // First, as that clears the cores with one syscall.
                self.change(Alarm::paused);
                self.pause_or_resume();
                self.roll().demote(TO_THE_BACK);
            }

            let filled = host.private.saturating_sub(before.private)
                + host.disk.bytes.saturating_sub(before.disk.bytes);
            let room = lock(&self.last).room(&host);
            let is_running_out = room.is_none_or(|room| room < 2 * filled);
            if is_running_out && let Some(limit) = self.escalate(&host, room.is_none(), is_late) {
                return self.stop(Ok(limit));
            }
            if is_running_out || has_more_threads {
                self.scanner.get().inspect(|scanner| scanner.unpark());
            }

            let wait = match room.unwrap_or(0) {
                room if room < 2 * filled => HURRIED_WAIT,
                room => {
                    time_to_take(room.saturating_add(OVERSHOOT)).clamp(SHORTEST_WAIT, LONGEST_WAIT)
                }
            };
            (due, before) = (Instant::now() + wait, host);
            let overdue = Expiration::OneShot((wait + HURRIED_WAIT).into());
            let _ = self.missed.set(overdue, TimerSetTimeFlags::empty());
            if duty == Duty::Always || self.missed.wait().is_err() {
                thread::sleep(wait);
            }
        }
    }
}

impl LastScan {
    /// The budget that the job is well over, if all the host's growth is its own.
    fn far_past(&self, now: &Host) -> Option<Limit> {
        let is_past = |growth: u64, room: u64| growth > room.saturating_add(OVERSHOOT);
        let taken = |host: &Host| host.private + host.shared + host.kernel;
        let in_memory = taken(now).saturating_sub(taken(&self.host));
        let on_disk = now.disk.minus(self.host.disk).bytes;
        if is_past(on_disk, self.usage.disk_room.bytes) {
            return Some(Limit::Disk);
        }
        is_past(in_memory, self.usage.memory_room).then_some(Limit::Memory)
    }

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
