//! The plans of one policy. Once a plan is used again, its read-only root is built ahead, and each
//! job only copies that.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::Layout;
use super::backend::Backend;
use crate::error::Result;
use crate::lock;
use crate::planner::{Blueprint, Program, split_off_root};
use crate::protocol::{self, Channel, Plan, Request};

/// The host's files are read again after this long, so that new packages are picked up.
const LIFE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Plans {
    pub blueprint: Arc<Blueprint>,
    read_at: Instant,
    /// By program. `None` stands for all that need nothing beyond the view.
    roots: Mutex<Vec<(Option<Arc<Program>>, SharedRoot)>>,
}

#[derive(Debug)]
enum SharedRoot {
    UsedOnce,
    Requested(Plan, Channel),
    Ready(Plan, Arc<[OwnedFd; 3]>),
    /// Jobs build their own, and report what is wrong if that fails too.
    Unavailable,
}

impl Plans {
    pub fn new(blueprint: Blueprint) -> Arc<Self> {
        Arc::new(Self {
            blueprint: Arc::new(blueprint),
            read_at: Instant::now(),
            roots: Mutex::default(),
        })
    }

    pub fn are_fresh(&self) -> bool {
        self.read_at.elapsed() < LIFE
    }

    pub fn whole(&self, program: &Program, layout: Option<&dyn Layout>) -> Result<Plan> {
        let mut plan = self.blueprint.plan(program)?;
        layout.iter().try_for_each(|layout| layout.apply(&mut plan)).map(|()| plan)
    }

    /// If the root is ready, the rest of the plan and the root's namespaces. This never waits.
    pub fn prebuilt(
        &self,
        program: &Arc<Program>,
        backend: &Backend,
    ) -> Option<(Plan, Arc<[OwnedFd; 3]>)> {
        // A supervisor that has become the tool's user could not put init into root's cgroup.
        if !self.are_fresh() || (backend.cgroup.is_some() && self.blueprint.ids().is_another_user())
        {
            return None;
        }
        let key = Some(program).filter(|program| !self.blueprint.files.suits_any_sandbox(program));
        let mut roots = lock(&self.roots);
        let found = roots
            .iter_mut()
            .find(|(known, _)| known.as_ref().map(Arc::as_ptr) == key.map(Arc::as_ptr));
        let Some((_, root)) = found else {
            roots.push((key.cloned(), SharedRoot::UsedOnce));
            return None;
        };
        *root = match std::mem::replace(root, SharedRoot::Unavailable) {
            SharedRoot::UsedOnce => self.request(program, backend)?,
            SharedRoot::Requested(plan, channel) if protocol::is_ready(&channel, PollFlags::IN) => {
                SharedRoot::Ready(plan, Arc::new(channel.answer().ok()?))
            }
            unchanged => unchanged,
        };
        if let SharedRoot::Ready(plan, namespaces) = root {
            Some((plan.clone(), namespaces.clone()))
        } else {
            None
        }
    }

    fn request(&self, program: &Program, backend: &Backend) -> Option<SharedRoot> {
        let mut plan = self.blueprint.plan(program).ok()?;
        let request = Request::Prebuild(plan.ids, split_off_root(&mut plan.mounts)?);
        let channel = backend.launcher().ok()?.submit(request, &[backend.store.as_ref()?.folder()]);
        Some(SharedRoot::Requested(plan, channel.ok()?))
    }
}
