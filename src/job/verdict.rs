//! Decides how a command ended. Nothing that the tool prints has a say.

use std::sync::Arc;
use std::time::Duration;

use super::outlet::Drained;
use super::plans::Plans;
use super::{Budgets, Denial, Outcome, Protections, Usage};
use crate::error::{Error, ErrorKind, Result, Status, for_caller};
use crate::host;
use crate::planner::{Program, inherited};
use crate::policy::ProcMode;
use crate::protocol::{Ending, Failure, Finish, Intervention, Limit, Limits, Report, Tally};

/// What is settled when a command starts.
pub struct Conditions {
    pub started: Duration,
    pub limits: Limits,
    pub warm: bool,
    pub ahead: bool,
    pub plans: Arc<Plans>,
    pub program: Arc<Program>,
    pub budgets: Budgets,
    /// The size of the inputs that are not in the workspace, such as a file on stdin.
    pub given_bytes: u64,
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
    /// Its reader had not taken all of stdout by the deadline, or when the job was stopped.
    pub stdout_was_stuck: bool,
    pub job_is_stopped: bool,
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
        let in_files = report.scratch.as_memory()
            + if report.workspace_is_tmpfs { added.as_memory() } else { 0 };
        let (cpu, max_resident) =
            report.finish.map_or_else(Default::default, |finish| (finish.cpu, finish.max_resident));
        let mut resident = max_resident;
        if resident > limits.memory {
            // It includes mapped files, and the tool may have mapped all of its own since the last scan.
            let read_only = policy.ro.iter().filter_map(|path| Some(path.metadata().ok()?.len()));
            let files =
                read_only.chain([report.mapped_files, contents.bytes, conditions.given_bytes]);
            resident = files.fold(resident, u64::saturating_sub);
        }
        let (peak_memory, peak_in_files) =
            report.peak_memory.max((in_files, in_files)).max((resident, 0));
        let mut usage = Usage {
            wall: report.at.saturating_sub(conditions.started),
            cpu: report.cpu.max(cpu),
            peak_memory,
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
                // Many tools ignore a failed write, and exit 0 with half a file.
                _ if report.disk_ran_full && !policy.in_memory => return Err(disk_full()),
                _ if self.stdout_was_stuck && self.job_is_stopped => Status::Cancelled,
                _ if self.stdout_was_stuck => Status::Limit(Limit::Timeout),
                (None, Ending::Exited(code)) => Status::Exited(code),
                (None, Ending::Signaled(signal)) => Status::Signaled(signal),
            },
        };
        if status == Status::Limit(Limit::Memory) && !report.outer_memory_ran_out {
            // A cgroup stops a job at its limit, between two samples.
            usage.peak_memory = usage.peak_memory.max(limits.memory);
        }
        let denied = Denial::list(&report.denied, policy);
        let reason = match status {
            Status::Exited(code) => format!("the tool exited with status {code}"),
            Status::Signaled(number) => match nix::sys::signal::Signal::try_from(number) {
                Ok(signal) => format!("the tool was ended by {signal}"),
                Err(_) => format!("the tool was ended by signal {number}"),
            },
            Status::Limit(Limit::Memory) if report.outer_memory_ran_out => {
                "the kernel killed a process of the job, because a cgroup around it or the host ran out of memory".into()
            }
            Status::Limit(limit) => for_caller(limits.describe(limit)),
            Status::Cancelled => "the job was cancelled".into(),
        };
        let hint = match status {
            Status::Limit(Limit::Memory) if peak_in_files > usage.peak_memory / 2 => Some(format!(
                "{} MiB of that was in files: /tmp, /dev/shm and a workspace on a tmpfs count as memory",
                peak_in_files >> 20
            )),
            Status::Limit(Limit::Timeout) if self.stdout_was_stuck => Some(
                "the tool's stdout was not read in time: read it sooner, or send it to a file"
                    .into(),
            ),
            Status::Limit(limit) => inherited::lowered(limit, limits),
            Status::Exited(1..) | Status::Signaled(_) => {
                likely_causes(&denied, (!report.has_proc).then_some(policy.proc), limits)
            }
            _ => None,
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
            ahead: conditions.ahead,
            stderr_tail: self.stderr.tail,
            limits: *limits,
            denied,
            reason,
            hint: hint.map(for_caller),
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

fn disk_full() -> Error {
    Error::new(
        ErrorKind::Busy,
        "the workspace's filesystem ran full, so the tool's output may be incomplete",
    )
    .with_hint("run the job again when there is room, or point TMPDIR at a larger disk")
}

/// For a tool that failed: what it lacked, and the options that give it that.
fn likely_causes(
    denied: &[Denial],
    lacked_proc: Option<ProcMode>,
    limits: &Limits,
) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let allowed_by = |denial: &Denial| {
        Some(format!(
            "the sandbox denied {} (allow it with {})",
            denial.what,
            denial.hint.as_ref()?
        ))
    };
    let mut causes = Vec::from_iter(denied.iter().filter_map(allowed_by).take(MOST_NAMED));
    causes.extend(lacked_proc.map(|mode| match mode {
        ProcMode::Off => "the tool had no /proc, which Java and LibreOffice need (allow it with --proc auto)".into(),
        _ => "the tool had no /proc, because this host masks part of its own; if it needs one, \
            unmask it (Docker: --security-opt systempaths=unconfined; systemd: no ProtectKernelTunables)".into(),
    }));
    causes.extend(inherited::in_force(limits));
    (!causes.is_empty()).then(|| causes.join("; "))
}
