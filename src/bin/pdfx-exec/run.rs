//! `run`: one job, with this process as its launcher or as a server's client.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Args as _, FromArgMatches};
use pdfx_sandbox::internal::{Context, without_launcher};
use pdfx_sandbox::task::{Client, Done, Executor, ReportFile, Streams, Task};
use pdfx_sandbox::{Command, ErrorKind, Outcome, Policy, Result, Sandbox, Wanted};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::options::{ConnectArgs, FileArgs, PolicyArgs};
use crate::{interrupt, usage};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

/// What `explain` takes too.
#[derive(clap::Args)]
pub struct JobArgs {
    #[command(flatten)]
    task: TaskArgs,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(clap::Args)]
struct TaskArgs {
    /// The program, looked up on PATH, and its arguments. No shell is involved
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    /// Run nothing, and print the whole plan
    #[arg(long)]
    dry_run: bool,
    /// Stop the job, as after SIGTERM, when the thread that started pdfx-exec ends
    #[arg(long)]
    die_with_parent: bool,
    #[command(flatten)]
    files: FileArgs,
}

impl Args {
    /// Reads a line that has no flag of the policy. Those are most of what clap would have to build,
    /// and a server's clients seldom pass one. Any other line, and any mistake, gives `None`.
    pub fn without_policy(words: &[OsString]) -> Option<Self> {
        let parser = clap::Command::new("run").no_binary_name(true).disable_help_flag(true);
        let parser = ConnectArgs::augment_args(TaskArgs::augment_args(parser));
        let is_known = |flag: &str| {
            parser.get_arguments().any(|known| match flag.strip_prefix('-') {
                Some(long) => known.get_long() == Some(long),
                None => flag.chars().eq(known.get_short()),
            })
        };
        let ours = words.iter().take_while(|word| *word != "--");
        ours.filter_map(|word| word.to_str()?.strip_prefix('-')).all(is_known).then_some(())?;
        let mut found = parser.try_get_matches_from(words).ok()?;
        let task = TaskArgs::from_arg_matches_mut(&mut found).ok()?;
        let connect = ConnectArgs::from_arg_matches_mut(&mut found).ok()?;
        Some(Self { job: JobArgs { task, policy: PolicyArgs::default() }, connect })
    }
}

pub fn main(args: &Args) -> Result<u8> {
    match args.connect.socket() {
        Some(socket) => args.job.perform_through(socket),
        None => args.job.perform_here(Command::run),
    }
}

pub fn sandbox(policy: Policy) -> Result<Sandbox> {
    without_launcher(Sandbox::builder().policy(policy)).build()
}

impl TaskArgs {
    fn read(&self) -> Result<Task> {
        Ok(Task {
            inputs: self.files.inputs()?,
            command: self.command.clone(),
            outputs: self.files.outputs(|name| Wanted::parse(name))?,
            output_dir: self.files.output_dir.clone(),
            replace: self.files.replace(),
        })
    }
}

impl JobArgs {
    pub fn perform_here(&self, run: impl FnOnce(&mut Command) -> Result<Outcome>) -> Result<u8> {
        let policy = self.policy.policy();
        if self.task.dry_run {
            let plan = self.task.read()?.dry_run(&sandbox(policy?)?.job()?)?;
            return crate::print(plan.as_bytes()).map(|()| 0);
        }
        let workspace = policy.as_ref().ok().and_then(|policy| policy.workspace.clone());
        self.reported(workspace.as_deref(), |signals| {
            let (policy, task) = (policy?, self.task.read()?);
            let job = sandbox(policy)?.job()?;
            interrupt::listen(signals)?;
            let run = |command: &mut Command| run(Streams::Inherit.connect(command));
            Ok(task.perform_in(Ok(job), &interrupt::ALL, run))
        })
    }

    fn perform_through(&self, socket: PathBuf) -> Result<u8> {
        if self.task.dry_run {
            return Err(usage("--dry-run cannot show a server's plan")
                .with_hint("run it beside the server, without --connect and PDFX_SOCKET"));
        }
        self.reported(None, |signals| {
            let client =
                Client::new(socket, self.policy.changes()?).with_signals(signals.descriptor()?);
            Ok(Executor::Server(client).perform(
                &self.task.read()?,
                Streams::Inherit,
                &interrupt::ALL,
            ))
        })
    }

    fn reported(
        &self,
        workspace: Option<&Path>,
        work: impl FnOnce(interrupt::Blocked) -> Result<Done>,
    ) -> Result<u8> {
        if self.task.die_with_parent {
            set_parent_process_death_signal(Some(Signal::TERM))
                .cannot(ErrorKind::Setup, "watch the parent process")?;
        }
        reported(self.task.files.report.as_deref(), workspace, work, crate::report::tell)
    }
}

/// Reports what came of `work` in the file at `report` and through `tell`. Returns the exit status.
pub fn reported(
    report: Option<&Path>,
    workspace: Option<&Path>,
    work: impl FnOnce(interrupt::Blocked) -> Result<Done>,
    tell: fn(&Done),
) -> Result<u8> {
    let report = report.map(|path| ReportFile::create(path, workspace)).transpose()?;
    let done = interrupt::block().and_then(work).unwrap_or_else(Done::from);
    let reported = report.map_or(Ok(()), |file| file.write(&done.report()));
    tell(&done);
    reported.map(|()| done.exit_status())
}
