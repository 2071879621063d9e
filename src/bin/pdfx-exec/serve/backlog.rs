//! The requests from stdin that wait or run.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use pdfx_sandbox::task::Interrupt;

use super::request::{Id, Line};

/// Reading stops while this many requests, or this many bytes of them, wait for a worker.
const MAX_WAITING: usize = 10_000;
const MAX_WAITING_BYTES: usize = 32 << 20;

pub struct Entry {
    pub line: Line,
    pub since: Instant,
    pub interrupt: Interrupt,
}

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Arc<Entry>>,
    /// Those that were cancelled while they waited, until they are answered.
    cancelled: VecDeque<Arc<Entry>>,
    bytes: usize,
    running: Vec<Weak<Entry>>,
    is_closed: bool,
}

impl Backlog {
    fn when(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let state = self.changed.wait_while(state, |state| !holds(state) && !state.is_closed);
        // The caller is about to change it.
        self.changed.notify_all();
        state.unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room. Returns whether more lines are wanted.
    pub fn push(&self, line: Line) -> bool {
        let entry = Entry { line, since: Instant::now(), interrupt: Interrupt::default() };
        let mut state = self.when(|state| {
            state.waiting.len() + state.cancelled.len() < MAX_WAITING
                && state.bytes < MAX_WAITING_BYTES
        });
        state.bytes += entry.line.bytes();
        state.waiting.push_back(entry.into());
        !state.is_closed
    }

    /// Waits for a request. `None` once it is closed and empty.
    pub fn pop(&self) -> Option<Arc<Entry>> {
        let mut state = self.when(|state| !state.waiting.is_empty());
        let entry = state.waiting.pop_front()?;
        state.bytes -= entry.line.bytes();
        state.running.retain(|entry| entry.strong_count() > 0);
        state.running.push(Arc::downgrade(&entry));
        Some(entry)
    }

    /// As [`pop`](Self::pop), for a request that needs only its reply.
    pub fn pop_cancelled(&self) -> Option<Arc<Entry>> {
        let mut state = self.when(|state| !state.cancelled.is_empty());
        state.cancelled.pop_front().inspect(|entry| state.bytes -= entry.line.bytes())
    }

    /// Stops the requests with this id.
    pub fn cancel(&self, id: &Id) {
        let mut state = self.when(|_| true);
        let (mut removed, kept): (VecDeque<_>, _) =
            state.waiting.drain(..).partition(|entry| entry.line.id == *id);
        state.waiting = kept;
        let running =
            state.running.iter().filter_map(Weak::upgrade).filter(|entry| entry.line.id == *id);
        running
            .chain(removed.iter().cloned())
            .for_each(|entry| entry.interrupt.pass_on(libc::SIGTERM));
        state.cancelled.append(&mut removed);
    }

    pub fn close(&self) {
        self.when(|_| true).is_closed = true;
    }
}
