//! `--resume`: what the report says of each input. Only its lines' positions are kept in memory.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use pdfx_sandbox::task::Context;
use pdfx_sandbox::{ErrorKind, Result};
use serde::Deserialize;

use super::claims::Claims;
use super::journal::{Journal, LINE_START};
use super::plan::{Plan, Recipe, Stamp};
use crate::{say, usage};

/// Above the line of a job with 100,000 outputs.
const MAX_LINE_BYTES: u64 = 256 << 20;
const NO_LINE: u64 = u64::MAX;

pub struct History {
    path: PathBuf,
    reader: BufReader<File>,
    /// For each input, where its last success and its last verdict of any kind start.
    lines: HashMap<u64, [u64; 2]>,
    /// Outputs that other options, or an input that is gone, have written, each with its last line's start.
    unclaimed: HashMap<u64, u64>,
    retry_failed: bool,
}

pub enum Verdict {
    Stands {
        succeeded: bool,
    },
    /// With the outputs that earlier runs left for this input.
    Run(Vec<PathBuf>),
}

/// The keys of a line that matter here.
#[derive(Deserialize)]
struct Record {
    input: String,
    input_base64: Option<String>,
    ok: bool,
    status: String,
    error: Option<Problem>,
    outputs: Vec<Output>,
    stamp: Stamp,
    recipe: Recipe,
}

#[derive(Deserialize)]
struct Problem {
    code: String,
}

#[derive(Deserialize)]
struct Output {
    path: String,
    path_base64: Option<String>,
    bytes: u64,
}

fn exact(text: &str, base64: Option<&str>) -> PathBuf {
    let bytes = base64.and_then(|base64| BASE64_STANDARD.decode(base64).ok());
    bytes.map_or(text.into(), |bytes| OsString::from_vec(bytes).into())
}

impl Output {
    fn path(&self) -> PathBuf {
        exact(&self.path, self.path_base64.as_deref())
    }

    /// Nothing is synced, so a power cut can leave a line whose output is missing or short.
    fn is_whole(&self) -> bool {
        self.path().metadata().is_ok_and(|file| file.len() >= self.bytes)
    }
}

impl Record {
    /// Whether the document decided the result, and not the host, a signal or a file in the way.
    fn is_verdict(&self) -> bool {
        let is_in_the_way = |error: &Problem| error.code == ErrorKind::OutputExists.code();
        !["error", "cancelled"].contains(&&*self.status)
            && !self.error.as_ref().is_some_and(is_in_the_way)
    }
}

impl History {
    /// The outputs that it records stay claimed, so that no new input replaces them.
    pub fn read(
        journal: &Journal,
        plan: &Plan,
        claims: &mut Claims,
        retry_failed: bool,
    ) -> Result<Self> {
        let path = &journal.path;
        let (kind, action) = (ErrorKind::Usage, "read the report");
        let reader = BufReader::new(File::open(path).cannot_at(kind, action, path)?);
        let mut history = Self {
            path: path.clone(),
            reader,
            lines: HashMap::new(),
            unclaimed: HashMap::new(),
            retry_failed,
        };
        let (mut start, mut has_changed) = (0, false);
        loop {
            let line = history.next_line().cannot_at(kind, action, path)?;
            if start == 0 && !could_start_a_report(&line) {
                return Err(usage(format!("{path:?} is not the report of a batch")));
            }
            if !line.ends_with(b"\n") {
                break;
            }
            if let Some(record) = serde_json::from_slice(&line).ok().filter(Record::is_verdict) {
                let recipe = &record.recipe;
                has_changed = (&recipe.command, &recipe.outputs)
                    != (&plan.recipe.command, &plan.recipe.outputs);
                let is_claimed = recipe.outputs == plan.recipe.outputs
                    && history.note(&record, start, plan, claims);
                if record.ok && !is_claimed {
                    let keys = record.outputs.iter().map(|output| plan.key(&output.path()));
                    history.unclaimed.extend(keys.map(|key| (key, start)));
                }
            }
            start += line.len() as u64;
        }
        if !history.next_line().cannot_at(kind, action, path)?.is_empty() {
            return Err(usage(format!("the report {path:?} has a line of more than 256 MiB")));
        }
        if has_changed {
            say(
                "the command or its outputs differ from the last run's, whose work is redone",
                None,
            );
        }
        // A kill may have left half a line.
        journal.file.set_len(start).cannot_at(kind, "repair the report", path)?;
        Ok(history)
    }

    /// Whether the names of this input's outputs were claimed when the report was read.
    pub fn has_claimed(&self, key: u64) -> bool {
        self.lines.get(&key).is_some_and(|[success, _]| *success != NO_LINE)
    }

    pub fn judge(&mut self, key: u64, stamp: Stamp, plan: &Plan) -> Result<Verdict> {
        let Some(&[success, last]) = self.lines.get(&key) else { return Ok(Verdict::Run(vec![])) };
        let mut record = self.record_at(last)?;
        if record.stamp == stamp && record.recipe.command == plan.recipe.command {
            let is_own = |output: &Output| {
                self.unclaimed.get(&plan.key(&output.path())).is_none_or(|line| *line <= last)
            };
            if record.ok && record.outputs.iter().all(|output| output.is_whole() && is_own(output))
            {
                return Ok(Verdict::Stands { succeeded: true });
            }
            if !record.ok && !self.retry_failed && record.recipe.policy == plan.recipe.policy {
                return Ok(Verdict::Stands { succeeded: false });
            }
        }
        if ![NO_LINE, last].contains(&success) {
            record.outputs.extend(self.record_at(success)?.outputs);
        }
        Ok(Verdict::Run(record.outputs.iter().map(Output::path).collect()))
    }

    /// Returns whether it is a success whose names are claimed.
    fn note(&mut self, record: &Record, start: u64, plan: &Plan, claims: &mut Claims) -> bool {
        let input = exact(&record.input, record.input_base64.as_deref());
        let [success, last] = self.lines.entry(plan.key(&input)).or_insert([NO_LINE; 2]);
        *last = start;
        // An input that is gone gives its names up.
        if record.ok
            && (*success != NO_LINE || (input.exists() && claims.claim(plan, &input).is_ok()))
        {
            *success = start;
        }
        // Outputs among the inputs must not be taken for new inputs. A failed job claims anew.
        let folder = plan.absolute(&input.join(".."));
        if plan.absolute(&plan.folder(&input)) == folder && input.exists() {
            record.outputs.iter().for_each(|output| claims.add(plan.key(&output.path())));
        }
        *success == start
    }

    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map(|_| line)
    }

    fn record_at(&mut self, start: u64) -> Result<Record> {
        let line = self.reader.seek(SeekFrom::Start(start)).and_then(|_| self.next_line());
        let record = line.and_then(|line| Ok(serde_json::from_slice(&line)?));
        record.cannot_at(ErrorKind::Usage, "read the report", &self.path)
    }
}

/// A batch that could not start leaves a report with no input, and a power cut leaves NULs.
fn could_start_a_report(line: &[u8]) -> bool {
    let starts = [LINE_START, br#"{"version":1,"#, b"\0"];
    starts.iter().any(|start| line.starts_with(start) || start.starts_with(line))
}
