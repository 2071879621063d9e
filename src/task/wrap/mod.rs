//! Runs a command line that was written for the host, with the files that it names.
//!
//! The caller's side reads the line (`words`), finds its paths (`survey`) and judges what the tool
//! leaves (`verdict`). The job's side shows the workspace at the host's paths (`mirror`).

mod claim;
mod inputs;
mod mirror;
mod pattern;
mod reach;
mod survey;
mod tables;
mod verdict;
mod words;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

pub use mirror::{Left, Mirror};

use super::{Done, Interrupt, Ran, Streams, local};
use crate::error::Context;
use crate::workspace::{Name, Source};
use crate::{Error, ErrorKind, Job, Result};
use survey::Survey;

/// What the user adds to a tool's command line.
#[derive(Debug, Clone, Default)]
pub struct WrapOptions {
    pub inputs: Vec<PathBuf>,
    pub files_under: Vec<PathBuf>,
    /// What the policy hides cannot be named either.
    pub hidden: Vec<PathBuf>,
    pub deliver: Vec<OsString>,
    pub overwrite: bool,
}

/// A command line, and the host's files that it names.
#[derive(Debug)]
pub struct Wrapped {
    pub(super) command: Vec<OsString>,
    survey: Survey,
    overwrite: bool,
}

impl Wrapped {
    pub fn new(command: Vec<OsString>, options: &WrapOptions) -> Result<Self> {
        let directory =
            std::env::current_dir().cannot(ErrorKind::Input, "find the current folder")?;
        let survey = Survey::new(&command, directory, options)?;
        Ok(Self { command, survey, overwrite: options.overwrite })
    }

    pub fn perform_in(&self, job: Job, interrupt: &Interrupt) -> Done {
        let mut done = Done::default();
        let mut work = || {
            let _watched = interrupt.watch_job(&job);
            let shown = self.survey.showable(&*job.blueprint()?);
            let added = self.sources(&shown).try_for_each(|entry| {
                entry.and_then(|(name, source)| job.add_source(name.as_path(), source))
            });
            if !local::were_in_time(added, &mut done)? {
                return Ok(());
            }
            let left = self.mirror().run(&job, &self.command, &shown, &mut done, |command| {
                Streams::Inherit.connect(command).run()
            })?;
            self.deliver(left, |name| job.open_output(name.as_path()), &mut done)
        };
        let worked: Result<()> = work();
        done.error = worked.and(job.cleanup()).err().map(Into::into);
        done.conclude(interrupt)
    }

    /// Why a file that the line names was kept from the tool, if one was.
    pub fn withheld(&self) -> Option<&str> {
        self.survey.withheld.as_deref()
    }

    pub(super) fn mirror(&self) -> Mirror {
        self.survey.mirror()
    }

    /// What the workspace is to hold. Files that are `shown` need no copy.
    pub(super) fn sources<'a>(
        &'a self,
        shown: &'a [mirror::Shown],
    ) -> impl Iterator<Item = Result<(Name, Source<'static>)>> + 'a {
        self.survey.sources(shown)
    }

    /// Checks all that the tool left, and then copies its files in their order.
    pub(super) fn deliver<E: From<Error>>(
        &self,
        left: Left,
        open: impl FnMut(&Name) -> Result<File, E>,
        done: &mut Done,
    ) -> Result<(), E> {
        let Some(code) = done.outcome.as_ref().and_then(Ran::code) else { return Ok(()) };
        let warns =
            |(tool, status): &(&str, i32)| tool.as_bytes() == self.survey.tool && *status == code;
        let failed = code != 0 && !tables::WARNINGS.iter().any(warns);
        let judge = verdict::Judge { survey: &self.survey, overwrite: self.overwrite, failed };
        judge.accept(left)?.deliver(open, |file| done.delivered.push(file))
    }
}

/// The workspace mirrors the host's tree from its root.
fn name_of(path: &Path) -> Result<Name> {
    Name::new(path.strip_prefix("/").unwrap_or(path), ErrorKind::Input)
}

fn on_host(name: &Path) -> PathBuf {
    Path::new("/").join(name)
}
