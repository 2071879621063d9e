//! `run`: one job, with this process as its launcher.

use std::ffi::OsString;

use pdfx_sandbox::internal::without_launcher;
use pdfx_sandbox::task::{Done, Streams, Task};
use pdfx_sandbox::{Command, Outcome, Policy, Result, Sandbox, Wanted};

use crate::interrupt;
use crate::options::{FileArgs, PolicyArgs};
use crate::report::ReportFile;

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
            outputs: self.files.outputs(|name| Wanted::parse(name))?,
            output_dir: self.files.output_dir.clone(),
            replace: self.files.replace(),
        })
    }

    pub fn perform(&self, run: impl FnOnce(&mut Command) -> Result<Outcome>) -> Result<u8> {
        let policy = self.policy.policy();
        if self.dry_run {
            let plan = self.task()?.dry_run(&sandbox(policy?)?.job()?)?;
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
            let job = sandbox(policy)?.job()?;
            interrupt::listen(signals, || ()).map(|()| (task, job))
        });
        let done = match prepared {
            Ok((task, job)) => task.perform_in(Ok(job), &interrupt::ALL, |command| {
                run(Streams::Inherit.connect(command))
            }),
            Err(error) => Done::from(error),
        };
        let reported = report.map_or(Ok(()), |file| file.write(&done.report()));
        crate::report::tell(&done);
        reported.map(|()| done.exit_status())
    }
}
