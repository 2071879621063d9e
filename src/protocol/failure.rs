//! A failed set-up step, as it travels from the jail to the caller.

use std::ffi::{OsStr, OsString};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// A step of building a sandbox. It displays as what was being done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text says what it is")]
pub enum Step {
    #[strum(to_string = "start the job's supervisor")]
    Supervise,
    #[strum(to_string = "create the job's cgroup")]
    Cgroup,
    #[strum(to_string = "create the job's namespaces")]
    Namespaces,
    #[strum(to_string = "map the tool's user")]
    IdMap,
    #[strum(to_string = "prepare the job's first process")]
    Init,
    #[strum(to_string = "set the host name")]
    Hostname,
    #[strum(to_string = "bring up the loopback interface")]
    Loopback,
    #[strum(to_string = "mount the sandbox's root")]
    Root,
    #[strum(to_string = "open the bind source")]
    Source,
    #[strum(to_string = "mount")]
    Mount,
    #[strum(to_string = "mount a fresh procfs at")]
    Proc,
    #[strum(to_string = "create")]
    Create,
    #[strum(to_string = "change the mode of")]
    Chmod,
    #[strum(to_string = "lock")]
    Lock,
    #[strum(to_string = "leave the host's root")]
    PivotRoot,
    #[strum(to_string = "start the tool's process")]
    Spawn,
    #[strum(to_string = "set up the tool's descriptors")]
    Descriptors,
    #[strum(to_string = "change directory to")]
    Chdir,
    #[strum(to_string = "set resource limits")]
    Limits,
    #[strum(to_string = "drop capabilities")]
    Capabilities,
    #[strum(to_string = "apply Landlock")]
    Landlock,
    #[strum(to_string = "install the seccomp filter")]
    Seccomp,
    #[strum(to_string = "execute")]
    Exec,
    #[strum(to_string = "measure the job")]
    Measure,
}

/// Which step failed, on which path, and why.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    pub step: Step,
    pub path: Option<OsString>,
    pub errno: i32,
}

impl Failure {
    /// Whether the process at the other end of a channel had gone.
    pub fn is_hang_up(&self) -> bool {
        matches!(self.errno, libc::EPIPE | libc::ECONNRESET | libc::ESRCH)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}", self.step)?;
        if let Some(path) = &self.path {
            write!(f, " {path:?}")?;
        }
        write!(f, ": {}", io::Error::from_raw_os_error(self.errno))
    }
}

/// Names the step that an I/O error belongs to.
pub trait During<T>: Sized {
    fn during(self, step: Step) -> Result<T, Failure>;

    fn during_at(self, step: Step, path: impl AsRef<OsStr>) -> Result<T, Failure> {
        self.during(step).map_err(|failure| Failure { path: Some(path.as_ref().into()), ..failure })
    }
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: Step) -> Result<T, Failure> {
        self.map_err(|error| Failure {
            step,
            path: None,
            errno: error.into().raw_os_error().unwrap_or(libc::EIO),
        })
    }
}
