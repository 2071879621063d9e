//! A whole request (inputs, a command, outputs) and its JSON report, shared by every subcommand.
//!
//! Like `internal`, this is for `pdfx-exec` alone. It is not part of the API.
#![allow(missing_docs, reason = "not part of the API")]

mod capacity;
mod client;
mod done;
mod interrupt;
mod local;
mod report;
mod report_file;
pub mod server;
mod visibility;
pub mod wire;
mod wrap;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use capacity::Capacity;
pub use client::Client;
pub use done::{Done, Ending, Problem, Ran};
pub use interrupt::Interrupt;
pub use local::job_of_this_process;
pub use report::{Report, base64_unless_text, json_line};
pub use report_file::ReportFile;
pub use wrap::{WrapOptions, Wrapped};

pub use crate::error::Context;
pub use crate::planner::{cgroup, shim};
pub use crate::policy::units;
pub use crate::protocol::WORK;
pub use crate::sys::{descriptors::claim_inherited, process::is_ignored};
pub use crate::workspace::OldFile;

use crate::{Command, Delivery, Error, ErrorKind, Replace, Result, Sandbox, Stdio, Wanted};

#[derive(Debug, Clone)]
pub struct Input {
    pub path: PathBuf,
    pub name: PathBuf,
}

impl Input {
    pub fn under_base_name(path: &Path) -> Result<Self> {
        // `.` and `..` have a name only once they are resolved.
        let name = path
            .file_name()
            .map(Into::into)
            .or_else(|| Some(path.canonicalize().ok()?.file_name()?.into()));
        let name = name.ok_or_else(|| {
            usage(format!("the input {path:?} has no name"))
                .with_hint("give it one with --input-as")
        })?;
        Ok(Self { path: path.into(), name })
    }
}

#[derive(Debug, Clone)]
pub struct Task {
    pub inputs: Vec<Input>,
    pub command: Vec<OsString>,
    pub outputs: Vec<Wanted>,
    pub output_dir: PathBuf,
    /// [`Replace::Named`] holds only after exit 0.
    pub replace: Replace,
}

impl Task {
    /// What to deliver once the tool has exited with `code`. Any code will do: qpdf exits 3 with a
    /// good file.
    fn delivery(&self, code: i32) -> Delivery {
        let replace = match self.replace {
            Replace::Named if code != 0 => Replace::Never,
            replace => replace,
        };
        Delivery { outputs: self.outputs.clone(), folder: self.output_dir.clone(), replace }
    }
}

/// Where the tool's standard streams lead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Streams {
    /// To this process's own.
    Inherit,
    /// stdin is empty, and stdout and stderr are kept in [`Ran`].
    Capture,
}

impl Streams {
    pub fn connect(self, command: &mut Command) -> &mut Command {
        match self {
            Self::Inherit => {
                command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).stderr(Stdio::inherit())
            }
            Self::Capture => command,
        }
    }
}

/// Who runs the tasks. Any number of threads may share one.
#[derive(Debug)]
pub enum Executor {
    Local(Sandbox),
    Server(Client),
}

impl Executor {
    pub fn perform(&self, task: &Task, streams: Streams, interrupt: &Interrupt) -> Done {
        match self {
            Self::Local(sandbox) => {
                task.perform_in(sandbox.job(), interrupt, |command| streams.connect(command).run())
            }
            Self::Server(client) => client.perform(task, streams, interrupt),
        }
    }
}

pub fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, message)
}
