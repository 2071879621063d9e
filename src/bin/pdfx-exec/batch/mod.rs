//! `batch`: one sandbox for each file, in parallel.
//!
//! One thread finds the inputs (`source`) and decides what becomes of each (`feed`). The workers run
//! them (`work`), put their outputs in place (`draft`) and record them (`journal`).

mod claims;
mod digest;
mod draft;
mod feed;
mod history;
mod journal;
mod list;
mod plan;
mod shard;
mod source;
mod tally;
mod template;
mod work;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use pdfx_sandbox::task::{Context, Done, Executor};
use pdfx_sandbox::{ErrorKind, Result};

use self::feed::Feed;
use self::journal::Journal;
use self::plan::Plan;
use self::shard::Shard;
use self::source::Source;
use self::tally::Tally;
use self::work::Workers;
use crate::interrupt;
use crate::options::{ConnectArgs, FileArgs, Parallelism, PolicyArgs};

const SOME_FAILED: u8 = 1;
/// How many inputs wait for a worker.
const LOOK_AHEAD: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The files; a folder stands for the files directly in it
    #[arg(long, required_unless_present = "from", num_args = 1.., value_name = "PATH")]
    each: Vec<PathBuf>,
    /// Read more such paths from a file, one to a line, or from stdin with -
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The paths of --from end with NUL, as `find -print0` writes them
    #[arg(short = '0', long, requires = "from")]
    null: bool,
    /// Walk folders, and mirror each input's folder under --output-dir
    #[arg(short, long)]
    recursive: bool,
    /// In folders, follow all links [default: only those to files in the same tree]
    #[arg(long)]
    follow_links: bool,
    /// Skip what --report records as done and unchanged, and append to it
    #[arg(long, requires = "report")]
    resume: bool,
    /// With --resume, also run the files on which the tool failed
    #[arg(long, requires = "resume")]
    retry_failed: bool,
    /// Take share I of N, counted from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// An exit status of the tool that counts as success, as 0 does
    #[arg(long, value_name = "N", value_delimiter = ',')]
    ok_status: Vec<u8>,
    /// The program and its arguments. {} is the file's path under /work, and {stem} its name without the extension
    #[arg(required = true, last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    parallelism: Parallelism,
    #[command(flatten)]
    connect: ConnectArgs,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn main(args: &Args) -> Result<u8> {
    let tally = Arc::new(Tally::new());
    let journal =
        args.files.report.as_deref().map(|path| Journal::open(path, args.resume)).transpose()?;
    let (plan, feed, executor, workers) = match prepare(args, journal.as_ref(), &tally) {
        Ok(prepared) => prepared,
        Err(error) => {
            let done = Done::from(error);
            crate::report::tell(&done);
            journal.iter().filter(|_| !args.resume).try_for_each(|to| to.append(&done.report()))?;
            return Ok(done.exit_status());
        }
    };

    let (sender, receiver) = mpsc::sync_channel(LOOK_AHEAD);
    // It is not joined after a signal: it may be waiting for a list that never ends.
    let feeder = std::thread::Builder::new()
        .spawn(move || feed.send_all(&sender))
        .cannot(ErrorKind::Setup, "start a thread")?;
    let crew = Workers::new(&plan, &executor, journal.as_ref(), &tally, receiver);
    let worked = crate::in_parallel(workers, || crew.work());
    let status = tally.summarize();
    worked?;
    if let Some(status) = interrupt::status() {
        return Ok(status);
    }
    feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    Ok(status)
}

fn prepare(
    args: &Args,
    journal: Option<&Journal>,
    tally: &Arc<Tally>,
) -> Result<(Arc<Plan>, Feed, Executor, usize)> {
    let policy = args.policy.policy()?;
    let (client, status) = args.connect.reach(&args.policy)?.unzip();
    let servers_policy = status.unwrap_or_default().policy_digest;
    let plan = Arc::new(Plan::new(args, &format!("{policy:?}{servers_policy}"))?);
    let source = Source::new(args, !plan.outputs.is_empty())?;
    let mut feed = Feed::new(plan.clone(), source, tally.clone());
    let shared = plan.shared.iter().map(|input| &input.path);
    feed.keep_from_being_replaced(shared.chain(&args.from).chain(&args.files.report));
    if let Some(journal) = journal.filter(|_| args.resume) {
        feed.resume_from(journal, args.retry_failed)?;
    }
    let jobs = feed.rehearse()?;
    interrupt::block(interrupt::PATIENCE)?;
    interrupt::listen()?;
    let (executor, workers) = match client {
        // Its jobs use the server's memory.
        Some(client) => (Executor::Server(client), args.parallelism.workers()),
        None => (
            Executor::Local(args.policy.builder_for_many()?.build()?),
            args.parallelism.workers_within_memory(policy.memory),
        ),
    };
    tally.show_progress(jobs);
    Ok((plan, feed, executor, workers.min(jobs.unwrap_or(usize::MAX))))
}
