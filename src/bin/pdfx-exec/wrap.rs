//! `wrap`: one job whose command line was written for the host.

use std::ffi::OsString;
use std::path::PathBuf;

use pdfx_sandbox::Result;
use pdfx_sandbox::task::{Done, Ending, WrapOptions, Wrapped, job_of_this_process};

use crate::options::{ConnectArgs, PolicyArgs};
use crate::{interrupt, report, run, usage};

#[derive(clap::Args)]
pub struct Args {
    /// The program, looked up on PATH, and its arguments, with the host's paths
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

/// What `shim` takes too.
#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Options {
    /// Add a file, or a folder with its contents, that the command line does not name
    #[arg(short, long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// Let arguments name files only in these folders [default: anywhere but secrets and system folders]
    #[arg(long, value_name = "DIR")]
    files_under: Vec<PathBuf>,
    /// Also deliver the files that match, whatever their type
    #[arg(long, value_name = "PATTERN")]
    deliver: Vec<OsString>,
    /// Let whatever is delivered replace a file [default: only what the line implies, after exit 0]
    #[arg(long)]
    overwrite: bool,
    /// Write the JSON report here, whatever happens
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl Options {
    pub fn check(&self) -> Result<WrapOptions> {
        let policy = self.policy.policy()?;
        if policy.workspace.is_some() {
            return Err(usage("wrap lets a tool write to no folder of the host")
                .with_hint("leave --workspace out, or use run"));
        }
        Ok(WrapOptions {
            inputs: self.input.clone(),
            files_under: self.files_under.clone(),
            hidden: policy.hide,
            deliver: self.deliver.clone(),
            overwrite: self.overwrite,
        })
    }
}

pub fn main(Args { mut command, options }: Args) -> Result<u8> {
    let mut withheld = None;
    // Before signals are blocked, as a policy file can be a pipe that stalls.
    let checked = options.check();
    let work = || {
        let socket = options.connect.socket();
        command[0] = crate::shim::real_program(&command[0])?;
        let wrapped = Wrapped::new(command, &checked?)?;
        withheld = wrapped.withheld().map(String::from);
        let Some(socket) = socket else {
            let job = job_of_this_process(options.policy.policy()?)?;
            interrupt::listen()?;
            return Ok(wrapped.perform_in(job, &interrupt::ALL));
        };
        let client = options.policy.client(socket)?;
        Ok(client.with_signals(interrupt::descriptor()?).perform_wrapped(&wrapped, &interrupt::ALL))
    };
    let status = run::reported(options.report.as_deref(), None, work, tell)?;
    if let Some(withheld) = withheld.filter(|_| status != 0) {
        crate::say(withheld, Some("if the tool needs it, pass it with --input"));
    }
    Ok(status)
}

/// Applications parse a tool's stderr, so nothing is added where the tool ended by itself.
fn tell(done: &Done) {
    let is_plain = done.outcome.as_ref().is_some_and(|ran| {
        let has_ended = matches!(ran.ending, Ending::Exited(_) | Ending::Signaled(_));
        has_ended && !ran.facts.stderr_truncated && (ran.success() || ran.hint().is_none())
    });
    if !is_plain || done.error.is_some() {
        report::tell(done);
    }
}
