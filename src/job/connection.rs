//! The caller's end of one single-use sandbox.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFlags, epoll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};

use super::Layout;
use super::pool::Resources;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::planner::{Program, Watched};
use crate::protocol::{self, Channel, During, Event, Intervention, Launch, Request};
use crate::protocol::{Root, Step, WORK};
use crate::supervisor::launcher::Launcher;
use crate::workspace::{TmpfsHolder, Workspace};

/// How long a sandbox without a command may take to be built.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);

/// Our ends of the tool's streams.
#[derive(Debug)]
pub struct Pipes {
    pub stdin: OwnedFd,
    /// The tool's end of stdin, to see what it leaves unread. It also spares us `SIGPIPE`.
    pub stdin_backlog: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// The connection to a supervisor. Dropping it ends the sandbox.
#[derive(Debug)]
pub struct Connection {
    pub channel: Arc<Channel>,
    /// Readable when anything has happened to the channel or the streams.
    pub activity: OwnedFd,
    /// A pidfd, once the sandbox is ready.
    pub init: Option<OwnedFd>,
    /// Only held: see [`Launcher::hasten_exit`].
    mounts: Option<[Channel; 2]>,
    launcher: Arc<Launcher>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}

impl Connection {
    /// Returns at once, while the sandbox is being built. Its supervisor also sees the `watched` calls.
    pub fn launch(
        job: &Resources,
        program: &Program,
        layout: Option<&dyn Layout>,
        watched: Option<Watched>,
    ) -> Result<(Self, Pipes)> {
        let Resources { workspace, plans, backend, .. } = job;
        let diagnose = |failure| host::diagnose(&failure);
        let prebuilt = workspace
            .name_in_store()
            .and_then(|name| Some((name, plans.prebuilt(program, layout, backend)?)));
        let (mut plan, root, namespaces) = match prebuilt {
            Some((name, (plan, namespaces))) => {
                (plan, Root::Prebuilt(format!("{WORK}/{name}").into()), Some(namespaces))
            }
            None if workspace.holder().is_some() => {
                (plans.whole(program, layout)?, Root::NewInMemory, None)
            }
            None => (plans.whole(program, layout)?, Root::New, None),
        };
        let mount =
            workspace.holder().map(TmpfsHolder::detached_mount).transpose().map_err(diagnose)?;
        let extra = namespaces.iter().flat_map(|three| &**three).chain(&mount).map(AsFd::as_fd);
        let extra = Vec::from_iter(extra.chain(plans.blueprint.data.as_ref().map(AsFd::as_fd)));
        let traced = watched.map(|calls| plans.blueprint.watching_filter(calls)).transpose()?;
        let traced_filter = traced.and_then(|traced| plan.filter.replace(traced));
        let launch =
            Launch { plan, root, cgroup: backend.cgroup.clone().map(Into::into), traced_filter };
        Self::submit(backend.launcher()?, launch, workspace, &extra)
            .during(Step::Supervise)
            .map_err(diagnose)
    }

    fn submit(
        launcher: Arc<Launcher>,
        launch: Launch,
        workspace: &Workspace,
        extra: &[BorrowedFd<'_>],
    ) -> io::Result<(Self, Pipes)> {
        // Fresh pipes that the tool's user owns: it can reopen them, and can harm nothing through them.
        let pipe = || {
            pipe_with(PipeFlags::CLOEXEC)
                .and_then(|ends| workspace.give_to_tool(ends.0.as_fd()).map(|()| ends))
        };
        let ((stdin_backlog, stdin), (stdout, tool_stdout), (stderr, tool_stderr)) =
            (pipe()?, pipe()?, pipe()?);
        let fds =
            [stdin_backlog.as_fd(), tool_stdout.as_fd(), tool_stderr.as_fd(), workspace.folder()];
        let activity = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let channel =
            Arc::new(launcher.submit(&Request::Launch(Box::new(launch)), &[&fds, extra].concat())?);
        let connection = Self { channel, activity, init: None, mounts: None, launcher };
        [&stdin, &stdout, &stderr]
            .iter()
            .try_for_each(|pipe| fcntl_setfl(pipe, OFlags::NONBLOCK))?;
        for fd in [connection.channel.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            connection.watch(fd, epoll::EventFlags::IN)?;
        }
        Ok((connection, Pipes { stdin, stdin_backlog, stdout, stderr }))
    }

    /// Edge-triggered: whoever waits has first done all that could be done.
    pub fn watch(&self, fd: impl AsFd, events: epoll::EventFlags) -> rustix::io::Result<()> {
        epoll::add(&self.activity, fd, epoll::EventData::new_u64(0), events | epoll::EventFlags::ET)
    }

    /// Waits until every protection is in place.
    pub fn wait_until_ready(&mut self) -> Result<()> {
        if protocol::wait_for(&*self.channel, PollFlags::IN, SETUP_TIMEOUT).is_empty() {
            return Err(Error::new(
                ErrorKind::Setup,
                format!("building a sandbox took over {SETUP_TIMEOUT:?}"),
            )
            .with_hint("a path in the view may be on a mount that does not answer"));
        }
        match self.channel.expect().during(Step::Supervise) {
            Ok((Event::Ready, fds)) => {
                self.set_ready(fds);
                Ok(())
            }
            Ok((Event::Ended(report), _)) => match report.intervention {
                Some(Intervention::Failed(failure)) => Err(host::diagnose(&failure)),
                _ => Err(host::lost()),
            },
            Err(failure) => Err(host::diagnose(&failure)),
            Ok(_) => Err(host::lost()),
        }
    }

    /// Takes the descriptors of [`Event::Ready`].
    pub fn set_ready(&mut self, mut fds: Vec<OwnedFd>) {
        self.init = fds.pop();
        self.mounts = self.init.as_ref().and_then(|init| self.launcher.hasten_exit(init));
    }

    /// Whether a ready sandbox is still waiting, with nothing to report.
    pub fn is_waiting(&self) -> bool {
        self.launcher.is_alive() && !protocol::is_ready(&*self.channel, PollFlags::IN)
    }
}
