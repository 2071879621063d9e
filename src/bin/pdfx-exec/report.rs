//! What came of a task, as an exit status, as messages and as JSON.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pdfx_sandbox::internal::{Context, part_within};
use pdfx_sandbox::{Error, ErrorKind, Limit, Protections, Result, Status};
use serde::Serialize;

use crate::check::SANDBOX_FAILED;
use crate::task::Done;
use crate::{interrupt, usage};

const OUTPUT_UNUSABLE: u8 = 123;
const LIMIT_REACHED: u8 = 124;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Serialize)]
pub struct Report<'a> {
    version: u32,
    status: &'static str,
    exit_code: Option<i32>,
    signal: Option<i32>,
    limit: Option<Limit>,
    error: Option<Problem<'a>>,
    usage: Usage,
    stderr_truncated: bool,
    outputs: Vec<Output<'a>>,
    /// `None` if no tool ran.
    protections: Option<Protections>,
    warm: bool,
    /// What `run` exits with.
    exit_status: u8,
}

#[derive(Serialize)]
struct Problem<'a> {
    code: &'static str,
    message: String,
    hint: Option<&'a str>,
}

#[derive(Serialize)]
struct Usage {
    wall_ms: f64,
    cpu_ms: f64,
    peak_memory_bytes: u64,
}

#[derive(Serialize)]
struct Output<'a> {
    name: Cow<'a, str>,
    path: Cow<'a, str>,
    bytes: u64,
    /// The exact path, where it is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_base64: Option<String>,
}

pub fn base64_unless_text(bytes: &[u8]) -> Option<String> {
    use base64::Engine;
    str::from_utf8(bytes).is_err().then(|| base64::engine::general_purpose::STANDARD.encode(bytes))
}

fn is_about_outputs(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::OutputMissing | ErrorKind::OutputUnsafe | ErrorKind::OutputExists
    )
}

impl Done {
    /// `None` if the sandbox failed, be it after the tool ran.
    fn status(&self) -> Option<Status> {
        match &self.error {
            Some(error) if error.kind() == ErrorKind::Cancelled => Some(Status::Cancelled),
            Some(error) if !is_about_outputs(error) => None,
            _ => self.outcome.as_ref().map(|outcome| outcome.status),
        }
    }

    pub fn exit_status(&self) -> u8 {
        match (self.status(), self.error.as_ref().map(Error::kind)) {
            (Some(Status::Exited(0)), Some(_)) => OUTPUT_UNUSABLE,
            (Some(Status::Exited(code)), _) => code as u8,
            (Some(Status::Signaled(signal)), _) => 128 + signal as u8,
            (Some(Status::Limit(_)), _) => LIMIT_REACHED,
            (Some(Status::Cancelled), _) => interrupt::status().unwrap_or(SANDBOX_FAILED),
            (None, Some(ErrorKind::ProgramNotFound)) => NOT_FOUND,
            (None, Some(ErrorKind::ProgramNotExecutable)) => NOT_EXECUTABLE,
            (None, _) => SANDBOX_FAILED,
        }
    }

    /// Says on stderr what the tool's own output and exit status do not.
    pub fn tell(&self) {
        if let Some(outcome) = &self.outcome {
            if outcome.stderr_truncated {
                crate::say(
                    "the rest of the tool's stderr was dropped (raise the limit with --max-stderr)",
                    None,
                );
            }
            // A shell is silent about these two as well.
            let is_plain =
                matches!(outcome.status, Status::Exited(_) | Status::Signaled(libc::SIGPIPE));
            if !is_plain || outcome.hint().is_some() {
                crate::say(outcome, outcome.hint());
            }
        }
        self.error.iter().for_each(crate::complain);
    }

    pub fn report(&self) -> Report<'_> {
        let (outcome, status) = (self.outcome.as_ref(), self.status());
        let usage = outcome.map(|outcome| outcome.usage).unwrap_or_default();
        let milliseconds = |time: std::time::Duration| time.as_micros() as f64 / 1e3;
        Report {
            version: 1,
            status: match status {
                Some(Status::Exited(_)) => "exited",
                Some(Status::Signaled(_)) => "signaled",
                Some(Status::Limit(_)) => "limit",
                Some(Status::Cancelled) => "cancelled",
                None => "error",
            },
            exit_code: outcome.and_then(|outcome| outcome.code()),
            signal: if let Some(Status::Signaled(signal)) = status { Some(signal) } else { None },
            limit: if let Some(Status::Limit(limit)) = status { Some(limit) } else { None },
            error: self.error.as_ref().map(|error| Problem {
                code: error.kind().code(),
                message: error.to_string(),
                hint: error.hint(),
            }),
            usage: Usage {
                wall_ms: milliseconds(usage.wall),
                cpu_ms: milliseconds(usage.cpu),
                peak_memory_bytes: usage.peak_memory,
            },
            stderr_truncated: outcome.is_some_and(|outcome| outcome.stderr_truncated),
            outputs: Vec::from_iter(self.delivered.iter().map(|file| Output {
                name: file.name.to_string_lossy(),
                path: file.path.to_string_lossy(),
                bytes: file.bytes,
                path_base64: base64_unless_text(file.path.as_os_str().as_bytes()),
            })),
            protections: outcome.map(|outcome| outcome.protections),
            warm: outcome.is_some_and(|outcome| outcome.warm),
            exit_status: self.exit_status(),
        }
    }
}

pub fn json_line(value: &impl Serialize) -> Vec<u8> {
    // Only a map with keys that are not text could fail, and no report has one.
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

/// The file of `--report`. It is opened before the job, so that a bad path is found in time.
pub struct ReportFile {
    path: PathBuf,
    /// `None` in a kept workspace, where the tool may put anything under the name meanwhile.
    file: Option<File>,
}

impl ReportFile {
    pub fn create(path: &Path, workspace: Option<&Path>) -> Result<Self> {
        let workspace = workspace.and_then(|folder| folder.canonicalize().ok());
        let absolute =
            std::path::absolute(path).cannot_at(ErrorKind::Usage, "write the report to", path)?;
        let within =
            |workspace: &Path| part_within(workspace, absolute.parent().unwrap_or(&absolute));
        let within = workspace.as_deref().map(within).transpose().cannot_at(
            ErrorKind::Usage,
            "write the report to",
            path,
        )?;
        let file = match within.flatten() {
            Some(subfolder) if subfolder.as_os_str().is_empty() => None,
            Some(_) => {
                return Err(usage(format!(
                    "the tool could replace the folder of the report {path:?}"
                ))
                .with_hint("write the report outside the workspace, or at its top"));
            }
            // Appending, so that /dev/stdout or /dev/stderr keeps what the tool wrote there.
            _ if absolute.starts_with("/dev") && !absolute.starts_with("/dev/shm") => {
                Some(File::options().append(true).open(path))
            }
            _ => Some(File::create(path)),
        };
        Ok(Self {
            file: file.transpose().cannot_at(ErrorKind::Usage, "write the report to", path)?,
            path: absolute,
        })
    }

    pub fn write(&self, report: &impl Serialize) -> Result<()> {
        let line = json_line(report);
        match self.file.as_ref() {
            Some(mut file) => file.write_all(&line),
            None => {
                let _ = fs::remove_file(&self.path);
                File::create_new(&self.path).and_then(|mut file| file.write_all(&line))
            }
        }
        .cannot_at(ErrorKind::Delivery, "write the report to", &self.path)
    }
}

/// A caller that reads the report must not find an old one after a command line that we refused.
pub fn write_usage_error(error: &clap::Error) {
    let arguments: Vec<_> = std::env::args_os().collect();
    // Without the `--`, our options cannot be told from the tool's.
    let ours = arguments
        .iter()
        .position(|argument| argument == "--")
        .map_or(&[][..], |end| &arguments[..end]);
    let value_of = |names: &[&str]| {
        let separate = ours
            .windows(2)
            .find(|pair| names.iter().any(|name| pair[0] == *name))
            .map(|pair| pair[1].as_bytes());
        let joined = || {
            ours.iter().find_map(|argument| {
                argument.as_bytes().strip_prefix(format!("{}=", names[0]).as_bytes())
            })
        };
        separate.or_else(joined).map(|value| Path::new(std::ffi::OsStr::from_bytes(value)))
    };
    if let Some(path) = value_of(&["--report"]).filter(|_| error.use_stderr()) {
        let text = error.render().to_string();
        let message = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        let done = Done::from(usage(message).with_hint("see `pdfx-exec help`"));
        let _ = ReportFile::create(path, value_of(&["--workspace", "-w"]))
            .and_then(|file| file.write(&done.report()));
    }
}
