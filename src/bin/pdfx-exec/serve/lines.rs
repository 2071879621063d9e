//! The co-process: JSON Lines on stdin and stdout.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use pdfx_sandbox::task::server::{Programs, check_variable, tightened};
use pdfx_sandbox::task::{Context, Done, Interrupt, Report};
use pdfx_sandbox::{Error, ErrorKind, Result, Sandbox, Stdio};
use serde::{Serialize, Serializer};

use super::backlog::{Backlog, Entry};
use super::request::{Id, Line, Request};
use crate::interrupt;

#[derive(Serialize)]
struct Reply<'a> {
    id: &'a Id,
    #[serde(flatten)]
    report: Report<'a>,
    /// `None` if it is not UTF-8.
    stdout: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<Base64<'a>>,
    stderr: Cow<'a, str>,
}

/// Encodes as it is written, so that no second copy is held.
struct Base64<'a>(&'a [u8]);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &BASE64_STANDARD))
    }
}

pub fn serve(sandbox: &Sandbox, programs: &Programs, workers: usize) -> Result<u8> {
    let backlog = Arc::new(Backlog::default());
    let (on_signal, readers) = (backlog.clone(), backlog.clone());
    let _watched = interrupt::ALL.watch(move |_, _| on_signal.close());
    let read = move || {
        read_lines(&readers).unwrap_or_else(|error| crate::complain(&error));
        readers.close();
    };
    // Never joined: after a signal it may be waiting for a line that does not come.
    thread::Builder::new().spawn(read).cannot(ErrorKind::Setup, "start a thread")?;

    let work = || {
        while let Some(entry) = backlog.pop() {
            let own = entry.clone();
            let _watched =
                interrupt::ALL.watch(move |signal, grace| own.interrupt.stop(signal, grace));
            answer(&entry, |request| perform(sandbox, programs, request, &entry.interrupt))?;
        }
        Ok(())
    };
    // Not the reader's work: while it waited for room in stdout, the caller could wait to write.
    let answer_cancelled = || {
        std::iter::from_fn(|| backlog.pop_cancelled())
            .try_for_each(|entry| answer(&entry, |_| Err(cancelled())))
    };
    thread::scope(|scope| {
        let answering = thread::Builder::new().spawn_scoped(scope, answer_cancelled);
        let answering = answering.cannot(ErrorKind::Setup, "start a thread")?;
        let worked = crate::in_parallel(workers, work);
        backlog.close();
        worked.and(answering.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(interrupt::status().unwrap_or(0))
}

fn read_lines(backlog: &Backlog) -> Result<()> {
    let mut stdin = io::stdin().lock();
    while let Some(line) = Line::read(&mut stdin).cannot(ErrorKind::Stream, "read requests")? {
        if let Some(id) = line.cancels() {
            backlog.cancel(id);
        } else if !backlog.push(line) {
            break;
        }
    }
    Ok(())
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the job was stopped")
}

fn answer(entry: &Entry, perform: impl FnOnce(Request) -> Result<Done>) -> Result<()> {
    let queued = entry.since.elapsed();
    let mut done = entry.line.request().and_then(perform).unwrap_or_else(Done::from);
    (done.queued, done.signal) = (queued, entry.interrupt.signal());
    let (stdout, stderr) =
        done.outcome.as_ref().map_or((&[][..], &[][..]), |ran| (&ran.stdout, &ran.stderr));
    let text = str::from_utf8(stdout).ok();
    let reply = Reply {
        id: &entry.line.id,
        report: done.report(),
        stdout: text,
        stdout_base64: text.is_none().then_some(Base64(stdout)),
        stderr: String::from_utf8_lossy(stderr),
    };
    let mut replies = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    serde_json::to_writer(&mut replies, &reply)
        .map_err(io::Error::from)
        .and_then(|()| replies.write_all(b"\n"))
        .and_then(|()| replies.flush())
        .cannot(ErrorKind::Stream, "write to stdout")
        .inspect_err(|_| interrupt::ALL.stop(libc::SIGPIPE, Duration::ZERO))
}

fn perform(
    sandbox: &Sandbox,
    programs: &Programs,
    request: Request,
    interrupt: &Interrupt,
) -> Result<Done> {
    if interrupt.signal().is_some() {
        return Err(cancelled());
    }
    let policy = tightened(sandbox.policy(), &request.policy)?;
    request.env.keys().try_for_each(|name| check_variable(name.as_ref()))?;
    let (mut task, stdin) = (request.task()?, request.stdin()?);
    if let Some(program) = task.command.first_mut() {
        *program = programs.choose(program)?.into();
    }
    let mut done = task.perform_in(sandbox.job_with(&policy), interrupt, |command| {
        for (name, value) in &request.env {
            command.env(name, value);
        }
        command.stdin(stdin.map_or(Stdio::null(), Stdio::bytes)).run()
    });
    if let Some(error) = done.error.as_mut().filter(|error| error.is(ErrorKind::OutputExists)) {
        error.hint = Some("give each request its own \"output_dir\", or set \"overwrite\"".into());
    }
    Ok(done)
}
