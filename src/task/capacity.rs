//! Fits a server's jobs into its descriptors. With none left, it could not even remove a workspace.

use rustix::process::{Resource, getrlimit};

/// The launcher, the store, the standard streams, and a sandbox that the pool is building.
const FIXED: usize = 32;
/// A job's pipes, channels and relays, or the walk that removes its folder, and its client's files.
const PER_JOB: usize = 48;
/// A warm sandbox, or a tool that is started ahead.
const PER_WARM: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    pub jobs: usize,
    pub warm: usize,
    pub ahead: usize,
    /// The descriptors that are left for clients whose jobs are not running.
    pub spare: usize,
}

impl Capacity {
    /// As many of `jobs`, `warm` and `ahead` as this process's limit allows, and at least one job.
    pub fn fit(jobs: usize, warm: usize, ahead: usize) -> Self {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        let free = limit.unwrap_or(usize::MAX).saturating_sub(FIXED);
        let share = free - free / 4;
        let jobs = jobs.min(share / PER_JOB).max(1);
        let spare_sandboxes = share.saturating_sub(jobs * PER_JOB) / PER_WARM;
        let warm = warm.min(spare_sandboxes);
        let ahead = ahead.min(spare_sandboxes - warm);
        Self {
            jobs,
            warm,
            ahead,
            spare: free.saturating_sub(jobs * PER_JOB + (warm + ahead) * PER_WARM),
        }
    }
}
