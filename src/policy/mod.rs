//! What the user asks for.

mod choices;
mod file;
mod limits;
mod tighten;
pub mod units;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use choices::{BudgetMode, LandlockMode, ProcMode, User, View};
pub use file::callers_home;
pub use tighten::Defaults;
use units::{Count, Optional, Size, Switch, Time, Unit};

use crate::error::{Error, ErrorKind, Result};
pub use crate::protocol::{Limit, Limits};

const CPU_TIME_PER_TIMEOUT: u32 = 4;

macro_rules! policy {
    ($(#[$doc:meta] $name:ident $key:literal: $value:ty as $unit:ident = $default:expr,)*) => {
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
            /// Bring up the job's own loopback interface.
            #[serde(deserialize_with = "Switch::deserialize")]
            pub loopback: bool,
            /// Let the tool execute what it writes to `/tmp` and `/work`.
            #[serde(alias = "allow_exec", deserialize_with = "Switch::deserialize")]
            pub allow_exec: bool,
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
            /// CPU time of a command's processes together. `None` is four times the timeout.
            #[serde(
                alias = "cpu_time",
                with = "Optional::<Time>",
                skip_serializing_if = "Option::is_none"
            )]
            pub cpu_time: Option<Duration>,
            $(
                #[$doc]
                #[serde(alias = $key, with = $key)]
                pub $name: $value,
            )*
        }

        // serde takes the path of a field's codec only as text, so each unit gets its field's name.
        $(use $unit as $name;)*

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
                    loopback: false,
                    allow_exec: false,
                    proc: ProcMode::default(),
                    seccomp: true,
                    allow_syscall: Vec::new(),
                    landlock: LandlockMode::default(),
                    cgroup: None,
                    budgets: BudgetMode::default(),
                    cpu_time: None,
                    $($name: $default,)*
                }
            }
        }

        impl Policy {
            pub(crate) fn limits(&self) -> Limits {
                let cpu_time = self.cpu_time.unwrap_or(self.timeout.saturating_mul(CPU_TIME_PER_TIMEOUT));
                Limits { $($name: self.$name,)* cpu_time }
            }

            /// Whether the two differ only in their limits, so that one sandbox can serve both.
            pub(crate) fn confines_like(&self, other: &Self) -> bool {
                *other == Self { $($name: other.$name,)* cpu_time: other.cpu_time, ..self.clone() }
            }
        }
    };
}
crate::with_limits!(policy);

pub(crate) const USUAL_OPEN_FILES: u64 = 1024;

fn callers_open_files() -> u64 {
    let own = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    own.unwrap_or(u64::MAX).clamp(USUAL_OPEN_FILES, 65536)
}

impl Policy {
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

    /// Makes each relative path relative to `base`, or else to the current folder.
    #[doc(hidden)]
    pub fn anchor(&mut self, base: Option<&std::path::Path>) {
        // An empty path stays, to be refused: it is more likely an unset variable than ".".
        for path in self.paths_mut().filter(|path| !path.as_os_str().is_empty()) {
            let here = || std::env::current_dir().unwrap_or("/".into());
            *path = base.map_or_else(here, Into::into).join(&path);
        }
    }

    fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let single = [&mut self.workspace, &mut self.home_template, &mut self.cgroup];
        single.into_iter().flatten().chain(&mut self.ro).chain(&mut self.hide)
    }
}
