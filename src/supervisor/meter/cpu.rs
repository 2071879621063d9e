//! The CPU time of all a job's processes, also of those that nobody waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use super::processes::Process;

/// `/proc` gives each process's time in steps of this many milliseconds.
pub const TICK_MS: u64 = 10;

#[derive(Default)]
pub struct CpuMeter {
    last_seen: BTreeMap<(u32, u64), Process>,
    last_reaped_faults: u64,
    /// The time of processes that have ended, as far as it was seen.
    ended: Duration,
    pub total: Duration,
}

/// What a job did between two scans.
#[derive(Default)]
pub struct Work {
    pub system: Duration,
    pub faults: u64,
    /// Time in which processes may have run that took their counters with them.
    pub unseen: Duration,
}

impl CpuMeter {
    /// The kernel adds a child's time to its parent's, unless the parent ignores `SIGCHLD`. So this
    /// also keeps its own sum over every process that it has seen, and takes the larger.
    pub fn update(
        &mut self,
        init: &Process,
        job: &[Process],
        interval: Duration,
        cores: u32,
    ) -> Work {
        let everyone = || job.iter().chain([init]);
        let system = |process: &Process| process.own.system + process.reaped.system;
        let faults = |process: &Process| process.own.faults + process.reaped.faults;
        let mut gone = std::mem::take(&mut self.last_seen);
        let mut work = Work::default();
        for process in everyone() {
            let before = gone.remove(&process.identity);
            if before.is_none() {
                // Many processes that each stay below one step would otherwise look idle.
                work.system += Duration::from_millis(TICK_MS);
            }
            let before = before.unwrap_or_default();
            work.system += system(process).saturating_sub(system(&before));
            work.faults += faults(process).saturating_sub(faults(&before));
            self.last_seen.insert(process.identity, process.clone());
        }
        self.ended += gone.values().map(|process| process.own.cpu).sum::<Duration>();
        // Page faults pass to the parent as time does, but are counted exactly. If they did not
        // arrive, nor did the time: charge those that were running until this scan.
        let reaped_faults: u64 = everyone().map(|process| process.reaped.faults).sum();
        let gone_faults: u64 = gone.values().map(|process| process.own.faults).sum();
        if reaped_faults < self.last_reaped_faults + gone_faults {
            let running = gone.values().filter(|process| process.is_running).count();
            self.ended += interval * cores.min(running as u32);
            work.unseen = interval * cores;
        }
        if job.iter().any(|process| process.ignores_children) {
            work.unseen = interval * cores;
        }

        let own: Duration = job.iter().map(|process| process.own.cpu).sum();
        let reaped: Duration = everyone().map(|process| process.reaped.cpu).sum();
        self.total = self.total.max(own + reaped.max(self.ended));
        self.last_reaped_faults = reaped_faults;
        work
    }
}
