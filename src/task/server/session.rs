//! One connection, from its request to the removal of its workspace.

use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::order::{Load, Order};
use super::roster::Visit;
use super::{LogLine, Server, admission};
use crate::error::Context;
use crate::task::wire::{Fault, JobRequest, MAX_DESCRIPTORS, MAX_REQUEST_BYTES};
use crate::task::wire::{Reply, Request, Rest, Size, Text};
use crate::task::{Done, Interrupt, Problem, interrupt, local, usage};
use crate::workspace::Name;
use crate::{Error, ErrorKind, Job, Result, lock, protocol};

/// A turn lasts this much longer than its timeout, for copying inputs and checking outputs.
const TURN_SLACK: Duration = Duration::from_secs(60);
/// A killed job is gone long before this.
const LAST_OF_TURN: Duration = Duration::from_secs(2);
/// The least time that a client gets to send all its inputs, and to ask for more outputs.
const PATIENCE: Duration = Duration::from_secs(120);
/// A client passes on a signal, and then perhaps a kill.
const MAX_SIGNALS: usize = 4;
/// Enough for 100,000 arguments. The largest request still fits into the queue.
const MAX_VALUES: usize = 100_500;
const BYTES_PER_VALUE: usize = 120;

type Message = (Request, Vec<OwnedFd>);

pub fn attend(server: &Server, visit: &Visit<'_>) {
    let connection = &visit.guest.connection;
    match receive(visit) {
        Ok((Request::Status, _)) => _ = connection.send(&Reply::Status(server.status()), &[]),
        Ok((Request::Job(request), fds)) => {
            let (interrupt, (sender, messages)) = (Interrupt::default(), sync_channel(1));
            thread::scope(|scope| {
                let listener = thread::Builder::new()
                    .spawn_scoped(scope, || listen(visit, &interrupt, sender))
                    .cannot(ErrorKind::Busy, "start a thread");
                let session = Session { server, visit, interrupt: &interrupt, messages };
                session.serve(listener.map(|_| *request), fds);
                connection.shut(Shutdown::Both);
            });
        }
        other => {
            let fault = other.err().unwrap_or(Fault::Unexpected);
            let reason = visit.guest.dismissal.get().cloned().unwrap_or_else(|| refusal(fault));
            let _ = connection.send(&failure(reason), &[]);
        }
    }
}

fn receive(visit: &Visit<'_>) -> Result<Message, Fault> {
    visit.guest.connection.receive(|Size { bytes, values }, descriptors| {
        if bytes > MAX_REQUEST_BYTES || values > MAX_VALUES {
            return Err(Fault::TooLong(bytes));
        }
        visit.weigh(bytes + values * BYTES_PER_VALUE, descriptors);
        visit.guest.dismissal.get().map_or(Ok(()), |_| Err(Fault::Closed))
    })
}

fn failure(problem: Problem) -> Reply {
    Reply::Done { done: Done::from(problem).into(), outputs: Vec::new(), rest: None }
}

pub fn refusal(fault: Fault) -> Problem {
    let release = env!("CARGO_PKG_VERSION");
    let message = format!("the server (release {release}) refuses the client: {fault}");
    match fault {
        Fault::Closed | Fault::Stalled | Fault::Io(_) => {
            Error::new(ErrorKind::Busy, message).into()
        }
        Fault::TooLong(_) => usage(message)
            .with_hint(
                "a job's arguments, variables and names may be 4 MiB together, and at most 100,000",
            )
            .into(),
        _ => Problem::server_mismatch(message),
    }
}

/// Reads the client's further messages while its job is under way. When they end, so does the job.
fn listen(visit: &Visit<'_>, interrupt: &Interrupt, session: SyncSender<Message>) {
    let mut signals = 0;
    loop {
        while protocol::wait_for(&visit.guest.connection, PollFlags::IN, Duration::MAX).is_empty() {
        }
        match receive(visit) {
            Ok((Request::Signal { number, grace }, _))
                if signals < MAX_SIGNALS && nix::sys::signal::Signal::try_from(number).is_ok() =>
            {
                signals += 1;
                interrupt.stop(number, grace.min(interrupt::GRACE));
            }
            Ok(message @ (Request::Inputs(_) | Request::More, _)) => {
                if session.try_send(message).is_err() {
                    break;
                }
            }
            _ => break,
        }
    }
    interrupt.stop(libc::SIGKILL, Duration::ZERO);
    visit.cut_turn(LAST_OF_TURN);
    drop(session);
    thread::sleep(protocol::AFTER_RESULT);
}

struct Session<'a> {
    server: &'a Server,
    visit: &'a Visit<'a>,
    interrupt: &'a Interrupt,
    messages: Receiver<Message>,
}

impl Session<'_> {
    fn serve(&self, request: Result<JobRequest>, fds: Vec<OwnedFd>) {
        let (mut done, mut job, mut outputs) = (Done::default(), None, Vec::new());
        let mut rest = None;
        let first_word = request.as_ref().ok().and_then(|request| request.command.first()).cloned();
        let worked = request.map_err(Problem::from).and_then(|request| {
            let order = Order::new(self.server, request, fds)?;
            outputs = self.work(order, &mut job, &mut rest, &mut done)?;
            Ok(())
        });
        // A job that was sent away reads as cancelled, which its client never asked for.
        let dismissal = self.visit.guest.dismissal.get().cloned();
        done.error = dismissal.or(worked.err());
        if done.error.is_some() {
            outputs.clear();
        }
        self.visit.start_leaving(outputs.len() > MAX_DESCRIPTORS);

        let program = first_word.as_ref().and_then(|word| word.as_path().file_name()?.to_str());
        let line = LogLine::new(self.visit.guest.uid, program, &done);
        line.add_to(&mut lock(&self.server.totals));
        self.answer(done.clone(), job.as_ref(), &outputs, rest);
        thread::sleep(protocol::AFTER_RESULT);
        drop(job);
        (self.server.log)(&line);
        // Until the client has closed, the outputs that it was sent count against it.
        if !outputs.is_empty() {
            let _ = self.messages.recv_timeout(PATIENCE);
        }
    }

    /// Returns the outputs. The job goes into `slot`, to be removed after the reply.
    fn work(
        &self,
        order: Order,
        slot: &mut Option<Job>,
        rest: &mut Option<Rest>,
        done: &mut Done,
    ) -> Result<Vec<Name>, Problem> {
        let Order { policy, command, env, outputs, streams, inputs, mirror } = order;
        // A job that must wait for its client does so without a turn.
        let is_ready = inputs.is_ready();
        if is_ready {
            self.await_turn(policy.timeout, done)?;
        } else {
            self.visit.start_loading();
        }
        let sandbox = &self.server.sandbox;
        let job = &*slot.insert(sandbox.job_with(&policy)?);
        let _watched = self.interrupt.watch_job(job);
        if !local::were_in_time(self.load(job, inputs)?, done)? {
            return Ok(Vec::new());
        }
        if !is_ready {
            self.await_turn(policy.timeout, done)?;
        }
        // Last, so that a client has no time to change a link on the way to the program.
        if let Some(program) = command.first().filter(|_| !self.server.programs.are_listed()) {
            // The minimal view adds every program. It is the server's own view that bounds them.
            let wider =
                (policy.view != sandbox.policy().view).then(|| sandbox.job()).transpose()?;
            admission::check_in_view(wider.as_ref().unwrap_or(job), program)?;
        }
        let run = |command: &mut crate::Command| {
            for (name, value) in env {
                command.env(name.0, value.0);
            }
            // The program is looked up again, and a link on the way to it may have changed.
            command.stays_in_view =
                !self.server.programs.are_listed() && policy.view == sandbox.policy().view;
            command.client = Some(self.visit.guest.uid);
            let [stdin, stdout, stderr] = streams;
            command.stdin(stdin).stdout(stdout).stderr(stderr).run()
        };
        if let Some(mirror) = mirror {
            let left = mirror.run(job, &command, &[], done, run)?;
            *rest = Some(left.rest);
            let names =
                left.files.iter().map(|it| Name::new(it.as_path(), ErrorKind::OutputUnsafe));
            return Ok(names.collect::<Result<_>>()?);
        }
        let code = local::run(job, &command, &outputs, done, run)?;
        Ok(code.map(|_| job.select_outputs(&outputs)).transpose()?.unwrap_or_default())
    }

    fn await_turn(&self, timeout: Duration, done: &mut Done) -> Result<()> {
        let started = Instant::now();
        let has_turn = self.visit.await_turn(timeout.saturating_add(TURN_SLACK), self.interrupt);
        done.queued = started.elapsed();
        if has_turn { Ok(()) } else { Err(stopped()) }
    }

    /// The inner error is about an input, and the outer one about the client.
    fn load(&self, job: &Job, mut load: Load) -> Result<Result<()>, Problem> {
        let policy = self.server.sandbox.policy();
        let (started, patience) = (Instant::now(), policy.timeout.max(PATIENCE));
        let mut entries = 0;
        loop {
            entries += load.entries.len() as u64;
            if entries > policy.files {
                let message =
                    format!("the inputs are more than {} files and folders", policy.files);
                let hint = "start the server with a higher --files";
                return Ok(Err(Error::new(ErrorKind::Input, message).with_hint(hint)));
            }
            let added = load
                .entries
                .into_iter()
                .try_for_each(|(name, source)| job.add_source(name.as_path(), source));
            if added.is_err() || !load.more {
                return Ok(added);
            }
            if self.interrupt.signal().is_some() {
                return Ok(Err(stopped()));
            }
            self.visit.guest.connection.send(&Reply::More, &[]).map_err(refusal)?;
            load = match self.messages.recv_timeout(patience.saturating_sub(started.elapsed())) {
                Ok((Request::Inputs(inputs), fds)) => Load::new(inputs, fds.into_iter())?,
                Ok(_) => return Err(refusal(Fault::Unexpected)),
                Err(_) if self.interrupt.signal().is_some() => return Ok(Err(stopped())),
                Err(_) => {
                    let message = format!("the inputs took over {patience:?} to arrive");
                    return Ok(Err(Error::new(ErrorKind::Input, message)));
                }
            };
        }
    }

    /// Sends the reply, and then the outputs for as long as the client asks for more.
    fn answer(&self, done: Done, job: Option<&Job>, outputs: &[Name], rest: Option<Rest>) {
        let names = outputs.iter().map(|name| Text::new(name.as_path())).collect();
        let mut reply = Reply::Done { done: done.into(), outputs: names, rest };
        let mut batches = outputs.chunks(MAX_DESCRIPTORS);
        let connection = &self.visit.guest.connection;
        loop {
            let batch = batches.next().unwrap_or_default();
            let files =
                job.iter().flat_map(|job| batch.iter().map(|name| open(job, name.as_path())));
            let sent = match files.collect::<Result<Vec<_>>>() {
                Ok(files) => connection.send(&reply, &files),
                Err(error) => connection.send(&failure(error.into()), &[]).and(Err(Fault::Closed)),
            };
            let wants_more =
                || matches!(self.messages.recv_timeout(PATIENCE), Ok((Request::More, _)));
            if sent.is_err() || batches.len() == 0 || !wants_more() {
                return;
            }
            reply = Reply::Outputs;
        }
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Cancelled, "the job was stopped")
}

/// With no write bit, so that the client cannot reopen the file and fill the server's disk.
fn open(job: &Job, name: &Path) -> Result<OwnedFd> {
    let file = job.open_output(name)?;
    rustix::fs::fchmod(file.as_fd(), rustix::fs::Mode::RUSR).cannot_at(
        ErrorKind::Delivery,
        "hand over the output",
        name,
    )?;
    Ok(file.into())
}
