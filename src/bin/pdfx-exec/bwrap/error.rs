//! Failures, in the words that bwrap's callers look for.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use pdfx_sandbox::Step;
use pdfx_sandbox::internal::{Failure, diagnose};

use super::arguments::{self, Action, Options, Text};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Arguments(arguments::Error),
    #[error("unknown cap: {}", Text(.0))]
    UnknownCapability(OsString),
    #[error("Invalid seccomp data, must be multiple of 8")]
    SeccompLength,
    #[error("Can't {action}: {}", reason(.cause))]
    Cannot { action: String, cause: io::Error },
    #[error("The parent process has already exited")]
    Orphaned,
    #[error("{line}")]
    Setup { line: String, hint: Option<String> },
}

pub trait OrCannot<T>: Sized {
    fn or_cannot(self, action: impl std::fmt::Display) -> Result<T, Error>;

    fn or_cannot_at(self, action: &str, path: &OsStr) -> Result<T, Error> {
        self.or_cannot(format_args!("{action} {}", Text(path)))
    }
}

impl<T, E: Into<io::Error>> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, action: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Cannot { action: action.to_string(), cause: cause.into() })
    }
}

/// As `strerror` gives it, without Rust's "(os error N)".
pub fn reason(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().into()
}

/// The error for a step that failed in the jail.
pub fn setup(failure: &Failure, options: &Options) -> Error {
    let is_the_hosts = matches!(
        failure.step,
        Step::Namespaces | Step::IdMap | Step::Loopback | Step::Root | Step::Proc | Step::PivotRoot
    );
    let hint = is_the_hosts.then(|| diagnose(failure).hint().map(Into::into)).flatten();
    Error::Setup { line: line(failure, options), hint }
}

fn line(failure: &Failure, options: &Options) -> String {
    let place = failure.path.as_deref().unwrap_or_default();
    let (path, why) = (Text(place), reason(&io::Error::from_raw_os_error(failure.errno)));
    let operation = options.operations.iter().rfind(|operation| operation.path == place);
    match (failure.step, operation.map(|operation| &operation.action), failure.errno) {
        (Step::Namespaces, _, libc::EPERM) => "No permissions to create a new namespace, likely \
            because the kernel does not allow non-privileged user namespaces."
            .into(),
        (Step::Namespaces, _, libc::ENOSPC) => "Creating new namespace failed: nesting depth or \
            /proc/sys/user/max_*_namespaces exceeded (ENOSPC)"
            .into(),
        (Step::Namespaces, ..) => format!("Creating new namespace failed: {why}"),
        (Step::IdMap, ..) => format!("setting up uid map: {why}"),
        (Step::Loopback, ..) => format!("loopback: Failed RTM_NEWADDR: {why}"),
        (Step::Hostname, ..) => format!("Can't set hostname: {why}"),
        (Step::Source, ..) => format!("Can't find source path {path}: {why}"),
        (Step::Proc, ..) => format!("Can't mount proc on {path}: {why}"),
        (Step::Mount, _, libc::ELOOP) => format!("Can't mount on symlink destination {path}"),
        (Step::Mount, Some(Action::RemountReadOnly), _) => {
            format!("Can't remount readonly on {path}: {why}")
        }
        (Step::Create | Step::Mount, _, libc::ENOENT) => {
            format!("Can't mkdir parents for {path}: {why}")
        }
        (Step::Create, Some(Action::Symlink { .. }), libc::EEXIST) => {
            let why = match existing_link(place.as_ref(), options) {
                Some(target) => format!("existing destination is {}", Text(target.as_ref())),
                None => "destination exists and is not a symlink".into(),
            };
            format!("Can't make symlink at {path}: {why}")
        }
        (Step::Create, Some(Action::Symlink { .. }), _) => {
            format!("Can't make symlink at {path}: {why}")
        }
        (Step::Mount, _, libc::ENOTDIR)
        | (Step::Create, Some(Action::Directory), libc::ENOTDIR | libc::ELOOP) => {
            format!("Destination is not a directory {path}")
        }
        (Step::Mount, _, libc::EISDIR) => format!("Destination is not a file {path}"),
        (Step::Create, ..) | (Step::Mount, _, libc::EROFS | libc::EACCES) => {
            format!("Can't create file {path}: {why}")
        }
        (Step::Chmod, _, libc::ENOENT | libc::ENOTDIR) => format!("Can't open {path}: {why}"),
        (Step::Chmod, ..) => {
            let mode = operation.and_then(|operation| operation.mode).unwrap_or_default();
            format!("Can't chmod 0{mode:o} {path}: {why}")
        }
        (Step::Lock, ..) => format!("Unable to open lock file {path}: {why}"),
        (Step::Chdir, ..) => format!("Can't chdir to {path}: {why}"),
        (Step::Seccomp, ..) => {
            format!("Unable to set up system call filtering as requested: {why}")
        }
        (Step::Exec, ..) => {
            format!("execvp {}: {why}", Text(options.command.first().map_or(place, |name| name)))
        }
        (step, ..) if failure.path.is_some() => format!("Can't {step} {path}: {why}"),
        (step, ..) => format!("Can't {step}: {why}"),
    }
}

/// The target of the link at `place` that a `--symlink` met, from what the options put there.
fn existing_link(place: &Path, options: &Options) -> Option<PathBuf> {
    // `Some(None)` is something other than a link.
    let mut existing: Option<Option<PathBuf>> = None;
    for operation in &options.operations {
        let Ok(rest) = place.strip_prefix(&operation.path) else {
            let is_below = Path::new(&operation.path).starts_with(place);
            existing = existing.or(is_below.then_some(None));
            continue;
        };
        let is_place = rest.as_os_str().is_empty();
        match (&operation.action, &existing) {
            (Action::Symlink { target }, None) if is_place => existing = Some(Some(target.into())),
            (Action::Symlink { target }, Some(Some(old))) if is_place && old == target => {}
            (Action::Symlink { .. }, _) if is_place => break,
            (Action::Chmod | Action::RemountReadOnly, _) => {}
            _ if is_place => existing = Some(None),
            (Action::Bind { source, .. }, _) => {
                let path = Path::new(source).join(rest);
                existing = path.symlink_metadata().ok().map(|_| fs::read_link(path).ok());
            }
            (Action::Tmpfs { .. }, _) => existing = None,
            _ => {}
        }
    }
    existing.flatten()
}
