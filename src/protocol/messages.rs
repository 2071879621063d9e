//! The messages. A plan and a command go down from the caller, and one report comes back up.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsString};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Channel, Failure, Filter, IdMap, Instruction, Limit, Limits, Mount, Plan, Tally};

/// Caller to launcher. The first descriptor is the channel on which the answer comes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Build a sandbox. Further descriptors: stdin, stdout, stderr, the workspace folder, those
    /// of the root, and any data that the plan's mounts copy.
    Launch(Box<Launch>),
    /// Build a read-only root for jobs to copy. The further descriptor is the folder of workspaces.
    Prebuild(IdMap, Vec<Mount>),
    /// Hold an in-memory workspace.
    Hold(IdMap),
}

/// The answer to a request other than a launch. Its descriptors are attached.
pub type Answer = Result<(), Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub plan: Plan,
    pub root: Root,
    /// The delegated folder in which the job's own cgroup is made.
    pub cgroup: Option<OsString>,
    /// The real filter, when the plan's has been rewritten to show the supervisor more calls.
    pub traced_filter: Option<Filter>,
}

/// Where a job's mounts start from.
#[derive(Debug, Serialize, Deserialize)]
pub enum Root {
    /// An empty tmpfs.
    New,
    /// The same, with a descriptor for the mount of an in-memory workspace.
    NewInMemory,
    /// A copy of a prebuilt root, whose three namespaces are attached. The workspace has this path
    /// in the second.
    Prebuilt(OsString),
}

/// Caller to supervisor. Hanging up kills the job.
#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    /// A file for stdin may be attached, in place of the pipe.
    Begin(Box<Begin>),
    /// Signal every process, and kill those that are left after `grace`.
    Stop { signal: i32, grace: Duration },
    /// The request for a held tool has come. Its inputs are put in place after [`Event::Claimed`].
    Claim { deadline: Duration, provided: Tally },
    /// The inputs are in place.
    Resume,
    /// After [`Request::Hold`]: asks for a detached mount of the workspace.
    NextMount,
}

/// The command and its limits. They come last, so that a waiting sandbox suits any.
#[derive(Debug, Serialize, Deserialize)]
pub struct Begin {
    pub exec: Exec,
    pub limits: Limits,
    pub deadline: Duration,
    /// What the workspace holds that is not charged to the job.
    pub provided: Tally,
    /// The bytes that the job's earlier commands have added to it.
    pub added: u64,
    pub hold: Option<Hold>,
}

/// For a tool that is started ahead of its request.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hold {
    /// The inputs' names in the workspace itself.
    pub names: Vec<OsString>,
    /// Paths under which what the tool has seen must be unchanged when the request comes.
    pub changing: Vec<OsString>,
}

impl Channel {
    /// Sends [`Control::Stop`]. If nobody listens, the command has ended.
    pub fn stop(&self, signal: i32, grace: Duration) {
        let _ = self.send(&Control::Stop { signal, grace }, &[]);
    }
}

/// What the confined process becomes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exec {
    pub program: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    pub directory: OsString,
    pub rlimits: Vec<Rlimit>,
}

/// The same for a bwrap command line, whose program and folder can only be found from inside.
#[derive(Debug, Serialize, Deserialize)]
pub struct BwrapExec {
    /// Paths to try in turn, as `execvp` does.
    pub candidates: Vec<CString>,
    pub arguments: Vec<CString>,
    /// Without `PWD`.
    pub environment: Vec<CString>,
    /// Folders to start in: the first that can be entered.
    pub directories: Vec<OsString>,
    /// The caller's own. They are installed last, so they need to allow only the exec.
    pub filters: Vec<Vec<Instruction>>,
}

/// A resource limit by its number, soft and hard. It is lowered to the inherited hard limit.
pub type Rlimit = (u32, u64);

/// Supervisor to jail.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The id maps are written. For a workspace's holder, each further one asks for a mount.
    Proceed,
    /// The answer to [`Notice::Open`]: a descriptor, or an errno.
    Opened(Result<(), i32>),
    /// The answer to [`Notice::Confined`]. A file for stdin may be attached.
    Exec(Exec),
    BwrapExec(BwrapExec),
    /// Send this to every process but init.
    Signal(i32),
}

/// Jail to supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// Open this bind source, under the attached root, with the caller's rights.
    Open(OsString),
    /// Set-up is complete. Attached are the scratch mounts, the file that stands for `/proc/meminfo` if
    /// there is a `/proc`, and the filter's listener if it has one.
    Confined { has_proc: bool, has_listener: bool },
    /// From a jail that runs no tool: the namespaces or mounts that it has made are attached.
    Made,
    /// Init is the only process left, and is ending.
    Ended(Result<Finish, Failure>),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Finish {
    pub ending: Ending,
    pub cpu: Duration,
    /// The largest resident set of any one process, mapped files included.
    pub max_resident: u64,
    /// How many processes were still there when the tool ended.
    pub stragglers: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signaled(i32),
}

/// Supervisor to caller.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Every protection is in place, and the sandbox waits for its command. Init's pidfd is attached.
    Ready,
    /// The held tool can serve the request.
    Claimed,
    /// Every process of the job is dead.
    Ended(Box<Report>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Why the sandbox ended the job, if it did.
    pub intervention: Option<Intervention>,
    /// `None` if init was killed.
    pub finish: Option<Finish>,
    pub at: Duration,
    pub has_proc: bool,
    pub cpu: Duration,
    /// The most memory that was seen, and how much of that was in files.
    pub peak_memory: (u64, u64),
    /// Whether the kernel killed a process for the sake of a cgroup around the job's own.
    pub outer_memory_ran_out: bool,
    pub disk_ran_full: bool,
    pub workspace_is_tmpfs: bool,
    pub denied: BTreeMap<Denied, u64>,
    /// The most file-backed memory seen in one process. The budget does not count it.
    pub mapped_files: u64,
    /// What was left in the job's own tmpfs mounts.
    pub scratch: Tally,
    pub trace: Trace,
    /// Whether a tool that was started ahead would have done better with a cold start.
    pub lost_by_holding: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Intervention {
    Limit(Limit),
    Cancelled,
    Failed(Failure),
}

/// Something that the tool tried and the sandbox refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Denied {
    /// A socket of this address family.
    Socket(i32),
    /// The tool failed, and had made a file executable or left a program.
    Execution,
    /// A syscall, by its number.
    Call(u32),
    /// A syscall that the job had made as often as it may.
    Rationed(u32),
}

/// What a job under `explain` asked for.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Trace {
    pub paths: BTreeSet<OsString>,
    /// The paths that were opened as folders, to be listed.
    pub listed: BTreeSet<OsString>,
    pub denied_syscalls: BTreeSet<u32>,
}
