//! Who is connected, whose turn it is, and who must leave when the server is full.
//!
//! Both choices go by user: a turn goes to the one with the fewest running jobs, and room is taken
//! from the one that holds the most.

use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::task::wire::Connection;
use crate::task::{Capacity, Interrupt, Problem};
use crate::{Error, ErrorKind, lock, protocol};

/// Connections on which the server is waiting for the client.
const MAX_IDLE: usize = 256;
/// The requests of all jobs that are not running.
const MAX_BYTES: usize = 16 << 20;
/// A workspace and its sandbox, and a message's files being copied or sent.
const WORKSPACE_DESCRIPTORS: usize = 32;
/// For a health check, when queued jobs hold all the other descriptors.
const SPARE_SOCKETS: usize = 4;
/// How often a waiting job looks for a turn that has run out.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Guest {
    pub connection: Connection,
    pub uid: u32,
    /// Why the server has sent it away, if it has.
    pub dismissal: OnceLock<Problem>,
}

impl Guest {
    pub fn new(connection: Connection) -> io::Result<Self> {
        // Not rustix's: it cannot hold the process id 0, which a client in another container has.
        let peer =
            nix::sys::socket::getsockopt(&connection, nix::sys::socket::sockopt::PeerCredentials)?;
        Ok(Self { connection, uid: peer.uid(), dismissal: OnceLock::new() })
    }
}

#[derive(Debug, Clone)]
pub enum Stage {
    /// Its request has not come yet.
    Arriving,
    /// It sends inputs that take more than one message, or come from a pipe. It holds no turn.
    Loading,
    Queued(Thread),
    /// The turn ends at this time even if its thread is stuck on a descriptor of the client's.
    Running(Duration),
    /// It takes its reply and outputs.
    Leaving,
}

struct Entry {
    guest: Arc<Guest>,
    stage: Stage,
    bytes: usize,
    descriptors: usize,
    has_workspace: bool,
    /// How long its turn may last.
    lease: Duration,
}

/// Idle connections, queued jobs, bytes and descriptors.
type Load = [usize; 4];

impl Entry {
    fn load(&self) -> Load {
        let descriptors =
            1 + self.descriptors + if self.has_workspace { WORKSPACE_DESCRIPTORS } else { 0 };
        match self.stage {
            _ if self.is_dismissed() => Load::default(),
            Stage::Running(_) => Load::default(),
            Stage::Queued(_) => [0, 1, self.bytes, descriptors],
            _ => [1, 0, self.bytes, descriptors],
        }
    }

    fn is_dismissed(&self) -> bool {
        self.guest.dismissal.get().is_some()
    }

    fn is_running(&self, now: Duration) -> bool {
        matches!(self.stage, Stage::Running(until) if now < until)
    }

    fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Queued(_)) && !self.is_dismissed()
    }

    /// Its session takes the end of the requests as a hang-up, and answers with `reason`.
    fn dismiss(&self, reason: &Problem) {
        self.guest.dismissal.get_or_init(|| reason.clone());
        let is_answered = matches!(self.stage, Stage::Leaving);
        self.guest.connection.shut(if is_answered { Shutdown::Both } else { Shutdown::Read });
    }
}

pub struct Roster {
    jobs: usize,
    most: Load,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In the order in which they came.
    entries: BTreeMap<u64, Entry>,
    next_id: u64,
    /// The users that have entries, each with the number of its latest turn.
    last_turn: BTreeMap<u32, u64>,
    turns: u64,
}

/// A place on the roster, which ends when it is dropped.
pub struct Visit<'a> {
    roster: &'a Roster,
    id: u64,
    pub guest: Arc<Guest>,
}

impl Roster {
    pub fn new(capacity: Capacity, max_queued: usize) -> Self {
        // However low the limit, one client at a time must get through.
        let descriptors = capacity.spare.max(2 * WORKSPACE_DESCRIPTORS);
        let most = [MAX_IDLE, max_queued, MAX_BYTES, descriptors];
        Self { jobs: capacity.jobs, most, state: Mutex::default() }
    }

    /// `None` for a user that has too many threads stuck on its descriptors.
    pub fn enter(&self, guest: Guest) -> Option<Visit<'_>> {
        let (mut state, guest) = (lock(&self.state), Arc::new(guest));
        let is_stuck = |entry: &&Entry| entry.guest.uid == guest.uid && entry.is_dismissed();
        if state.entries.values().filter(is_stuck).count() >= MAX_IDLE {
            return None;
        }
        state.next_id += 1;
        let id = state.next_id;
        let entry = Entry {
            guest: guest.clone(),
            stage: Stage::Arriving,
            bytes: 0,
            descriptors: 0,
            has_workspace: false,
            lease: Duration::ZERO,
        };
        state.entries.insert(id, entry);
        self.make_room(&state);
        Some(Visit { roster: self, id, guest })
    }

    /// Sends away every guest in a stage that `must_leave`.
    pub fn close(&self, reason: &Problem, must_leave: impl Fn(&Stage) -> bool) {
        let state = lock(&self.state);
        let leaving = state.entries.values().filter(|entry| must_leave(&entry.stage));
        leaving.for_each(|entry| entry.dismiss(reason));
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.state).entries.is_empty()
    }

    pub fn running_and_queued(&self) -> (usize, usize) {
        let (state, now) = (lock(&self.state), protocol::now());
        let running = state.entries.values().filter(|entry| entry.is_running(now)).count();
        (running, state.entries.values().filter(|entry| entry.is_queued()).count())
    }

    fn give_turns(&self, state: &mut State) {
        let now = protocol::now();
        let running = state.entries.values().filter(|entry| entry.is_running(now));
        let mut running: Vec<_> = running.map(|entry| entry.guest.uid).collect();
        while running.len() < self.jobs {
            let claim = |entry: &&mut Entry| {
                let uid = entry.guest.uid;
                let held = running.iter().filter(|other| **other == uid).count();
                (held, state.last_turn.get(&uid).copied())
            };
            let queued = state.entries.values_mut().filter(|entry| entry.is_queued());
            let Some(next) = queued.min_by_key(claim) else { return };
            let turn = Stage::Running(now.saturating_add(next.lease));
            if let Stage::Queued(waiter) = std::mem::replace(&mut next.stage, turn) {
                waiter.unpark();
            }
            state.turns += 1;
            state.last_turn.insert(next.guest.uid, state.turns);
            running.push(next.guest.uid);
        }
    }

    fn make_room(&self, state: &State) {
        let arriving =
            state.entries.values().filter(|entry| matches!(entry.stage, Stage::Arriving));
        let [idle, queued, bytes, descriptors] = self.most;
        let most =
            [idle, queued, bytes, descriptors.saturating_add(arriving.take(SPARE_SOCKETS).count())];
        for (resource, most) in most.into_iter().enumerate() {
            let holders = || state.entries.values().filter(move |entry| entry.load()[resource] > 0);
            while holders().map(|entry| entry.load()[resource]).sum::<usize>() > most {
                let mut held = BTreeMap::<u32, usize>::new();
                for entry in holders() {
                    *held.entry(entry.guest.uid).or_default() += entry.load()[resource];
                }
                let largest = held.values().max();
                let theirs = || holders().filter(|entry| held.get(&entry.guest.uid) == largest);
                // The longest silent goes first, and otherwise the newest that is not yet answered.
                let silent = theirs().find(|entry| matches!(entry.stage, Stage::Arriving));
                let unanswered = theirs().rfind(|entry| !matches!(entry.stage, Stage::Leaving));
                let Some(entry) = silent.or(unanswered).or(theirs().next()) else { break };
                let busy = Error::new(ErrorKind::Busy, "the server is full")
                    .with_hint("try again, or start it with a higher --jobs or --queue");
                entry.dismiss(&busy.into());
            }
        }
    }
}

impl Visit<'_> {
    fn change(&self, change: impl FnOnce(&mut Entry)) {
        let mut state = lock(&self.roster.state);
        state.entries.get_mut(&self.id).map(change);
        self.roster.give_turns(&mut state);
        self.roster.make_room(&state);
    }

    /// Notes a message that is being read. The request stays in memory beside the latest one.
    pub fn weigh(&self, bytes: usize, descriptors: usize) {
        self.change(|entry| {
            entry.bytes = entry.bytes.max(bytes);
            entry.descriptors = entry.descriptors.max(descriptors);
        });
    }

    /// Gives it a workspace ahead of its turn.
    pub fn start_loading(&self) {
        self.change(|entry| (entry.stage, entry.has_workspace) = (Stage::Loading, true));
    }

    /// Ends its turn. It `keeps_workspace` if its outputs take more than one message.
    pub fn start_leaving(&self, keeps_workspace: bool) {
        self.change(|entry| {
            (entry.stage, entry.has_workspace) = (Stage::Leaving, keeps_workspace);
            (entry.bytes, entry.descriptors) = (0, 0);
        });
    }

    /// Returns whether the turn came before `interrupt` was raised.
    pub fn await_turn(&self, lease: Duration, interrupt: &Interrupt) -> bool {
        let waiter = thread::current();
        let _watched = interrupt.watch(move |_, _| waiter.unpark());
        self.change(|entry| (entry.stage, entry.lease) = (Stage::Queued(thread::current()), lease));
        while interrupt.signal().is_none() {
            let mut state = lock(&self.roster.state);
            self.roster.give_turns(&mut state);
            if state.entries.get(&self.id).is_some_and(|own| matches!(own.stage, Stage::Running(_)))
            {
                return true;
            }
            drop(state);
            thread::park_timeout(PAUSE);
        }
        false
    }

    /// Ends its turn, if it has one, within `time`.
    pub fn cut_turn(&self, time: Duration) {
        self.change(|entry| {
            if let Stage::Running(until) = &mut entry.stage {
                *until = (*until).min(protocol::now() + time);
            }
        });
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.roster.state);
        state.entries.remove(&self.id);
        if !state.entries.values().any(|entry| entry.guest.uid == self.guest.uid) {
            state.last_turn.remove(&self.guest.uid);
        }
        self.roster.give_turns(&mut state);
    }
}

#[cfg(test)]
mod tests;
