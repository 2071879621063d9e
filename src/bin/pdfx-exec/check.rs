//! `check`: whether this host can run the sandbox.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use pdfx_sandbox::task::units::{Size, Unit};
use pdfx_sandbox::{Sandbox, SandboxBuilder};

pub const SANDBOX_FAILED: u8 = 125;

#[derive(clap::Args)]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Test this delegated cgroup v2 folder too
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// How many jobs will run at once, to compare with the memory limit [default: the cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// How much memory each of them may use [default: as for run]
    #[arg(long, value_name = "SIZE", value_parser = Size::parse)]
    memory: Option<u64>,
}

pub fn main(args: &Args) -> u8 {
    let builder = args.cgroup.iter().fold(Sandbox::builder(), SandboxBuilder::cgroup);
    let builder =
        args.jobs.map(NonZeroUsize::get).into_iter().fold(builder, SandboxBuilder::max_jobs);
    let report = args.memory.into_iter().fold(builder, SandboxBuilder::memory).check();
    let text =
        if args.json { format!("{}\n", serde_json::json!(report)) } else { report.to_string() };
    let printed = std::io::stdout().write_all(text.as_bytes());
    if report.ok && printed.is_ok() { 0 } else { SANDBOX_FAILED }
}

/// Prints a usage error, or the help that was asked for.
pub fn usage_status(error: &clap::Error) -> u8 {
    let _ = error.print();
    if error.use_stderr() { SANDBOX_FAILED } else { 0 }
}
