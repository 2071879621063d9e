//! `run`: one job, with this process as its launcher or as a server's client.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use pdfx_sandbox::task::{Context, Done, Executor, ReportFile, Streams, Task, job_of_this_process};
use pdfx_sandbox::{Command, ErrorKind, Outcome, Result, Wanted};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::options::{ConnectArgs, FileArgs, PolicyArgs};
use crate::{interrupt, usage};

#[derive(clap::Args, Debug, Default)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

/// What `explain` takes too.
#[derive(clap::Args, Debug, Default)]
pub struct JobArgs {
    #[command(flatten)]
    task: TaskArgs,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(clap::Args, Debug, Default)]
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
    /// Reads the usual line of a server's client, for which clap would take 5% of a short job. Any
    /// other line, and any mistake, gives `None` and is left to clap.
    pub fn from_plain(words: &[OsString]) -> Option<Self> {
        let (ours, command) = words.split_at(words.iter().position(|word| word == "--")?);
        let (mut args, mut ours) = (Self::default(), ours.iter().map(|word| word.to_str()));
        let task = &mut args.job.task;
        task.command = command[1..].into();
        while let Some(word) = ours.next() {
            let (flag, mut joined) =
                word?.split_once('=').map_or((word?, None), |(flag, value)| (flag, Some(value)));
            let is_joined = joined.is_some();
            let mut value = || {
                let value = match is_joined {
                    true => joined.take(),
                    false => ours.next()?.filter(|next| !next.starts_with('-')),
                };
                value.filter(|value| !value.is_empty()).map(PathBuf::from)
            };
            let is_taken = match flag {
                "--connect" => args.connect.connect.replace(value()?).is_none(),
                "--die-with-parent" => !std::mem::replace(&mut task.die_with_parent, true),
                _ => task.files.take(flag, value)?,
            };
            (is_taken && joined.is_none()).then_some(())?;
        }
        (!task.command.is_empty()).then_some(args)
    }
}

pub fn main(args: &Args) -> Result<u8> {
    match args.connect.socket() {
        Some(socket) => args.job.perform_through(socket),
        None => args.job.perform_here(Command::run),
    }
}

impl TaskArgs {
    fn read(&self) -> Result<Task> {
        Ok(Task {
            inputs: self.files.inputs()?,
            command: self.command.clone(),
            outputs: self.files.outputs(|name| Wanted::parse(name))?,
            output_dir: self.files.output_dir(),
            replace: self.files.replace(),
        })
    }
}

impl JobArgs {
    pub fn perform_here(&self, run: impl FnOnce(&mut Command) -> Result<Outcome>) -> Result<u8> {
        let policy = self.policy.policy();
        if self.task.dry_run {
            let plan = self.task.read()?.dry_run(&job_of_this_process(policy?)?)?;
            return crate::print(plan.as_bytes()).map(|()| 0);
        }
        let workspace = policy.as_ref().ok().and_then(|policy| policy.workspace.clone());
        self.reported(workspace.as_deref(), || {
            let (policy, task) = (policy?, self.task.read()?);
            let job = job_of_this_process(policy)?;
            interrupt::listen()?;
            let run = |command: &mut Command| run(Streams::Inherit.connect(command));
            Ok(task.perform_in(Ok(job), &interrupt::ALL, run))
        })
    }

    fn perform_through(&self, socket: PathBuf) -> Result<u8> {
        if self.task.dry_run {
            return Err(usage("--dry-run cannot show a server's plan")
                .with_hint("run it beside the server, without --connect and PDFX_SOCKET"));
        }
        // Before signals are blocked, as a policy file can be a pipe that stalls.
        let client = self.policy.client(socket);
        self.reported(None, || {
            let client = client?.with_signals(interrupt::descriptor()?);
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
        work: impl FnOnce() -> Result<Done>,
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
    work: impl FnOnce() -> Result<Done>,
    tell: fn(&Done),
) -> Result<u8> {
    let report = report.map(|path| ReportFile::create(path, workspace)).transpose()?;
    let done =
        interrupt::block(interrupt::PATIENCE).and_then(|()| work()).unwrap_or_else(Done::from);
    if report.as_ref().is_some_and(ReportFile::can_block) {
        let _ = interrupt::listen();
    }
    let reported = report.map_or(Ok(()), |file| file.write(&done.report()));
    tell(&done);
    reported.map(|()| done.exit_status())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Cli;

    #[test]
    fn plain_lines_mean_what_they_do_to_clap() {
        let choices = "--connect --connect=s --die-with-parent --die-with-parent=x -i -i=a -ia --input --input=a=b \
            --input-as --input-as=a -o --output=-x --optional-output --output-dir --output-dir= --overwrite \
            --report --report=r --timeout=1s --dry-run -- - -x a b c=d ";
        let (choices, mut plain) = (Vec::from_iter(choices.split(' ')), 0);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut words = Vec::from_iter((0..5).map(|_| choices[random.usize(..choices.len())]));
            words.insert(random.usize(..=5), "--");
            let words = Vec::from_iter(words.into_iter().map(OsString::from));
            let Some(ours) = Args::from_plain(&words) else { continue };
            plain += usize::from(words[0] != "--" && words[1] != "--");
            let line = [&["pdfx-exec".into(), "run".into()], &words[..]].concat();
            let Ok(Cli::Run(claps)) = Cli::try_parse_from(line) else { panic!("{words:?}") };
            assert_eq!(format!("{ours:?}"), format!("{claps:?}"), "{words:?}");
        }
        assert!(plain > 400, "{plain}");
    }
}
