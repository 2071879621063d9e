//! A workspace, and the commands that run on it in turn.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::PollFlags;

use super::Command;
use super::pool::Kit;
use super::queue::Permit;
use crate::error::{Error, ErrorKind, Result};
use crate::lock;
use crate::protocol::{self, Channel};
use crate::workspace::Tally;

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
pub struct Job(pub(super) Arc<State>);

#[derive(Debug)]
pub struct State {
    /// `None` once the job is cleaned up.
    kit: Mutex<Option<(Kit, Permit)>>,
    activity: Mutex<Activity>,
    pub span: tracing::Span,
}

#[derive(Debug, Default)]
struct Activity {
    /// The command that runs. If it was hung up on, it is dying, and may have nobody to settle it.
    command: Option<Arc<Channel>>,
    is_stopped: bool,
}

/// Stops a job from another thread. The job takes no further input or command afterwards.
#[derive(Debug, Clone)]
pub struct Stopper(Arc<State>);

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

impl State {
    /// Runs `work` on the workspace, which no process of the job can be changing meanwhile.
    pub fn while_idle<T>(&self, work: impl FnOnce(&mut Kit) -> Result<T>) -> Result<T> {
        let mut kit = lock(&self.kit);
        let (kit, _) = kit
            .as_mut()
            .ok_or_else(|| Error::new(ErrorKind::Cancelled, "the job has been cleaned up"))?;
        let command = lock(&self.activity).command.clone();
        if let Some(channel) = command {
            if !channel.has_hung_up() {
                return Err(Error::new(ErrorKind::Usage, "the job's command is still running"));
            }
            wait_until_dead(&channel)?;
            lock(&self.activity).command = None;
            kit.workspace.settle()?;
        }
        work(kit)
    }

    pub fn check_not_stopped(&self) -> Result<()> {
        lock(&self.activity).check_not_stopped()
    }

    /// `begin` runs where no [`Stopper`] can come between it and the check.
    pub fn set_running(&self, channel: &Arc<Channel>, begin: impl FnOnce()) -> Result<()> {
        let mut activity = lock(&self.activity);
        activity.check_not_stopped()?;
        activity.command = Some(channel.clone());
        begin();
        Ok(())
    }

    /// After the command on `channel`: returns what the job has added to the workspace, and all
    /// that it holds. If the job has moved on or is gone, the command was cancelled anyway.
    pub fn settle(&self, channel: &Arc<Channel>) -> Result<(Tally, Tally)> {
        let mut kit = lock(&self.kit);
        let was_current =
            lock(&self.activity).command.take_if(|current| Arc::ptr_eq(current, channel)).is_some();
        match kit.as_mut().filter(|_| was_current) {
            Some((kit, _)) => Ok((kit.workspace.settle()?, kit.workspace.contents())),
            None => Ok(Default::default()),
        }
    }

    pub fn cleanup(&self) -> Result<()> {
        let Some((mut kit, _permit)) = lock(&self.kit).take() else { return Ok(()) };
        let command = std::mem::take(&mut lock(&self.activity).command);
        let settled = match command {
            None => Ok(()),
            Some(channel) => {
                wait_until_dead(&channel).and_then(|()| kit.workspace.settle_if_kept())
            }
        };
        kit.workspace.remove().and(settled)
    }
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
    pub(super) fn new(kit: Kit, permit: Permit) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let span = tracing::info_span!("job", id = NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Self(Arc::new(State {
            kit: Mutex::new(Some((kit, permit))),
            activity: Mutex::default(),
            span,
        }))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn state(&self) -> Arc<State> {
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
