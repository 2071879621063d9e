//! Stops tasks from another thread.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::{Job, lock};

/// How long a tool gets to end by itself after a signal.
pub const GRACE: Duration = Duration::from_secs(2);

type Watcher = Box<dyn Fn(i32, Duration) + Send>;

/// Once raised, it stops every task that is performed with it, now or later.
#[derive(Default)]
pub struct Interrupt(Mutex<Stops>);

#[derive(Default)]
struct Stops {
    signal: Option<i32>,
    latest: Option<(i32, Duration)>,
    watchers: BTreeMap<u64, Watcher>,
    next_id: u64,
}

impl Interrupt {
    /// Sends `signal` to the tools, and kills what is left of them after `grace`.
    pub fn stop(&self, signal: i32, grace: Duration) {
        let mut state = lock(&self.0);
        state.signal.get_or_insert(signal);
        state.latest = Some((signal, grace));
        state.watchers.values().for_each(|watcher| watcher(signal, grace));
    }

    /// Passes on a signal that the caller got. A second one does not wait for the tool.
    pub fn pass_on(&self, signal: i32) {
        match self.signal() {
            None => self.stop(signal, GRACE),
            Some(_) => self.stop(libc::SIGKILL, Duration::ZERO),
        }
    }

    /// The first signal, if one has come.
    pub fn signal(&self) -> Option<i32> {
        lock(&self.0).signal
    }

    /// The signal and grace of the latest stop.
    pub(super) fn latest(&self) -> Option<(i32, Duration)> {
        lock(&self.0).latest
    }

    /// `watcher` hears of each stop until the result is dropped. It must not block.
    pub fn watch(&self, watcher: impl Fn(i32, Duration) + Send + 'static) -> Subscription<'_> {
        let mut state = lock(&self.0);
        state.latest.inspect(|(signal, grace)| watcher(*signal, *grace));
        state.next_id += 1;
        let id = state.next_id;
        state.watchers.insert(id, Box::new(watcher));
        Subscription(self, id)
    }

    pub(super) fn watch_job(&self, job: &Job) -> Subscription<'_> {
        let stopper = job.stopper();
        self.watch(move |signal, grace| stopper.stop(signal, grace))
    }
}

pub struct Subscription<'a>(&'a Interrupt, u64);

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).watchers.remove(&self.1);
    }
}
