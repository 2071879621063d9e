//! One server for many clients, on a Unix socket. Each connection is one job and has its own
//! thread, so no client can keep another waiting on it.

mod admission;
mod order;
mod record;
mod roster;
mod session;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{self, SocketFlags};

pub use admission::{Programs, check_variable, tightened};
pub use record::LogLine;

use super::wire::{Connection, ServerStatus};
use super::{Capacity, Interrupt, Problem};
use crate::error::Context;
use crate::{ErrorKind, Result, Sandbox, lock, protocol};
use roster::{Guest, Roster, Stage};

/// How long to wait when the host is short of descriptors or threads, and between two looks at
/// whether the last job has ended.
const PAUSE: Duration = Duration::from_millis(10);

pub struct Server {
    sandbox: Sandbox,
    programs: Programs,
    roster: Roster,
    started: Instant,
    totals: Mutex<ServerStatus>,
    log: fn(&LogLine<'_>),
}

impl Server {
    /// `log` hears of each job once it has been answered.
    pub fn new(
        sandbox: Sandbox,
        programs: Programs,
        capacity: Capacity,
        max_queued: usize,
        log: fn(&LogLine<'_>),
    ) -> Result<Self> {
        programs.check_enough_for(sandbox.policy())?;
        let totals = Mutex::new(record::no_jobs_yet(capacity.jobs, max_queued));
        let roster = Roster::new(capacity, max_queued);
        Ok(Self { sandbox, programs, roster, started: Instant::now(), totals, log })
    }

    /// Serves until `interrupt` is raised. Running jobs then get `grace`, or until it is raised again.
    pub fn serve(&self, listener: impl AsFd, interrupt: &Interrupt, grace: Duration) -> Result<()> {
        let kind = ErrorKind::Setup;
        rustix::io::ioctl_fionbio(&listener, true).cannot(kind, "set up the socket")?;
        let raised = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).cannot(kind, "create an eventfd")?);
        let writer = raised.clone();
        let _watched =
            interrupt.watch(move |_, _| _ = rustix::io::write(&writer, &1u64.to_ne_bytes()));
        thread::scope(|scope| {
            while interrupt.signal().is_none() {
                let fds = [Some(listener.as_fd()), Some(raised.as_fd())];
                let _ = protocol::readable(fds, Duration::MAX);
                match self.accept(listener.as_fd(), scope) {
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => thread::sleep(PAUSE),
                    _ => {}
                }
            }
            drop(listener);
            self.wind_down(interrupt, grace);
        });
        Ok(())
    }

    fn accept<'a>(&'a self, listener: BorrowedFd<'_>, scope: &'a Scope<'a, '_>) -> io::Result<()> {
        let socket = net::accept_with(listener, SocketFlags::CLOEXEC)?;
        // With no place or thread for it, the connection closes, which a client takes as retryable.
        let Some(visit) = self.roster.enter(Guest::new(Connection::new(socket)?)?) else {
            return Ok(());
        };
        thread::Builder::new().spawn_scoped(scope, move || session::attend(self, &visit)).map(drop)
    }

    fn wind_down(&self, interrupt: &Interrupt, grace: Duration) {
        let reason = Problem::server_unavailable("the server is shutting down".into());
        self.roster.close(&reason, |stage| !matches!(stage, Stage::Running(_) | Stage::Leaving));
        let started = Instant::now();
        let is_forced = || interrupt.latest().is_some_and(|(signal, _)| signal == libc::SIGKILL);
        while !self.roster.is_empty() && started.elapsed() < grace && !is_forced() {
            thread::sleep(PAUSE);
        }
        self.roster.close(&reason, |_| true);
    }

    fn status(&self) -> ServerStatus {
        let (running, queued) = self.roster.running_and_queued();
        let (uptime_seconds, warm) = (self.started.elapsed().as_secs(), self.sandbox.warm_ready());
        ServerStatus { uptime_seconds, running, queued, warm, ..lock(&self.totals).clone() }
    }
}
