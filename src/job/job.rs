//! A workspace, and the commands that run on it in turn.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::event::PollFlags;

use super::Command;
use super::pool::Resources;
use super::queue::Permit;
use crate::error::{Error, ErrorKind, Result};
use crate::lock;
use crate::protocol::{self, Channel, Tally};

/// A killed job is gone in milliseconds, unless it is stuck in the kernel on a dead mount.
const DEATH_TIMEOUT: Duration = Duration::from_secs(30);

/// A private workspace, `/work` to the tool. Each command gets a fresh sandbox on it.
///
/// Dropping it kills a running command and removes the workspace.
///
/// ```
/// # let sandbox = pdfx_sandbox::Sandbox::builder().build()?;
/// let mut job = sandbox.job()?;
/// job.add_input("names.txt", "b\na\n")?;
/// job.command("sort").args(["-o", "sorted.txt", "names.txt"]).run()?.ensure_success()?;
/// job.command("cp").args(["sorted.txt", "copy.txt"]).run()?.ensure_success()?;
/// assert_eq!(job.list_outputs()?.len(), 2);
/// assert_eq!(job.read_output("copy.txt")?, b"a\nb\n");
/// # Ok::<(), pdfx_sandbox::Error>(())
/// ```
#[derive(Debug)]
pub struct Job(pub(super) Arc<JobState>);

#[derive(Debug)]
pub struct JobState {
    /// `None` once the job is cleaned up.
    resources: Mutex<Option<(Resources, Permit)>>,
    activity: Mutex<Activity>,
    pub span: tracing::Span,
}

#[derive(Debug, Clone, Default)]
struct Activity {
    /// The command that runs. After a hang-up it is being killed, and the next operation cleans up.
    command: Option<Arc<Channel>>,
    /// Dead once the future that started the command has been dropped.
    future: Option<Weak<()>>,
    is_stopped: bool,
}

/// Stops a job from another thread. The job takes no further input or command afterwards.
#[derive(Debug, Clone)]
pub struct Stopper(Arc<JobState>);

impl Stopper {
    /// Sends `signal` to every process of the running command, and kills what is left after `grace`.
    pub fn stop(&self, signal: i32, grace: Duration) {
        let mut activity = lock(&self.0.activity);
        activity.is_stopped = true;
        if let Some(channel) = &activity.command {
            channel.stop(signal, grace);
        }
    }
}

impl JobState {
    /// Runs `work` on the workspace, which no process of the job can be changing meanwhile.
    pub fn while_idle<T>(&self, work: impl FnOnce(&mut Resources) -> Result<T>) -> Result<T> {
        let mut resources = lock(&self.resources);
        let (resources, _) = resources
            .as_mut()
            .ok_or_else(|| Error::new(ErrorKind::Cancelled, "the job has been cleaned up"))?;
        let Activity { command, future, .. } = lock(&self.activity).clone();
        if let Some(channel) = command {
            if !channel.has_hung_up() && !is_dropped(&future) {
                return Err(Error::new(ErrorKind::Usage, "the job's command is still running"));
            }
            tracing::info!(parent: &self.span, "command cancelled");
            wait_until_dead(&channel)?;
            lock(&self.activity).command = None;
            resources.workspace.settle()?;
        }
        work(resources)
    }

    pub fn check_not_stopped(&self) -> Result<()> {
        lock(&self.activity).check_not_stopped()
    }

    pub fn is_stopped(&self) -> bool {
        lock(&self.activity).is_stopped
    }

    /// `begin` runs where no [`Stopper`] can come between it and the check.
    pub fn set_running(
        &self,
        channel: &Arc<Channel>,
        future: &Option<Weak<()>>,
        begin: impl FnOnce(),
    ) -> Result<()> {
        let mut activity = lock(&self.activity);
        activity.check_not_stopped()?;
        if is_dropped(future) {
            return Err(Error::new(ErrorKind::Cancelled, "the command was dropped"));
        }
        (activity.command, activity.future) = (Some(channel.clone()), future.clone());
        begin();
        Ok(())
    }

    /// After the command on `channel`: returns what the job has added to the workspace, and all
    /// that it holds. `None` if the job has moved on or is gone.
    pub fn finish_command(&self, channel: &Arc<Channel>) -> Result<Option<(Tally, Tally)>> {
        let mut resources = lock(&self.resources);
        let was_current =
            lock(&self.activity).command.take_if(|current| Arc::ptr_eq(current, channel)).is_some();
        let Some((resources, _)) = resources.as_mut().filter(|_| was_current) else {
            return Ok(None);
        };
        Ok(Some((resources.workspace.settle()?, resources.workspace.contents())))
    }

    pub fn cleanup(&self) -> Result<()> {
        let Some((mut resources, _permit)) = lock(&self.resources).take() else { return Ok(()) };
        let command = std::mem::take(&mut lock(&self.activity).command);
        let settled = match command {
            None => Ok(()),
            Some(channel) => {
                tracing::info!(parent: &self.span, "job cancelled");
                wait_until_dead(&channel).and_then(|()| resources.workspace.settle_if_kept())
            }
        };
        resources.workspace.remove().and(settled)
    }
}

fn is_dropped(future: &Option<Weak<()>>) -> bool {
    future.as_ref().is_some_and(|future| future.strong_count() == 0)
}

impl Activity {
    fn check_not_stopped(&self) -> Result<()> {
        if self.is_stopped {
            Err(Error::new(ErrorKind::Cancelled, "the job was stopped"))
        } else {
            Ok(())
        }
    }
}

/// The channel closes when the supervisor, which outlives the job's processes, has ended.
pub fn wait_until_dead(channel: &Channel) -> Result<()> {
    channel.hang_up();
    if protocol::wait_for(channel, PollFlags::empty(), DEATH_TIMEOUT).is_empty() {
        return Err(Error::new(
            ErrorKind::Workspace,
            "the job's processes were killed, and have not ended",
        )
        .with_hint("one may be stuck on a mount that does not answer"));
    }
    Ok(())
}

impl Job {
    pub(super) fn new(resources: Resources, permit: Permit) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let span = tracing::info_span!("job", id = NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Self(Arc::new(JobState {
            resources: Mutex::new(Some((resources, permit))),
            activity: Mutex::default(),
            span,
        }))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn state(&self) -> Arc<JobState> {
        self.0.clone()
    }

    /// Starts to describe a command. `program` is looked up on this process's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(self.0.clone(), program.as_ref())
    }

    /// A handle with which another thread can stop this job.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.0.clone())
    }

    /// Does what dropping the job does, and reports a failure.
    pub fn cleanup(self) -> Result<()> {
        self.0.cleanup()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Err(error) = self.0.cleanup() {
            tracing::warn!(parent: &self.0.span, %error, "cannot clean up a job");
        }
    }
}
