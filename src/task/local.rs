//! Performs a task in a job of this process. A server takes the same steps for its clients.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::{Done, Interrupt, Ran, Task, usage, visibility};
use crate::supervisor::launcher::Origin;
use crate::workspace::{Name, Source};
use crate::{Command, ErrorKind, Job, Outcome, Policy, Result, Sandbox, Wanted};

/// How many of the discarded files are named.
const MAX_NAMED: usize = 3;

/// A job for one command, with no launcher. This process must hold no secrets and have started no thread.
pub fn job_of_this_process(policy: Policy) -> Result<Job> {
    // An in-memory workspace has a supervisor of its own.
    let origin = Origin::ThisProcess(1 + usize::from(policy.in_memory));
    let mut builder = Sandbox::builder().policy(policy);
    builder.origin = origin;
    builder.build()?.job()
}

impl Task {
    /// `run` connects the command's streams and runs it.
    pub fn perform_in(
        &self,
        job: Result<Job>,
        interrupt: &Interrupt,
        run: impl FnOnce(&mut Command) -> Result<Outcome>,
    ) -> Done {
        let mut done = Done::default();
        let work = |job: &Job| {
            let _watched = interrupt.watch_job(job);
            let mut inputs = self.inputs.iter();
            let added =
                inputs.try_for_each(|input| job.add_source(&input.name, Source::Path(&input.path)));
            if were_in_time(added, &mut done)?
                && let Some(code) = self::run(job, &self.command, &self.outputs, &mut done, run)?
            {
                job.deliver_each(&self.delivery(code), |file| done.delivered.push(file))?;
            }
            Ok(())
        };
        let worked: Result<()> = job.and_then(|job| work(&job).and(job.cleanup()));
        done.error = worked.err().map(Into::into);
        done.conclude(interrupt)
    }

    pub fn dry_run(&self, job: &Job) -> Result<String> {
        command_in(job, &self.command)?.dry_run()
    }
}

/// An input that stalled until the timeout ends the task at that limit, and is no error.
pub fn were_in_time(added: Result<()>, done: &mut Done) -> Result<bool> {
    match added {
        Err(error) if error.errno() == Some(libc::ETIME) => {
            done.outcome = Some(Ran::timed_out(&error));
            Ok(false)
        }
        added => added.map(|()| true),
    }
}

/// Returns the tool's exit code. With none, a limit or signal came, and no output is whole.
pub fn run(
    job: &Job,
    words: &[OsString],
    outputs: &[Wanted],
    done: &mut Done,
    run: impl FnOnce(&mut Command) -> Result<Outcome>,
) -> Result<Option<i32>> {
    let needing = outputs.iter().filter(|wanted| !is_tools_to_make(wanted, words));
    let folders: BTreeSet<_> = needing.map(Wanted::folder).collect();
    for folder in folders.iter().filter(|folder| !folder.as_os_str().is_empty()) {
        // If an input is in the way, the tool or the check of its outputs says so.
        let _ = job.add_source(folder, Source::Folder);
    }
    let code = done.outcome.insert(run(&mut command_in(job, words)?)?.into()).code();
    match code {
        Some(0) if outputs.is_empty() => done.discarded = discarded(job),
        Some(0) | None => {}
        Some(_) => done.lacking = visibility::lacking(job, words, outputs).unwrap_or_default(),
    }
    Ok(code)
}

/// Whether `wanted` is all of a folder that an argument names. In `cp -r in out`, an `out` that is
/// there already would silently put the files a level deeper.
fn is_tools_to_make(wanted: &Wanted, words: &[OsString]) -> bool {
    let folder = wanted.folder();
    let is_folder = |word: &OsString| {
        Name::new(word.as_ref(), ErrorKind::Usage).is_ok_and(|name| name.as_path() == folder)
    };
    ["*", "**", "**/*"].iter().any(|all| wanted.as_path() == folder.join(all))
        && words.iter().any(is_folder)
}

fn command_in(job: &Job, words: &[OsString]) -> Result<Command> {
    let (program, arguments) = words.split_first().ok_or_else(|| usage("the command is empty"))?;
    let mut command = job.command(program);
    command.args(arguments);
    Ok(command)
}

/// Names the files that the tool made, if they go with the workspace.
fn discarded(job: &Job) -> Option<String> {
    if job.blueprint().ok()?.policy.workspace.is_some() {
        return None;
    }
    let files = job.list_outputs().ok().filter(|files| !files.is_empty())?;
    let names = files.iter().take(MAX_NAMED).map(|file| format!("{:?}", file.name));
    let rest = (files.len() > MAX_NAMED).then(|| format!("and {} more", files.len() - MAX_NAMED));
    Some(Vec::from_iter(names.chain(rest)).join(", "))
}
