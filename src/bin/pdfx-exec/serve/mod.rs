//! `serve`: a co-process that gives any language the warm path.

mod request;

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use pdfx_sandbox::internal::Context;
use pdfx_sandbox::task::{Done, Input, Report, Task, base64_unless_text, json_line};
use pdfx_sandbox::{ErrorKind, Replace, Result, Sandbox, Stdio, Wanted};
use serde::Serialize;
use serde_json::Value;

use crate::options::{Parallelism, PolicyArgs};
use crate::{interrupt, usage};
use request::{MAX_LINE_BYTES, Request};

/// Reading stops while this many requests wait for a worker.
const MAX_WAITING: usize = 10_000;
/// More parked sandboxes than this would mostly expire unused.
const USUAL_MOST_WARM: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    parallelism: Parallelism,
    /// How many sandboxes are kept ready [default: as many as jobs, up to 8]
    #[arg(long, value_name = "N")]
    warm: Option<usize>,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Serialize)]
struct Reply<'a> {
    id: Value,
    #[serde(flatten)]
    report: Report<'a>,
    /// `None` if it is not UTF-8.
    stdout: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    stderr: Cow<'a, str>,
}

/// A line, or `None` to end.
type Waiting = Option<Vec<u8>>;

pub fn main(args: &Args) -> Result<u8> {
    let workers = args.parallelism.workers();
    let (sender, receiver) = sync_channel(MAX_WAITING);
    let on_signal = sender.clone();
    interrupt::listen(interrupt::block()?, move || drop(on_signal.send(None)))?;
    let sandbox = args
        .policy
        .builder_for_many()?
        .warm(args.warm.unwrap_or(workers.min(USUAL_MOST_WARM)))
        .build()?;
    let on_failure = sender.clone();
    // Never joined: after a signal it may be waiting for a line that does not come.
    thread::Builder::new()
        .spawn(move || read_lines(&sender))
        .cannot(ErrorKind::Setup, "start a thread")?;

    let queue = Mutex::new(Some(receiver));
    let work = || {
        while let Some(line) = next(&queue) {
            answer(&sandbox, &line).inspect_err(|_| {
                interrupt::stop_all(libc::SIGPIPE, Duration::ZERO);
                let _ = on_failure.try_send(None);
            })?;
        }
        Ok(())
    };
    crate::in_parallel(workers, work).map(|()| interrupt::status().unwrap_or(0))
}

fn next(queue: &Mutex<Option<Receiver<Waiting>>>) -> Waiting {
    let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
    let line = queue.as_ref()?.recv().ok().flatten();
    if line.is_none() {
        *queue = None;
    }
    line
}

fn read_lines(queue: &SyncSender<Waiting>) {
    let mut stdin = io::stdin().lock();
    let mut read = || -> io::Result<Waiting> {
        // Room for the line end, and one byte to show that a line is too long.
        let mut line = Vec::new();
        let length = stdin.by_ref().take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            line.truncate(line.trim_ascii_end().len());
        } else if length > MAX_LINE_BYTES {
            stdin.skip_until(b'\n')?;
        }
        Ok((length > 0).then_some(line))
    };
    loop {
        let line = read()
            .cannot(ErrorKind::Stream, "read requests")
            .inspect_err(crate::complain)
            .unwrap_or(None);
        let is_last = line.is_none();
        if !line.as_ref().is_some_and(Vec::is_empty) && (queue.send(line).is_err() || is_last) {
            return;
        }
    }
}

fn answer(sandbox: &Sandbox, line: &[u8]) -> Result<()> {
    let (id, request) = request::parse(line);
    let done = request.and_then(|request| perform(sandbox, request)).unwrap_or_else(Done::from);
    let (stdout, stderr) = done
        .outcome
        .as_ref()
        .map_or((&[][..], &[][..]), |outcome| (&outcome.stdout, &outcome.stderr));
    crate::print(&json_line(&Reply {
        id,
        report: done.report(),
        stdout: str::from_utf8(stdout).ok(),
        stdout_base64: base64_unless_text(stdout),
        stderr: String::from_utf8_lossy(stderr),
    }))
}

fn perform(sandbox: &Sandbox, request: Request) -> Result<Done> {
    let mut policy = request.policy(sandbox.policy())?;
    sandbox.check_tighter(&policy)?;
    // A shorter timeout needs no sandbox of its own, so such a job can still be warm.
    let timeout = std::mem::replace(&mut policy.timeout, sandbox.policy().timeout);
    // This one decides which of the host's files are mounted for the program.
    if request.env.contains_key("LD_LIBRARY_PATH") {
        return Err(
            usage("a request cannot set LD_LIBRARY_PATH").with_hint("pass it to serve with --env")
        );
    }
    let input = |input| match input {
        request::Input::Named { path, name: Some(name) } => Ok(Input { path, name }),
        request::Input::Named { path, .. } | request::Input::Path(path) => {
            Input::under_base_name(&path)
        }
    };
    let optional = request.optional_outputs.iter().map(|name| Ok(Wanted::parse(name)?.optional()));
    let task = Task {
        inputs: request.inputs.into_iter().map(input).collect::<Result<_>>()?,
        command: request.command.into_iter().map(Into::into).collect(),
        outputs: request
            .outputs
            .iter()
            .map(Wanted::parse)
            .chain(optional)
            .collect::<Result<_>>()?,
        output_dir: request.output_dir.unwrap_or(".".into()),
        replace: if request.overwrite { Replace::Always } else { Replace::Named },
    };
    Ok(task.perform_in(sandbox.job_with(&policy), &interrupt::ALL, |command| {
        for (name, value) in &request.env {
            command.env(name, value);
        }
        command.stdin(request.stdin.map_or(Stdio::null(), Stdio::bytes)).timeout(timeout).run()
    }))
}
