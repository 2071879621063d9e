//! The launcher: a small process with one thread, from which every job is started.
//!
//! A fork of the service would be slow, and would put its heap and sockets next to the tool.

mod credentials;
mod executable;
mod process;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, WaitId};
use rustix::process::{getpid, pidfd_open, pidfd_send_signal, set_child_subreaper};

pub use credentials::Credentials;
pub use executable::{LAUNCHER_ROLE, MARKER, PROBE_ROLE};
pub use process::serve;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::jail::reap;
use crate::protocol::retry_under_load;
use crate::protocol::{self, Channel, Request};
use crate::{lock, sys};

const GREETING_TIMEOUT: Duration = Duration::from_secs(20);

/// Who starts the jobs.
#[derive(Debug, Clone, Default)]
pub enum Origin {
    /// A fresh copy of the running program, which the library's constructor takes over.
    #[default]
    OwnExecutable,
    /// `pdfx-exec`, at this path.
    Helper(PathBuf),
    /// The running process, which must hold no secrets and have started no thread. It forks this many
    /// supervisors at once, and can make no more requests than that.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    ThisProcess(usize),
}

#[derive(Debug)]
pub enum Launcher {
    Separate { channel: Channel, pidfd: OwnedFd },
    ThisProcess { supervisors: Vec<Pid>, idle: Mutex<Vec<Channel>> },
}

impl Launcher {
    pub fn of_this_process(supervisors: usize) -> io::Result<Self> {
        adopt_orphans()?;
        let (supervisors, idle) =
            (0..supervisors).map(|_| fork_supervisor()).collect::<io::Result<_>>()?;
        Ok(Self::ThisProcess { supervisors, idle: Mutex::new(idle) })
    }

    pub fn start(origin: &Origin, credentials: &Credentials) -> Result<Self> {
        let kind = ErrorKind::Launcher;
        let (channel, launchers_end) = Channel::pair().cannot(kind, "connect to the launcher")?;
        let mut command = executable::command(origin, launchers_end)?;
        let program = PathBuf::from(command.get_program());
        let child = command.spawn().cannot_at(kind, "start the launcher", &program)?;
        drop(command);
        let pidfd =
            pidfd(Pid::from_child(&child)).cannot_at(kind, "watch the launcher", &program)?;
        let greeting = greet(&channel, credentials);
        if greeting.as_ref().is_ok_and(|version| *version == protocol::version()) {
            return Ok(Self::Separate { channel, pidfd });
        }
        let _ = pidfd_send_signal(&pidfd, Signal::KILL);
        reap(WaitId::PidFd(pidfd.as_fd()));
        let problem = match greeting {
            Ok(version) => {
                format!("is version {version:?}, and this library is {:?}", protocol::version())
            }
            Err(error) => format!("did not answer as one ({error})"),
        };
        Err(Error::new(kind, format!("the launcher {program:?} {problem}"))
            .with_hint("give SandboxBuilder::helper the path of a pdfx-exec that was built from the same release"))
    }

    pub fn is_alive(&self) -> bool {
        match self {
            // A dying launcher closes its channel first, unless its spare has a copy.
            Self::Separate { channel, pidfd } => {
                protocol::readable([Some(channel.as_fd()), Some(pidfd.as_fd())], Duration::ZERO)
                    == Ok([PollFlags::empty(); 2])
            }
            Self::ThisProcess { .. } => true,
        }
    }

    /// `run` cannot exit until it has reaped init, and the last holder of a mount namespace waits for
    /// the kernel to take it apart. So a socket that holds itself takes the namespace too, and leaves
    /// that work to the kernel's collector of such sockets. Drop the result when the job has ended.
    pub fn hasten_exit(&self, init: &OwnedFd) -> Option<[Channel; 2]> {
        matches!(self, Self::ThisProcess { .. }).then_some(())?;
        let mounts = sys::process::mount_namespace(init.as_fd()).ok()?;
        let (sender, holder) = Channel::pair().ok()?;
        sender.send(&true, &[holder.as_fd(), mounts.as_fd()]).ok()?;
        // In this order: closing the second is what starts the collector.
        Some([holder, sender])
    }

    /// Has a new supervisor take `request`, and returns the channel to it.
    pub fn submit(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> io::Result<Channel> {
        let (ours, theirs) = Channel::pair()?;
        let fds = [&[theirs.as_fd()], fds].concat();
        match self {
            Self::Separate { channel, .. } => channel.send(request, &fds)?,
            Self::ThisProcess { idle, .. } => {
                lock(idle).pop().ok_or(Errno::CHILD)?.send(request, &fds)?
            }
        }
        Ok(ours)
    }
}

/// Returns it with the channel on which it waits for one request.
fn fork_supervisor() -> io::Result<(Pid, Channel)> {
    let ((ours, theirs), launcher) = (Channel::pair()?, getpid());
    let supervise = |process: &sys::process::Detached| {
        let ready = process::detach(process, &[theirs.as_fd()]).and(super::die_with(launcher));
        let Ok(Some((request, fds))) = theirs.receive() else { return 0 };
        super::serve(request, fds, ready)
    };
    Ok((retry_under_load(|| sys::process::fork(supervise))?, ours))
}

fn pidfd(pid: Pid) -> Result<OwnedFd, Errno> {
    pidfd_open(pid, PidfdFlags::empty())
}

/// A supervisor leaves its init to the launcher, and so to no PID 1 that may never reap.
fn adopt_orphans() -> Result<(), Errno> {
    set_child_subreaper(Some(getpid()))
}

/// Shows the launcher where to follow our privileges, and returns its version.
fn greet(channel: &Channel, credentials: &Credentials) -> io::Result<String> {
    let status = std::fs::File::open("/proc/self/status")?;
    channel.send(&credentials.capabilities.bits(), &[status.as_fd()])?;
    if protocol::wait_for(channel, PollFlags::IN, GREETING_TIMEOUT).is_empty() {
        return Err(Errno::TIMEDOUT.into());
    }
    Ok(channel.expect()?.0)
}

impl Drop for Launcher {
    /// Each job holds its launcher, so all have been told to end. Reaping leaves no zombie.
    fn drop(&mut self) {
        match self {
            Self::Separate { channel, pidfd } => {
                channel.hang_up();
                reap(WaitId::PidFd(pidfd.as_fd()));
            }
            Self::ThisProcess { supervisors, idle } => {
                lock(idle).iter().for_each(Channel::hang_up);
                for &mut supervisor in supervisors {
                    // Its init is in its process group. Other children may be the caller's own.
                    reap(WaitId::Pid(supervisor));
                    reap(WaitId::Pgid(Some(supervisor)));
                }
            }
        }
    }
}
