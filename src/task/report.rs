//! The JSON report, format 1. It only ever gains keys.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::done::{Facts, milliseconds};
use super::{Done, Ending, Problem, Ran};

#[derive(Serialize)]
pub struct Report<'a> {
    version: u32,
    pub(super) status: &'static str,
    pub(super) exit_code: Option<i32>,
    pub(super) signal: Option<i32>,
    pub(super) limit: Option<String>,
    error: Option<&'a Problem>,
    #[serde(flatten)]
    pub(super) facts: Facts,
    pub(super) queued_ms: f64,
    outputs: Vec<Output<'a>>,
    exit_status: u8,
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
    str::from_utf8(bytes).is_err().then(|| BASE64_STANDARD.encode(bytes))
}

impl Done {
    pub fn report(&self) -> Report<'_> {
        let (status, signal, limit) = match self.ending() {
            Some(Ending::Exited(_)) => ("exited", None, None),
            Some(Ending::Signaled(signal)) => ("signaled", Some(signal), None),
            Some(Ending::Limit(limit)) => ("limit", None, Some(limit)),
            Some(Ending::Cancelled) => ("cancelled", None, None),
            None => ("error", None, None),
        };
        Report {
            version: 1,
            status,
            exit_code: self.outcome.as_ref().and_then(Ran::code),
            signal,
            limit,
            error: self.error.as_ref(),
            facts: self.outcome.as_ref().map(|ran| ran.facts.clone()).unwrap_or_default(),
            queued_ms: milliseconds(self.queued),
            outputs: Vec::from_iter(self.delivered.iter().map(|file| Output {
                name: file.name.to_string_lossy(),
                path: file.path.to_string_lossy(),
                bytes: file.bytes,
                path_base64: base64_unless_text(file.path.as_os_str().as_bytes()),
            })),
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
