//! `check`: whether this host can run the sandbox.

use std::io::Write;
use std::path::PathBuf;

use pdfx_sandbox::Sandbox;

pub const SANDBOX_FAILED: u8 = 125;

#[derive(clap::Args)]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Test this delegated cgroup v2 folder too
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
}

pub fn main(args: &Args) -> u8 {
    let report = args
        .cgroup
        .iter()
        .fold(Sandbox::builder(), |builder, folder| builder.cgroup(folder))
        .check();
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
