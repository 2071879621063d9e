//! Decides how a command ended. Nothing that the tool prints has a say.

use std::sync::Arc;
use std::time::Duration;

use super::outlet::Drained;
use super::plans::Plans;
use super::{Budgets, Outcome, Protections, Usage};
use crate::error::{Error, Result, Status};
use crate::host;
use crate::policy::ProcMode;
use crate::protocol::{Ending, Failure, Finish, Intervention, Limit, Limits, Report, Tally};

/// What is settled when a command starts.
pub struct Conditions {
    pub started: Duration,
    pub limits: Limits,
    pub warm: bool,
    pub plans: Arc<Plans>,
    pub budgets: Budgets,
    pub span: tracing::Span,
}

impl Conditions {
    pub fn deadline(&self) -> Duration {
        self.started.saturating_add(self.limits.timeout)
    }
}

/// What the supervisor and our own relays have seen.
#[derive(Default)]
pub struct Evidence {
    pub failure: Option<Failure>,
    pub report: Option<Report>,
    pub stream_error: Option<Error>,
    pub stdout: Drained,
    pub stderr: Drained,
    /// Its reader had not taken all of stdout by the deadline.
    pub stdout_was_stuck: bool,
    pub ended: Duration,
}

impl Evidence {
    pub fn was_stopped(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.intervention.is_some())
    }

    /// `added` is what the job has added to a workspace that now holds `contents`.
    pub fn judge(
        self,
        conditions: &Conditions,
        (added, contents): (Tally, Tally),
    ) -> Result<Outcome> {
        let (limits, blueprint) = (&conditions.limits, &conditions.plans.blueprint);
        let policy = &blueprint.policy;
        let report = self.report.unwrap_or(Report { at: self.ended, ..Report::default() });
        let in_files =
            report.scratch.as_memory() + if policy.in_memory { added.as_memory() } else { 0 };
        let (cpu, max_resident) =
            report.finish.map_or_else(Default::default, |finish| (finish.cpu, finish.max_resident));
        // A resident set includes mapped files, which may have grown by the whole workspace unseen.
        let resident =
            max_resident.saturating_sub(report.mapped_files.saturating_add(contents.bytes));
        let resident = if max_resident <= limits.memory { max_resident } else { resident };
        let usage = Usage {
            wall: report.at.saturating_sub(conditions.started),
            cpu: report.cpu.max(cpu),
            peak_memory: report.peak_memory.max(in_files).max(resident),
        };
        let crossed = |finish| {
            added.exceeds(limits).or(crossed_at_end(finish, &report.scratch, limits, &usage))
        };
        let status = match (self.stream_error, self.failure, report.intervention, &report.finish) {
            (Some(error), ..) => return Err(error),
            (_, Some(failure), ..) | (_, _, Some(Intervention::Failed(failure)), _) => {
                return Err(host::diagnose(&failure));
            }
            _ if self.stdout.overflowed => Status::Limit(Limit::Stdout),
            (_, _, Some(Intervention::Limit(limit)), _) => Status::Limit(limit),
            (_, _, Some(Intervention::Cancelled), _) => Status::Cancelled,
            // A supervisor that misses the deadline is killed, and the job with it.
            (_, _, None, None) if usage.wall > limits.timeout => Status::Limit(Limit::Timeout),
            (_, _, None, None) => return Err(host::lost()),
            (_, _, None, Some(finish)) => match (crossed(finish), finish.ending) {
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
                landlock_abi: blueprint.landlock_abi(),
                proc: report.has_proc,
                network: policy.network,
                budgets: conditions.budgets,
            },
            warm: conditions.warm,
            stderr_tail: self.stderr.tail,
            limits: *limits,
            proc_was_refused: policy.proc == ProcMode::Auto && !report.has_proc,
            trace: report.trace,
        })
    }
}

/// A tool can cross a limit and exit between two scans, even with 0.
fn crossed_at_end(
    finish: &Finish,
    scratch: &Tally,
    limits: &Limits,
    usage: &Usage,
) -> Option<Limit> {
    let crossed = [
        (scratch.oversized > 0, Limit::FileSize),
        (usage.peak_memory > limits.memory, Limit::Memory),
        (finish.stragglers >= limits.processes, Limit::Processes),
        (usage.cpu > limits.cpu_time, Limit::CpuTime),
        (usage.wall > limits.timeout, Limit::Timeout),
    ];
    crossed.into_iter().find_map(|(crossed, limit)| crossed.then_some(limit))
}
