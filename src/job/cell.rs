//! The caller's end of one single-use sandbox.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFlags, epoll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};

use super::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::launcher::Launcher;
use crate::planner::{Blueprint, Filter, Program};
use crate::protocol::{
    self, Channel, During, Event, Intervention, Launch, Measurement, Request, Step,
};
use crate::workspace::Workspace;

/// How long a sandbox without a command may take to be built.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Cell {
    pub commands: Channel,
    pub pipes: Pipes,
    pub line: Line,
}

/// Our ends of the tool's streams.
#[derive(Debug)]
pub struct Pipes {
    pub stdin: OwnedFd,
    /// The tool's end of stdin, to see what it leaves unread. It also spares us `SIGPIPE`.
    pub stdin_backlog: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// The line to the supervisor and init. Dropping it ends the sandbox.
#[derive(Debug)]
pub struct Line {
    pub channel: Arc<Channel>,
    /// Readable when anything has happened to the channel or the streams.
    pub activity: OwnedFd,
    /// Known once the sandbox is confined.
    pub has_proc: bool,
    pub is_watched: bool,
    launcher: Arc<Launcher>,
}

impl Drop for Line {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}

impl Line {
    /// Edge-triggered: whoever waits has first done all that could be done.
    pub fn watch(&self, fd: impl AsFd, events: epoll::EventFlags) -> rustix::io::Result<()> {
        epoll::add(&self.activity, fd, epoll::EventData::new_u64(0), events | epoll::EventFlags::ET)
    }
}

impl Cell {
    /// Returns at once. The namespaces are made meanwhile, and the rest after [`furnish`](Self::furnish).
    pub fn launch(
        engine: &Engine,
        blueprint: &Blueprint,
        workspace: &Workspace,
        traced: Option<Filter>,
    ) -> Result<Self> {
        let launcher = engine.launcher()?;
        let mut plan = blueprint.base.clone();
        let traced_filter =
            traced.and_then(|traced| std::mem::replace(&mut plan.filters, vec![traced]).pop());
        let launch = Launch {
            plan,
            limits: blueprint.limits,
            cgroup: engine.cgroup.clone().map(Into::into),
            traced_filter,
        };
        let mount = workspace.holder().map(|holder| holder.detached_mount()).transpose();
        mount
            .and_then(|mount| {
                Self::submit(launcher, launch, workspace, mount).during(Step::Supervise)
            })
            .map_err(|failure| host::diagnose(&failure))
    }

    fn submit(
        launcher: Arc<Launcher>,
        launch: Launch,
        workspace: &Workspace,
        mount: Option<OwnedFd>,
    ) -> io::Result<Self> {
        // Fresh pipes that the tool's user owns: it can reopen them, and can harm nothing through them.
        let pipe = || {
            pipe_with(PipeFlags::CLOEXEC)
                .and_then(|ends| workspace.give_to_tool(ends.0.as_fd()).map(|()| ends))
        };
        let ((tool_stdin, stdin), (stdout, tool_stdout), (stderr, tool_stderr)) =
            (pipe()?, pipe()?, pipe()?);
        let ((channel, supervisors_end), (commands, tools_end)) =
            (Channel::pair()?, Channel::pair()?);
        let pipes = Pipes { stdin, stdin_backlog: tool_stdin.try_clone()?, stdout, stderr };
        let activity = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let folder = workspace.folder().try_clone_to_owned()?;
        let fds = [
            supervisors_end.into(),
            tools_end.into(),
            tool_stdin,
            tool_stdout,
            tool_stderr,
            folder,
        ];
        launcher
            .submit(Request::Launch(Box::new(launch)), fds.into_iter().chain(mount).collect())?;

        let line = Line {
            channel: Arc::new(channel),
            activity,
            has_proc: false,
            is_watched: false,
            launcher,
        };
        [&pipes.stdin, &pipes.stdout, &pipes.stderr]
            .iter()
            .try_for_each(|pipe| fcntl_setfl(pipe, OFlags::NONBLOCK))?;
        [line.channel.as_fd(), pipes.stdout.as_fd(), pipes.stderr.as_fd()]
            .iter()
            .try_for_each(|fd| line.watch(fd, epoll::EventFlags::IN))?;
        Ok(Self { commands, pipes, line })
    }

    /// Sends the rest of the plan.
    pub fn furnish(self, blueprint: &Blueprint, program: &Program) -> Result<Self> {
        match self.commands.send(&blueprint.host_part(program)?, &[]).during(Step::Supervise) {
            Err(failure) if !failure.is_hang_up() => Err(host::diagnose(&failure)),
            // If set-up has failed, the reason is on its way.
            _ => Ok(self),
        }
    }

    /// Waits until every protection is in place.
    pub fn confined(mut self) -> Result<Self> {
        loop {
            if protocol::wait_for(&*self.line.channel, PollFlags::IN, SETUP_TIMEOUT).is_empty() {
                return Err(Error::new(
                    ErrorKind::Setup,
                    format!("building a sandbox took over {SETUP_TIMEOUT:?}"),
                )
                .with_hint("a path in the view may be on a mount that does not answer"));
            }
            let failure = match self.line.channel.receive().during(Step::Supervise) {
                Ok(Some((Event::Confined { proc }, _))) => {
                    self.line.has_proc = proc;
                    return Ok(self);
                }
                Ok(Some((Event::Watched, _))) => {
                    self.line.is_watched = true;
                    continue;
                }
                Ok(Some((
                    Event::Measured(Measurement {
                        intervention: Some(Intervention::Failed(failure)),
                        ..
                    }),
                    _,
                ))) => failure,
                Ok(Some((Event::Failed(failure), _))) | Err(failure) => failure,
                Ok(_) => return Err(host::lost()),
            };
            return Err(host::diagnose(&failure));
        }
    }

    /// Whether a parked sandbox is still waiting, with nothing to report.
    pub fn is_parked(&self) -> bool {
        self.line.launcher.is_alive() && !protocol::is_ready(&*self.line.channel, PollFlags::IN)
    }
}
