//! The budgets of a job.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::units::{Count, Size, Time, Unit};

/// A budget that can stop a job. It displays as its name in reports.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Wall-clock time.
    Timeout,
    /// CPU time of all processes together.
    CpuTime,
    /// Memory of all processes and tmpfs files together.
    Memory,
    /// Processes and threads.
    Processes,
    /// The size of one file.
    FileSize,
    /// Bytes added to the workspace.
    Disk,
    /// Entries added to the workspace.
    Files,
    /// Bytes written to stdout.
    Stdout,
}

/// The budgets in force. A type's maximum means no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub timeout: Duration,
    pub cpu_time: Duration,
    pub memory: u64,
    pub processes: u64,
    pub open_files: u64,
    pub file_size: u64,
    pub disk: u64,
    pub files: u64,
    pub max_input: u64,
    pub max_stdout: u64,
    pub max_stderr: u64,
}

impl Limits {
    /// What a limit is called, its value, and the option that sets it.
    fn facts(&self, limit: Limit) -> (&'static str, String, &'static str) {
        match limit {
            Limit::Timeout => ("time", Time::format(self.timeout), "timeout"),
            Limit::CpuTime => ("CPU time", Time::format(self.cpu_time), "cpu-time"),
            Limit::Memory => ("memory", Size::format(self.memory), "memory"),
            Limit::Processes => ("process", Count::format(self.processes), "processes"),
            Limit::FileSize => ("file size", Size::format(self.file_size), "file-size"),
            Limit::Disk => ("disk", Size::format(self.disk), "disk"),
            Limit::Files => ("file count", Count::format(self.files), "files"),
            Limit::Stdout => ("stdout", Size::format(self.max_stdout), "max-stdout"),
        }
    }

    /// Says which limit was reached, its value, and the option that raises it.
    pub fn describe(&self, limit: Limit) -> String {
        let (what, value, option) = self.facts(limit);
        format!("the job went over its {what} limit of {value} (raise it with --{option})")
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = Limit::VARIANTS.iter().map(|limit| self.facts(*limit));
        let each: Vec<_> = each.map(|(_, value, option)| format!("{option} {value}")).collect();
        f.write_str(&each.join(", "))
    }
}
