//! Measures a running job at intervals. It lives in the supervisor, which the tool cannot name.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::fs;
use rustix::io::Errno;
use rustix::thread::sched_getaffinity;

use super::cpu::CpuMeter;
use super::memory::MemoryMeter;
use super::processes::Scanner;
use super::storage::{Shared, Storage};
use super::{FAR_BYTES, costed, field, read};
use crate::jail::Jail;
use crate::lock;
use crate::protocol::{
    Begin, Channel, During, Failure, Launch, Limit, Limits, Report, Root, Step, Tally,
};

/// A job that ends sooner is never scanned. The checks at its end still apply.
pub const FIRST_LOOK: Duration = Duration::from_millis(15);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// Scans aim to take one part in this many of the time, with pauses of up to `USUAL_PAUSE`...
const USUAL_SHARE: u32 = 200;
const USUAL_PAUSE: Duration = Duration::from_millis(50);
/// ...or `RELAXED_PAUSE` while the job is far from its budgets...
const RELAXED_PAUSE: Duration = Duration::from_millis(125);
/// ...and one part in this many in a crowded job, which cannot stretch them past `LONGEST_PAUSE`.
const CROWDED_SHARE: u32 = 30;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const FAR_CPU: Duration = Duration::from_secs(30);
/// Twice Linux's usual send buffer, as one message can overfill it by nearly its size.
const SOCKET_BYTES: u64 = 416 * 1024;

pub struct Watchdog {
    limits: Limits,
    scanner: Scanner,
    cpu: CpuMeter,
    memory: MemoryMeter,
    scratch: Vec<OwnedFd>,
    /// An in-memory workspace, and what it held before.
    memory_workspace: Option<(OwnedFd, u64)>,
    /// The socket counters of the job's own network namespace.
    socket_counters: Option<PathBuf>,
    shared: Arc<Shared>,
    storage_verdict: Channel,
    pub next_scan: Instant,
}

impl Watchdog {
    pub fn start(
        init: &Jail,
        launch: &Launch,
        command: &Begin,
        scratch: &[OwnedFd],
        workspace: BorrowedFd<'_>,
        filesystem: Tally,
    ) -> io::Result<Self> {
        let (folder, plan) = (PathBuf::from(init.pid_in_proc.to_string()), &launch.plan);
        let (limits, provided, in_memory) =
            (command.limits, command.provided, matches!(launch.root, Root::NewInMemory));
        // Without this list every job would look empty.
        fs::stat(folder.join(format!("task/{}/children", init.pid_in_proc)))?;
        let scratch: Vec<_> = scratch.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>()?;
        let scratch_devices = scratch
            .iter()
            .map(|mount| Ok(fs::fstat(mount)?.st_dev))
            .collect::<Result<_, Errno>>()?;

        let shared = Arc::new(Shared::default());
        let (storage_verdict, reporter) = Channel::pair()?;
        let storage = Storage {
            workspace: workspace.try_clone_to_owned()?,
            limits,
            provided,
            filesystem,
            scratch_devices,
        };
        let storages_share = shared.clone();
        thread::Builder::new().spawn(move || {
            reporter.send(&storage.watch(&storages_share).during(Step::Measure), &[])
        })?;

        let cores = sched_getaffinity(None).map_or(u32::MAX >> 16, |cores| cores.count());
        Ok(Self {
            limits,
            scanner: Scanner::new(
                init.pid_in_proc,
                init.pid.as_raw_pid().unsigned_abs() == init.pid_in_proc,
                cores,
            ),
            cpu: CpuMeter::new(cores),
            memory: MemoryMeter::new(),
            scratch,
            memory_workspace: in_memory
                .then_some((workspace.try_clone_to_owned()?, provided.as_memory())),
            socket_counters: (!plan.shared.network).then(|| folder.join("net/sockstat")),
            shared,
            storage_verdict,
            next_scan: Instant::now(),
        })
    }

    /// Readable when [`storage_verdict`](Self::storage_verdict) has an answer.
    pub fn storage_alarm(&self) -> BorrowedFd<'_> {
        self.storage_verdict.as_fd()
    }

    pub fn storage_verdict(&self) -> Result<Limit, Failure> {
        self.storage_verdict.expect().during(Step::Measure)?.0
    }

    pub fn expect_shared_mapping(&mut self, bytes: u64) {
        self.memory.expect_mapping(bytes);
    }

    /// With `in_cgroup`, the kernel counts buffers exactly, and they are not estimated here.
    pub fn scan(&mut self, in_cgroup: bool) -> io::Result<Option<Limit>> {
        let (crossed, cost) = costed(|| self.measure(in_cgroup));
        let is_far = self.limits.memory.saturating_sub(self.memory.peak) > FAR_BYTES
            && self.limits.cpu_time.saturating_sub(self.cpu.total) > FAR_CPU;
        let usual = if is_far { RELAXED_PAUSE } else { USUAL_PAUSE };
        let pause = (cost * USUAL_SHARE).clamp(SHORTEST_PAUSE, usual).max(cost * CROWDED_SHARE);
        self.next_scan = Instant::now() + pause.min(LONGEST_PAUSE);
        crossed
    }

    fn measure(&mut self, in_cgroup: bool) -> io::Result<Option<Limit>> {
        let processes = self.scanner.scan(self.next_scan)?;
        let (init, job) = processes.split_first().ok_or(Errno::SRCH)?;
        *lock(&self.shared.processes) = job.iter().map(|process| process.folder.clone()).collect();
        self.cpu.update(init, job);

        let room = self.limits.memory.saturating_sub(if in_cgroup { 0 } else { self.buffers()? });
        let memory = self.memory.measure(job, self.in_files()?, room)?;
        let crossed = [
            (
                job.iter().map(|process| process.threads).sum::<u64>() > self.limits.processes,
                Limit::Processes,
            ),
            (memory > room, Limit::Memory),
            (self.cpu.total > self.limits.cpu_time, Limit::CpuTime),
        ];
        Ok(crossed.into_iter().find_map(|(crossed, limit)| crossed.then_some(limit)))
    }

    fn in_files(&self) -> io::Result<u64> {
        let held =
            |mount| fs::fstatvfs(mount).map(|counters| Tally::of_filesystem(&counters).as_memory());
        let mut bytes = self.shared.memfds.load(Ordering::Relaxed);
        for mount in &self.scratch {
            bytes += held(mount)?;
        }
        if let Some((workspace, before)) = &self.memory_workspace {
            bytes += held(workspace)?.saturating_sub(*before);
        }
        Ok(bytes)
    }

    /// The most that the job's pipes and sockets can hold. A namespace's own count includes the
    /// sockets that no descriptor shows, such as connections that were never accepted.
    fn buffers(&self) -> io::Result<u64> {
        let sockets = match &self.socket_counters {
            Some(counters) => field(&read(counters)?.unwrap_or_default(), "sockets: used"),
            None => self.shared.sockets.load(Ordering::Relaxed),
        };
        Ok(sockets * SOCKET_BYTES + self.shared.pipe_buffers.load(Ordering::Relaxed))
    }

    pub fn report(&self, measurement: &mut Report) {
        measurement.cpu = measurement.cpu.max(self.cpu.total);
        measurement.peak_memory = self.memory.peak;
        measurement.mapped_files = self.memory.mapped_files;
    }
}
