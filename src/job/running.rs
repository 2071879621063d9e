//! A command in progress, as a state machine that never blocks. The blocking API, the async API
//! and the CLI differ only in how they wait between its steps.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::event::{PollFlags, epoll};
use rustix::io::Errno;

use super::Outcome;
use super::ahead::Ticket;
use super::connection::{Connection, Pipes};
use super::inlet::Inlet;
use super::job::{JobState, wait_until_dead};
use super::outlet::{Outlet, Stream};
use super::stdin_file::StdinFile;
use super::stdio::{Kind, Pumped};
use super::verdict::{Conditions, Evidence};
use crate::error::{Context, ErrorKind, Result};
use crate::explain::Explanation;
use crate::planner::Blueprint;
use crate::protocol::{self, Channel, Control, During, Event, Intervention, Step};

/// How long after the deadline the caller stops waiting for a supervisor that says nothing.
const SILENCE: Duration = Duration::from_secs(20);
/// How long a reader gets to take the last output of a job that was stopped.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// Once the supervisor is gone, nothing wakes us for a stop.
const STOP_CHECK: Duration = Duration::from_millis(50);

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
    stdin_file: Option<StdinFile>,
    stdout: Outlet,
    stderr: Outlet,
    evidence: Evidence,
    /// When every process was known to be dead.
    ended: Option<Duration>,
    conditions: Conditions,
    span: tracing::Span,
    job: Arc<JobState>,
    connection: Connection,
    ticket: Option<Ticket>,
}

impl Running {
    pub(super) fn new(
        job: &Arc<JobState>,
        connection: Connection,
        pipes: Pipes,
        stdio: &[Kind; 3],
        stdin_file: Option<StdinFile>,
        conditions: Conditions,
    ) -> Result<Self> {
        let Conditions { limits, program, warm, ahead, .. } = &conditions;
        let stdin = if stdin_file.is_some() { &Kind::Null } else { &stdio[0] };
        let outlet = |stream, kind, pipe, most| Outlet::new(stream, kind, pipe, most, &connection);
        let streams = || -> io::Result<_> {
            Ok((
                Inlet::new(stdin, pipes.stdin, pipes.stdin_backlog, &connection)?,
                outlet(Stream::Stdout, &stdio[1], pipes.stdout, limits.max_stdout)?,
                outlet(Stream::Stderr, &stdio[2], pipes.stderr, limits.max_stderr)?,
            ))
        };
        let (stdin, stdout, stderr) =
            streams().cannot(ErrorKind::Stream, "connect the tool's streams")?;
        let (parent, program) = (&job.span, &program.path);
        let span = tracing::info_span!(parent: parent, "command", ?program, warm, ahead);
        Ok(Self {
            stdin,
            stdin_file,
            stdout,
            stderr,
            evidence: Evidence::default(),
            ended: None,
            conditions,
            span,
            job: job.clone(),
            connection,
            ticket: None,
        })
    }

    /// `start` is [`Control::Begin`], or [`Control::Resume`] for a tool that was started ahead.
    pub(super) fn begin(
        mut self,
        start: &Control,
        future: &Option<Weak<()>>,
        ticket: Option<Ticket>,
    ) -> Result<Self> {
        self.ticket = ticket;
        let channel = &self.connection.channel;
        self.job.set_running(channel, future, || {
            let stdin = Vec::from_iter(self.stdin_file.iter().map(StdinFile::for_tool));
            let sent = channel.send(start, &stdin).during(Step::Spawn);
            // A closed channel means that set-up has failed, and the reason is on its way.
            self.evidence.failure = sent.err().filter(|failure| !failure.is_hang_up());
        })?;
        Ok(self)
    }

    /// What turns the outcome of a traced command into its explanation.
    pub fn explainer(&self) -> impl FnOnce(Outcome) -> Explanation + use<> {
        let (blueprint, program) =
            (self.conditions.plans.blueprint.clone(), self.conditions.program.clone());
        move |mut outcome| {
            let (trace, Blueprint { policy, base, files, .. }) =
                (std::mem::take(&mut outcome.trace), &*blueprint);
            Explanation::new(outcome, &trace, policy, &base.mounts, files, &program)
        }
    }

    pub fn channel(&self) -> Arc<Channel> {
        self.connection.channel.clone()
    }

    /// Readable when [`advance`](Self::advance) has something to do.
    pub fn activity(&self) -> BorrowedFd<'_> {
        self.connection.activity.as_fd()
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
        if self.stdout.has_overflowed()
            || self.evidence.stream_error.is_some()
            || self.evidence.failure.is_some()
        {
            self.connection.channel.hang_up();
        }
        let is_drained = || {
            self.evidence.stream_error.is_some()
                || (self.stdout.is_drained() && self.stderr.is_drained())
        };
        let give_up_at = match self.ended {
            Some(_) if is_drained() => return Progress::Over,
            Some(ended) if self.evidence.was_stopped() || self.job.is_stopped() => {
                ended + LAST_OUTPUT
            }
            Some(ended) => self.conditions.deadline().max(ended + LAST_OUTPUT),
            None => self.conditions.deadline().saturating_add(SILENCE),
        };
        match give_up_at.checked_sub(protocol::now()) {
            None => Progress::Over,
            Some(_) if pumped == Pumped::More => Progress::Again,
            Some(timeout) if self.ended.is_some() => Progress::Wait(timeout.min(STOP_CHECK)),
            Some(timeout) => Progress::Wait(timeout),
        }
    }

    /// Returns whether every process of the job is dead.
    fn receive_events(&mut self) -> bool {
        loop {
            match self.connection.channel.try_receive() {
                Ok(Some((Event::Ready, fds))) => {
                    self.connection.set_ready(fds);
                    continue;
                }
                Ok(Some((Event::Ended(report), _))) => self.evidence.report = Some(*report),
                Ok(None | Some((Event::Claimed, _))) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(error) => {
                    self.evidence.failure = Err::<(), _>(error).during(Step::Supervise).err()
                }
            }
            return true;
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
        let Self {
            stdin,
            stdin_file,
            stdout,
            stderr,
            mut evidence,
            ended,
            conditions,
            span,
            job,
            connection,
            mut ticket,
        } = self;
        if let (Some(ticket), Some(report), true) =
            (&mut ticket, &evidence.report, conditions.ahead)
        {
            ticket.gained = Some(!report.lost_by_holding);
        }
        if evidence.report.is_none() {
            wait_until_dead(&connection.channel)?;
            // The supervisor was killed, and the kernel is ending the job.
            connection
                .init
                .iter()
                .for_each(|init| _ = protocol::wait_for(init, PollFlags::IN, SILENCE));
        }
        stdin
            .map(Inlet::put_back_unread)
            .or(stdin_file.map(StdinFile::put_back_unread))
            .transpose()
            .cannot(ErrorKind::Stream, "put back unread input")?;
        evidence.stdout_was_stuck = !stdout.is_drained();
        evidence.job_is_stopped = job.is_stopped();
        evidence.ended = ended.unwrap_or_else(protocol::now);
        (evidence.stdout, evidence.stderr) = (stdout.into_drained(), stderr.into_drained());
        let outcome = job.finish_command(&connection.channel).and_then(|checked| {
            // Without the check of its workspace, a command cannot count as within its budgets.
            if let (None, Some(report)) = (checked, &mut evidence.report) {
                report.intervention.get_or_insert(Intervention::Cancelled);
            }
            evidence.judge(&conditions, checked.unwrap_or_default())
        });
        match &outcome {
            Ok(Outcome { status, usage, .. }) => {
                tracing::info!(parent: &span, ?status, ?usage, "command ended")
            }
            Err(error) => {
                tracing::warn!(parent: &span, code = error.kind().code(), "sandbox failed")
            }
        }
        outcome
    }
}
