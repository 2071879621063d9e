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
use super::executable::{LAUNCHER_ROLE, MARKER, PROBE_ROLE};
use super::{adopt_orphans, pidfd, supervisor};
use crate::jail::namespaces::retry_under_load;
use crate::protocol::{self, Channel, During, Failure, Request, Step};
use crate::sys;

const REFUSED: i32 = 125;
/// How often an idle launcher looks whether the service has dropped privileges.
const PRIVILEGE_CHECK: Duration = Duration::from_secs(1);

/// The release, and a digest of the sources that define the messages: builds of one release
/// number from different commits must not take each other's bytes.
pub fn version() -> String {
    const fn digest(sources: &[&[u8]]) -> u32 {
        let (mut hash, mut source) = (0u32, 0);
        while source < sources.len() {
            let mut at = 0;
            while at < sources[source].len() {
                hash = hash.wrapping_mul(31).wrapping_add(sources[source][at] as u32);
                at += 1;
            }
            source += 1;
        }
        hash
    }
    const MESSAGES: u32 = digest(&[
        include_bytes!("../protocol/messages.rs"),
        include_bytes!("../protocol/failure.rs"),
        include_bytes!("../planner/mod.rs"),
    ]);
    format!("{}+{MESSAGES:08x}", env!("CARGO_PKG_VERSION"))
}

/// Called before `main`. A marked process does not come back from it.
pub fn take_over_if_marked() {
    let Some(role) = std::env::var_os(MARKER) else { return };
    sys::process::run_and_exit(|| match role.to_str() {
        _ if sys::entry::is_secure_exec() => REFUSED,
        Some(LAUNCHER_ROLE) => serve().map_or(REFUSED, |()| 0),
        Some(PROBE_ROLE) => crate::host::probe(),
        _ => REFUSED,
    })
}

/// Leaves behind what a process has from its caller: terminal, environment and descriptors.
pub fn detach(keep: &[BorrowedFd<'_>]) -> Result<(), Failure> {
    sys::entry::wipe_environment();
    process::setsid().during(Step::Supervise)?;
    sys::descriptors::close_all_except(keep).during(Step::Supervise)?;
    // A job's own limit is set from the hard one, and a large plan needs descriptors.
    let hard = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, process::Rlimit { current: hard, maximum: hard })
        .during(Step::Supervise)
}

struct Launcher {
    requests: Channel,
    own_pidfd: OwnedFd,
    service: ServiceStatus,
}

fn serve() -> io::Result<()> {
    let stdin = rustix::stdio::stdin();
    let parent = rustix::net::sockopt::socket_peercred(stdin)?.pid;
    if process::getppid() != Some(parent) {
        return Err(Errno::PERM.into());
    }
    detach(&[]).map_err(|failure| io::Error::from_raw_os_error(failure.errno))?;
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
    let launcher = Launcher { requests, own_pidfd: pidfd(process::getpid())?, service };
    launcher.requests.send(&version(), &[])?;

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

impl Launcher {
    /// Returns a pipe that closes when the spare has taken a request.
    fn fork_spare(&self) -> io::Result<OwnedFd> {
        let (taken, while_idle) = pipe_with(PipeFlags::CLOEXEC)?;
        let spare = || {
            let Ok(Some((request, fds))) = self.next_request() else { return 0 };
            let keep: Vec<_> = fds.iter().chain([&self.own_pidfd]).map(AsFd::as_fd).collect();
            // This closes `while_idle` too.
            let ready = sys::descriptors::close_all_except(&keep).during(Step::Supervise);
            supervisor::serve(request, fds, self.own_pidfd.as_fd(), ready)
        };
        if let Err(errno) = retry_under_load(|| sys::process::fork(spare))
            && protocol::is_ready(&self.requests, PollFlags::IN)
            && let Some((request, fds)) = self.next_request()?
        {
            // With no process to be had, the launcher itself says so.
            supervisor::serve(
                request,
                fds,
                self.own_pidfd.as_fd(),
                Err(errno).during(Step::Supervise),
            );
        }
        drop(while_idle);
        Ok(taken)
    }

    fn next_request(&self) -> io::Result<Option<(Request, Vec<OwnedFd>)>> {
        loop {
            let [request, launcher_died] = protocol::readable(
                [Some(self.requests.as_fd()), Some(self.own_pidfd.as_fd())],
                Duration::MAX,
            )?;
            if !launcher_died.is_empty() {
                return Ok(None);
            }
            if !request.is_empty() {
                return Ok(self.requests.receive()?.filter(|_| self.service.is_unchanged()));
            }
        }
    }
}
