//! Starts the jail, and stays with it until every process in it is dead.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::unistd::{getpid, getppid, getsid};
use pdfx_sandbox::internal::{Channel, Ending, Event, Exec, Jail, Plan, Ports, Progress, Start};
use pdfx_sandbox::internal::{claim_inherited, close_all_except, readable};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::arguments::{Fd, Options};
use super::error::{self, Error, OrCannot};
use super::status;

const KILLED: Ending = Ending::Signaled(libc::SIGKILL);
const SUPERVISE: &str = "supervise the sandbox";

/// The jail dies with this process in any case. This makes this process die with its own parent.
pub fn die_with_parent() -> Result<(), Error> {
    let parent = getppid();
    set_parent_process_death_signal(Some(Signal::KILL)).or_cannot("watch the parent process")?;
    // The parent may have died even before this program began. A process that does not lead its
    // session was born into its parent's, so a parent in another session has only adopted it.
    let is_adopted = match (getsid(None), getsid(Some(parent))) {
        (Ok(own), Ok(parents)) => own != getpid() && own != parents,
        _ => false,
    };
    if is_adopted || getppid() != parent { Err(Error::Orphaned) } else { Ok(()) }
}

/// Returns the command's exit status, in the shell's encoding.
pub fn run(options: &Options, plan: &Plan, exec: Exec) -> Result<u8, Error> {
    let info = claim(options.info_fd, "use --info-fd")?;
    let status = claim(options.status_fd, "use --json-status-fd")?;
    let sync = claim(options.sync_fd, "use --sync-fd")?;
    let gate = claim(options.block_fd, "use --block-fd")?.map(Into::into);
    let (events, jails_end) = Channel::pair().or_cannot(SUPERVISE)?;
    let announce = info.is_some() || status.is_some();
    let start =
        Start::Inheriting { exec, gate, announce, withheld: info.as_ref().map(File::as_raw_fd) };
    let ports = Ports { events: jails_end, start, workspace_mount: None };
    let jail = Jail::start(plan, ports, None).map_err(|failure| error::setup(&failure, options))?;

    // A pipe that the command closes must not stay open here.
    let mut own = vec![events.as_fd(), jail.init.link.as_fd(), jail.init.pidfd.as_fd()];
    own.extend([&info, &status, &sync].into_iter().flatten().map(File::as_fd));
    close_all_except(&own).or_cannot(SUPERVISE)?;

    if announce {
        // An init that fails first says why in `events`.
        jail.wait_for_namespaces().map_err(|failure| error::setup(&failure, options))?;
        status::started(&jail, plan.shared, info, status.as_ref())
            .or_cannot("write the sandbox's status")?;
        jail.proceed();
    }
    let mut link = Some(jail.init.link.as_fd());
    let ending = loop {
        let [event, notice] =
            readable([Some(events.as_fd()), link], Duration::MAX).or_cannot(SUPERVISE)?;
        if !event.is_empty() {
            match events.receive().or_cannot(SUPERVISE)? {
                Some((Event::Finished(finish), _)) => break finish.ending,
                Some((Event::Failed(failure), _)) => return Err(error::setup(&failure, options)),
                Some(_) => {}
                None => break KILLED,
            }
        } else if !notice.is_empty() {
            match jail.attend().map_err(|failure| error::setup(&failure, options))? {
                Progress::Done | Progress::Closed => link = None,
                Progress::Confined(_) | Progress::SettingUp => {}
            }
        }
    };
    // Reaping init leaves the caller no zombie, and gives it the command's resource usage.
    drop(jail);
    let code = match ending {
        Ending::Exited(code) => code as u8,
        Ending::Signaled(signal) => 128 + signal as u8,
    };
    status.inspect(|status| status::ended(status, code));
    Ok(code)
}

fn claim(fd: Option<Fd>, action: &str) -> Result<Option<File>, Error> {
    fd.map(|fd| claim_inherited(fd).map(File::from).or_cannot(action)).transpose()
}
