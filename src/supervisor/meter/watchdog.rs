//! The threads that take samples and act on the verdict. None can delay the deadline, or an
//! answer to a syscall.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::brake::{Brake, Duty, LONGEST_WAIT, LastScan, OVERSHOOT, SHORTEST_WAIT, time_to_take};
use super::census::{self, Census, Folders, tally_scratch};
use super::exits::Exits;
use super::host::Host;
use super::memory::PageCounter;
use super::network::Network;
use super::processes::{Process, Scanner, written};
use super::roll::newest_id;
use super::verdict::{Meter, Sample, Terms, Verdict};
use super::{cores, costed, most_sessions};
use crate::lock;
use crate::protocol::{self, Channel, During, Failure, Limit, Limits, Step, Tally};
use crate::supervisor::confine;

/// A job that ends sooner is never scanned. The checks at its end still apply.
pub const FIRST_LOOK: Duration = Duration::from_millis(15);
/// Routine scans, and routine censuses, each take one part in this many of the time.
const ROUTINE_SHARE: u32 = 400;
/// A large job makes them take more, as they cannot wait for ever.
const LARGEST_SHARE: u32 = 60;

/// More than the supervisor holds.
const DESCRIPTORS: i32 = 1000;

/// The job to measure.
pub struct MeteredJob {
    pub began: Duration,
    pub host_at_start: Host,
    pub limits: Limits,
    /// What the workspace holds that is not charged to the job.
    pub provided: Mutex<Tally>,
    pub added_before: u64,
    pub folders: Folders,
    /// Where the tool sees the workspace, or a part of it.
    pub workspace_paths: Vec<OsString>,
    /// Init's id in `/proc`, and whether the ids there are those that syscalls take.
    pub init: u32,
    pub ids_are_ours: bool,
    pub has_own_network: bool,
    /// For a job that can use IP: the lowest that these totals have been.
    pub network: Option<Mutex<Network>>,
    pub in_cgroup: bool,
    pub readings: Mutex<Readings>,
    pub exits: Mutex<Exits>,
}

impl MeteredJob {
    pub fn is_in_workspace(&self, path: &[u8]) -> bool {
        self.workspace_paths
            .iter()
            .any(|folder| Path::new(OsStr::from_bytes(path)).starts_with(folder))
    }
}

/// What the watchdog shares with the supervisor's main thread.
#[derive(Default)]
pub struct Readings {
    pub cpu: Duration,
    pub memory: u64,
    /// The most memory that was seen, and how much of that was in files.
    pub peak_memory: (u64, u64),
    pub mapped_files: u64,
    pub disk_ran_full: bool,
    /// What the dispatcher has granted in all, and how far it may go before the next scan.
    pub sessions: (u64, u64),
    pub allocated: (u64, u64),
    /// The sessions that had been granted when one was last refused or held. A later grant may not
    /// show in a scan yet.
    pub sessions_when_short: u64,
    /// That number when the last scan began.
    pub sessions_scanned: Option<u64>,
    census: CensusState,
}

impl Readings {
    /// With the sessions and the bytes that may be granted before the first scan.
    pub fn new(sessions: u64, bytes: u64) -> Self {
        Self { sessions: (0, sessions), allocated: (0, bytes), ..Self::default() }
    }
}

#[derive(Default)]
struct CensusState {
    processes: Vec<Process>,
    is_deep: bool,
    /// Raised to ask for a deep census at once.
    asked: u64,
    /// The latest, and the value of `asked` when it began.
    latest: Option<(Result<Census, Errno>, u64)>,
}

/// The main thread's handle.
pub struct Watchdog {
    verdict: Channel,
    scanner: Thread,
}

impl Watchdog {
    /// `link` leads to init.
    pub fn start(job: Arc<MeteredJob>, link: Channel) -> io::Result<Self> {
        // Once there are threads, growing the table of descriptors stalls them all for a while.
        let _ = rustix::io::fcntl_dupfd_cloexec(&link, DESCRIPTORS);
        let (verdict, reporter) = Channel::pair()?;
        let brake = Arc::new(Brake::new(job.clone(), link, reporter)?);
        // First, as a job can leave little time for the rest. It reads nothing that the tool controls.
        for (brake, duty) in [Duty::Always, Duty::Standby].map(|duty| (brake.clone(), duty)) {
            thread::Builder::new().spawn(move || brake.watch(duty))?;
        }
        confine::restrict_calls()?;
        // Without this list every job would look empty.
        rustix::fs::stat(format!("{0}/task/{0}/children", job.init))?;
        let scan = move || {
            brake.scanner.get_or_init(thread::current);
            // Even a panic must end the job.
            let verdict = catch_unwind(AssertUnwindSafe(|| watch(&job, &brake)));
            brake.stop(verdict.unwrap_or(Err(Errno::NOTRECOVERABLE.into())).during(Step::Measure));
        };
        Ok(Self { verdict, scanner: thread::Builder::new().spawn(scan)?.thread().clone() })
    }

    /// Readable when [`verdict`](Self::verdict) has an answer.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.verdict.as_fd()
    }

    pub fn verdict(&self) -> Result<Limit, Failure> {
        self.verdict.expect().during(Step::Measure)?.0
    }

    pub fn scan_now(&self) {
        self.scanner.unpark();
    }
}

/// Returns only when a limit is crossed, or the job cannot be measured.
fn watch(job: &Arc<MeteredJob>, brake: &Brake) -> io::Result<Limit> {
    let (limits, cores, in_cgroup) = (job.limits, cores(), job.in_cgroup);
    let (page_size, workspace_is_tmpfs) =
        (crate::sys::process::page_size(), job.folders.workspace_is_tmpfs);
    let terms = Terms {
        limits,
        cores,
        page_size,
        most_sessions: most_sessions(),
        added_before: job.added_before,
        in_cgroup,
        workspace_is_tmpfs,
    };
    let mut meter = Meter::new(terms, job.host_at_start);
    let mut sampler = Sampler {
        job,
        brake,
        scanner: Scanner::new(job.init, job.ids_are_ours),
        pages: PageCounter::new(job.ids_are_ours),
        written: 0,
    };
    let (mut due, mut census_thread, mut was_paused) = (Instant::now(), None, false);
    loop {
        let newest_id = newest_id()?;
        let granted = {
            let readings = lock(&job.readings);
            (readings.sessions_when_short, readings.allocated.0)
        };
        let (began, last) = (Instant::now(), brake.last_scan());
        let (sample, cost) = costed(|| sampler.take(due, granted.1, last));
        let mut sample = sample?;
        sample.census_is_exact &= was_paused;
        let verdict = meter.judge(&sample);
        let usage = meter.usage;

        let ids = sample.processes.iter().map(|process| process.identity.0);
        let ids = Arc::from_iter(ids.filter(|_| job.ids_are_ours));
        lock(&job.exits).follow(ids.iter().copied());
        let mut readings = lock(&job.readings);
        (readings.cpu, readings.memory) = (meter.cpu.total, usage.memory);
        if verdict != Verdict::Pause {
            readings.peak_memory = readings.peak_memory.max((usage.memory, usage.in_files));
        }
        readings.mapped_files = readings.mapped_files.max(sample.memory.mapped_files);
        readings.disk_ran_full |= sample.host.disk_is_full;
        readings.sessions.1 = granted.0 + terms.most_sessions.saturating_sub(usage.sessions);
        readings.sessions_scanned = Some(granted.0);
        readings.allocated.1 = granted.1.saturating_add(usage.disk_room.bytes);
        let asks = verdict == Verdict::Pause && !was_paused;
        readings.census.asked += u64::from(asks);
        (readings.census.processes, readings.census.is_deep) =
            (sample.processes, usage.needs_deep_census || verdict == Verdict::Pause);
        drop(readings);

        was_paused = verdict == Verdict::Pause;
        brake.found(ids, newest_id);
        if let Verdict::Stop(limit) = verdict {
            return Ok(limit);
        }
        brake.after_scan(began, LastScan { host: sample.host, usage }, was_paused);
        let census_thread = match &mut census_thread {
            Some(thread) => thread,
            none => none.insert(start_censuses(job.clone())?),
        };
        if asks {
            census_thread.unpark();
        }
        let cpu_room = limits.cpu_time.saturating_sub(meter.cpu.total) / cores;
        // The brake misses the job's growth while others free as much. Small pages fill more slowly.
        let memory_room = 4 * time_to_take(usage.memory_room.saturating_add(2 * OVERSHOOT));
        let routine = (cost * ROUTINE_SHARE).min(LONGEST_WAIT).min(cpu_room).min(memory_room);
        let routine = routine.max(2 * SHORTEST_WAIT);
        let wait = if was_paused {
            SHORTEST_WAIT.max(cost)
        } else if usage.memory_room < usage.memory.saturating_sub(last.usage.memory) {
            // At this rate the job is over by the next scan, and the brake may not get a core.
            SHORTEST_WAIT
        } else {
            jittered(routine.max((cost * LARGEST_SHARE).min(cpu_room)))
        };
        due = Instant::now() + wait;
        thread::park_timeout(wait);
        due = due.min(Instant::now());
    }
}

/// A tool must not be able to act only between two scans.
fn jittered(wait: Duration) -> Duration {
    let mut random = [0];
    let _ = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::INSECURE);
    wait / 1024 * (896 + u32::from(random[0]))
}

fn start_censuses(job: Arc<MeteredJob>) -> io::Result<Thread> {
    let scanner = thread::current();
    let count = move || {
        let mut answered = 0;
        loop {
            let (processes, is_deep, asked) = {
                let state = &lock(&job.readings).census;
                (state.processes.clone(), state.is_deep || state.asked > answered, state.asked)
            };
            let (census, cost) = costed(|| census::take(&job, &processes, is_deep));
            let census = census.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO));
            let is_news =
                census.as_ref().map_or(true, |census| census.disk.exceeds(&job.limits).is_some());
            lock(&job.readings).census.latest = Some((census, asked));
            if is_news {
                scanner.unpark();
            }
            answered = asked;
            thread::park_timeout(jittered(
                (cost * ROUTINE_SHARE)
                    .clamp(LONGEST_WAIT / 4, 2 * LONGEST_WAIT)
                    .max(cost * LARGEST_SHARE),
            ));
        }
    };
    Ok(thread::Builder::new().spawn(count)?.thread().clone())
}

struct Sampler<'a> {
    job: &'a MeteredJob,
    brake: &'a Brake,
    scanner: Scanner,
    pages: PageCounter,
    written: u64,
}

impl Sampler<'_> {
    fn take(&mut self, due: Instant, allocated: u64, last: LastScan) -> io::Result<Sample> {
        let (MeteredJob { folders, limits, .. }, usage) = (self.job, last.usage);
        let (census, census_is_exact) = match &lock(&self.job.readings).census {
            CensusState { latest: Some((census, answered)), asked, .. } => {
                ((*census)?, answered == asked)
            }
            _ => Default::default(),
        };
        // Before the job's own counters, which then cover all that these show.
        let host = Host::read(folders.workspace.as_fd())?;
        let mut processes = self.scanner.scan(due)?;
        let mut written_since = Some(0);
        if host.disk != last.host.disk {
            let total =
                written(&processes, folders.workspace_is_tmpfs).map(|total| total + allocated);
            written_since = total
                .map(|total| total.saturating_sub(std::mem::replace(&mut self.written, total)));
        }
        let init = processes.drain(..processes.len().min(1)).next().ok_or(Errno::SRCH)?;
        let scratch = tally_scratch(&folders.scratch, u64::MAX)?.as_memory();
        let room = limits.memory.saturating_sub(usage.in_kernel);
        let memory = self.pages.count(
            &processes,
            scratch.max(usage.in_files),
            room,
            host.private.saturating_sub(last.host.private),
            || self.brake.give_way(),
        )?;
        let at = protocol::now() - self.job.began;
        Ok(Sample {
            at,
            host,
            init,
            processes,
            memory,
            scratch,
            written: written_since,
            census,
            census_is_exact,
        })
    }
}
