//! `--report`: a line for each input, appended when its outputs are in place.

use std::borrow::Cow;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pdfx_sandbox::task::{Context, Done, Report, base64_unless_text, json_line};
use pdfx_sandbox::{ErrorKind, Result};
use serde::Serialize;

use super::plan::{Plan, Recipe, Stamp};
use crate::{say, usage};

/// How every line for an input starts.
pub const LINE_START: &[u8] = br#"{"input":"#;
const STDERR_BYTES: usize = 2048;

pub struct Journal {
    pub path: PathBuf,
    pub file: File,
}

/// Where the report of the last run goes when a batch starts afresh.
pub fn old(report: &Path) -> PathBuf {
    report.with_added_extension("old")
}

impl Journal {
    pub fn open(path: &Path, resume: bool) -> Result<Self> {
        let (kind, action) = (ErrorKind::Usage, "write the report to");
        // /dev/stdout may be a plain file that holds other things.
        let is_stream = (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
            || path.metadata().is_ok_and(|file| !file.is_file());
        if is_stream && resume {
            return Err(usage(format!("--resume reads the report, and {path:?} is no plain file")));
        }
        let file = File::options().read(!is_stream).append(true).create(true).open(path);
        let journal = Self { path: path.into(), file: file.cannot_at(kind, action, path)? };
        // A filesystem that has no locks is used without one.
        if !is_stream && matches!(journal.file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(usage(format!("another batch is writing the report {path:?}"))
                .with_hint("wait for it, or give each batch and each shard a report of its own"));
        }
        if !is_stream && !resume {
            journal.start_afresh().cannot_at(kind, action, path)?;
        }
        Ok(journal)
    }

    /// A forgotten `--resume` must not cost the record of a million jobs.
    fn start_afresh(&self) -> io::Result<()> {
        let mut start = [0; LINE_START.len()];
        if self.file.read_exact_at(&mut start, 0).is_ok() && start == LINE_START {
            let old = old(&self.path);
            match std::fs::copy(&self.path, &old) {
                Ok(_) => {
                    say(format_args!("without --resume, the last report moves to {old:?}"), None)
                }
                Err(error) => {
                    say(format_args!("cannot keep the last report as {old:?}: {error}"), None)
                }
            }
        }
        self.file.set_len(0)
    }

    pub fn append(&self, line: &impl Serialize) -> Result<()> {
        let written = (&self.file).write_all(&json_line(line));
        written.cannot_at(ErrorKind::Delivery, "write the report to", &self.path)
    }
}

/// One input, and all that came of it.
pub struct Finished {
    pub input: PathBuf,
    pub stamp: Option<Stamp>,
    pub done: Done,
    pub attempts: u32,
    pub elapsed: Duration,
}

#[derive(Serialize)]
pub struct Line<'a> {
    input: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_base64: Option<String>,
    ok: bool,
    time: String,
    elapsed_ms: f64,
    attempts: u32,
    #[serde(flatten)]
    report: Report<'a>,
    stderr: Cow<'a, str>,
    stamp: Option<Stamp>,
    recipe: &'a Recipe,
}

impl Finished {
    pub fn line<'a>(&'a self, plan: &'a Plan) -> Line<'a> {
        let stderr = self.done.outcome.as_ref().map_or(&[][..], |ran| &ran.stderr);
        Line {
            input: self.input.to_string_lossy(),
            input_base64: base64_unless_text(self.input.as_os_str().as_bytes()),
            ok: plan.is_success(&self.done),
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            elapsed_ms: self.elapsed.as_micros() as f64 / 1e3,
            attempts: self.attempts,
            report: self.done.report(),
            stderr: String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(STDERR_BYTES)..]),
            stamp: self.stamp,
            recipe: &plan.recipe,
        }
    }
}
