//! The launcher's own life, from the constructor on.
//!
//! It never reads a request. It keeps one fork of itself waiting for the next, so no job waits for
//! a fork, and no supervisor or init starts with anything of an earlier job in its memory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, sigprocmask};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Resource, WaitOptions};

use super::credentials::ServiceStatus;
use super::{adopt_orphans, pidfd};
use crate::protocol::retry_under_load;
use crate::protocol::{self, Channel, During, Failure, Request, Step};
use crate::supervisor;
use crate::sys::{self, process::Detached};

/// How often an idle launcher looks whether the service has dropped privileges.
const PRIVILEGE_CHECK: Duration = Duration::from_secs(1);

/// Leaves behind what a process has from its caller: terminal, environment and descriptors.
pub fn detach(process: &Detached, keep: &[BorrowedFd<'_>]) -> Result<(), Failure> {
    process.wipe_environment();
    process::setsid().during(Step::Supervise)?;
    process.close_all_except(keep).during(Step::Supervise)?;
    // A job's own limit is set from the hard one, and a large plan needs descriptors.
    let hard = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, process::Rlimit { current: hard, maximum: hard })
        .during(Step::Supervise)
}

struct LauncherProcess {
    requests: Channel,
    service: ServiceStatus,
}

pub fn serve(process: &Detached) -> io::Result<()> {
    let stdin = rustix::stdio::stdin();
    let parent = rustix::net::sockopt::socket_peercred(stdin)?.pid;
    if process::getppid() != Some(parent) {
        return Err(Errno::PERM.into());
    }
    detach(process, &[]).map_err(|failure| io::Error::from_raw_os_error(failure.errno))?;
    let requests = Channel::from(stdin.try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    process::chdir("/")?;
    adopt_orphans()?;
    rustix::thread::set_name(c"pdfx-launcher")?;
    sys::process::reset_signal_actions()?;
    let deaths = SigSet::from(Signal::SIGCHLD);
    sigprocmask(SigmaskHow::SIG_SETMASK, Some(&deaths), None)?;
    let deaths = SignalFd::with_flags(&deaths, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let (capabilities, mut fds) = requests.expect()?;
    let service = ServiceStatus::follow(
        fds.pop().ok_or(Errno::BADMSG)?.into(),
        rustix::thread::CapabilitySet::from_bits_retain(capabilities),
    )?;
    let service_pidfd = pidfd(parent)?;
    let launcher = LauncherProcess { requests, service };
    launcher.requests.send(&protocol::version(), &[])?;

    loop {
        let spare = launcher.fork_spare()?;
        loop {
            let mut polled = [
                PollFd::new(&launcher.requests, PollFlags::RDHUP),
                PollFd::new(&service_pidfd, PollFlags::IN),
                PollFd::new(&spare, PollFlags::IN),
                PollFd::new(&deaths, PollFlags::IN),
            ];
            let ready =
                retry_on_intr(|| poll(&mut polled, Some(&protocol::timespec(PRIVILEGE_CHECK))))?;
            let [hung_up, service_died, spare_taken, _] = polled.map(|fd| !fd.revents().is_empty());
            if service_died || (ready == 0 && !launcher.service.is_unchanged()) {
                return Ok(());
            }
            if hung_up {
                // A stopped supervisor would never see that its caller has gone.
                process::kill_current_process_group(process::Signal::CONT)?;
                while process::wait(WaitOptions::empty()).is_ok() {}
                return Ok(());
            }
            deaths.read_signal()?;
            while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
            if spare_taken {
                break;
            }
        }
    }
}

impl LauncherProcess {
    /// Returns a pipe that closes when the spare has taken a request.
    fn fork_spare(&self) -> io::Result<OwnedFd> {
        let (taken, while_idle) = pipe_with(PipeFlags::CLOEXEC)?;
        let launcher = process::getpid();
        let spare = |process: &Detached| {
            let ready = supervisor::die_with(launcher);
            let Ok(Some((request, fds))) = self.next_request() else { return 0 };
            // This closes `while_idle` too.
            let closed = process.close_all_except(&Vec::from_iter(fds.iter().map(AsFd::as_fd)));
            let status = supervisor::serve(request, fds, closed.during(Step::Supervise).and(ready));
            std::thread::sleep(protocol::AFTER_RESULT);
            status
        };
        if let Err(errno) = retry_under_load(|| sys::process::fork(spare))
            && protocol::is_ready(&self.requests, PollFlags::IN)
            && let Some((request, fds)) = self.next_request()?
        {
            // With no process to be had, the launcher itself says so.
            supervisor::serve(request, fds, Err(errno).during(Step::Supervise));
        }
        drop(while_idle);
        Ok(taken)
    }

    fn next_request(&self) -> io::Result<Option<(Request, Vec<OwnedFd>)>> {
        Ok(self.requests.receive()?.filter(|_| self.service.is_unchanged()))
    }
}
