//! The cgroup that a server finds itself in: room there for its jobs' groups, and for their memory.

use std::path::Path;
use std::{fs, io};

use pdfx_sandbox::task::{Capacity, cgroup};

use crate::options::Parallelism;
use crate::say;

/// A cgroup can limit its subgroups only while it holds no process itself. So a server that is
/// alone in a writable group moves to a subgroup, and the sandbox puts jobs beside that.
pub fn make_room_for_job_groups() {
    let Some(own) = cgroup::divisible() else { return };
    if let Err(error) = move_down_if_alone(&own) {
        say(format_args!("cannot make a cgroup for the server in {own:?}: {error}"), None);
    }
}

fn move_down_if_alone(own: &Path) -> io::Result<()> {
    let (this, parent) = (std::process::id(), std::os::unix::process::parent_id());
    // A container's small init, as of `docker run --init`, moves with the server.
    let is_ours = |id: &str| id == this.to_string() || (id == "1" && parent == 1);
    let members = fs::read_to_string(own.join("cgroup.procs"))?;
    if !members.lines().all(is_ours) {
        return Ok(());
    }
    let group = own.join(cgroup::SERVER_GROUP);
    fs::create_dir_all(&group)?;
    members.lines().try_for_each(|id| fs::write(group.join("cgroup.procs"), id))
}

/// By default, runs only as many jobs as can all reach their `budget`. A given `-j` gets a warning.
pub fn fit_memory(capacity: Capacity, parallelism: &Parallelism, budget: u64) -> Capacity {
    let jobs = capacity.jobs.min(parallelism.workers_within_memory(budget));
    if let Some(shortfall) = cgroup::memory_shortfall(jobs, budget) {
        say(shortfall, Some(cgroup::SHORTFALL_HINT));
    }
    Capacity { jobs, ..capacity }
}
