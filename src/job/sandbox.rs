//! The long-lived handle that makes jobs.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::pool::Pool;
use super::queue::{Permit, Queue};
use super::{Job, SandboxBuilder};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::{Defaults, Policy, View};
use crate::supervisor::launcher::Origin;

/// Runs tools under one policy. Build it once and share it: clones are cheap, and any thread may
/// make jobs. The [crate's example](crate) shows a whole job.
#[derive(Debug, Clone)]
pub struct Sandbox(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    pool: Arc<Pool>,
    threads: Vec<JoinHandle<()>>,
    queue: Arc<Queue>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.pool.close();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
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
        let pool = Pool::new(options)?;
        let mut inner = Inner { pool: pool.clone(), threads: Vec::new(), queue };
        let mut spawn = |name: &str, work: fn(&Arc<Pool>)| {
            let pool = pool.clone();
            let thread = thread::Builder::new().name(name.into()).spawn(move || work(&pool));
            thread
                .cannot(ErrorKind::Launcher, "start a thread")
                .map(|thread| inner.threads.push(thread))
        };
        let SandboxBuilder { origin, policy, warm, ahead, .. } = &pool.options;
        // A process that runs one job as its own launcher finds out by running it.
        if !matches!(origin, Origin::ThisProcess(_)) {
            let trial = pool.build_warm()?;
            if *warm > 0 && policy.workspace.is_none() && policy.view == View::System {
                pool.add(trial);
                spawn("pdfx-pool", |pool| pool.keep_full())?;
            }
            if *ahead > 0 {
                spawn("pdfx-ahead", |pool| pool.ahead.keep_started(pool))?;
            }
        }
        Ok(Self(Arc::new(inner)))
    }

    /// The policy in force, with its paths made absolute.
    pub fn policy(&self) -> &Policy {
        &self.0.pool.options.policy
    }

    /// How many warm sandboxes are ready right now.
    pub fn warm_ready(&self) -> usize {
        self.0.pool.len()
    }

    /// How many tools are started ahead right now.
    pub fn ahead_ready(&self) -> usize {
        self.0.pool.ahead.waiting()
    }

    /// Makes a job with a workspace of its own. It waits while
    /// [`max_jobs`](SandboxBuilder::max_jobs) others exist.
    pub fn job(&self) -> Result<Job> {
        self.admit(pollster::block_on(self.permit()), None)
    }

    /// As [`job`](Self::job), under a policy that may be tighter than the sandbox's but not looser.
    ///
    /// A key that has its default value takes the sandbox's value if that is tighter, and `hide`
    /// adds to the sandbox's list. The job can start warm if only its limits differ.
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
        let tighter = policy.cloned().map(|mut policy| {
            policy.anchor(None);
            policy.under(self.policy(), Defaults::Inherit)
        });
        let resources = self.0.pool.take(tighter.transpose()?.as_ref().unwrap_or(self.policy()))?;
        Ok(Job::new(resources, permit))
    }
}
