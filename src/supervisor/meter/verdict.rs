//! From samples to a verdict. Nothing here reads a clock or a file.
//!
//! What can be counted is held to the budget exactly. The host's counters stand in for the rest. As
//! others move those too, a job is paused and counted before they can end it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::MIB;
use super::census::Census;
use super::cpu::{CpuMeter, TICK_MS};
use super::growth::{Activity, Growth};
use super::host::Host;
use super::memory::Memory;
use super::processes::Process;
use crate::protocol::{Limit, Limits, MOST_IN_TRANSIT, MOST_WATCHES, Tally};

/// More than one core can take in a millisecond of system time.
pub const BYTES_PER_MS: u64 = 4 * MIB;
const ENTRIES_PER_MS: u64 = 1000;
/// Growth up to this much is put down to others, unless a count explains it.
const SLACK: Tally = Tally { bytes: 64 * MIB, entries: 50_000, ..Tally::NONE };
/// Full pipes and sockets hold about this many times what shows of them among the kernel's objects.
pub const BUFFERS_PER_OBJECT: u64 = 10;
/// A counter that rises by less than this between two samples is at rest.
const NOISE: u64 = MIB;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A socket in transit can hold any number of descriptors, and has no reason to stay this long.
const LONGEST_TRANSIT: Duration = Duration::from_secs(10);

/// What does not change while a command runs.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub limits: Limits,
    pub cores: u32,
    pub page_size: u64,
    pub most_sessions: u64,
    /// The bytes that the job's earlier commands have left in the workspace.
    pub added_before: u64,
    /// The kernel then counts nearly all memory, and the host's totals are not charged.
    pub in_cgroup: bool,
    pub workspace_is_tmpfs: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Sample {
    /// Since the command began.
    pub at: Duration,
    pub host: Host,
    pub init: Process,
    pub processes: Vec<Process>,
    pub memory: Memory,
    /// What the job's own tmpfs mounts hold.
    pub scratch: u64,
    /// Bytes written or allocated since the last sample, if the kernel counts them.
    pub written: Option<u64>,
    /// The latest.
    pub census: Census,
    /// Whether that is a deep one, and began after the job was paused.
    pub census_is_exact: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Run,
    /// Pause the job, take a deep census, and ask again.
    Pause,
    Stop(Limit),
}

pub struct Meter {
    terms: Terms,
    at_start: Host,
    last_sample: Duration,
    paused_since: Option<Duration>,
    in_transit_since: Option<Duration>,
    pub cpu: CpuMeter,
    kernel: Growth,
    shared: Growth,
    disk: Growth,
    entries: Growth,
    pub usage: Usage,
}

/// The job's use of its budgets at the last sample.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub memory: u64,
    /// The parts of `memory` that are in files, and that are the kernel's.
    pub in_files: u64,
    pub in_kernel: u64,
    pub disk: Tally,
    pub sessions: u64,
    /// How much more the job can take before it may be over.
    pub memory_room: u64,
    pub disk_room: Tally,
    /// Whether there is a sign of something that only a deep census finds.
    pub needs_deep_census: bool,
}

impl Meter {
    pub fn new(terms: Terms, host: Host) -> Self {
        Self {
            terms,
            at_start: host,
            last_sample: Duration::ZERO,
            paused_since: None,
            in_transit_since: None,
            cpu: CpuMeter::default(),
            kernel: Growth::new(host.kernel, TICK_MS * BYTES_PER_MS),
            shared: Growth::new(host.shared, TICK_MS * BYTES_PER_MS),
            // Some filesystems count a write seconds after it was made.
            disk: Growth::new(host.disk.bytes, 256 * MIB),
            entries: Growth::new(host.disk.entries, TICK_MS * ENTRIES_PER_MS),
            usage: Usage::default(),
        }
    }

    pub fn judge(&mut self, sample: &Sample) -> Verdict {
        let host_is_quiet = self.follow_host(sample);
        if sample.census_is_exact {
            for growth in [&mut self.kernel, &mut self.shared, &mut self.disk, &mut self.entries] {
                growth.explained = growth.charge;
            }
        }
        let (counted, estimated) = (self.measure(sample, false), self.measure(sample, true));
        self.usage = estimated;
        if let Some(limit) = self.crossed(&counted).or(self.crossed_otherwise(sample)) {
            self.usage = counted;
            return Verdict::Stop(limit);
        }
        let over = self.crossed(&estimated);
        let verdict = match self.paused_since {
            None if over.is_some() || self.may_be_over(sample) => Verdict::Pause,
            None => Verdict::Run,
            Some(since)
                if sample.census_is_exact
                    && (host_is_quiet || sample.at - since > LONGEST_PAUSE) =>
            {
                over.map_or(Verdict::Run, Verdict::Stop)
            }
            // A job can wake itself with a timer, and the census of a large one takes a while.
            Some(_) => {
                let (memory, disk) =
                    (estimated.memory.saturating_sub(SLACK.bytes), estimated.disk.minus(SLACK));
                self.crossed(&Usage { memory, disk, ..estimated })
                    .filter(|_| !host_is_quiet)
                    .map_or(Verdict::Pause, Verdict::Stop)
            }
        };
        self.paused_since =
            (verdict == Verdict::Pause).then(|| self.paused_since.unwrap_or(sample.at));
        verdict
    }

    /// Charges the job its part of the host's growth. Returns whether there was next to none.
    fn follow_host(&mut self, sample: &Sample) -> bool {
        let (Terms { cores, page_size, workspace_is_tmpfs, .. }, Sample { host, at, .. }) =
            (self.terms, sample);
        let (interval, cpu_before) =
            (*at - std::mem::replace(&mut self.last_sample, *at), self.cpu.total);
        let work = self.cpu.update(&sample.init, &sample.processes, interval, cores);
        let (system, unseen) = (work.system.as_millis() as u64, work.unseen.as_millis() as u64);
        let is_at_rest = self.paused_since.is_some_and(|since| since < *at - interval)
            && self.cpu.total == cpu_before;
        let activity = |seen: u64, unseen_rate: u64| match is_at_rest {
            true => Activity::Paused,
            false => Activity::Ran {
                could_take: seen.saturating_add(unseen * unseen_rate),
                in_kernel: system + unseen > 0,
            },
        };
        let faulted = work.faults * page_size;
        let written = sample.written.unwrap_or(system * BYTES_PER_MS)
            + if workspace_is_tmpfs { faulted } else { 0 };
        let rises = [
            self.kernel.update(host.kernel, activity(system * BYTES_PER_MS, BYTES_PER_MS)),
            self.shared.update(
                host.shared.saturating_sub(self.usage.in_files.max(sample.scratch)),
                activity(faulted, BYTES_PER_MS),
            ),
            self.disk.update(host.disk.bytes, activity(written, BYTES_PER_MS)),
        ];
        self.entries.update(host.disk.entries, activity(system * ENTRIES_PER_MS, ENTRIES_PER_MS));
        rises.iter().all(|rise| *rise < NOISE)
    }

    /// What was counted and, with `estimating`, what the host's counters suggest.
    fn measure(&self, sample: &Sample, estimating: bool) -> Usage {
        let (Terms { limits, in_cgroup, workspace_is_tmpfs, .. }, census) =
            (self.terms, &sample.census);
        // With no count to go by, the job answers for growth beyond the slack. However it hides its
        // work, it also answers for growth that has taken a large part of what the host had.
        let could_take = (self.cpu.total.as_millis() as u64).saturating_mul(BYTES_PER_MS);
        let backstop = |growth: &Growth, large_part: u64| {
            let in_any_case =
                growth.grown().min(could_take).saturating_sub(large_part.max(SLACK.bytes));
            growth.charge.saturating_sub(SLACK.bytes).max(in_any_case)
        };
        let mut disk = census.disk;
        if estimating && census.has_unseen_files {
            let in_all = (self.terms.added_before + sample.host.disk.bytes)
                .saturating_sub(self.at_start.disk.bytes);
            disk = disk.max(Tally {
                bytes: self
                    .disk
                    .at_most()
                    .max(in_all.min(self.terms.added_before + self.disk.ever)),
                entries: self.entries.charge,
                ..Tally::NONE
            });
        } else if estimating {
            let bytes = backstop(&self.disk, self.at_start.free_disk / 2);
            disk = disk.max(Tally {
                bytes,
                entries: self.entries.charge.saturating_sub(SLACK.entries),
                ..Tally::NONE
            });
        }
        let in_files =
            sample.scratch + census.memfds + if workspace_is_tmpfs { disk.as_memory() } else { 0 };
        let (mut in_kernel, mut unmapped) = (if in_cgroup { 0 } else { census.all_buffers() }, 0);
        if estimating {
            // The census counts what processes share more than once, so it is held to what the job
            // had time to make. The host's growth is no bound: others may have freed as much.
            let objects = census.objects.min(self.kernel.ever).min(2 * sample.host.kernel);
            let unexplained = backstop(&self.kernel, self.at_start.total_memory / 4);
            // A cgroup is not charged for locks.
            in_kernel += if in_cgroup { objects } else { objects.max(unexplained) };
        }
        if estimating && !in_cgroup {
            in_kernel += census.network_buffers().min(self.kernel.ever).saturating_sub(SLACK.bytes);
            // Shared memory stays allocated while any page of it is mapped.
            unmapped = if census.has_shared_mappings || census.descriptors_in_transit > 0 {
                self.shared.at_most()
            } else {
                0
            };
        }
        let [memory, at_most] = [sample.memory.least, sample.memory.most]
            .map(|pages| pages.with(in_files + unmapped) + in_kernel);
        let has_found = census.has_unseen_files || census.has_shared_mappings;
        Usage {
            memory,
            in_files,
            in_kernel,
            disk,
            sessions: BTreeSet::from_iter(sample.processes.iter().map(|process| process.session))
                .len() as u64,
            memory_room: if in_cgroup { u64::MAX } else { limits.memory.saturating_sub(at_most) },
            disk_room: Tally { bytes: limits.disk, entries: limits.files, ..Tally::NONE }
                .minus(disk.max(self.disk_at_worst(census))),
            needs_deep_census: has_found
                || self.kernel.charge > 16 * MIB
                || self.kernel.ever > limits.memory
                || self.shared.charge > 16 * MIB,
        }
    }

    fn disk_at_worst(&self, census: &Census) -> Tally {
        census.disk.max(Tally {
            bytes: self.disk.charge,
            entries: self.entries.charge,
            ..Tally::NONE
        })
    }

    /// Whether what has come since the last exact census could put the job over.
    fn may_be_over(&self, sample: &Sample) -> bool {
        let Usage { memory_room, .. } = self.usage;
        let new_on_disk = Tally {
            bytes: self.disk.unexplained(),
            entries: self.entries.unexplained(),
            ..Tally::NONE
        };
        let in_tmpfs = if self.terms.workspace_is_tmpfs {
            new_on_disk.bytes.min(self.disk.charge.saturating_sub(self.usage.disk.bytes))
        } else {
            0
        };
        let new_in_memory =
            self.kernel.unexplained() * BUFFERS_PER_OBJECT + self.shared.unexplained() + in_tmpfs;
        new_in_memory > memory_room.max(4 * NOISE)
            || (new_on_disk != Tally::default()
                && self.disk_at_worst(&sample.census).exceeds(&self.terms.limits).is_some())
    }

    fn crossed(&self, usage: &Usage) -> Option<Limit> {
        usage
            .disk
            .exceeds(&self.terms.limits)
            .or((usage.memory > self.terms.limits.memory).then_some(Limit::Memory))
    }

    fn crossed_otherwise(
        &mut self,
        Sample { at, processes, census, .. }: &Sample,
    ) -> Option<Limit> {
        let Terms { limits, most_sessions, .. } = self.terms;
        let may_be_nested = census.descriptors_in_transit > 0
            && census.unseen_sockets + census.network.unix_sockets > 0;
        self.in_transit_since = may_be_nested.then(|| self.in_transit_since.unwrap_or(*at));
        let crossed = [
            (
                processes.iter().map(|process| process.threads).sum::<u64>() > limits.processes,
                Limit::Processes,
            ),
            // The dispatcher refuses sessions well before this, where it can.
            (self.usage.sessions > most_sessions + 64, Limit::Processes),
            (self.cpu.total > limits.cpu_time, Limit::CpuTime),
            (processes.iter().any(|process| process.hit_file_size), Limit::FileSize),
            (
                census.descriptors_in_transit > MOST_IN_TRANSIT || census.watches > MOST_WATCHES,
                Limit::Descriptors,
            ),
            (
                self.in_transit_since.is_some_and(|since| *at - since > LONGEST_TRANSIT),
                Limit::Descriptors,
            ),
        ];
        crossed.into_iter().find_map(|(crossed, limit)| crossed.then_some(limit))
    }
}

#[cfg(test)]
mod tests;
