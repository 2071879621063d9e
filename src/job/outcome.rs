//! What a command did.

use std::time::Duration;
use std::{fmt, io};

use serde::Serialize;

use super::Denial;
use super::backend::Backend;
use crate::error::{Context, Error, ErrorKind, Result, Status};
use crate::policy::Limits;
use crate::protocol::Trace;

/// How a command ended, what it used, and what it printed. It displays as the reason.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// What all its processes used.
    pub usage: Usage,
    /// Its stdout, if that was captured.
    pub stdout: Vec<u8>,
    /// Its stderr, if that was captured, up to `max_stderr`.
    pub stderr: Vec<u8>,
    /// Whether some stderr was dropped.
    pub stderr_truncated: bool,
    /// What was really enforced.
    pub protections: Protections,
    /// Whether it ran in a sandbox from the warm pool.
    pub warm: bool,
    /// Whether the tool was started [ahead](crate::SandboxBuilder::ahead) of the command.
    pub ahead: bool,
    /// What the sandbox refused the tool. At most 33 kinds are listed.
    pub denied: Vec<Denial>,
    /// The limits that were really in force.
    pub limits: Limits,
    pub(super) stderr_tail: Vec<u8>,
    /// Why it ended, and what about the sandbox may explain that.
    pub(super) reason: String,
    pub(super) hint: Option<String>,
    pub(super) trace: Trace,
}

/// What a command's processes used together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// From the start of the command, set-up included.
    pub wall: Duration,
    /// User and system time.
    pub cpu: Duration,
    /// In bytes: the most that was seen at one time, or the largest resident set of one process.
    pub peak_memory: u64,
}

/// The protections that depend on the policy and the host. The namespaces are always there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Protections {
    /// Whether the syscall allow-list was installed.
    pub seccomp: bool,
    /// The Landlock ABI that was enforced.
    pub landlock_abi: Option<u8>,
    /// Whether the tool had a fresh `/proc`.
    pub proc: bool,
    /// Whether the tool shared the host's network.
    pub network: bool,
    /// Who enforced the memory and process budgets.
    pub budgets: Budgets,
}

/// Who enforces the memory and process budgets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Budgets {
    /// The kernel, through a cgroup.
    Cgroup,
    /// A process outside the job that measures it at intervals.
    Watchdog,
}

impl Budgets {
    pub(super) fn of(backend: &Backend) -> Self {
        if backend.cgroup.is_some() { Self::Cgroup } else { Self::Watchdog }
    }
}

impl Outcome {
    /// Fills in the piped streams that the user left to be read at the end.
    pub(crate) fn with_rest(
        mut self,
        stdout: Option<io::Result<Vec<u8>>>,
        stderr: Option<io::Result<Vec<u8>>>,
    ) -> Result<Self> {
        for (rest, captured) in [(stdout, &mut self.stdout), (stderr, &mut self.stderr)] {
            if let Some(rest) = rest {
                *captured = rest.cannot(ErrorKind::Stream, "read the tool's output")?;
            }
        }
        Ok(self)
    }

    /// Whether the tool exited with 0, within every budget.
    pub fn success(&self) -> bool {
        self.status == Status::Exited(0)
    }

    /// The tool's exit code, if it exited by itself.
    pub fn code(&self) -> Option<i32> {
        if let Status::Exited(code) = self.status { Some(code) } else { None }
    }

    /// What about the sandbox may explain a failure.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Turns anything but exit 0 into an error that carries the reason and the end of stderr.
    pub fn ensure_success(&self) -> Result<()> {
        if self.success() {
            return Ok(());
        }
        let message = match String::from_utf8_lossy(self.stderr_tail.trim_ascii()) {
            tail if tail.is_empty() => self.to_string(),
            tail => format!("{self}; stderr ends: {tail:?}"),
        };
        Err(self
            .hint()
            .into_iter()
            .fold(Error::tool_failed(self.status, message), Error::with_hint))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
