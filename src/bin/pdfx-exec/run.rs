//! `run`: one job, with this process as its launcher.

use std::ffi::OsString;

use pdfx_sandbox::internal::without_launcher;
use pdfx_sandbox::{Command, Outcome, Policy, Result, Sandbox, Stdio, Wanted};

use crate::interrupt;
use crate::options::{FileArgs, PolicyArgs};
use crate::report::ReportFile;
use crate::task::{Done, Task};

#[derive(clap::Args)]
pub struct Args {
    /// The program, looked up on PATH, and its arguments. No shell is involved
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    /// Run nothing, and print the whole plan
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn main(args: &Args) -> Result<u8> {
    args.perform(Command::run)
}

fn sandbox(policy: Policy) -> Result<Sandbox> {
    without_launcher(Sandbox::builder().policy(policy)).build()
}

impl Args {
    fn task(&self) -> Result<Task> {
        Ok(Task {
            inputs: self.files.inputs()?,
            command: self.command.clone(),
            outputs: self.files.output.iter().map(Wanted::parse).collect::<Result<_>>()?,
            output_dir: self.files.output_dir.clone(),
            overwrite: self.files.overwrite,
        })
    }

    pub fn perform(&self, run: impl FnOnce(&mut Command) -> Result<Outcome>) -> Result<u8> {
        let policy = self.policy.policy();
        if self.dry_run {
            let plan = self.task()?.command_in(&sandbox(policy?)?.job()?)?.dry_run()?;
            return crate::print(plan.as_bytes()).map(|()| 0);
        }
        let workspace = policy.as_ref().ok().and_then(|policy| policy.workspace.as_deref());
        let report = self
            .files
            .report
            .as_deref()
            .map(|path| ReportFile::create(path, workspace))
            .transpose()?;
        let prepared = policy.and_then(|policy| {
            let (task, signals) = (self.task()?, interrupt::block()?);
            let sandbox = sandbox(policy)?;
            let job = sandbox.job()?;
            // All that is left to prepare then overlaps the building of the sandbox.
            task.command_in(&job)?.launch_early()?;
            interrupt::listen(signals, || ()).map(|()| (task, job))
        });
        let done = match prepared {
            Ok((task, job)) => task.perform(Ok(job), |command| {
                run(command
                    .stdin(Stdio::inherit())
                    .stdout(Stdio::inherit())
                    .stderr(Stdio::inherit()))
            }),
            Err(error) => Done::from(error),
        };
        let reported = report.map_or(Ok(()), |file| file.write(&done.report()));
        done.tell();
        reported.map(|()| done.exit_status())
    }
}
