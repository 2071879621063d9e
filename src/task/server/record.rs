//! What an operator learns of each job. No file name, argument or content is in it.

use std::time::SystemTime;

use serde::Serialize;

use crate::task::Done;
use crate::task::done::Usage;
use crate::task::wire::ServerStatus;

#[derive(Serialize)]
pub struct LogLine<'a> {
    time: String,
    uid: u32,
    /// The program's base name, if it ran. Before that it is any text of the client's.
    program: Option<&'a str>,
    status: &'static str,
    exit_code: Option<i32>,
    signal: Option<i32>,
    limit: Option<String>,
    /// Only the code: a message may name a file.
    error: Option<&'a str>,
    queued_ms: f64,
    #[serde(flatten)]
    usage: Usage,
    warm: bool,
}

impl<'a> LogLine<'a> {
    pub(super) fn new(uid: u32, program: Option<&'a str>, done: &'a Done) -> Self {
        let report = done.report();
        Self {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            uid,
            program: program.filter(|_| !report.facts.protections.is_null()),
            status: report.status,
            exit_code: report.exit_code,
            signal: report.signal,
            limit: report.limit,
            error: done.error.as_ref().map(|error| error.code.as_str()),
            queued_ms: report.queued_ms,
            usage: report.facts.usage,
            warm: report.facts.warm,
        }
    }

    pub(super) fn add_to(&self, totals: &mut ServerStatus) {
        let counts = [
            (&mut totals.outcomes, Some(self.status)),
            (&mut totals.limits, self.limit.as_deref()),
            (&mut totals.errors, self.error),
        ];
        for (counts, key) in counts {
            key.inspect(|key| *counts.entry((*key).into()).or_default() += 1);
        }
        totals.queued_seconds += self.queued_ms / 1e3;
        totals.wall_seconds += self.usage.wall_ms / 1e3;
        totals.cpu_seconds += self.usage.cpu_ms / 1e3;
    }
}

/// Counters start at 0, so that a monitor sees the first job of each kind as a rise.
pub fn no_jobs_yet(policy: &crate::Policy, max_running: usize, max_queued: usize) -> ServerStatus {
    let outcomes = ["exited", "signaled", "limit", "cancelled", "error"];
    ServerStatus {
        release: env!("CARGO_PKG_VERSION").into(),
        policy_digest: format!("{:x}", md5::compute(format!("{policy:?}"))),
        max_running,
        max_queued,
        outcomes: outcomes.map(|outcome| (outcome.into(), 0)).into(),
        errors: [(crate::ErrorKind::Busy.code().into(), 0)].into(),
        ..ServerStatus::default()
    }
}
