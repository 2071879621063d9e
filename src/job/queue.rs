//! The cap on concurrent jobs. Threads and tasks wait in one line, in the order they came.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use crate::lock;

#[derive(Debug)]
pub struct Queue(Mutex<Waiters>);

#[derive(Debug)]
struct Waiters {
    /// Above 0 only while nobody waits.
    free: usize,
    next_ticket: u64,
    waiting: BTreeMap<u64, Waker>,
}

/// A place in the line, and then the right to have a job. Dropping it gives up either.
#[derive(Debug)]
pub struct Permit {
    queue: Arc<Queue>,
    ticket: u64,
}

impl Queue {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Waiters {
            free: places,
            next_ticket: 0,
            waiting: BTreeMap::new(),
        })))
    }

    pub async fn enter(self: &Arc<Self>) -> Permit {
        let permit = self.join();
        std::future::poll_fn(|context| match lock(&self.0).waiting.get_mut(&permit.ticket) {
            Some(waker) => {
                waker.clone_from(context.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
        permit
    }

    fn join(self: &Arc<Self>) -> Permit {
        let mut state = lock(&self.0);
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        match state.free.checked_sub(1) {
            Some(free) => state.free = free,
            None => drop(state.waiting.insert(ticket, Waker::noop().clone())),
        }
        Permit { queue: self.clone(), ticket }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.queue.0);
        if state.waiting.remove(&self.ticket).is_none() {
            match state.waiting.pop_first() {
                Some((_, next)) => next.wake(),
                None => state.free += 1,
            }
        }
    }
}
