//! The CPU time of all a job's processes, also of those that nobody waits for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::processes::{Process, Spent};

pub struct CpuMeter {
    cores: u32,
    last_scan: Instant,
    last_seen: BTreeMap<(u32, u64), (Spent, bool)>,
    last_reaped_faults: u64,
    /// The time of processes that have ended, as far as it was seen.
    ended: Duration,
    pub total: Duration,
}

impl CpuMeter {
    pub fn new(cores: u32) -> Self {
        let zero = Duration::ZERO;
        Self {
            cores,
            last_scan: Instant::now(),
            last_seen: BTreeMap::new(),
            last_reaped_faults: 0,
            ended: zero,
            total: zero,
        }
    }

    /// The kernel adds a child's time to its parent's, unless the parent ignores `SIGCHLD`. So this
    /// also keeps its own sum over every process that it has seen, and takes the larger.
    pub fn update(&mut self, init: &Process, job: &[Process]) {
        let interval = std::mem::replace(&mut self.last_scan, Instant::now()).elapsed();
        let live: BTreeMap<_, _> = job
            .iter()
            .map(|process| (process.identity, (process.own, process.is_running)))
            .collect();
        let everyone = || job.iter().chain([init]);
        let reaped_faults: u64 = everyone().map(|process| process.reaped.faults).sum();

        let gone: Vec<_> = self
            .last_seen
            .iter()
            .filter(|(id, _)| !live.contains_key(id))
            .map(|(_, seen)| *seen)
            .collect();
        self.ended += gone.iter().map(|(spent, _)| spent.cpu).sum::<Duration>();
        // Page faults pass to the parent as time does, but are counted exactly. If they did not
        // arrive, nor did the time: charge those that were running until this scan.
        let gone_faults: u64 = gone.iter().map(|(spent, _)| spent.faults).sum();
        if reaped_faults < self.last_reaped_faults + gone_faults {
            let running = gone.iter().filter(|(_, was_running)| *was_running).count();
            self.ended += interval * self.cores.min(running as u32);
        }

        let own: Duration = job.iter().map(|process| process.own.cpu).sum();
        let reaped: Duration = everyone().map(|process| process.reaped.cpu).sum();
        self.total = self.total.max(own + reaped.max(self.ended));
        (self.last_seen, self.last_reaped_faults) = (live, reaped_faults);
    }
}
