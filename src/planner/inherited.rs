//! The caller's hard limits, which its jobs inherit and cannot raise.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::rlimits::PROCESS_SLACK;
use crate::policy::{Policy, USUAL_OPEN_FILES};
use crate::protocol::{Limit, Limits};

fn hard(resource: Resource) -> Option<u64> {
    getrlimit(resource).maximum
}

// The largest budgets that still end a job before the kernel does, so that a crossing can be seen.

fn most_file_size() -> Option<u64> {
    hard(Resource::Fsize).map(|bytes| bytes.saturating_sub(1))
}

fn most_processes() -> Option<u64> {
    hard(Resource::Nproc).map(|count| (count - PROCESS_SLACK.min(count / 8)).max(1))
}

fn most_cpu_time() -> Option<Duration> {
    hard(Resource::Cpu)
        .map(|seconds| Duration::from_secs(seconds.max(1)) - Duration::from_millis(250))
}

impl Policy {
    /// A lower hard limit that the caller inherited is what really binds, so it becomes the budget.
    pub(crate) fn limits_in_force(&self) -> Limits {
        fn lower<T: Ord + Copy>(budget: &mut T, most: Option<T>) {
            *budget = most.map_or(*budget, |most| most.min(*budget));
        }
        let mut limits = self.limits();
        lower(&mut limits.file_size, most_file_size());
        lower(&mut limits.processes, most_processes());
        lower(&mut limits.cpu_time, most_cpu_time());
        lower(&mut limits.open_files, hard(Resource::Nofile));
        limits
    }
}

/// For a job that went over `limit`: says so if no option of ours would raise it.
pub fn lowered(limit: Limit, limits: &Limits) -> Option<String> {
    let letter = match limit {
        Limit::FileSize if most_file_size() == Some(limits.file_size) => 'f',
        Limit::Processes if most_processes() == Some(limits.processes) => 'u',
        Limit::CpuTime if most_cpu_time() == Some(limits.cpu_time) => 't',
        _ => return None,
    };
    Some(format!(
        "this limit was lowered by the one that the caller inherited: raise `ulimit -H{letter}` too"
    ))
}

/// For a tool that failed: the inherited limits that the kernel holds it to without telling us.
pub fn in_force(limits: &Limits) -> Option<String> {
    let is_below = |resource, budget| hard(resource).is_some_and(|most| most < budget);
    let binding = [
        (is_below(Resource::Nofile, USUAL_OPEN_FILES), "open files (`ulimit -Hn`)"),
        (most_processes() == Some(limits.processes), "processes (`ulimit -Hu`)"),
        (most_cpu_time() == Some(limits.cpu_time), "CPU time (`ulimit -Ht`)"),
        (is_below(Resource::As, limits.memory), "address space (`ulimit -Hv`)"),
        (is_below(Resource::Data, limits.memory), "data size (`ulimit -Hd`)"),
    ];
    let names = Vec::from_iter(binding.iter().filter(|(binds, _)| *binds).map(|(_, name)| *name));
    (!names.is_empty())
        .then(|| format!("the job inherited the caller's lower limit on {}", names.join(" and ")))
}
