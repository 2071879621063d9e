//! A client's request, checked against the server's policy, with its descriptors in their places.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use super::session::refusal;
use super::{Server, check_variable, tightened};
use crate::task::wire::{Entry, Fault, Inputs, JobRequest, Output, Passable, Text};
use crate::task::wrap::Mirror;
use crate::task::{Problem, usage};
use crate::workspace::Source;
use crate::{Policy, Result, Stdio, Wanted};

/// Each is compiled, which takes time and memory.
const MAX_PATTERNS: usize = 64;

/// All that is known of a job before it is made.
pub struct Order {
    pub policy: Policy,
    pub command: Vec<OsString>,
    pub env: Vec<(Text, Text)>,
    pub outputs: Vec<Wanted>,
    pub streams: [Stdio; 3],
    pub inputs: Load,
    pub mirror: Option<Mirror>,
}

/// The inputs of one message.
pub struct Load {
    pub entries: Vec<(Text, Source<'static>)>,
    pub more: bool,
    has_pipe: bool,
}

impl Order {
    pub fn new(server: &Server, request: JobRequest, fds: Vec<OwnedFd>) -> Result<Self, Problem> {
        let base = server.sandbox.policy();
        let mut policy = tightened(base, &request.policy)?;
        server.sandbox.check_tighter(&policy)?;
        // Inputs count against no budget, so they would fill the server's memory.
        if policy.in_memory && !base.in_memory {
            let hint = "leave it out, or start the server with --in-memory";
            return Err(usage("a client cannot ask for --in-memory").with_hint(hint).into());
        }
        // On a command line these add to a list, so naming one entry drops no other.
        if !policy.ro.is_empty() {
            policy.ro.clone_from(&base.ro);
        }
        if !policy.allow_syscall.is_empty() {
            policy.allow_syscall.clone_from(&base.allow_syscall);
        }
        request.env.iter().try_for_each(|(name, _)| check_variable(&name.0))?;
        let mut command: Vec<_> = request.command.into_iter().map(|word| word.0).collect();
        if let Some(program) = command.first_mut() {
            *program = server.programs.choose(program)?.into();
        }
        let mut fds = fds.into_iter();
        let [stdin, stdout, stderr] = request.streams.map(|is_present| match is_present {
            true => next(&mut fds).map(|(fd, _)| fd.into()),
            false => Ok(Stdio::null()),
        });
        Ok(Self {
            policy,
            command,
            env: request.env,
            outputs: wanted(&request.outputs)?,
            streams: [stdin?, stdout?, stderr?],
            inputs: Load::new(request.inputs, fds)?,
            mirror: request.mirror,
        })
    }
}

fn wanted(outputs: &[Output]) -> Result<Vec<Wanted>> {
    if outputs.iter().filter(|output| output.pattern).count() > MAX_PATTERNS {
        return Err(usage(format!(
            "a server takes at most {MAX_PATTERNS} output patterns for a job"
        )));
    }
    let parse = |Output { name, pattern, optional }: &Output| {
        let wanted = if *pattern { Wanted::parse(&name.0) } else { Wanted::literal(&name.0) }?;
        Ok(if *optional { wanted.optional() } else { wanted })
    };
    outputs.iter().map(parse).collect()
}

fn next(fds: &mut impl Iterator<Item = OwnedFd>) -> Result<(OwnedFd, Passable), Problem> {
    let fd = fds.next().ok_or_else(|| refusal(Fault::Unexpected))?;
    let kind = Passable::of(fd.as_fd())
        .ok_or_else(|| usage("a server takes descriptors of pipes and plain files only"))?;
    Ok((fd, kind))
}

impl Load {
    pub fn new(inputs: Inputs, mut fds: impl Iterator<Item = OwnedFd>) -> Result<Self, Problem> {
        let mut load = Self { entries: Vec::new(), more: inputs.more, has_pipe: false };
        for (name, entry) in inputs.entries {
            let source = match entry {
                Entry::Folder => Source::Folder,
                Entry::Link(target) => Source::Link(target.0.into()),
                Entry::File { modified } => {
                    let (fd, kind) = next(&mut fds)?;
                    load.has_pipe |= kind == Passable::Pipe;
                    let file = File::from(fd);
                    let own = file.metadata().and_then(|file| file.modified()).ok();
                    Source::File(file, if kind == Passable::File { own } else { modified })
                }
            };
            load.entries.push((name, source));
        }
        Ok(load)
    }

    /// Whether all inputs can be copied without waiting for the client.
    pub fn is_ready(&self) -> bool {
        !self.more && !self.has_pipe
    }
}
