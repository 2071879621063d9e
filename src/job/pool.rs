//! The warm pool: fresh sandboxes, built ahead of time and used once.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::cell::Cell;
use super::engine::{Engine, EngineSlot};
use crate::error::{Context, ErrorKind, Result};
use crate::lock;
use crate::planner::{Blueprint, Filter, Program};
use crate::workspace::Workspace;

/// A parked sandbox is replaced after this long, so that a package upgrade is picked up.
const PARKED_LIFE: Duration = Duration::from_secs(10);
/// A refill that starts with the job would slow that job's own start.
const HEAD_START: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// What a job starts with. Fields drop in this order: the engine's launcher goes last.
#[derive(Debug)]
pub struct Kit {
    pub parked: Option<Parked>,
    pub workspace: Workspace,
    pub blueprint: Arc<Blueprint>,
    pub engine: Arc<Engine>,
}

/// A sandbox that waits for the job's first command.
#[derive(Debug)]
pub enum Parked {
    /// From the pool: it is confined, and expires.
    Warm(Cell, Instant),
    /// Launched for this program, and perhaps still being built.
    Early(Cell, Arc<Program>),
}

impl Kit {
    pub fn cold(engine: Arc<Engine>, blueprint: Arc<Blueprint>) -> Result<Self> {
        Ok(Self { parked: None, workspace: engine.workspace(&blueprint)?, blueprint, engine })
    }

    pub fn warm(engine: Arc<Engine>) -> Result<Self> {
        let mut kit = Self::cold(engine.clone(), engine.blueprint()?)?;
        let cell = kit.launch(None)?.furnish(&kit.blueprint, &Program::default())?;
        kit.parked = Some(Parked::Warm(cell.confined()?, Instant::now() + PARKED_LIFE));
        Ok(kit)
    }

    pub fn launch(&self, traced: Option<Filter>) -> Result<Cell> {
        Cell::launch(&self.engine, &self.blueprint, &self.workspace, traced)
    }

    fn life_left(&self) -> Duration {
        match &self.parked {
            Some(Parked::Warm(_, expiry)) => expiry.saturating_duration_since(Instant::now()),
            _ => Duration::ZERO,
        }
    }
}

#[derive(Debug)]
pub struct Pool {
    shared: Arc<Shared>,
    keeper: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    /// Oldest first. `None` once the pool is closed.
    ready: Mutex<Option<VecDeque<Kit>>>,
    changed: Condvar,
}

impl Pool {
    pub fn start(engines: Arc<EngineSlot>, first: Kit) -> Result<Self> {
        let shared =
            Arc::new(Shared { ready: Mutex::new(Some([first].into())), changed: Condvar::new() });
        let keepers = shared.clone();
        let keeper = thread::Builder::new()
            .name("pdfx-pool".into())
            .spawn(move || keepers.keep_full(&engines));
        Ok(Self {
            shared,
            keeper: Some(keeper.cannot(ErrorKind::Launcher, "start the warm pool's thread")?),
        })
    }

    /// A kit of the current engine, if one is ready.
    pub fn take(&self, engine: &Arc<Engine>) -> Option<Kit> {
        let kit = lock(&self.shared.ready).as_mut()?.pop_front();
        self.shared.changed.notify_one();
        kit.filter(|kit| Arc::ptr_eq(&kit.engine, engine))
    }

    pub fn len(&self) -> usize {
        lock(&self.shared.ready).as_ref().map_or(0, VecDeque::len)
    }
}

impl Shared {
    fn keep_full(&self, engines: &EngineSlot) {
        loop {
            let mut guard = lock(&self.ready);
            let Some(ready) = guard.as_mut() else { return };
            let expired = ready.pop_front_if(|kit| kit.life_left().is_zero());
            if ready.len() >= engines.options.warm {
                let life_left = ready.front().map_or(Duration::ZERO, Kit::life_left);
                drop(self.changed.wait_timeout(guard, life_left));
                self.rest(HEAD_START);
                continue;
            }
            drop((guard, expired));
            match engines.current().and_then(Kit::warm) {
                Ok(kit) => {
                    if let Some(ready) = lock(&self.ready).as_mut() {
                        ready.push_back(kit);
                    }
                }
                // Jobs take the cold path meanwhile, and get the error there.
                Err(error) => {
                    tracing::warn!(%error, "cannot refill the warm pool");
                    self.rest(RETRY_PAUSE);
                }
            }
        }
    }

    /// Ends early if the pool is closed.
    fn rest(&self, pause: Duration) {
        drop(self.changed.wait_timeout_while(lock(&self.ready), pause, |ready| ready.is_some()));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let parked = lock(&self.shared.ready).take();
        self.shared.changed.notify_one();
        drop(parked);
        self.keeper.take().map(JoinHandle::join);
    }
}
