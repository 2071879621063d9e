//! What came of a task. It is plain data, so that a server can send it to a client of another
//! release.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::wire::Text;
use super::{Interrupt, visibility};
use crate::{Delivered, Denial, Error, ErrorKind, Limit, Outcome, Status};

const OUTPUT_UNUSABLE: u8 = 123;
const LIMIT_REACHED: u8 = 124;
const SANDBOX_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// With both an outcome and an error, the error came after the tool ran.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Done {
    pub outcome: Option<Ran>,
    pub error: Option<Problem>,
    /// Time spent waiting for a turn.
    pub queued: Duration,
    /// Names the files that the tool made, if the task asked for no output.
    pub discarded: Option<String>,
    /// After a failure: the arguments that lead nowhere in the job, if they are paths.
    pub(super) lacking: Vec<Text>,
    #[serde(skip)]
    pub delivered: Vec<Delivered>,
    /// The signal that interrupted the caller, if one did.
    #[serde(skip)]
    pub signal: Option<i32>,
}

/// An [`Outcome`]. It displays as the reason.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ran {
    pub ending: Ending,
    reason: String,
    hint: Option<String>,
    pub facts: Facts,
    #[serde(skip)]
    pub stdout: Vec<u8>,
    #[serde(skip)]
    pub stderr: Vec<u8>,
}

/// A [`Status`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(i32),
    Signaled(i32),
    Limit(String),
    Cancelled,
}

/// The keys of the report that come straight from an [`Outcome`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub usage: Usage,
    pub stderr_truncated: bool,
    /// Null if no tool ran.
    pub protections: Value,
    pub warm: bool,
    pub ahead: bool,
    pub denied: Vec<Denial>,
    /// By policy key, as a policy file spells them. Null if no tool ran.
    pub limits: Value,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub wall_ms: f64,
    pub cpu_ms: f64,
    pub peak_memory_bytes: u64,
}

/// An [`Error`], as the report gives it. It displays as the message.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: String,
    pub message: String,
    pub hint: Option<String>,
    /// Whether the same task may succeed a moment later.
    pub retryable: bool,
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

impl From<Outcome> for Ran {
    fn from(outcome: Outcome) -> Self {
        Self {
            ending: match outcome.status {
                Status::Exited(code) => Ending::Exited(code),
                Status::Signaled(signal) => Ending::Signaled(signal),
                Status::Limit(limit) => Ending::Limit(limit.to_string()),
                Status::Cancelled => Ending::Cancelled,
            },
            reason: outcome.to_string(),
            hint: outcome.hint().map(Into::into),
            facts: Facts {
                usage: Usage {
                    wall_ms: milliseconds(outcome.usage.wall),
                    cpu_ms: milliseconds(outcome.usage.cpu),
                    peak_memory_bytes: outcome.usage.peak_memory,
                },
                stderr_truncated: outcome.stderr_truncated,
                protections: json!(outcome.protections),
                warm: outcome.warm,
                ahead: outcome.ahead,
                denied: outcome.denied,
                limits: outcome.limits.entries().into_iter().collect(),
            },
            stdout: outcome.stdout,
            stderr: outcome.stderr,
        }
    }
}

impl Ran {
    /// For a task whose time ran out before its tool started.
    pub(super) fn timed_out(error: &Error) -> Self {
        Self {
            ending: Ending::Limit(Limit::Timeout.to_string()),
            reason: error.to_string(),
            hint: error.hint().map(Into::into),
            facts: Facts::default(),
            stdout: Vec::new(),
            stderr: Vec::new(),
        }
    }

    pub fn code(&self) -> Option<i32> {
        if let Ending::Exited(code) = self.ending { Some(code) } else { None }
    }

    pub fn success(&self) -> bool {
        self.code() == Some(0)
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self {
            code: error.kind().code().into(),
            message: error.to_string(),
            hint: error.hint().map(Into::into),
            retryable: error.is_retryable(),
        }
    }
}

impl Problem {
    pub(super) fn server_unavailable(message: String) -> Self {
        Self { code: "server_unavailable".into(), message, hint: None, retryable: true }
    }

    pub(super) fn server_mismatch(message: String) -> Self {
        let hint = Some("run the same release of pdfx-exec as the server and the client".into());
        Self { code: "server_mismatch".into(), message, hint, retryable: false }
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        self.code == kind.code()
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    fn is_about_outputs(&self) -> bool {
        [ErrorKind::OutputMissing, ErrorKind::OutputUnsafe, ErrorKind::OutputExists]
            .into_iter()
            .any(|kind| self.is(kind))
    }
}

impl<E: Into<Problem>> From<E> for Done {
    fn from(error: E) -> Self {
        Self { error: Some(error.into()), ..Self::default() }
    }
}

impl Done {
    /// Adds what only the caller's side knows.
    pub(super) fn conclude(mut self, interrupt: &Interrupt) -> Self {
        if let Some((ran, hint)) = self.outcome.as_mut().zip(visibility::hint(&self.lacking)) {
            ran.hint = Some(ran.hint.iter().fold(hint, |hint, other| format!("{hint}; {other}")));
        }
        Self { signal: interrupt.signal(), ..self }
    }

    /// `None` if the sandbox failed, be it after the tool ran.
    pub fn ending(&self) -> Option<Ending> {
        match &self.error {
            Some(error) if error.is(ErrorKind::Cancelled) => Some(Ending::Cancelled),
            Some(error) if !error.is_about_outputs() => None,
            _ => self.outcome.as_ref().map(|ran| ran.ending.clone()),
        }
    }

    /// What `run` exits with.
    pub fn exit_status(&self) -> u8 {
        let after_signal = |signal: i32| (signal as u8).saturating_add(128);
        match (self.ending(), &self.error) {
            (Some(Ending::Exited(0)), Some(_)) => OUTPUT_UNUSABLE,
            (Some(Ending::Exited(code)), _) => code as u8,
            (Some(Ending::Signaled(signal)), _) => after_signal(signal),
            (Some(Ending::Limit(_)), _) => LIMIT_REACHED,
            (Some(Ending::Cancelled), _) => self.signal.map_or(SANDBOX_FAILED, after_signal),
            (None, Some(error)) if error.is(ErrorKind::ProgramNotFound) => NOT_FOUND,
            (None, Some(error)) if error.is(ErrorKind::ProgramNotExecutable) => NOT_EXECUTABLE,
            (None, _) => SANDBOX_FAILED,
        }
    }

    pub fn is_retryable(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.retryable)
    }
}
