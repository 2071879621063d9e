//! A client's side of one job's connection. While it waits, it passes signals on.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use super::Client;
use super::relay::Relays;
use crate::error::Context;
use crate::protocol;
use crate::task::wire::{Connection, Fault, Reply, Request};
use crate::task::{Ending, Interrupt, Problem, Ran};
use crate::{Error, ErrorKind};

/// How soon an interrupt from another thread is noticed.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a server gets to answer once the tool should have been killed.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a reader gets to take the last output of a job that was stopped.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub struct Exchange<'a> {
    pub client: &'a Client,
    connection: Arc<Connection>,
    interrupt: &'a Interrupt,
    passed_on: Option<(i32, Duration)>,
    give_up_at: Duration,
    pub relays: Relays,
}

impl<'a> Exchange<'a> {
    pub fn new(client: &'a Client, connection: Connection, interrupt: &'a Interrupt) -> Self {
        let connection = Arc::new(connection);
        let relays = Relays::new(&connection);
        Self { client, connection, interrupt, passed_on: None, give_up_at: Duration::MAX, relays }
    }

    /// Closes `fds`, so that the server holds the last end of each pipe.
    pub fn send(&self, request: &Request, fds: Vec<OwnedFd>) -> Result<(), Problem> {
        match self.connection.send(request, &fds) {
            // If the server has turned us away, its reply says why.
            Ok(()) | Err(Fault::Closed) => Ok(()),
            Err(fault) => Err(self.client.lost(fault)),
        }
    }

    pub fn receive(&mut self) -> Result<(Reply, Vec<OwnedFd>), Problem> {
        let connection = self.connection.clone();
        if !self.wait_for(connection.as_fd(), Duration::MAX)? {
            let message = "the job was stopped, and the server has not confirmed it";
            return Err(Error::new(ErrorKind::Cancelled, message).into());
        }
        let received = connection.receive(|_, _| Ok(()));
        self.relays.check()?;
        received.map_err(|fault| self.client.lost(fault))
    }

    pub fn unexpected(&self) -> Problem {
        self.client.lost(Fault::Unexpected)
    }

    /// Waits until the tool's output has been passed on, or reads what was captured.
    pub fn finish_streams(&mut self, ran: &mut Ran) -> Result<(), Problem> {
        let is_whole = matches!(ran.ending, Ending::Exited(_) | Ending::Signaled(_));
        let deadline = if is_whole { Duration::MAX } else { protocol::now() + LAST_OUTPUT };
        for running in self.relays.take_running() {
            if !self.wait_for(running.as_fd(), deadline)? && is_whole {
                let message = "the job was stopped before its output had been read";
                return Err(Error::new(ErrorKind::Cancelled, message).into());
            }
        }
        self.relays.check()?;
        Ok(self.relays.read_captured(ran)?)
    }

    /// Whether `fd` became readable in time.
    fn wait_for(&mut self, fd: BorrowedFd<'_>, deadline: Duration) -> Result<bool, Problem> {
        let signals = self.client.signals.as_ref();
        loop {
            let latest = self.interrupt.latest();
            if let Some((number, grace)) = latest.filter(|_| latest != self.passed_on) {
                self.passed_on = latest;
                self.give_up_at = protocol::now() + grace + PATIENCE;
                self.send(&Request::Signal { number, grace }, Vec::new())?;
            }
            let fds = [Some(fd), signals.map(AsFd::as_fd)];
            let [ready, signalled] = protocol::readable(fds, protocol::now() + PAUSE)
                .cannot(ErrorKind::Stream, "wait for the server")?;
            if let Some(Ok(Some(signal))) =
                signals.filter(|_| !signalled.is_empty()).map(|signals| signals.read_signal())
            {
                self.interrupt.pass_on(signal.ssi_signo.cast_signed());
            }
            if !ready.is_empty() || protocol::now() > deadline.min(self.give_up_at) {
                return Ok(!ready.is_empty());
            }
        }
    }
}
