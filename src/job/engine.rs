//! What a sandbox needs from the host, for as long as the caller's privileges stay the same.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::SandboxBuilder;
use crate::budget::cgroup;
use crate::error::{Context, ErrorKind, Result};
use crate::launcher::{Credentials, Launcher, Origin};
use crate::planner::Blueprint;
use crate::policy::Policy;
use crate::protocol::{Channel, During, Request, Step};
use crate::workspace::{Holder, Store, Workspace};
use crate::{host, lock};

/// The host's files are looked at again after this long, so that new packages are picked up.
const BLUEPRINT_LIFE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Engine {
    credentials: Credentials,
    origin: Origin,
    pub cgroup: Option<PathBuf>,
    blueprint: Mutex<(Instant, Arc<Blueprint>)>,
    /// Only a sandbox that makes no private folders can do without.
    store: Option<Arc<Store>>,
    launcher: Mutex<Arc<Launcher>>,
}

/// Holds the current engine.
#[derive(Debug)]
pub struct EngineSlot {
    pub options: SandboxBuilder,
    engine: Mutex<Arc<Engine>>,
}

impl EngineSlot {
    pub fn new(options: SandboxBuilder) -> Result<Self> {
        Ok(Self { engine: Mutex::new(Arc::new(Engine::start(&options)?)), options })
    }

    pub fn current(&self) -> Result<Arc<Engine>> {
        let mut engine = lock(&self.engine);
        if !engine.is_current() {
            *engine = Arc::new(Engine::start(&self.options)?);
        }
        Ok(engine.clone())
    }
}

impl Engine {
    fn start(options: &SandboxBuilder) -> Result<Self> {
        let policy = &options.policy;
        let store = match Store::open(&options.temp_dir) {
            Err(_) if policy.in_memory || policy.workspace.is_some() => None,
            opened => Some(Arc::new(
                opened
                    .cannot_at(ErrorKind::Workspace, "create workspaces in", &options.temp_dir)
                    .map_err(|error| {
                    error.with_hint("point TMPDIR at a writable folder, or use --in-memory")
                })?,
            )),
        };
        let blueprint = Blueprint::new(policy.clone(), store.as_deref().map(Store::path))?;
        let credentials = Credentials::current();
        Ok(Self {
            origin: options.origin.clone(),
            cgroup: cgroup::choose(policy)?,
            blueprint: Mutex::new((Instant::now(), Arc::new(blueprint))),
            store,
            launcher: Mutex::new(Arc::new(Launcher::start(&options.origin, &credentials)?)),
            credentials,
        })
    }

    fn is_current(&self) -> bool {
        self.credentials.are_still_held() && self.store.as_deref().is_none_or(Store::exists)
    }

    pub fn blueprint(&self) -> Result<Arc<Blueprint>> {
        let mut slot = lock(&self.blueprint);
        if slot.0.elapsed() > BLUEPRINT_LIFE {
            *slot = (Instant::now(), self.blueprint_for(slot.1.policy.clone())?);
        }
        Ok(slot.1.clone())
    }

    pub fn blueprint_for(&self, policy: Policy) -> Result<Arc<Blueprint>> {
        Blueprint::new(policy, self.store.as_deref().map(Store::path)).map(Arc::new)
    }

    /// A live launcher: a new one if the last has died.
    pub fn launcher(&self) -> Result<Arc<Launcher>> {
        let mut launcher = lock(&self.launcher);
        if !launcher.is_alive() {
            *launcher = Arc::new(Launcher::start(&self.origin, &self.credentials)?);
        }
        Ok(launcher.clone())
    }

    pub fn workspace(&self, blueprint: &Blueprint) -> Result<Workspace> {
        let (owner, limits) = (blueprint.ids().other_user(), blueprint.limits);
        match (&blueprint.policy.workspace, &self.store) {
            (Some(folder), _) => Workspace::kept(folder, owner, limits),
            (None, Some(store)) if !blueprint.policy.in_memory => {
                Workspace::private(store, owner, limits)
            }
            (None, _) => {
                let launcher = self.launcher()?;
                let hold = || {
                    let (ours, theirs) = Channel::pair().during(Step::Supervise)?;
                    launcher
                        .submit(Request::Hold(blueprint.ids()), vec![theirs.into()])
                        .during(Step::Supervise)?;
                    Holder::connect(ours)
                };
                let (holder, folder) = hold().map_err(|failure| host::diagnose(&failure))?;
                Workspace::in_memory(holder, folder, owner, limits)
            }
        }
    }
}
