//! One job from start to finish: inputs, a command, outputs, clean-up.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use pdfx_sandbox::{Command, Delivered, Delivery, Error, Job, Outcome, Replace, Result, Wanted};

use crate::{interrupt, usage};

#[derive(Clone)]
pub struct Input {
    pub path: PathBuf,
    pub name: PathBuf,
}

impl Input {
    pub fn under_base_name(path: &Path) -> Result<Self> {
        // `.` and `..` have a name only once they are resolved.
        let name = path
            .file_name()
            .map(Into::into)
            .or_else(|| Some(path.canonicalize().ok()?.file_name()?.into()));
        let name = name.ok_or_else(|| {
            usage(format!("the input {path:?} has no name"))
                .with_hint("give it one with --input-as")
        })?;
        Ok(Self { path: path.into(), name })
    }
}

pub struct Task {
    pub inputs: Vec<Input>,
    pub command: Vec<OsString>,
    pub outputs: Vec<Wanted>,
    pub output_dir: PathBuf,
    pub overwrite: bool,
}

/// All that came of a task. With both an outcome and an error, the error came after the tool ran.
#[derive(Default)]
pub struct Done {
    pub outcome: Option<Outcome>,
    pub delivered: Vec<Delivered>,
    pub error: Option<Error>,
}

impl From<Error> for Done {
    fn from(error: Error) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl Task {
    /// `run` connects the command's streams and runs it.
    pub fn perform(
        &self,
        job: Result<Job>,
        run: impl FnOnce(&mut Command) -> Result<Outcome>,
    ) -> Done {
        let mut done = Done::default();
        done.error = job
            .and_then(|mut job| {
                let _watched = interrupt::watch(job.stopper());
                let worked = self.work(&mut job, run, &mut done);
                worked.and(job.cleanup())
            })
            .err();
        done
    }

    pub fn command_in(&self, job: &Job) -> Result<Command> {
        let (program, arguments) =
            self.command.split_first().ok_or_else(|| usage("the command is empty"))?;
        let mut command = job.command(program);
        command.args(arguments);
        Ok(command)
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
        let outcome = done.outcome.insert(run(&mut self.command_in(job)?)?);
        // Any code will do: qpdf exits 3 with a good file. After a limit or a signal, none is whole.
        let replace = match outcome.code() {
            None => return Ok(()),
            Some(_) if self.overwrite => Replace::Always,
            Some(0) => Replace::Named,
            Some(_) => Replace::Never,
        };
        let delivery =
            Delivery { outputs: self.outputs.clone(), folder: self.output_dir.clone(), replace };
        job.deliver_each(&delivery, |file| done.delivered.push(file))
    }
}
