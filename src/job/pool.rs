//! Gives each job its resources, from the warm pool if it can: fresh sandboxes, built ahead of time
//! and used once.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};

use super::SandboxBuilder;
use super::ahead::Ahead;
use super::backend::Backend;
use super::connection::{Connection, Pipes};
use super::plans::Plans;
use crate::error::Result;
use crate::lock;
use crate::planner::Program;
use crate::policy::Policy;
use crate::workspace::{Listing, Workspace};

/// A warm sandbox is replaced after this long, so that a package upgrade is picked up.
const WARM_LIFE: Duration = Duration::from_secs(10);
/// A refill can slow the job that caused it. While half the pool is left, it waits for that job's end,
/// up to this long.
const MAX_WAIT_FOR_JOB: Duration = Duration::from_millis(250);
/// So that a refill does not compete with a job that is starting or returning.
const REFILL_DELAY: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// What a job has. Fields drop in this order: the backend's launcher goes last.
#[derive(Debug)]
pub struct Resources {
    pub warm: Option<WarmSandbox>,
    pub workspace: Workspace,
    pub plans: Arc<Plans>,
    /// The pool whose held tools suit this job, if any do.
    pub pool: Weak<Pool>,
    in_use: Option<InUse>,
    pub backend: Arc<Backend>,
}

/// Its drop lets the refill start.
#[derive(Debug)]
struct InUse(Weak<Pool>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|pool| pool.changed.notify_one());
    }
}

/// A confined sandbox that waits for the job's first command.
#[derive(Debug)]
pub struct WarmSandbox {
    pub connection: Connection,
    pub pipes: Pipes,
    pub expiry: Instant,
}

impl Resources {
    fn cold(plans: Arc<Plans>, backend: Arc<Backend>, policy: &Policy) -> Result<Self> {
        let workspace = backend.workspace(&plans.blueprint, policy.limits_in_force())?;
        Ok(Self { warm: None, workspace, plans, pool: Weak::new(), in_use: None, backend })
    }

    /// The warm sandbox, if it can still serve `program`. In any case, no later command gets it.
    pub fn take_warm(&mut self, program: &Program) -> Option<WarmSandbox> {
        let suits =
            !self.life_left().is_zero() && self.plans.blueprint.files.suits_any_sandbox(program);
        self.warm.take().filter(|warm| suits && warm.connection.is_waiting())
    }

    fn life_left(&self) -> Duration {
        self.warm
            .as_ref()
            .map_or(Duration::ZERO, |warm| warm.expiry.saturating_duration_since(Instant::now()))
    }
}

#[derive(Debug)]
pub struct Pool {
    pub options: SandboxBuilder,
    pub ahead: Ahead,
    backend: Mutex<Arc<Backend>>,
    /// Oldest first. `None` once the pool is closed.
    ready: Mutex<Option<VecDeque<Resources>>>,
    changed: Condvar,
}

impl Pool {
    pub fn new(options: SandboxBuilder) -> Result<Arc<Self>> {
        let backend = Mutex::new(Backend::start(&options)?);
        Ok(Arc::new(Self {
            ahead: Ahead::new(options.ahead),
            options,
            backend,
            ready: Mutex::new(Some(VecDeque::new())),
            changed: Condvar::new(),
        }))
    }

    fn backend(&self) -> Result<Arc<Backend>> {
        let mut backend = lock(&self.backend);
        if !backend.is_current() {
            *backend = Backend::start(&self.options)?;
        }
        Ok(backend.clone())
    }

    /// `policy` is the sandbox's, or tighter.
    pub fn take(self: &Arc<Self>, policy: &Policy) -> Result<Resources> {
        let backend = self.backend()?;
        if !std::ptr::eq(policy, &self.options.policy)
            && !policy.confines_like(&self.options.policy)
        {
            return Resources::cold(backend.plans_for(policy.clone())?, backend, policy);
        }
        let warm = lock(&self.ready).as_mut().and_then(VecDeque::pop_front);
        if 2 * self.len() < self.options.warm {
            self.changed.notify_one();
        }
        let mut resources = match warm.filter(|warm| Arc::ptr_eq(&warm.backend, &backend)) {
            Some(warm) => warm,
            None => Resources::cold(backend.plans()?, backend, policy)?,
        };
        resources.workspace.limits = policy.limits_in_force();
        resources.in_use = Some(InUse(Arc::downgrade(self)));
        if self.options.ahead > 0 {
            resources.pool = Arc::downgrade(self);
        }
        Ok(resources)
    }

    pub fn cold(&self) -> Result<Resources> {
        let backend = self.backend()?;
        Resources::cold(backend.plans()?, backend, &self.options.policy)
    }

    pub fn build_warm(&self) -> Result<Resources> {
        let mut resources = self.cold()?;
        let (mut connection, pipes) =
            Connection::launch(&resources, &Default::default(), None, None)?;
        connection.wait_until_ready()?;
        resources.warm =
            Some(WarmSandbox { connection, pipes, expiry: Instant::now() + WARM_LIFE });
        Ok(resources)
    }

    pub fn add(&self, warm: Resources) {
        if let Some(ready) = lock(&self.ready).as_mut() {
            ready.push_back(warm);
        }
    }

    /// Returns an unused warm sandbox to the front of the pool, without the placeholders for `inputs`.
    pub fn put_back(&self, mut warm: Resources, inputs: &Listing) {
        if warm.warm.is_some()
            && warm.workspace.release(inputs).is_ok()
            && let Some(ready) =
                lock(&self.ready).as_mut().filter(|ready| ready.len() < self.options.warm)
        {
            ready.push_front(warm);
        }
    }

    pub fn len(&self) -> usize {
        lock(&self.ready).as_ref().map_or(0, VecDeque::len)
    }

    /// Returns when the pool is closed.
    pub fn keep_full(&self) {
        loop {
            let mut guard = lock(&self.ready);
            let Some(ready) = guard.as_mut() else { return };
            let expired = ready.pop_front_if(|warm| warm.life_left().is_zero());
            if ready.len() >= self.options.warm {
                let life_left = ready.front().map_or(Duration::ZERO, Resources::life_left);
                drop(self.changed.wait_timeout(guard, life_left.min(MAX_WAIT_FOR_JOB)));
                self.rest(REFILL_DELAY);
                continue;
            }
            drop((guard, expired));
            match self.build_warm() {
                Ok(warm) => self.add(warm),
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

    pub fn close(&self) {
        let warm = lock(&self.ready).take();
        self.changed.notify_one();
        drop(warm);
        self.ahead.close();
    }
}
