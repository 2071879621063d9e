//! How many jobs run at once.

use std::num::NonZeroUsize;

#[derive(clap::Args)]
pub struct Parallelism {
    /// How many jobs run at once [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Parallelism {
    /// Also makes room for that many jobs' descriptors.
    pub fn workers(&self) -> usize {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let hard = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}
