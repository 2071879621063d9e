//! `serve`: warm jobs for any language, from a Unix socket or from JSON Lines on stdin.

mod backlog;
mod enclosure;
mod lines;
mod request;
mod socket;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use pdfx_sandbox::Result;
use pdfx_sandbox::task::server::{LogLine, Programs, Server};
use pdfx_sandbox::task::units::{Time, Unit};
use pdfx_sandbox::task::{Capacity, json_line};

use crate::options::{Parallelism, PolicyArgs};
use crate::{interrupt, say, usage};
use socket::Listener;

/// More warm sandboxes than this would mostly expire unused.
const USUAL_MOST_WARM: usize = 8;
const USUAL_QUEUE: usize = 256;
/// Within the 30 seconds that Kubernetes gives.
const USUAL_GRACE: Duration = Duration::from_secs(25);
/// After the grace period, for removing workspaces. What is left then is stuck on a client's file.
const CLEAN_UP: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Serve clients on this Unix socket [default: one from systemd, else JSON Lines on stdin]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Who may connect, in octal [default: 660]
    #[arg(long, value_name = "MODE", requires = "socket", value_parser = socket::parse_mode)]
    socket_mode: Option<u32>,
    #[command(flatten)]
    parallelism: Parallelism,
    /// How many sandboxes are kept ready [default: as many as jobs, up to 8]
    #[arg(long, value_name = "N")]
    warm: Option<usize>,
    /// How many tools are kept started, for commands that come again
    #[arg(long, value_name = "N", default_value_t = 0)]
    ahead: usize,
    /// Run only this program, and others named so
    #[arg(long, value_name = "NAME")]
    allow_program: Vec<OsString>,
    /// On a socket: how many jobs may wait before clients get `busy` [default: 256]
    #[arg(long, value_name = "N")]
    queue: Option<usize>,
    /// On a socket: how long running jobs get to finish after SIGTERM [default: 25s]
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    grace: Option<Duration>,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn main(args: &Args) -> Result<u8> {
    let grace = args.grace.unwrap_or(USUAL_GRACE);
    interrupt::block(grace.saturating_add(CLEAN_UP))?;
    let listener = Listener::open(args.socket.as_deref(), args.socket_mode)?;
    if listener.is_none() && (args.queue.is_some() || args.grace.is_some()) {
        return Err(usage("--queue and --grace are for a server on a socket")
            .with_hint("pass --socket PATH"));
    }
    let jobs = args.parallelism.workers();
    let capacity = Capacity::fit(jobs, args.warm.unwrap_or(jobs.min(USUAL_MOST_WARM)), args.ahead);
    if capacity.jobs < jobs {
        let message = format!(
            "the limit on open files has room for {} of {jobs} jobs at a time",
            capacity.jobs
        );
        say(message, Some("raise it with `ulimit -n`, or LimitNOFILE= in a unit"));
    }
    enclosure::make_room_for_job_groups();
    let sandbox =
        args.policy.builder_for_many()?.warm(capacity.warm).ahead(capacity.ahead).build()?;
    let capacity = enclosure::fit_memory(capacity, &args.parallelism, sandbox.policy().memory);
    let programs = Programs(args.allow_program.clone());
    interrupt::listen()?;
    let Some(listener) = listener else {
        return lines::serve(&sandbox, &programs, capacity.jobs);
    };
    let server = Server::new(sandbox, programs, capacity, args.queue.unwrap_or(USUAL_QUEUE), log)?;
    server.serve(listener, &interrupt::ALL, grace).map(|()| 0)
}

fn log(line: &LogLine<'_>) {
    // With nowhere to log, jobs still run.
    let _ = std::io::stderr().write_all(&json_line(line));
}
