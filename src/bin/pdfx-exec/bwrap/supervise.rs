//! Starts the jail, and stays with it until every process in it is dead.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

use nix::unistd::{getpid, getppid, getsid};
use pdfx_sandbox::Step;
use pdfx_sandbox::internal::{
    BwrapExec, Channel, During, Ending, Failure, Jail, Notice, Order, Plan, Ports,
};
use pdfx_sandbox::internal::{claim_inherited, open_proc, unless_hung_up};
use rustix::fs::{FlockOperation, Mode, OFlags, ResolveFlags, fcntl_lock, openat2};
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
pub fn run(options: &Options, plan: &Plan, exec: BwrapExec) -> Result<u8, Error> {
    let info = claim(options.info_fd, "use --info-fd")?;
    let status = claim(options.status_fd, "use --json-status-fd")?;
    let _sync = claim(options.sync_fd, "use --sync-fd")?;
    let gate = claim(options.block_fd, "use --block-fd")?;
    let failed = |failure| error::setup(&failure, options);
    let start = || Jail::start(plan, Ports::default(), open_proc()?.as_fd(), None);
    let (jail, info) = withholding(info, start).or_cannot(SUPERVISE)?;
    let jail = jail.map_err(failed)?;
    close_inherited().or_cannot(SUPERVISE)?;

    let confined = next_stage(&jail);
    status::started(&jail, plan.shared, info, status.as_ref())
        .or_cannot("write the sandbox's status")?;
    let mut locks = Vec::new();
    let ended = confined.and_then(|_| {
        locks = options.locks.iter().map(|path| lock(&jail, path)).collect::<Result<_, _>>()?;
        if let Some(mut gate) = gate.filter(|gate| unless_hung_up(gate, &jail.link) == Ok(true)) {
            gate.read(&mut [0]).during(Step::Spawn)?;
        }
        jail.order(&Order::BwrapExec(exec), &[])?;
        next_stage(&jail)
    });
    let ending = match ended {
        Ok(Notice::Ended(Ok(finish))) => finish.ending,
        Err(failure) if !failure.is_hang_up() => return Err(failed(failure)),
        _ => KILLED,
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

fn next_stage(jail: &Jail) -> Result<Notice, Failure> {
    loop {
        match jail.attend()? {
            (Notice::Open(_), _) => {}
            (stage, _) => return Ok(stage),
        }
    }
}

/// Keeps `file` in a socket while `start` forks: its reader may wait for its end before it lets the
/// command run.
fn withholding<T>(file: Option<File>, start: impl FnOnce() -> T) -> io::Result<(T, Option<File>)> {
    let Some(file) = file else { return Ok((start(), None)) };
    let (sender, receiver) = Channel::pair()?;
    sender.send(&true, &[file.as_fd()])?;
    drop(file);
    Ok((start(), receiver.expect::<bool>()?.1.pop().map(File::from)))
}

/// A pipe that the command closes must not stay open here.
fn close_inherited() -> io::Result<()> {
    let listed = std::fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    numbers.filter(|number| *number > 2).for_each(|number| drop(claim_inherited(number)));
    Ok(())
}

/// Takes a shared lock on a file of the sandbox.
fn lock(jail: &Jail, path: &OsString) -> Result<File, Failure> {
    let open = || -> io::Result<File> {
        let root = File::open(format!("/proc/{}/root", jail.pid_in_proc))?;
        let file = openat2(root, path, OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT)?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockShared)?;
        Ok(file.into())
    };
    open().during_at(Step::Lock, path)
}
