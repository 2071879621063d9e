//! Performs a task in a job of this process.

use std::ffi::OsString;

use super::{Done, Interrupt, Task, usage};
use crate::{Command, Job, Outcome, Result};

impl Task {
    /// `run` connects the command's streams and runs it.
    pub fn perform_in(
        &self,
        job: Result<Job>,
        interrupt: &Interrupt,
        run: impl FnOnce(&mut Command) -> Result<Outcome>,
    ) -> Done {
        let mut done = Done::default();
        let worked = job.and_then(|mut job| {
            let _watched = interrupt.watch_job(&job);
            let worked = self.work(&mut job, run, &mut done);
            worked.and(job.cleanup())
        });
        Done { error: worked.err().map(Into::into), signal: interrupt.signal(), ..done }
    }

    pub fn dry_run(&self, job: &Job) -> Result<String> {
        command_in(job, &self.command)?.dry_run()
    }

    fn work(
        &self,
        job: &mut Job,
        run: impl FnOnce(&mut Command) -> Result<Outcome>,
        done: &mut Done,
    ) -> Result<()> {
        for input in &self.inputs {
            job.add_input_path(&input.name, &input.path)?;
        }
        let ran = done.outcome.insert(run(&mut command_in(job, &self.command)?)?.into());
        // After a limit or a signal, no output is whole.
        let Some(code) = ran.code() else { return Ok(()) };
        job.deliver_each(&self.delivery(code), |file| done.delivered.push(file))
    }
}

pub fn command_in(job: &Job, words: &[OsString]) -> Result<Command> {
    let (program, arguments) = words.split_first().ok_or_else(|| usage("the command is empty"))?;
    let mut command = job.command(program);
    command.args(arguments);
    Ok(command)
}
