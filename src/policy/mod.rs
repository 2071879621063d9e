//! What the user asks for. Pure data: nothing here looks at the host.

mod choices;
mod file;
mod limits;
pub mod units;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use choices::{BudgetMode, LandlockMode, ProcMode, User, View};
pub use limits::{Limit, Limits};
use units::{Count, Optional, Size, Switch, Time, Unit};

use crate::error::{Error, ErrorKind, Result};

const CPU_TIME_PER_TIMEOUT: u32 = 4;

/// What a job may see and use. No value of it turns the namespaces off.
///
/// Fields share their names with the builder's methods, the flags and the policy-file keys.
/// `u64::MAX` and `Duration::MAX` lift a limit. It serialises to a policy file's keys, for
/// self-describing formats.
///
/// ```
/// let policy = pdfx_sandbox::Policy::from_toml("memory = \"512M\"\nview = \"minimal\"")?;
/// assert_eq!(policy.memory, 512 << 20);
/// # Ok::<(), pdfx_sandbox::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Policy {
    /// An existing folder to bind as `/work` and keep, in place of a private one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    /// For root callers: who the tool is on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
    /// Keep the workspace in a tmpfs.
    #[serde(alias = "in_memory", deserialize_with = "Switch::deserialize")]
    pub in_memory: bool,
    /// Which of the host's files the tool sees.
    pub view: View,
    /// Further read-only paths.
    pub ro: Vec<PathBuf>,
    /// Paths of the view to hide.
    pub hide: Vec<PathBuf>,
    /// A folder that is copied into each command's home.
    #[serde(alias = "home_template", skip_serializing_if = "Option::is_none")]
    pub home_template: Option<PathBuf>,
    /// `NAME=VALUE` sets a variable, and `NAME` passes the caller's.
    #[serde(with = "file::variables")]
    pub env: Vec<OsString>,
    /// Share the host's network.
    #[serde(deserialize_with = "Switch::deserialize")]
    pub network: bool,
    /// Whether the tool gets a fresh `/proc`.
    pub proc: ProcMode,
    /// Apply the syscall allow-list.
    #[serde(with = "Switch")]
    pub seccomp: bool,
    /// Syscalls to allow with any arguments.
    #[serde(alias = "allow_syscall")]
    pub allow_syscall: Vec<String>,
    /// Whether Landlock backs up the mounts.
    pub landlock: LandlockMode,
    /// A delegated cgroup v2 folder to hold the jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<PathBuf>,
    /// Who may enforce the memory and process budgets.
    pub budgets: BudgetMode,
    /// Wall-clock time for each command, set-up included.
    #[serde(with = "Time")]
    pub timeout: Duration,
    /// CPU time of a command's processes together. `None` is four times the timeout.
    #[serde(
        alias = "cpu_time",
        with = "Optional::<Time>",
        skip_serializing_if = "Option::is_none"
    )]
    pub cpu_time: Option<Duration>,
    /// Bytes of memory for a command's processes and tmpfs files together.
    #[serde(with = "Size")]
    pub memory: u64,
    /// Processes and threads at one time.
    #[serde(with = "Count")]
    pub processes: u64,
    /// Descriptors for each process.
    #[serde(alias = "open_files", with = "Count")]
    pub open_files: u64,
    /// Bytes in one file.
    #[serde(alias = "file_size", with = "Size")]
    pub file_size: u64,
    /// Bytes that the job may add to the workspace.
    #[serde(with = "Size")]
    pub disk: u64,
    /// Entries that the job may add to the workspace.
    #[serde(with = "Count")]
    pub files: u64,
    /// Bytes in all of a job's inputs together.
    #[serde(alias = "max_input", with = "Size")]
    pub max_input: u64,
    /// Bytes of stdout. More stops the job.
    #[serde(alias = "max_stdout", with = "Size")]
    pub max_stdout: u64,
    /// Bytes of stderr. More is dropped and flagged.
    #[serde(alias = "max_stderr", with = "Size")]
    pub max_stderr: u64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            workspace: None,
            user: None,
            in_memory: false,
            view: View::default(),
            ro: Vec::new(),
            hide: Vec::new(),
            home_template: None,
            env: Vec::new(),
            network: false,
            proc: ProcMode::default(),
            seccomp: true,
            allow_syscall: Vec::new(),
            landlock: LandlockMode::default(),
            cgroup: None,
            budgets: BudgetMode::default(),
            timeout: Duration::from_secs(120),
            cpu_time: None,
            memory: 2 << 30,
            processes: 1024,
            open_files: 1024,
            file_size: 1 << 30,
            disk: 2 << 30,
            files: 100_000,
            max_input: 4 << 30,
            max_stdout: 256 << 20,
            max_stderr: 1 << 20,
        }
    }
}

impl Policy {
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout,
            cpu_time: self.cpu_time.unwrap_or(self.timeout.saturating_mul(CPU_TIME_PER_TIMEOUT)),
            memory: self.memory,
            processes: self.processes,
            open_files: self.open_files,
            file_size: self.file_size,
            disk: self.disk,
            files: self.files,
            max_input: self.max_input,
            max_stdout: self.max_stdout,
            max_stderr: self.max_stderr,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let limits = self.limits();
        let problems = [
            (limits.timeout.is_zero(), "timeout must be above 0; write `unlimited` to lift it"),
            (limits.cpu_time.is_zero(), "cpu-time must be above 0; write `unlimited` to lift it"),
            (self.memory < 1 << 20, "memory must be at least 1M; a bare number is bytes"),
            (self.processes == 0, "processes must be above 0; write `unlimited` to lift it"),
            (self.open_files < 8, "open-files must be at least 8"),
            (
                self.in_memory && self.workspace.is_some(),
                "in-memory and workspace exclude each other",
            ),
            (
                self.user.is_some_and(|user| user.uid == 0 || user.gid == 0),
                "user must not name uid or gid 0",
            ),
        ];
        match problems.into_iter().find(|(found, _)| *found) {
            Some((_, message)) => Err(Error::new(ErrorKind::InvalidPolicy, message)),
            None => Ok(()),
        }
    }

    /// Makes each relative path relative to `base`.
    pub(crate) fn anchor(&mut self, base: &std::path::Path) {
        let single = [&mut self.workspace, &mut self.home_template, &mut self.cgroup];
        for path in single.into_iter().flatten().chain(&mut self.ro).chain(&mut self.hide) {
            // An empty path stays, to be refused: it is more likely an unset variable than ".".
            if !path.as_os_str().is_empty() {
                *path = base.join(&path);
            }
        }
    }

    /// The first key in which this policy allows something that `base` does not.
    pub(crate) fn loosens(&self, base: &Self) -> Option<&'static str> {
        fn within<T: PartialEq>(part: &[T], whole: &[T]) -> bool {
            part.iter().all(|item| whole.contains(item))
        }
        let (ours, theirs) = (self.limits(), base.limits());
        let holds = [
            ("workspace", self.workspace == base.workspace),
            ("user", self.user == base.user),
            ("in-memory", self.in_memory >= base.in_memory),
            ("view", self.view == base.view || self.view == View::Minimal),
            ("ro", within(&self.ro, &base.ro)),
            ("hide", within(&base.hide, &self.hide)),
            (
                "home-template",
                self.home_template.is_none() || self.home_template == base.home_template,
            ),
            ("env", within(&self.env, &base.env)),
            ("network", self.network <= base.network),
            ("proc", base.proc != ProcMode::Off || self.proc == ProcMode::Off),
            ("seccomp", self.seccomp >= base.seccomp),
            ("allow-syscall", within(&self.allow_syscall, &base.allow_syscall)),
            (
                "landlock",
                [base.landlock, LandlockMode::Require].contains(&self.landlock)
                    || base.landlock == LandlockMode::Off,
            ),
            ("cgroup", self.cgroup == base.cgroup),
            ("budgets", [base.budgets, BudgetMode::Require].contains(&self.budgets)),
            ("timeout", ours.timeout <= theirs.timeout),
            ("cpu-time", ours.cpu_time <= theirs.cpu_time),
            ("memory", ours.memory <= theirs.memory),
            ("processes", ours.processes <= theirs.processes),
            ("open-files", ours.open_files <= theirs.open_files),
            ("file-size", ours.file_size <= theirs.file_size),
            ("disk", ours.disk <= theirs.disk),
            ("files", ours.files <= theirs.files),
            ("max-input", ours.max_input <= theirs.max_input),
            ("max-stdout", ours.max_stdout <= theirs.max_stdout),
            ("max-stderr", ours.max_stderr <= theirs.max_stderr),
        ];
        holds.into_iter().find(|(_, holds)| !holds).map(|(key, _)| key)
    }
}
