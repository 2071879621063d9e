//! The plans of one policy. Once a plan is used again, its read-only root is built ahead, and each
//! job only copies that.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::Layout;
use super::backend::Backend;
use crate::error::Result;
use crate::lock;
use crate::planner::{Blueprint, Program, split_off_root};
use crate::protocol::{self, Channel, Mount, Plan, Request};

/// The host's files are read again after this long, so that new packages are picked up.
const LIFE: Duration = Duration::from_secs(1);
/// Bounds what a server's clients can have built in that time.
const MAX_ROOTS: usize = 16;

#[derive(Debug)]
pub struct Plans {
    pub blueprint: Arc<Blueprint>,
    read_at: Instant,
    /// The plan of every command that needs nothing beyond the view.
    usual: OnceLock<Option<Split>>,
    roots: Mutex<Vec<(Arc<[Mount]>, SharedRoot)>>,
}

/// A plan's read-only root, and the rest of it.
type Split = (Arc<[Mount]>, Plan);

#[derive(Debug)]
enum SharedRoot {
    UsedOnce,
    Requested(Channel),
    Ready(Arc<[OwnedFd; 3]>),
    /// Jobs build their own, and report what is wrong if that fails too.
    Unavailable,
}

impl Plans {
    pub fn new(blueprint: Blueprint) -> Arc<Self> {
        Arc::new(Self {
            blueprint: Arc::new(blueprint),
            read_at: Instant::now(),
            usual: OnceLock::new(),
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
        program: &Program,
        layout: Option<&dyn Layout>,
        backend: &Backend,
    ) -> Option<(Plan, Arc<[OwnedFd; 3]>)> {
        // A supervisor that has become the tool's user could not put init into root's cgroup.
        if !self.are_fresh()
            || backend.runs_one_job()
            || (backend.cgroup.is_some() && self.blueprint.ids().is_another_user())
        {
            return None;
        }
        let split = || {
            let mut plan = self.whole(program, layout).ok()?;
            Some((split_off_root(&mut plan.mounts)?.into(), plan))
        };
        let is_usual = layout.is_none() && self.blueprint.files.suits_any_sandbox(program);
        let (mounts, plan) =
            if is_usual { self.usual.get_or_init(split).clone() } else { split() }?;
        let mut roots = lock(&self.roots);
        let is_same = |known: &Arc<[Mount]>| Arc::ptr_eq(known, &mounts) || *known == mounts;
        let Some((_, root)) = roots.iter_mut().find(|(known, _)| is_same(known)) else {
            if is_usual || roots.len() < MAX_ROOTS {
                roots.push((mounts, SharedRoot::UsedOnce));
            }
            return None;
        };
        *root = match std::mem::replace(root, SharedRoot::Unavailable) {
            SharedRoot::UsedOnce => {
                let (request, store) =
                    (Request::Prebuild(plan.ids, mounts.to_vec()), backend.store.as_ref()?);
                SharedRoot::Requested(
                    backend.launcher().ok()?.submit(&request, &[store.folder()]).ok()?,
                )
            }
            SharedRoot::Requested(channel) if protocol::is_ready(&channel, PollFlags::IN) => {
                SharedRoot::Ready(Arc::new(channel.answer().ok()?))
            }
            unchanged => unchanged,
        };
        if let SharedRoot::Ready(namespaces) = root {
            Some((plan, namespaces.clone()))
        } else {
            None
        }
    }
}
