//! The long-lived handle that makes jobs.

use std::sync::Arc;

use super::engine::EngineSlot;
use super::pool::{Kit, Pool};
use super::queue::{Permit, Queue};
use super::{Job, SandboxBuilder};
use crate::error::{Error, ErrorKind, Result};
use crate::launcher::Origin;
use crate::policy::{Defaults, Policy, View};

/// Runs tools under one policy. Build it once and share it: clones are cheap, and any thread may
/// make jobs. The [crate's example](crate) shows a whole job.
#[derive(Debug, Clone)]
pub struct Sandbox(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    pool: Option<Pool>,
    engines: Arc<EngineSlot>,
    queue: Arc<Queue>,
}

impl Sandbox {
    /// Starts from the default options.
    pub fn builder() -> SandboxBuilder {
        SandboxBuilder::default()
    }

    pub(super) fn start(options: SandboxBuilder) -> Result<Self> {
        if options.max_jobs == 0 {
            return Err(Error::new(ErrorKind::InvalidPolicy, "max_jobs must be above 0"));
        }
        let queue = Queue::new(options.max_jobs);
        let engines = Arc::new(EngineSlot::new(options)?);
        let options = &engines.options;
        let mut pool = None;
        // A process that runs one job as its own launcher finds out by running it.
        if !matches!(options.origin, Origin::ThisProcess) {
            let trial = Kit::warm(engines.current()?)?;
            if options.warm > 0
                && options.policy.workspace.is_none()
                && options.policy.view == View::System
            {
                pool = Some(Pool::start(engines.clone(), trial)?);
            }
        }
        Ok(Self(Arc::new(Inner { pool, engines, queue })))
    }

    /// The policy in force, with its paths made absolute.
    pub fn policy(&self) -> &Policy {
        &self.0.engines.options.policy
    }

    /// How many warm sandboxes are ready right now.
    pub fn warm_ready(&self) -> usize {
        self.0.pool.as_ref().map_or(0, Pool::len)
    }

    /// Makes a job with a workspace of its own. It waits while
    /// [`max_jobs`](SandboxBuilder::max_jobs) others exist.
    pub fn job(&self) -> Result<Job> {
        self.admit(pollster::block_on(self.permit()), None)
    }

    /// As [`job`](Self::job), under a policy that may be tighter than the sandbox's but not looser.
    /// Such a job starts cold.
    pub fn job_with(&self, policy: &Policy) -> Result<Job> {
        self.admit(pollster::block_on(self.permit()), Some(policy))
    }

    pub(crate) async fn permit(&self) -> Permit {
        self.0.queue.enter().await
    }

    /// Fails if `policy` allows something that the sandbox's does not.
    #[doc(hidden)]
    pub fn check_tighter(&self, policy: &Policy) -> Result<()> {
        policy.clone().under(self.policy(), Defaults::Refuse).map(drop)
    }

    pub(crate) fn admit(&self, permit: Permit, policy: Option<&Policy>) -> Result<Job> {
        let engine = self.0.engines.current()?;
        let kit = match policy.filter(|policy| *policy != self.policy()) {
            Some(policy) => {
                self.check_tighter(policy)?;
                Kit::cold(engine.clone(), engine.blueprint_for(policy.clone())?)?
            }
            None => match self.0.pool.as_ref().and_then(|pool| pool.take(&engine)) {
                Some(kit) => kit,
                None => Kit::cold(engine.clone(), engine.blueprint()?)?,
            },
        };
        Ok(Job::new(kit, permit))
    }
}
