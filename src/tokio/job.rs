//! The async sandbox and job.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Background, Command, unblock};
use crate::error::Result;
use crate::job::JobState;
use crate::workspace::Source;
use crate::{Delivered, Delivery, OutputFile, Policy, SandboxBuilder, Stopper};

/// The async [`Sandbox`](crate::Sandbox). Clones are cheap.
#[derive(Debug, Clone)]
pub struct Sandbox(Arc<Background<crate::Sandbox>>);

impl SandboxBuilder {
    /// As [`build`](Self::build), for tokio.
    pub async fn build_async(self) -> Result<Sandbox> {
        unblock(|| self.build()).await.map(Sandbox::from)
    }
}

impl From<crate::Sandbox> for Sandbox {
    fn from(sandbox: crate::Sandbox) -> Self {
        Self(Arc::new(Background::new(sandbox)))
    }
}

impl Sandbox {
    /// See [`Sandbox::job`](crate::Sandbox::job).
    pub async fn job(&self) -> Result<Job> {
        self.admit(None).await
    }

    /// See [`Sandbox::job_with`](crate::Sandbox::job_with).
    pub async fn job_with(&self, policy: &Policy) -> Result<Job> {
        self.admit(Some(policy.clone())).await
    }

    /// The policy in force.
    pub fn policy(&self) -> &Policy {
        self.0.policy()
    }

    /// How many warm sandboxes are ready right now.
    pub fn warm_ready(&self) -> usize {
        self.0.warm_ready()
    }

    /// How many tools are started ahead right now.
    pub fn ahead_ready(&self) -> usize {
        self.0.ahead_ready()
    }

    async fn admit(&self, policy: Option<Policy>) -> Result<Job> {
        let (permit, sandbox) = (self.0.permit().await, self.0.clone());
        unblock(move || sandbox.admit(permit, policy.as_ref()))
            .await
            .map(|job| Job { _stop: StopOnDrop(job.stopper()), job: Background::new(job) })
    }
}

/// The async [`Job`](crate::Job). Dropping it kills a running command, and removes the workspace
/// in the background.
#[derive(Debug)]
pub struct Job {
    _stop: StopOnDrop,
    job: Background<crate::Job>,
}

/// Ends a command, or the copy of an input, without waiting for a turn on the blocking pool.
#[derive(Debug)]
struct StopOnDrop(Stopper);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop(libc::SIGKILL, std::time::Duration::ZERO);
    }
}

impl Job {
    async fn with<T: Send + 'static>(
        &self,
        name: &Path,
        work: impl FnOnce(&JobState, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (state, name) = (self.job.state(), name.to_owned());
        unblock(move || work(&state, &name)).await
    }

    /// See [`Job::add_input`](crate::Job::add_input). It takes the bytes, so as not to copy them.
    pub async fn add_input(
        &mut self,
        name: impl AsRef<Path>,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<PathBuf> {
        self.with(name.as_ref(), move |job, name| job.add(name, Source::Bytes(bytes.as_ref())))
            .await
    }

    /// See [`Job::add_input_from`](crate::Job::add_input_from). `reader` is read on the blocking pool.
    pub async fn add_input_from(
        &mut self,
        name: impl AsRef<Path>,
        mut reader: impl std::io::Read + Send + 'static,
    ) -> Result<PathBuf> {
        self.with(name.as_ref(), move |job, name| job.add(name, Source::Reader(&mut reader))).await
    }

    /// See [`Job::add_input_path`](crate::Job::add_input_path).
    pub async fn add_input_path(
        &mut self,
        name: impl AsRef<Path>,
        source: impl AsRef<Path>,
    ) -> Result<PathBuf> {
        let source = source.as_ref().to_owned();
        self.with(name.as_ref(), move |job, name| job.add(name, Source::Path(&source))).await
    }

    /// See [`Job::command`](crate::Job::command).
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command(self.job.command(program))
    }

    /// See [`Job::open_output`](crate::Job::open_output). Wrap it with `tokio::fs::File::from_std`.
    pub async fn open_output(&self, name: impl AsRef<Path>) -> Result<File> {
        self.with(name.as_ref(), JobState::open).await
    }

    /// See [`Job::read_output`](crate::Job::read_output).
    pub async fn read_output(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.with(name.as_ref(), |job, name| job.read(name, None)).await
    }

    /// See [`Job::read_output_up_to`](crate::Job::read_output_up_to).
    pub async fn read_output_up_to(
        &self,
        name: impl AsRef<Path>,
        max_bytes: u64,
    ) -> Result<Vec<u8>> {
        self.with(name.as_ref(), move |job, name| job.read(name, Some(max_bytes))).await
    }

    /// See [`Job::list_outputs`](crate::Job::list_outputs).
    pub async fn list_outputs(&self) -> Result<Vec<OutputFile>> {
        let state = self.job.state();
        unblock(move || state.list()).await
    }

    /// See [`Job::deliver`](crate::Job::deliver).
    pub async fn deliver(&self, delivery: &Delivery) -> Result<Vec<Delivered>> {
        let (state, delivery) = (self.job.state(), delivery.clone());
        unblock(move || state.deliver(&delivery)).await
    }

    /// See [`Job::deliver_each`](crate::Job::deliver_each). `arrived` runs on the blocking pool.
    pub async fn deliver_each(
        &self,
        delivery: &Delivery,
        arrived: impl FnMut(Delivered) + Send + 'static,
    ) -> Result<()> {
        let (state, delivery) = (self.job.state(), delivery.clone());
        unblock(move || state.deliver_each(&delivery, arrived)).await
    }

    /// See [`Job::stopper`](crate::Job::stopper).
    pub fn stopper(&self) -> Stopper {
        self.job.stopper()
    }

    /// Does what dropping the job does, waits for it, and reports a failure.
    pub async fn cleanup(self) -> Result<()> {
        unblock(|| self.job.into_inner().cleanup()).await
    }
}
