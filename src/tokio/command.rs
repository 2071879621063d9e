//! The async command and child.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinHandle;

use super::{Background, not_joined, unblock};
use crate::error::{Context, ErrorKind, Result};
use crate::job::{Progress, Running};
use crate::protocol::Channel;
use crate::{Explanation, Outcome, Stdio};

/// The async [`Command`](crate::Command), whose methods these mirror.
#[derive(Debug, Clone)]
pub struct Command(pub(super) crate::Command);

macro_rules! forward {
    ($($name:ident($($argument:ident: $value:ty),*);)*) => {$(
        #[doc = concat!("See [`Command::", stringify!($name), "`](crate::Command::", stringify!($name), ").")]
        pub fn $name(&mut self, $($argument: $value),*) -> &mut Self {
            self.0.$name($($argument),*);
            self
        }
    )*};
}

impl Command {
    forward! {
        arg(argument: impl AsRef<OsStr>);
        args(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>);
        env(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>);
        current_dir(folder: impl AsRef<Path>);
        stdin(source: impl Into<Stdio>);
        stdout(sink: impl Into<Stdio>);
        stderr(sink: impl Into<Stdio>);
        timeout(timeout: Duration);
    }

    /// Runs the command to its end. Dropping the future kills it.
    pub async fn run(&mut self) -> Result<Outcome> {
        let (command, _alive) = self.for_this_future();
        drive(Background::new(unblock(move || command.start()).await?)).await
    }

    /// See [`Command::explain`](crate::Command::explain). Dropping the future kills the command.
    pub async fn explain(&mut self) -> Result<Explanation> {
        let (command, _alive) = self.for_this_future();
        let running = Background::new(unblock(move || command.start_traced()).await?);
        let explain = running.explainer();
        let outcome = drive(running).await?;
        unblock(|| Ok(explain(outcome))).await
    }

    /// See [`Command::dry_run`](crate::Command::dry_run).
    pub async fn dry_run(&self) -> Result<String> {
        let command = self.0.clone();
        unblock(move || command.dry_run()).await
    }

    /// A start on the blocking pool goes on when its future is dropped. The token tells the job.
    fn for_this_future(&self) -> (crate::Command, Arc<()>) {
        let (mut command, token) = (self.0.clone(), Arc::new(()));
        command.future = Some(Arc::downgrade(&token));
        (command, token)
    }

    /// Starts the command, with a task that relays its streams.
    pub async fn spawn(&mut self) -> Result<Child> {
        let (command, alive) = self.for_this_future();
        let (running, ends) = unblock(move || command.start_piped()).await?;
        let running = Background::new(running);
        let receiver = |end: Option<io::PipeReader>| {
            end.map(|end| Receiver::from_owned_fd(OwnedFd::from(end))).transpose()
        };
        let streams = || -> io::Result<_> {
            Ok((
                ends.stdin.map(|end| Sender::from_owned_fd(end.into())).transpose()?,
                receiver(ends.stdout)?,
                receiver(ends.stderr)?,
            ))
        };
        let (stdin, stdout, stderr) =
            streams().cannot(ErrorKind::Stream, "register the tool's streams")?;
        Ok(Child {
            stdin,
            stdout,
            stderr,
            channel: KillOnDrop(running.channel()),
            relay: tokio::spawn(async move { (drive(running).await, alive).0 }),
        })
    }
}

/// Kills the command as soon as it is dropped, while the rest is dropped in the background.
#[derive(Debug)]
struct KillOnDrop(Arc<Channel>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}

async fn drive(mut running: Background<Running>) -> Result<Outcome> {
    let _alive = KillOnDrop(running.channel());
    let activity =
        running.activity().try_clone_to_owned().and_then(crate::sys::reactor::watch_readable);
    let activity = activity.cannot(ErrorKind::Stream, "register the command with the runtime")?;
    loop {
        match running.advance() {
            Progress::Wait(timeout) => {
                if let Ok(ready) = tokio::time::timeout(timeout, activity.readable()).await {
                    ready.cannot(ErrorKind::Stream, "wait for the command")?.clear_ready();
                    running.await_activity(Duration::ZERO);
                }
            }
            Progress::Again => tokio::task::yield_now().await,
            Progress::Over => break,
        }
    }
    unblock(|| running.into_inner().conclude()).await
}

/// The async [`Child`](crate::Child). Dropping it kills the command.
#[derive(Debug)]
pub struct Child {
    /// The tool's stdin, if it is [piped](crate::Stdio::piped).
    pub stdin: Option<Sender>,
    /// The tool's stdout, if it is piped.
    pub stdout: Option<Receiver>,
    /// The tool's stderr, if it is piped.
    pub stderr: Option<Receiver>,
    channel: KillOnDrop,
    relay: JoinHandle<Result<Outcome>>,
}

impl Child {
    /// See [`Child::kill`](crate::Child::kill).
    pub fn kill(&self) {
        self.channel.0.hang_up();
    }

    /// See [`Child::stop`](crate::Child::stop).
    pub fn stop(&self, grace: Duration) {
        self.channel.0.stop(libc::SIGTERM, grace);
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_finished(&self) -> bool {
        self.relay.is_finished()
    }

    /// See [`Child::wait`](crate::Child::wait). Dropping the future kills the command.
    pub async fn wait(mut self) -> Result<Outcome> {
        self.stdin = None;
        let stderr = tokio::spawn(rest(self.stderr.take()));
        let (stdout, stderr) = (rest(self.stdout.take()).await, stderr.await.map_err(not_joined)?);
        (&mut self.relay).await.map_err(not_joined)??.with_rest(stdout, stderr)
    }
}

async fn rest(pipe: Option<Receiver>) -> Option<io::Result<Vec<u8>>> {
    let mut bytes = Vec::new();
    Some(pipe?.read_to_end(&mut bytes).await.map(|_| bytes))
}
