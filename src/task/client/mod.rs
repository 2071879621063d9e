//! Performs tasks through a server. The client opens every file, so its own rights apply.

mod exchange;
mod relay;

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::iter::Peekable;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use nix::sys::signalfd::SignalFd;
use serde_json::{Map, Value};

use super::wire::{self, Connection, Entry, Fault, Inputs, JobRequest, MAX_DESCRIPTORS};
use super::wire::{Passable, Reply, Request, ServerStatus, Text};
use super::wrap::{Left, Wrapped};
use super::{Done, Input, Interrupt, Problem, Streams, Task};
use crate::workspace::{Empty, Name, Source};
use crate::{Delivery, ErrorKind, Result, Wanted};
use exchange::Exchange;
use relay::Relays;

/// In one message.
const MAX_ENTRIES: usize = 64;

#[derive(Debug)]
pub struct Client {
    socket: PathBuf,
    policy: Map<String, Value>,
    env: Vec<(Text, Text)>,
    signals: Option<SignalFd>,
}

impl Client {
    /// `policy` holds the keys that the user set, and `env` the command's variables. Nothing is
    /// connected yet.
    pub fn new(socket: PathBuf, policy: Map<String, Value>, env: &[OsString]) -> Result<Self> {
        if super::json_line(&policy).len() > wire::MAX_POLICY_BYTES {
            return Err(super::usage(wire::POLICY_TOO_LONG)
                .with_hint("give the long lists to the server itself"));
        }
        Ok(Self { socket, policy, env: env.iter().filter_map(variable).collect(), signals: None })
    }

    /// Raises the interrupt for each signal of `signals`, so that no thread need wait for them.
    #[must_use]
    pub fn with_signals(self, signals: SignalFd) -> Self {
        Self { signals: Some(signals), ..self }
    }

    pub fn status(&self) -> Result<ServerStatus, Problem> {
        let connection = self.connect()?;
        // A server that turns us away may have closed already. Its reply says why.
        let _ = connection.send(&Request::Status, &[]);
        match connection.receive(|_, _| Ok(())).map_err(|fault| self.lost(fault))?.0 {
            Reply::Status(status) => Ok(status),
            reply => Err(self.problem_in(reply)),
        }
    }

    /// For a reply other than the one that was asked for.
    fn problem_in(&self, reply: Reply) -> Problem {
        let error = if let Reply::Done { done, .. } = reply { done.error } else { None };
        error.unwrap_or_else(|| self.lost(Fault::Unexpected))
    }

    pub(super) fn perform(&self, task: &Task, streams: Streams, interrupt: &Interrupt) -> Done {
        let mut done = Done::default();
        let worked = self.connect().and_then(|connection| {
            let mut exchange = Exchange::new(self, connection, interrupt);
            let outputs = Vec::from_iter(task.outputs.iter().map(|wanted| wire::Output {
                name: Text::new(wanted.as_path()),
                pattern: wanted.is_pattern(),
                optional: wanted.is_optional(),
            }));
            let request = JobRequest { outputs, ..self.request(&task.command) };
            let sources = task.inputs.iter().flat_map(walk);
            let (left, fds) = self.run(request, sources, streams, &mut exchange, &mut done)?;
            let outputs = left.files;
            match done.outcome.as_ref().and_then(super::Ran::code) {
                Some(code) if !outputs.is_empty() => {
                    deliver(&task.delivery(code), &outputs, fds, &mut exchange, &mut done)
                }
                _ => Ok(()),
            }
        });
        done.error = worked.err().or(done.error);
        done.conclude(interrupt)
    }

    pub fn perform_wrapped(&self, wrapped: &Wrapped, interrupt: &Interrupt) -> Done {
        let mut done = Done::default();
        let worked = self.connect().and_then(|connection| {
            let mut exchange = Exchange::new(self, connection, interrupt);
            let request =
                JobRequest { mirror: Some(wrapped.mirror()), ..self.request(&wrapped.command) };
            let sources = wrapped.sources(&[]);
            let (left, fds) =
                self.run(request, sources, Streams::Inherit, &mut exchange, &mut done)?;
            let (mut ready, mut offered) = (VecDeque::from(fds), left.files.clone().into_iter());
            // Scratch files come too, and are passed over.
            let open = |name: &Name| loop {
                let offer = offered.next().ok_or_else(|| exchange.unexpected())?;
                let file = next_output(&mut ready, &mut exchange)?;
                if offer.as_path() == name.as_path() {
                    return Ok::<_, Problem>(file);
                }
            };
            if done.error.is_some() { Ok(()) } else { wrapped.deliver(left, open, &mut done) }
        });
        done.error = worked.err().or(done.error);
        done.conclude(interrupt)
    }

    fn request(&self, command: &[OsString]) -> JobRequest {
        JobRequest {
            command: command.iter().map(Text::new).collect(),
            env: self.env.clone(),
            policy: self.policy.clone(),
            ..JobRequest::default()
        }
    }

    fn connect(&self) -> Result<Connection, Problem> {
        let address = rustix::net::SocketAddrUnix::new(&self.socket).map_err(io::Error::from);
        address.and_then(|address| Connection::to(&address)).map_err(|error| {
            let message = format!("cannot reach the server at {:?}: {error}", self.socket);
            let (hint, retryable) = match error.kind() {
                io::ErrorKind::PermissionDenied => (
                    "this user needs write access to the socket: add it to the socket's group",
                    false,
                ),
                io::ErrorKind::InvalidFilename => ("a socket's path has at most 107 bytes", false),
                io::ErrorKind::NotADirectory => ("check the socket's path", false),
                _ => ("start one with `pdfx-exec serve --socket PATH`", true),
            };
            Problem { hint: Some(hint.into()), retryable, ..Problem::server_unavailable(message) }
        })
    }

    fn lost(&self, fault: Fault) -> Problem {
        let socket = &self.socket;
        match fault {
            Fault::Closed | Fault::Stalled | Fault::Io(_) => {
                Problem::server_unavailable(format!("lost the server at {socket:?}: {fault}"))
            }
            _ => Problem::server_mismatch(format!("cannot use the server at {socket:?}: {fault}")),
        }
    }

    /// Fills in `done`, and returns the names of the outputs with the first of their descriptors.
    fn run(
        &self,
        request: JobRequest,
        sources: impl Iterator<Item = Walked>,
        streams: Streams,
        exchange: &mut Exchange<'_>,
        done: &mut Done,
    ) -> Result<(Left, Vec<OwnedFd>), Problem> {
        let ends = exchange.relays.streams(streams)?;
        let present = ends.each_ref().map(Option::is_some);
        let mut fds = Vec::from_iter(ends.into_iter().flatten());
        let mut sources = sources.peekable();
        let request = JobRequest {
            streams: present,
            inputs: next_inputs(&mut sources, &mut fds, &exchange.relays)?,
            ..request
        };
        exchange.send(&Request::Job(request.into()), fds)?;
        loop {
            let mut fds = Vec::new();
            let inputs = next_inputs(&mut sources, &mut fds, &exchange.relays)?;
            match exchange.receive()? {
                (Reply::More, _) => exchange.send(&Request::Inputs(inputs), fds)?,
                (Reply::Done { done: theirs, outputs, rest }, files) => {
                    *done = *theirs;
                    done.outcome.iter_mut().try_for_each(|ran| exchange.finish_streams(ran))?;
                    return Ok((Left { files: outputs, rest: rest.unwrap_or_default() }, files));
                }
                _ => return Err(self.lost(Fault::Unexpected)),
            }
        }
    }
}

/// Reads `NAME=VALUE`, or `NAME` for this process's value if it has one.
fn variable(entry: &OsString) -> Option<(Text, Text)> {
    let mut parts =
        entry.as_bytes().splitn(2, |byte| *byte == b'=').map(std::ffi::OsStr::from_bytes);
    let name = parts.next()?;
    let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name))?;
    Some((Text::new(name), Text(value)))
}

type Walked = Result<(Name, Source<'static>)>;

fn walk(input: &Input) -> Box<dyn Iterator<Item = Walked>> {
    match Name::new(&input.name, ErrorKind::Input) {
        Ok(name) => Box::new(Source::walk(name, &input.path, None)),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

/// As many entries as fit in a message that has `fds` already.
fn next_inputs(
    sources: &mut Peekable<impl Iterator<Item = Walked>>,
    fds: &mut Vec<OwnedFd>,
    relays: &Relays,
) -> Result<Inputs> {
    let mut entries = Vec::new();
    while fds.len() < MAX_DESCRIPTORS && entries.len() < MAX_ENTRIES {
        let Some((name, source)) = sources.next().transpose()? else { break };
        let entry = match source {
            Source::Link(target) => Entry::Link(Text::new(target)),
            Source::File(file, _) if Passable::of(file.as_fd()).is_some() => {
                fds.push(file.into());
                Entry::File { modified: None }
            }
            Source::File(file, modified) => {
                fds.push(relays.input(file.into(), name.as_path())?);
                Entry::File { modified: modified.filter(|time| *time >= SystemTime::UNIX_EPOCH) }
            }
            _ => Entry::Folder,
        };
        entries.push((Text::new(name.as_path()), entry));
    }
    Ok(Inputs { entries, more: sources.peek().is_some() })
}

fn deliver(
    delivery: &Delivery,
    outputs: &[Text],
    first: Vec<OwnedFd>,
    exchange: &mut Exchange<'_>,
    done: &mut Done,
) -> Result<(), Problem> {
    let names = outputs.iter().map(|name| Name::new(name.as_path(), ErrorKind::OutputUnsafe));
    let names = names.collect::<Result<Vec<_>>>()?;
    // A server chooses no more of what is written here than a tool does.
    let named: BTreeSet<_> = delivery.outputs.iter().map(Wanted::as_path).collect();
    let is_wanted = |name: &Name| {
        named.contains(name.as_path())
            || delivery.outputs.iter().any(|wanted| wanted.matches(name.as_path()))
    };
    if !names.iter().all(is_wanted) {
        return Err(exchange.unexpected());
    }
    let mut ready = VecDeque::from(first);
    let open = |_: &Name| next_output(&mut ready, exchange);
    delivery.copy(names, None, Empty::Replace, open, |file| done.delivered.push(file))
}

fn next_output(
    ready: &mut VecDeque<OwnedFd>,
    exchange: &mut Exchange<'_>,
) -> Result<File, Problem> {
    if ready.is_empty() {
        exchange.send(&Request::More, Vec::new())?;
        *ready = match exchange.receive()? {
            (Reply::Outputs, files) => files.into(),
            (reply, _) => return Err(exchange.client.problem_in(reply)),
        };
    }
    ready.pop_front().map(File::from).ok_or_else(|| exchange.unexpected())
}
