//! The one error type of the public API.

mod spelling;

use std::path::{Path, PathBuf};
use std::{fmt, io};

pub(crate) use spelling::for_caller;

use crate::protocol::{Failure, Limit, Step};

/// The result of a sandbox operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The sandbox failed. What the tool did is an [`Outcome`](crate::Outcome), never an `Error`,
/// unless you ask for one with [`ensure_success`](crate::Outcome::ensure_success).
///
/// Names and text that came from a user or a tool are quoted and escaped in the message.
#[derive(Debug)]
pub struct Error(Box<Details>);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_ref().map(|cause| cause as _)
    }
}

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    step: Option<Step>,
    path: Option<PathBuf>,
    cause: Option<io::Error>,
    status: Option<Status>,
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// By itself, with this code, and within every budget.
    Exited(i32),
    /// By this signal, which the sandbox did not send.
    Signaled(i32),
    /// It went over a budget. Its outputs cannot be trusted to be whole.
    Limit(Limit),
    /// The caller stopped it.
    Cancelled,
}

/// The cause of an [`Error`]. Its [`code`](Self::code) is stable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad command line, request or call.
    Usage,
    /// An option or policy file that cannot be used.
    InvalidPolicy,
    /// An input cannot be read or stored.
    Input,
    /// The workspace cannot be made, used or removed.
    Workspace,
    /// The program does not exist.
    ProgramNotFound,
    /// The program exists and cannot be started.
    ProgramNotExecutable,
    /// The tool did not produce an output.
    OutputMissing,
    /// An output is not a plain file inside the workspace.
    OutputUnsafe,
    /// An output is larger than the reader allows.
    OutputTooLarge,
    /// Delivery would replace a file, and may not.
    OutputExists,
    /// An output cannot be written to its destination.
    Delivery,
    /// A standard stream cannot be relayed.
    Stream,
    /// A sysctl turns off a namespace that the sandbox needs.
    NamespacesDisabled,
    /// A seccomp filter, security module or `chroot` refuses namespaces.
    NamespacesDenied,
    /// AppArmor restricts user namespaces to executables with a profile.
    ApparmorRestricted,
    /// The tool's user cannot be mapped into its namespace.
    IdMap,
    /// The host refuses mounts inside a user namespace.
    MountDenied,
    /// The host's root cannot be left.
    PivotRoot,
    /// A fresh `/proc` was required and cannot be mounted.
    ProcUnavailable,
    /// Landlock was required and is not there.
    LandlockUnavailable,
    /// The syscall filter cannot be installed.
    SeccompUnavailable,
    /// A cgroup was given or required and cannot be used.
    CgroupUnavailable,
    /// The kernel or platform lacks something that the sandbox needs.
    UnsupportedHost,
    /// The host is short of namespaces, processes, descriptors or memory for now.
    Busy,
    /// The launcher cannot be started.
    Launcher,
    /// The launcher or one of the job's guardians died, and the job with it.
    LauncherLost,
    /// The job hid its usage, so it was ended.
    Unmeasurable,
    /// Another set-up step failed.
    Setup,
    /// The job was stopped before this operation.
    Cancelled,
    /// From `ensure_success`: the tool did not exit with 0.
    ToolFailed,
}

impl ErrorKind {
    /// The name in JSON reports, such as `program_not_found`.
    pub fn code(self) -> &'static str {
        self.into()
    }
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            hint: None,
            step: None,
            path: None,
            cause: None,
            status: None,
        }))
    }

    #[doc(hidden)]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(for_caller(hint.into()));
        self
    }

    /// Makes hints and reasons name the flags of `pdfx-exec`, in place of methods.
    #[doc(hidden)]
    pub fn name_flags() {
        spelling::keep_flags();
    }

    pub(crate) fn tool_failed(status: Status, message: String) -> Self {
        let mut error = Self::new(ErrorKind::ToolFailed, message);
        error.0.status = Some(status);
        error
    }

    pub(crate) fn during(mut self, failure: &Failure) -> Self {
        self.0.step = Some(failure.step);
        self.0.path = failure.path.as_ref().map(PathBuf::from);
        self.0.cause = Some(io::Error::from_raw_os_error(failure.errno));
        self
    }

    /// The cause, to match on.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What to do about it.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The set-up step that failed.
    pub fn step(&self) -> Option<Step> {
        self.0.step
    }

    /// The path that the failed operation worked on.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The kernel's error number.
    pub fn errno(&self) -> Option<i32> {
        self.0.cause.as_ref()?.raw_os_error()
    }

    /// From `ensure_success`: how the command ended.
    pub fn status(&self) -> Option<Status> {
        self.0.status
    }

    /// From `ensure_success`: the limit that the command went over.
    pub fn limit(&self) -> Option<Limit> {
        if let Some(Status::Limit(limit)) = self.status() { Some(limit) } else { None }
    }

    /// Whether the same job may succeed a moment later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind(), ErrorKind::Busy | ErrorKind::LauncherLost)
    }
}

/// Turns an I/O error into an [`Error`] that says what was being done.
pub trait Context<T>: Sized {
    /// "cannot ACTION: cause"
    fn cannot(self, kind: ErrorKind, action: impl fmt::Display) -> Result<T>;

    /// "cannot ACTION PATH: cause"
    fn cannot_at(self, kind: ErrorKind, action: &str, path: impl AsRef<Path>) -> Result<T> {
        let path = path.as_ref();
        self.cannot(kind, format_args!("{action} {path:?}")).map_err(|mut error| {
            error.0.path = Some(path.into());
            error
        })
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, kind: ErrorKind, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let errno = cause.raw_os_error();
            let kind = if errno.is_some_and(is_shortage) { ErrorKind::Busy } else { kind };
            let mut error = Error::new(kind, format!("cannot {action}: {cause}"));
            error.0.cause = Some(cause);
            error
        })
    }
}

pub(crate) fn is_shortage(errno: i32) -> bool {
    matches!(errno, libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ETOOMANYREFS)
}
