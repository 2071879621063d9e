//! What a sandbox needs from the host, for as long as the caller's privileges stay the same.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::SandboxBuilder;
use super::plans::Plans;
use crate::error::{Context, ErrorKind, Result};
use crate::planner::{Blueprint, cgroup};
use crate::policy::{Limits, Policy};
use crate::protocol::{During, Request, Step};
use crate::supervisor::launcher::{Credentials, Launcher, Origin};
use crate::workspace::{Store, TmpfsHolder, Workspace};
use crate::{host, lock};

#[derive(Debug)]
pub struct Backend {
    credentials: Credentials,
    origin: Origin,
    pub cgroup: Option<PathBuf>,
    plans: Mutex<Arc<Plans>>,
    /// Only a sandbox that makes no private folders can do without.
    pub store: Option<Arc<Store>>,
    launcher: Mutex<Arc<Launcher>>,
}

impl Backend {
    pub fn start(options: &SandboxBuilder) -> Result<Arc<Self>> {
        let (policy, credentials) = (&options.policy, Credentials::current());
        // First, as the store may start a thread.
        let launcher = match &options.origin {
            Origin::ThisProcess(supervisors) => Launcher::of_this_process(*supervisors)
                .during(Step::Supervise)
                .map_err(|failure| host::diagnose(&failure))?,
            origin => Launcher::start(origin, &credentials)?,
        };
        let opened = Store::open(&options.temp_dir).cannot_at(
            ErrorKind::Workspace,
            "create workspaces in",
            &options.temp_dir,
        );
        let store = match opened {
            Ok(store) => Some(Arc::new(store)),
            Err(_) if policy.in_memory || policy.workspace.is_some() => None,
            Err(error) => {
                return Err(
                    error.with_hint("point TMPDIR at a writable folder, or use --in-memory")
                );
            }
        };
        let plans = Plans::new(Blueprint::new(policy.clone(), store.as_deref().map(Store::path))?);
        Ok(Arc::new(Self {
            origin: options.origin.clone(),
            cgroup: cgroup::choose(policy)?,
            plans: Mutex::new(plans),
            store,
            launcher: Mutex::new(Arc::new(launcher)),
            credentials,
        }))
    }

    pub fn is_current(&self) -> bool {
        self.credentials.are_still_held() && self.store.as_deref().is_none_or(Store::exists)
    }

    pub fn runs_one_job(&self) -> bool {
        matches!(self.origin, Origin::ThisProcess(_))
    }

    /// The plans for the sandbox's own policy.
    pub fn plans(&self) -> Result<Arc<Plans>> {
        let mut plans = lock(&self.plans);
        if !plans.are_fresh() {
            *plans = self.plans_for(plans.blueprint.policy.clone())?;
        }
        Ok(plans.clone())
    }

    pub fn plans_for(&self, policy: Policy) -> Result<Arc<Plans>> {
        Blueprint::new(policy, self.store.as_deref().map(Store::path)).map(Plans::new)
    }

    /// A live launcher: a new one if the last has died.
    pub fn launcher(&self) -> Result<Arc<Launcher>> {
        let mut launcher = lock(&self.launcher);
        if !launcher.is_alive() {
            *launcher = Arc::new(Launcher::start(&self.origin, &self.credentials)?);
        }
        Ok(launcher.clone())
    }

    pub fn workspace(&self, blueprint: &Blueprint, limits: Limits) -> Result<Workspace> {
        let owner = blueprint.ids().other_user();
        match (&blueprint.policy.workspace, &self.store) {
            (Some(folder), _) => Workspace::kept(folder, owner, limits),
            (None, Some(store)) if !blueprint.policy.in_memory => {
                Workspace::private(store, owner, limits)
            }
            (None, _) => {
                let asked = self.launcher()?.submit(&Request::Hold(blueprint.ids()), &[]);
                let held = asked.during(Step::Supervise).and_then(TmpfsHolder::connect);
                let (holder, folder) = held.map_err(|failure| host::diagnose(&failure))?;
                Workspace::in_memory(holder, folder, owner, limits)
            }
        }
    }
}
