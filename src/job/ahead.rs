//! Chooses which commands to keep started: those that came twice, the most recently used first.

use std::sync::{Arc, Condvar, LazyLock, Mutex, Weak};
use std::time::{Duration, Instant};

use super::held::{HeldTool, Key};
use super::pool::Pool;
use crate::lock;
use crate::planner::Program;

/// How many commands are remembered.
const MAX_COMMANDS: usize = 256;
/// A command that has not come for this long is no longer started.
const IDLE: Duration = Duration::from_secs(120);
/// After this many bad starts in a row, a command is left alone. On a busy host they may have been
/// chance, so the first break is short. Each further one is four times as long.
const MAX_BAD_STARTS: u32 = 3;
const FIRST_BREAK: Duration = Duration::from_secs(5);
const LONGEST_BREAK: Duration = Duration::from_secs(3600);
/// A new start would slow the job that took the last one, so it waits for that job, up to this long.
const MAX_WAIT_FOR_JOB: Duration = Duration::from_millis(250);
/// Nothing is started this soon after a job's end, or after every core was in use.
const AFTER_JOB: Duration = Duration::from_millis(3);
const AFTER_LOAD: Duration = Duration::from_millis(20);
/// How often waiting tools are looked at.
const TICK: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Ahead {
    most: usize,
    cores: LazyLock<usize>,
    /// `None` once the sandbox is closed.
    state: Mutex<Option<Schedule>>,
    changed: Condvar,
}

#[derive(Debug)]
struct Schedule {
    /// The most recently used is first.
    commands: Vec<KnownCommand>,
    running: usize,
    no_start_before: Instant,
}

#[derive(Debug)]
struct KnownCommand {
    key: Arc<Key>,
    program: Arc<Program>,
    /// How many tools to keep started. It grows by one when a repeated command finds none waiting.
    wanted: usize,
    /// Oldest first.
    started: Vec<HeldTool>,
    used_at: Instant,
    not_before: Instant,
    bad_starts: u32,
}

/// When to start which command.
type NextStart = (Instant, Arc<Key>, Arc<Program>);

/// A running command's place in the count. Its end lets the next start come.
pub struct Ticket {
    pool: Weak<Pool>,
    pub key: Arc<Key>,
    /// Whether a tool that was started ahead gained by it, once that is known.
    pub gained: Option<bool>,
}

impl KnownCommand {
    fn judge(&mut self, gained: bool) {
        self.bad_starts = if gained { 0 } else { self.bad_starts + 1 };
        if let Some(further) = self.bad_starts.checked_sub(MAX_BAD_STARTS) {
            let length = FIRST_BREAK.saturating_mul(4u32.saturating_pow(further));
            self.not_before = Instant::now() + length.min(LONGEST_BREAK);
        }
    }

    fn allow_start_at(&mut self, time: Instant) {
        if self.bad_starts < MAX_BAD_STARTS {
            self.not_before = time;
        }
    }
}

impl Ahead {
    pub fn new(most: usize) -> Self {
        let state = Schedule { commands: Vec::new(), running: 0, no_start_before: Instant::now() };
        let cores =
            LazyLock::<usize>::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self { most, cores, state: Mutex::new(Some(state)), changed: Condvar::new() }
    }

    /// Notes that a command has come, and takes its tool if one is started.
    pub fn take(
        pool: &Arc<Pool>,
        key: Key,
        program: &Arc<Program>,
    ) -> Option<(Ticket, Option<HeldTool>)> {
        let (mut guard, now) = (lock(&pool.ahead.state), Instant::now());
        let state = guard.as_mut()?;
        let index = state.commands.iter().position(|known| *known.key == key);
        let mut known =
            index.map(|index| state.commands.remove(index)).unwrap_or_else(|| KnownCommand {
                key: Arc::new(key),
                program: program.clone(),
                wanted: 0,
                started: Vec::new(),
                used_at: now,
                not_before: now,
                bad_starts: 0,
            });
        let held = (!known.started.is_empty()).then(|| known.started.remove(0));
        // A further copy helps only where jobs overlap.
        if index.is_some() && held.is_none() {
            known.wanted = known.wanted.max((known.wanted + 1).min(state.running + 1));
        }
        (known.used_at, known.program) = (now, program.clone());
        known.allow_start_at(if state.running == 0 {
            now + MAX_WAIT_FOR_JOB
        } else {
            known.not_before
        });
        let ticket = Ticket { pool: Arc::downgrade(pool), key: known.key.clone(), gained: None };
        state.commands.insert(0, known);
        state.commands.truncate(MAX_COMMANDS);
        state.running += 1;
        Some((ticket, held))
    }

    pub fn waiting(&self) -> usize {
        lock(&self.state)
            .iter()
            .flat_map(|state| &state.commands)
            .map(|known| known.started.len())
            .sum()
    }

    /// Returns when the sandbox is closed.
    pub fn keep_started(&self, pool: &Arc<Pool>) {
        loop {
            let mut guard = lock(&self.state);
            let Some(state) = guard.as_mut() else { return };
            let (discarded, next) = self.review(state);
            let wait = next
                .as_ref()
                .map_or(TICK, |(due, ..)| due.saturating_duration_since(Instant::now()));
            if discarded.is_empty() && !wait.is_zero() {
                drop(self.changed.wait_timeout(guard, wait.min(TICK)));
                continue;
            }
            drop(guard);
            discarded.into_iter().for_each(HeldTool::discard);
            let Some((_, key, program)) = next.filter(|_| wait.is_zero()) else { continue };
            let started = HeldTool::start(pool, &key, &program)
                .inspect_err(|error| tracing::warn!(%error, "cannot start a tool ahead"));
            let mut started = started.ok();
            self.update(&key, |known| match started.take() {
                Some(held) => known.started.push(held),
                None => known.judge(false),
            });
            started.into_iter().for_each(HeldTool::discard);
        }
    }

    /// Takes out the tools that have ended or lost their place, and says which to start next, and when.
    fn review(&self, state: &mut Schedule) -> (Vec<HeldTool>, Option<NextStart>) {
        let (mut discarded, mut next, mut room) = (Vec::new(), None::<NextStart>, self.most);
        let is_wanted = |known: &KnownCommand| {
            known.wanted > 0
                && known.used_at.elapsed() < IDLE
                && (known.bad_starts < MAX_BAD_STARTS || known.not_before <= Instant::now())
        };
        // Each command gets one copy before any gets a second.
        let mut spare = self
            .most
            .saturating_sub(state.commands.iter().filter(|known| is_wanted(known)).count());
        for known in &mut state.commands {
            for ended in Vec::from_iter(known.started.extract_if(.., |held| !held.is_waiting())) {
                if !ended.has_expired() {
                    known.judge(false);
                }
                discarded.push(ended);
            }
            let share = if is_wanted(known) && room > 0 { known.wanted.min(1 + spare) } else { 0 };
            (room, spare) = (room - share.min(1), spare - share.saturating_sub(1));
            discarded.extend(known.started.drain(share.min(known.started.len())..));
            let due = known.not_before.max(state.no_start_before);
            if known.started.len() < share
                && state.running < *self.cores
                && next.as_ref().is_none_or(|(first, ..)| due < *first)
            {
                next = Some((due, known.key.clone(), known.program.clone()));
            }
        }
        (discarded, next)
    }

    fn update(&self, key: &Arc<Key>, change: impl FnOnce(&mut KnownCommand)) {
        let mut state = lock(&self.state);
        state
            .iter_mut()
            .flat_map(|state| &mut state.commands)
            .find(|known| Arc::ptr_eq(&known.key, key))
            .map(change);
    }

    pub fn close(&self) {
        let state = lock(&self.state).take();
        self.changed.notify_one();
        state
            .into_iter()
            .flat_map(|state| state.commands)
            .flat_map(|known| known.started)
            .for_each(HeldTool::discard);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let (ahead, now) = (&pool.ahead, Instant::now());
        ahead.update(&self.key, |known| {
            self.gained.into_iter().for_each(|gained| known.judge(gained));
            known.allow_start_at(now + AFTER_JOB);
        });
        if let Some(state) = lock(&ahead.state).as_mut() {
            if state.running >= *ahead.cores {
                state.no_start_before = now + AFTER_LOAD;
            }
            state.running -= 1;
        }
        ahead.changed.notify_one();
    }
}
