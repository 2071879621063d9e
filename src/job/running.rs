//! A command in progress, as a state machine that never blocks. The blocking API, the async API
//! and the CLI differ only in how they wait between its steps.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll;
use rustix::io::Errno;

use super::cell::{Cell, Line};
use super::inlet::Inlet;
use super::job::{State, wait_until_dead};
use super::outlet::{Outlet, Stream};
use super::stdio::{Kind, Pumped};
use super::verdict::Evidence;
use super::{Budgets, Outcome};
use crate::error::{Context, ErrorKind, Result};
use crate::planner::Blueprint;
use crate::policy::Limits;
use crate::protocol::{self, Channel, Control, During, Event, Exec, Step};
use crate::workspace::Baseline;

/// How long after the deadline the caller stops waiting for a supervisor that says nothing.
const SILENCE: Duration = Duration::from_secs(20);
/// How long a reader gets to take the last output of a job that was stopped.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

/// What is settled when a command starts.
pub struct Setting {
    pub started: Duration,
    pub limits: Limits,
    pub warm: bool,
    pub blueprint: Arc<Blueprint>,
    pub budgets: Budgets,
    pub span: tracing::Span,
}

impl Setting {
    pub fn deadline(&self) -> Duration {
        self.started.saturating_add(self.limits.timeout)
    }
}

pub enum Progress {
    /// Wait for activity, for at most this long.
    Wait(Duration),
    Again,
    /// Call `conclude`.
    Over,
}

/// Dropping it kills the command, without waiting.
pub struct Running {
    stdin: Option<Inlet>,
    stdout: Outlet,
    stderr: Outlet,
    evidence: Evidence,
    /// When every process was known to be dead.
    ended: Option<Duration>,
    setting: Setting,
    job: Arc<State>,
    line: Line,
}

impl Running {
    pub(super) fn begin(
        job: Arc<State>,
        cell: Cell,
        exec: &Exec,
        stdio: &[Kind; 3],
        before: Baseline,
        setting: Setting,
    ) -> Result<Self> {
        let Cell { commands, pipes, line } = cell;
        let limits = &setting.limits;
        let streams = || -> io::Result<_> {
            Ok((
                Inlet::new(&stdio[0], pipes.stdin, pipes.stdin_backlog, &line)?,
                Outlet::new(Stream::Stdout, &stdio[1], pipes.stdout, limits.max_stdout, &line)?,
                Outlet::new(Stream::Stderr, &stdio[2], pipes.stderr, limits.max_stderr, &line)?,
            ))
        };
        let (stdin, stdout, stderr) =
            streams().cannot(ErrorKind::Stream, "connect the tool's streams")?;
        let mut evidence = Evidence::default();
        job.set_running(&line.channel, || {
            // In this order, so that the tool never runs without a deadline.
            let begun =
                line.channel.send(&Control::Begin { deadline: setting.deadline(), before }, &[]);
            // A closed channel means that set-up has failed, and the reason is on its way.
            let sent = begun.and_then(|()| commands.send(exec, &[])).during(Step::Spawn);
            evidence.failure = sent.err().filter(|failure| !failure.is_hang_up());
        })?;
        Ok(Self { stdin, stdout, stderr, evidence, ended: None, setting, job, line })
    }

    pub fn channel(&self) -> Arc<Channel> {
        self.line.channel.clone()
    }

    /// Readable when [`advance`](Self::advance) has something to do.
    pub fn activity(&self) -> BorrowedFd<'_> {
        self.line.activity.as_fd()
    }

    /// Waits for activity for at most `timeout`, and clears it.
    pub fn await_activity(&self, timeout: Duration) {
        // Only an interruption can fail this, and then the caller simply looks again.
        let _ = epoll::wait(
            self.activity(),
            &mut [MaybeUninit::uninit(); 8],
            Some(&protocol::timespec(timeout)),
        );
    }

    pub fn wait(mut self) -> Result<Outcome> {
        loop {
            match self.advance() {
                Progress::Wait(timeout) => self.await_activity(timeout),
                Progress::Again => {}
                Progress::Over => return self.conclude(),
            }
        }
    }

    pub fn advance(&mut self) -> Progress {
        if self.ended.is_none() && self.receive_events() {
            self.ended = Some(protocol::now());
        }
        let pumped = self.pump_streams();
        if self.stdout.has_overflowed() || self.evidence.stream_error.is_some() {
            self.line.channel.hang_up();
        }
        let is_drained = || {
            self.evidence.stream_error.is_some()
                || (self.stdout.is_drained() && self.stderr.is_drained())
        };
        let give_up_at = match self.ended {
            Some(_) if is_drained() => return Progress::Over,
            Some(ended) if self.evidence.was_stopped() => ended + LAST_OUTPUT,
            Some(ended) => self.setting.deadline().max(ended + LAST_OUTPUT),
            None => self.setting.deadline().saturating_add(SILENCE),
        };
        match give_up_at.checked_sub(protocol::now()) {
            None => Progress::Over,
            Some(_) if pumped == Pumped::More => Progress::Again,
            Some(timeout) => Progress::Wait(timeout),
        }
    }

    /// Returns whether every process of the job is dead.
    fn receive_events(&mut self) -> bool {
        let line = &mut self.line;
        loop {
            match line.channel.try_receive().map(|event| event.map(|(event, _)| event)) {
                Ok(Some(Event::Confined { proc })) => line.has_proc = proc,
                Ok(Some(Event::Watched)) => line.is_watched = true,
                Ok(Some(Event::Failed(failure))) => {
                    _ = self.evidence.failure.get_or_insert(failure)
                }
                Ok(Some(Event::Finished(finish))) => {
                    self.evidence.finish = Some(finish);
                    if !line.is_watched {
                        return true;
                    }
                }
                Ok(Some(Event::Measured(measurement))) => {
                    self.evidence.measurement = Some(measurement);
                    return true;
                }
                Ok(None) => return true,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(error) => {
                    self.evidence.failure = Err::<(), _>(error).during(Step::Supervise).err();
                    return true;
                }
            }
        }
    }

    fn pump_streams(&mut self) -> Pumped {
        let stdin = self
            .stdin
            .as_mut()
            .filter(|_| self.ended.is_none())
            .map_or(Ok(Pumped::Blocked), Inlet::pump);
        let results: [(&str, Result<Pumped, Errno>); 3] = [
            ("read stdin", stdin),
            ("write stdout", self.stdout.pump()),
            ("write stderr", self.stderr.pump()),
        ];
        self.stdout.release_sink();
        self.stderr.release_sink();
        let mut pumped = Pumped::Blocked;
        for (action, result) in results {
            match result.cannot(ErrorKind::Stream, action) {
                Ok(more) => pumped = pumped.max(more),
                Err(error) => _ = self.evidence.stream_error.get_or_insert(error),
            }
        }
        pumped
    }

    /// Checks the workspace, which can take a while, and gives the outcome.
    pub fn conclude(self) -> Result<Outcome> {
        let Self { stdin, stdout, stderr, mut evidence, ended, setting, job, line } = self;
        if evidence.finish.is_none() && evidence.measurement.is_none() {
            wait_until_dead(&line.channel)?;
        }
        stdin.map(Inlet::settle).transpose().cannot(ErrorKind::Stream, "put back unread input")?;
        evidence.stdout_was_stuck = !stdout.is_drained();
        evidence.ended = ended.unwrap_or_else(protocol::now);
        (evidence.stdout, evidence.stderr) = (stdout.into_drained(), stderr.into_drained());
        evidence.has_proc = line.has_proc;
        let outcome =
            job.settle(&line.channel).and_then(|settled| evidence.judge(&setting, settled));
        match &outcome {
            Ok(Outcome { status, usage, .. }) => {
                tracing::info!(parent: &setting.span, ?status, ?usage, "command ended")
            }
            Err(error) => {
                tracing::warn!(parent: &setting.span, code = error.kind().code(), "sandbox failed")
            }
        }
        outcome
    }
}
