//! Runs one input after another, retries, and records each.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pdfx_sandbox::task::{Done, Executor, Streams};
use pdfx_sandbox::{Error, ErrorKind, Result};

use super::draft::Draft;
use super::feed::Order;
use super::journal::{Finished, Journal};
use super::plan::{Plan, Stamp};
use super::source::is_same_file;
use super::tally::Tally;
use crate::{interrupt, say};

/// How soon a waiting worker notices a signal.
const TICK: Duration = Duration::from_millis(50);
/// The pauses double from one tick, and add up to 6.4 seconds.
const MAX_ATTEMPTS: u32 = 8;
/// When so many inputs in a row use up their attempts, the rest would only do the same.
const MAX_EXHAUSTED: u32 = 3;

pub struct Workers<'a> {
    plan: &'a Plan,
    executor: &'a Executor,
    journal: Option<&'a Journal>,
    tally: &'a Tally,
    orders: Mutex<Receiver<Order>>,
    /// The inputs in a row that used up their attempts. Its lock keeps each job's text in one piece.
    exhausted: Mutex<u32>,
}

impl<'a> Workers<'a> {
    pub fn new(
        plan: &'a Plan,
        executor: &'a Executor,
        journal: Option<&'a Journal>,
        tally: &'a Tally,
        orders: Receiver<Order>,
    ) -> Self {
        Self { plan, executor, journal, tally, orders: orders.into(), exhausted: 0.into() }
    }

    pub fn work(&self) -> Result<()> {
        while let Some(order) = self.next_order() {
            let recorded = match order {
                Order::Run { input, earlier } => self.run(&input, &earlier),
                Order::Fail { input, error } => {
                    let (done, elapsed) = (error.into(), Duration::ZERO);
                    self.record(&Finished { input, stamp: None, done, attempts: 0, elapsed })
                }
            };
            recorded.inspect_err(|_| interrupt::ALL.stop(libc::SIGPIPE, Duration::ZERO))?;
        }
        Ok(())
    }

    fn next_order(&self) -> Option<Order> {
        let orders = self.orders.lock().unwrap_or_else(PoisonError::into_inner);
        while interrupt::status().is_none() {
            match orders.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                order => return order.ok(),
            }
        }
        None
    }

    fn run(&self, input: &Path, earlier: &[PathBuf]) -> Result<()> {
        let started = Instant::now();
        let draft = Draft::new(self.plan, input);
        // It is taken first, so that a change during the job shows next time.
        let mut stamp = Stamp::of(input);
        let mut attempts = 0;
        let mut done = loop {
            attempts += 1;
            draft.clear();
            let done = self.plan.task(input, &draft.folder).map_or_else(Done::from, |task| {
                self.executor.perform(&task, Streams::Capture, &interrupt::ALL)
            });
            // A pipe has no stamp, and cannot be read twice.
            let may_retry = done.is_retryable() && stamp.is_some() && attempts < MAX_ATTEMPTS;
            if !may_retry || !pause(1 << (attempts - 1)) {
                break done;
            }
        };

        let placed = match (self.plan.is_success(&done), &done.error) {
            (true, _) => draft.place(&mut done.delivered, earlier),
            (false, None) => draft.place_partial(&mut done.delivered),
            (false, Some(_)) => Ok(()),
        };
        done.error = done.error.or(placed.err().map(Into::into));
        done.delivered.retain(|file| !file.path.starts_with(&draft.folder));
        if done.delivered.iter().any(|file| is_same_file(&file.path, input)) {
            stamp = Stamp::of(input);
        }
        let (is_success, elapsed) = (self.plan.is_success(&done), started.elapsed());
        self.record(&Finished { input: input.into(), stamp, done, attempts, elapsed })?;
        draft.finish(is_success);
        Ok(())
    }

    /// The line comes last: a job that has one is not run again, so all it printed must be out.
    fn record(&self, finished: &Finished) -> Result<()> {
        let mut exhausted = self.exhausted.lock().unwrap_or_else(PoisonError::into_inner);
        let is_success = self.plan.is_success(&finished.done);
        self.tell(&finished.input, &finished.done, is_success)?;
        self.journal.map_or(Ok(()), |journal| journal.append(&finished.line(self.plan)))?;
        self.tally.ran(is_success);
        if finished.attempts > 0 {
            let is_exhausted = finished.attempts == MAX_ATTEMPTS && finished.done.is_retryable();
            *exhausted = if is_exhausted { *exhausted + 1 } else { 0 };
        }
        if *exhausted == MAX_EXHAUSTED {
            let message = format!("gave up: {MAX_EXHAUSTED} inputs in a row failed on every retry");
            return Err(Error::new(ErrorKind::Busy, message)
                .with_hint("when the host or the server is well again, go on with --resume"));
        }
        Ok(())
    }

    fn tell(&self, input: &Path, done: &Done, is_success: bool) -> Result<()> {
        let is_silent =
            done.outcome.iter().all(|ran| ran.stdout.is_empty() && ran.stderr.is_empty());
        if is_success && is_silent {
            return Ok(());
        }
        self.tally.without_progress(|| {
            if let Some(ran) = &done.outcome {
                crate::print(&ran.stdout)?;
                let _ = std::io::stderr().write_all(&ran.stderr);
                if !is_success && !ran.success() {
                    say(format_args!("{input:?}: {ran}"), ran.hint());
                }
            }
            done.error.iter().for_each(|e| say(format_args!("{input:?}: {e}"), e.hint()));
            Ok(())
        })
    }
}

/// False if a signal came.
fn pause(ticks: u32) -> bool {
    (0..ticks).all(|_| {
        std::thread::sleep(TICK);
        interrupt::status().is_none()
    })
}
