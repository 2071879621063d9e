//! Decides how a command ended. Nothing that the tool prints has a say.

use std::time::Duration;

use super::outlet::Drained;
use super::running::Setting;
use super::{Outcome, Protections, Status, Usage};
use crate::error::{Error, Result};
use crate::host;
use crate::policy::{Limit, Limits, ProcMode};
use crate::protocol::{Ending, Failure, Finish, Intervention, Measurement};
use crate::workspace::Tally;

/// What init, the supervisor and our own relays have seen.
#[derive(Default)]
pub struct Evidence {
    pub failure: Option<Failure>,
    pub finish: Option<Finish>,
    pub measurement: Option<Measurement>,
    pub stream_error: Option<Error>,
    pub stdout: Drained,
    pub stderr: Drained,
    /// Its reader had not taken all of stdout by the deadline.
    pub stdout_was_stuck: bool,
    pub has_proc: bool,
    pub ended: Duration,
}

impl Evidence {
    pub fn was_stopped(&self) -> bool {
        self.measurement.as_ref().is_some_and(|measurement| measurement.intervention.is_some())
    }

    /// `added` is what the job has added to a workspace that now holds `contents`.
    pub fn judge(self, setting: &Setting, (added, contents): (Tally, Tally)) -> Result<Outcome> {
        let (limits, policy) = (&setting.limits, &setting.blueprint.policy);
        let measurement = self.measurement.unwrap_or_default();
        let in_memory = if policy.in_memory { added.as_memory() } else { 0 };
        let in_files = self.finish.map_or(0, |finish| finish.scratch.as_memory());
        let usage = Usage {
            wall: self
                .finish
                .map_or(self.ended, |finish| finish.at)
                .saturating_sub(setting.started),
            cpu: measurement.cpu.max(self.finish.map_or(Duration::ZERO, |finish| finish.cpu)),
            peak_memory: measurement
                .peak_memory
                .max(in_files + in_memory)
                .max(self.finish.map_or(0, |finish| finish.max_resident)),
        };
        // A resident set includes mapped files, which may have grown by the whole workspace unseen.
        let mapped_files = measurement.mapped_files.saturating_add(contents.bytes);
        let crossed = |finish: &Finish| {
            let memory = finish.max_resident.saturating_sub(mapped_files).max(in_files + in_memory);
            added.exceeds(limits).or(crossed_at_end(finish, limits, &usage, memory))
        };

        let status = match (measurement.intervention, self.failure, &self.finish) {
            _ if self.stream_error.is_some() => {
                return Err(self.stream_error.unwrap_or_else(host::lost));
            }
            _ if self.stdout.overflowed => Status::Limit(Limit::Stdout),
            (Some(Intervention::Limit(limit)), ..) => Status::Limit(limit),
            (Some(Intervention::LauncherLost), ..) => return Err(host::lost()),
            (Some(Intervention::Cancelled), ..) => Status::Cancelled,
            (_, Some(failure), _) | (Some(Intervention::Failed(failure)), ..) => {
                return Err(host::diagnose(&failure));
            }
            (None, None, None) => return Err(host::lost()),
            (None, None, Some(finish)) => match (crossed(finish), finish.ending) {
                (Some(limit), _) => Status::Limit(limit),
                _ if self.stdout_was_stuck => Status::Limit(Limit::Timeout),
                (None, Ending::Exited(code)) => Status::Exited(code),
                (None, Ending::Signaled(signal)) => Status::Signaled(signal),
            },
        };
        Ok(Outcome {
            status,
            usage,
            stdout: self.stdout.captured,
            stderr: self.stderr.captured,
            stderr_truncated: self.stderr.overflowed,
            protections: Protections {
                seccomp: policy.seccomp,
                landlock_abi: setting.blueprint.landlock_abi(),
                proc: self.has_proc,
                network: policy.network,
                budgets: setting.budgets,
            },
            warm: setting.warm,
            stderr_tail: self.stderr.tail,
            limits: *limits,
            proc_was_refused: policy.proc == ProcMode::Auto && !self.has_proc,
            trace: measurement.trace,
        })
    }
}

/// A tool can cross a limit and exit between two scans, even with 0.
fn crossed_at_end(finish: &Finish, limits: &Limits, usage: &Usage, memory: u64) -> Option<Limit> {
    let crossed = [
        (finish.scratch.oversized > 0, Limit::FileSize),
        (memory > limits.memory, Limit::Memory),
        (finish.stragglers >= limits.processes, Limit::Processes),
        (usage.cpu > limits.cpu_time, Limit::CpuTime),
        (usage.wall > limits.timeout, Limit::Timeout),
    ];
    crossed.into_iter().find_map(|(crossed, limit)| crossed.then_some(limit))
}
