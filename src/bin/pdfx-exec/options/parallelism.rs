//! How many jobs run at once.

use std::num::NonZeroUsize;

use pdfx_sandbox::task::cgroup::memory_limit;
use pdfx_sandbox::task::units::{Size, Unit};

#[derive(clap::Args)]
pub struct Parallelism {
    /// How many jobs run at once [default: the cores that this process may use, and no more than its memory limit holds]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Parallelism {
    /// Also makes room for that many jobs' descriptors.
    pub fn workers(&self) -> usize {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let hard = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
        // This heeds the CPU affinity, and the cgroups' CPU quotas.
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }

    /// By default, so few that each job can reach its `budget` before the container is out of memory.
    pub fn workers_within_memory(&self, budget: u64) -> usize {
        let workers = self.workers();
        let limit = memory_limit().filter(|_| self.jobs.is_none() && budget < u64::MAX);
        let Some(limit) = limit else { return workers };
        let fitting = (limit / budget.max(1)).clamp(1, workers as u64) as usize;
        if fitting < workers {
            let (limit, budget) = (Size::format(limit), Size::format(budget));
            crate::say(
                format_args!(
                    "running {fitting} at a time: memory is limited to {limit}, and each job may use {budget}"
                ),
                Some("lower --memory, or pass -j"),
            );
        }
        fitting
    }
}
