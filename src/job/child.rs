//! A command that runs while the caller does something else.

use std::io::{PipeReader, PipeWriter};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Outcome;
use super::running::Running;
use super::stdio::UserEnds;
use crate::error::{Context, ErrorKind, Result};
use crate::host;
use crate::protocol::Channel;

/// A running command. Dropping it kills the command, and waits until it is dead.
///
/// Its deadline and budgets hold whether or not anyone waits for it.
///
/// ```
/// use std::io::{Read, Write};
/// use pdfx_sandbox::{Sandbox, Stdio};
///
/// let job = Sandbox::builder().build()?.job()?;
/// let mut child = job.command("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
/// child.stdin.take().unwrap().write_all(b"ping")?;
/// let mut echo = String::new();
/// child.stdout.take().unwrap().read_to_string(&mut echo)?;
/// child.wait()?.ensure_success()?;
/// assert_eq!(echo, "ping");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Child {
    /// The tool's stdin, if it is [piped](crate::Stdio::piped).
    pub stdin: Option<PipeWriter>,
    /// The tool's stdout, if it is piped. It also ends when a limit stops the tool, so check the outcome.
    pub stdout: Option<PipeReader>,
    /// The tool's stderr, if it is piped. Leaving it unread for a while does not hold up the tool.
    pub stderr: Option<PipeReader>,
    channel: Arc<Channel>,
    relay: Option<JoinHandle<Result<Outcome>>>,
}

impl Child {
    pub(super) fn new(running: Running, ends: UserEnds) -> Result<Self> {
        let channel = running.channel();
        let relay = thread::Builder::new().name("pdfx-child".into()).spawn(|| running.wait());
        let relay = Some(relay.cannot(ErrorKind::Stream, "start a thread for the command")?);
        Ok(Self { stdin: ends.stdin, stdout: ends.stdout, stderr: ends.stderr, channel, relay })
    }

    /// Kills every process of the command. It then ends as [`Cancelled`](crate::Status::Cancelled).
    pub fn kill(&self) {
        self.channel.hang_up();
    }

    /// Sends SIGTERM to every process of the command, and kills what is left after `grace`.
    pub fn stop(&self, grace: Duration) {
        self.channel.stop(libc::SIGTERM, grace);
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_finished(&self) -> bool {
        self.relay.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Closes stdin, and waits until no process of the command is alive. A piped stream that was
    /// not taken is read into the outcome.
    pub fn wait(mut self) -> Result<Outcome> {
        self.stdin = None;
        let rest = |mut pipe: PipeReader| {
            let mut bytes = Vec::new();
            std::io::copy(&mut pipe, &mut bytes).map(|_| bytes)
        };
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        // Both at once, as the tool may fill either before it writes to the other.
        let (stdout, stderr) = thread::scope(|scope| {
            let read_stderr = |pipe| thread::Builder::new().spawn_scoped(scope, move || rest(pipe));
            let reader = stderr.map(read_stderr);
            let stdout = stdout.map(rest);
            (
                stdout,
                reader
                    .map(|reader| reader?.join().unwrap_or(Err(std::io::ErrorKind::Other.into()))),
            )
        });
        let outcome =
            self.relay.take().and_then(|relay| relay.join().ok()).ok_or_else(host::lost)??;
        outcome.with_rest(stdout, stderr)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        (self.stdout, self.stderr) = (None, None);
        self.relay.take().map(JoinHandle::join);
    }
}
