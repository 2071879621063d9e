//! The messages, by who sends them to whom.

use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Channel, Failure};
use crate::planner::{IdMap, Plan};
use crate::policy::{Limit, Limits};
use crate::workspace::{Baseline, Tally};

/// Caller to launcher. The first descriptor is the channel on which the answer comes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Build a sandbox. Further descriptors: the channel for the plan's host part and [`Exec`],
    /// stdin, stdout, stderr, the workspace folder and, for an in-memory one, a detached mount of it.
    Launch(Box<Launch>),
    /// Hold an in-memory workspace.
    Hold(IdMap),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub plan: Plan,
    pub limits: Limits,
    /// The delegated folder in which the job's own cgroup is made.
    pub cgroup: Option<OsString>,
    /// The real filter, when the plan's has been rewritten to report to `explain`.
    pub traced_filter: Option<crate::planner::Filter>,
}

/// Caller to the confined process that waits to become the tool.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exec {
    /// Paths to try in turn, as `execvp` does.
    pub candidates: Vec<CString>,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    /// Where to start, in place of the plan's folder.
    pub directory: Option<OsString>,
}

/// Caller to supervisor. Hanging up kills the job.
#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    /// The tool starts now.
    Begin { deadline: Duration, before: Baseline },
    /// Signal every process, and kill those that are left after `grace`.
    Stop { signal: i32, grace: Duration },
}

impl Channel {
    /// Sends [`Control::Stop`]. If nobody listens, the command has ended.
    pub fn stop(&self, signal: i32, grace: Duration) {
        let _ = self.send(&Control::Stop { signal, grace }, &[]);
    }
}

/// Supervisor to init.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The id maps are written.
    Proceed,
    /// The answer to [`Notice::Open`]: a descriptor, or an errno.
    Opened(Result<(), i32>),
    Signal(i32),
}

/// Init, or the tool's process before exec, to supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// Open this bind source, under the attached root, with the caller's rights.
    Open(OsString),
    /// Set-up is complete. The filter's listener is attached, if it has one.
    Confined,
    /// Init has reported, and every other process of the job is dead.
    Done,
}

/// Supervisor or init to caller.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Every protection is in place.
    Confined {
        proc: bool,
    },
    Failed(Failure),
    /// From init, once every other process of the job is dead.
    Finished(Finish),
    /// The supervisor has something to say, so wait for [`Event::Measured`].
    Watched,
    /// The supervisor's last word. Every process of the job is dead.
    Measured(Measurement),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signaled(i32),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Finish {
    pub ending: Ending,
    pub at: Duration,
    pub cpu: Duration,
    /// The largest resident set of any one process, mapped files included.
    pub max_resident: u64,
    /// How many processes were still there when the tool ended.
    pub stragglers: u64,
    /// What is left in the job's own tmpfs mounts.
    pub scratch: Tally,
}

/// Why the supervisor ended a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Intervention {
    Limit(Limit),
    Cancelled,
    LauncherLost,
    Failed(Failure),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub intervention: Option<Intervention>,
    pub cpu: Duration,
    pub peak_memory: u64,
    /// The most file-backed memory seen in one process. The budget does not count it.
    pub mapped_files: u64,
    pub trace: Trace,
}

/// What a job under `explain` asked for.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Trace {
    pub paths: BTreeSet<OsString>,
    /// The paths that were opened as folders, to be listed.
    pub listed: BTreeSet<OsString>,
    pub denied_syscalls: BTreeSet<u32>,
}
