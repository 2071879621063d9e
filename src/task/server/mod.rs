//! One server for many clients, on a Unix socket. Each connection is one job and has a thread
//! to itself, so no client can keep another waiting on it.

mod admission;
mod order;
mod record;
mod roster;
mod session;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};

pub use admission::{Programs, check_variable, tightened};
pub use record::LogLine;

use super::wire::{Connection, ServerStatus};
use super::{Capacity, Interrupt, Problem};
use crate::error::Context;
use crate::{ErrorKind, Result, Sandbox, lock, protocol};
use roster::{Guest, Roster, Stage};

/// How long to wait when the host is short of descriptors, and between two looks at
/// whether the last job has ended.
const PAUSE: Duration = Duration::from_millis(10);
const WAITING_THREADS: usize = 3;

pub struct Server {
    sandbox: Sandbox,
    programs: Programs,
    roster: Roster,
    started: Instant,
    totals: Mutex<ServerStatus>,
    log: fn(&LogLine<'_>),
}

/// Where threads wait for a connection.
struct Door<L> {
    /// `None` once the server is shutting down.
    listener: RwLock<Option<L>>,
    /// Wakes one thread for a connection, and all of them to shut down.
    bell: OwnedFd,
    waiting: AtomicUsize,
}

impl<L: AsFd> Door<L> {
    const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

    fn new(listener: L, raised: &OwnedFd) -> Result<Self, Errno> {
        rustix::io::ioctl_fionbio(&listener, true)?;
        let bell = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&bell, raised, EventData::new_u64(0), EventFlags::IN)?;
        epoll::add(&bell, &listener, EventData::new_u64(0), Self::ONCE)?;
        Ok(Self { listener: RwLock::new(Some(listener)), bell, waiting: AtomicUsize::new(0) })
    }

    fn next(&self) -> Option<OwnedFd> {
        loop {
            let _ = epoll::wait(&self.bell, &mut [MaybeUninit::uninit()], None);
            let listener = self.listener.read().ok()?;
            let accepted = net::accept_with(listener.as_ref()?, SocketFlags::CLOEXEC);
            if accepted.as_ref().is_err_and(|errno| *errno != Errno::AGAIN) {
                thread::sleep(PAUSE);
            }
            let _ =
                epoll::modify(&self.bell, listener.as_ref()?, EventData::new_u64(0), Self::ONCE);
            if let Ok(socket) = accepted {
                return Some(socket);
            }
        }
    }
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
        let totals = Mutex::new(record::no_jobs_yet(sandbox.policy(), capacity.jobs, max_queued));
        let roster = Roster::new(capacity, max_queued);
        Ok(Self { sandbox, programs, roster, started: Instant::now(), totals, log })
    }

    /// Serves until `interrupt` is raised. Running jobs then get `grace`, or until it is raised again.
    pub fn serve(
        &self,
        listener: impl AsFd + Send + Sync,
        interrupt: &Interrupt,
        grace: Duration,
    ) -> Result<()> {
        let kind = ErrorKind::Setup;
        let raised = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).cannot(kind, "create an eventfd")?);
        let writer = raised.clone();
        let _watched =
            interrupt.watch(move |_, _| _ = rustix::io::write(&writer, &1u64.to_ne_bytes()));
        let door = Door::new(listener, &raised).cannot(kind, "set up the socket")?;
        thread::scope(|scope| {
            self.add_thread(&door, scope).cannot(kind, "start a thread")?;
            (1..WAITING_THREADS).for_each(|_| _ = self.add_thread(&door, scope));
            while interrupt.signal().is_none() {
                protocol::wait_for(&*raised, PollFlags::IN, Duration::MAX);
            }
            drop(door.listener.write().map(|mut listener| listener.take()));
            self.wind_down(interrupt, grace);
            Ok(())
        })
    }

    /// A thread serves one connection after another, so that a job does not wait for one to start.
    fn add_thread<'a>(
        &'a self,
        door: &'a Door<impl AsFd + Send + Sync>,
        scope: &'a Scope<'a, '_>,
    ) -> io::Result<()> {
        let work = move || {
            while let Some(socket) = door.next() {
                let is_last = door.waiting.fetch_sub(1, Ordering::Relaxed) == 1;
                // With no place or thread for it, the connection closes, which a client takes as retryable.
                if (!is_last || self.add_thread(door, scope).is_ok())
                    && let Ok(guest) = Connection::new(socket).and_then(Guest::new)
                    && let Some(visit) = self.roster.enter(guest)
                {
                    session::attend(self, &visit);
                }
                let wait_again = |waiting| (waiting < WAITING_THREADS).then_some(waiting + 1);
                if door
                    .waiting
                    .try_update(Ordering::Relaxed, Ordering::Relaxed, wait_again)
                    .is_err()
                {
                    return;
                }
            }
        };
        door.waiting.fetch_add(1, Ordering::Relaxed);
        let spawned = thread::Builder::new().spawn_scoped(scope, work).map(drop);
        spawned.inspect_err(|_| _ = door.waiting.fetch_sub(1, Ordering::Relaxed))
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
