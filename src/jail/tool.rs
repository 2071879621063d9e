//! The process that becomes the tool: its confinement, and its exec.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, sigprocmask};
use nix::time::ClockId;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid};

use super::mounts::Built;
use super::{landlock, privileges};
use crate::protocol::{Channel, During, Exec, Failure, Filter, Notice, Order, Plan, Session, Step};
use crate::protocol::{Handler, retry_under_load};
use crate::sys::{self, process::Detached};

pub struct Tool {
    pub pid: Pid,
    /// Spent on confinement, and so not the job's.
    pub cpu_before_exec: Duration,
}

/// Returns once the tool's own code runs. Until then the child shares init's memory and link.
pub fn spawn(
    plan: &Plan,
    stdio: Option<&[OwnedFd; 3]>,
    built: Built,
    link: &Channel,
) -> Result<Tool, Failure> {
    let (mut failure, mut cpu_before_exec) = (None, Duration::ZERO);
    let mut become_tool = |process: &Detached| {
        let filled = built.filled.as_ref().map(AsFd::as_fd);
        stdio
            .iter()
            .try_for_each(|stdio| {
                keep_only(stdio, process, &Vec::from_iter(filled.into_iter().chain([link.as_fd()])))
            })
            .during(Step::Descriptors)?;
        let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let mut given =
            plan.scratch.iter().map(open).collect::<Result<Vec<_>, _>>().during(Step::Spawn)?;
        given.extend(filled.map(|file| process.take_over(file)));
        let listener = confine(plan, built.has_proc)?;
        let notice =
            Notice::Confined { has_proc: built.has_proc, has_listener: listener.is_some() };
        given.extend(listener);
        let exec = wait_for_command(&notice, &given, link).during(Step::Spawn)?;
        cpu_before_exec =
            ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Into::into).unwrap_or_default();
        execute(exec)
    };
    let pid = retry_under_load(|| {
        sys::process::vfork(|process| {
            failure = become_tool(process).err();
            1
        })
    });
    let pid = pid.during(Step::Spawn)?;
    failure.map_or(Ok(Tool { pid, cpu_before_exec }), Err)
}

fn keep_only(
    [stdin, stdout, stderr]: &[OwnedFd; 3],
    process: &Detached,
    until_exec: &[BorrowedFd<'_>],
) -> Result<(), Errno> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    process.close_all_except(until_exec)
}

/// Returns the filter's listener, if it has one.
fn confine(plan: &Plan, has_proc: bool) -> Result<Option<OwnedFd>, Failure> {
    // Init has reset every signal's action.
    sigprocmask(SigmaskHow::SIG_SETMASK, Some(&SigSet::empty()), None).during(Step::Spawn)?;
    if plan.session == Session::Own {
        process::setsid().during(Step::Spawn)?;
    }
    plan.turn.inspect(|length| sys::process::ask_for_turns(None, *length));
    process::umask(Mode::from_raw_mode(plan.umask));
    privileges::drop_all()?;
    plan.landlock.iter().try_for_each(landlock::restrict)?;
    privileges::apply_rlimits(&plan.rlimits)?;
    // Last, because the filter denies the calls used above.
    install(&plan.filters, has_proc)
}

/// A warm sandbox waits here.
fn wait_for_command(notice: &Notice, given: &[OwnedFd], link: &Channel) -> io::Result<Exec> {
    link.send(notice, &Vec::from_iter(given.iter().map(AsFd::as_fd)))?;
    match link.expect()? {
        (Order::Exec(exec), stdin) => {
            Ok(stdin.iter().try_for_each(rustix::stdio::dup2_stdin).map(|()| exec)?)
        }
        _ => Err(Errno::CANCELED.into()),
    }
}

fn install(filters: &[Filter], has_proc: bool) -> Result<Option<OwnedFd>, Failure> {
    let mut listener = None;
    for filter in filters {
        let program = || filter.to_program(|handler| handler != Handler::Open || !has_proc);
        match filter.notifies.then(|| sys::seccomp::install_with_listener(&program())) {
            // A container's own filter may hold the one listener that a process can have.
            None | Some(Err(Errno::BUSY | Errno::INVAL)) => {
                sys::seccomp::install(&filter.to_program(|_| false)).during(Step::Seccomp)?
            }
            Some(installed) => listener = Some(installed.during(Step::Seccomp)?),
        }
    }
    Ok(listener)
}

fn enter_first(directories: &[OsString]) -> Result<&OsString, Failure> {
    let mut entered = Err(Errno::NOENT).during(Step::Chdir);
    for directory in directories {
        entered = process::chdir(directory).map(|()| directory).during_at(Step::Chdir, directory);
        if entered.is_ok() {
            break;
        }
    }
    entered
}

fn execute(mut exec: Exec) -> Result<Infallible, Failure> {
    let directory = enter_first(&exec.directories)?;
    if !exec.environment.iter().any(|entry| entry.as_bytes().starts_with(b"PWD=")) {
        exec.environment.extend(CString::new([b"PWD=", directory.as_bytes()].concat()));
    }
    privileges::apply_rlimits(&exec.rlimits)?;
    install(&exec.filters, true)?;
    let mut worst = nix::Error::ENOENT;
    for path in &exec.candidates {
        let Err(errno) = nix::unistd::execve(path, &exec.arguments, &exec.environment);
        if let (nix::Error::ENOEXEC, Some(shell)) = (errno, &exec.shell) {
            let arguments =
                Vec::from_iter([shell, path].into_iter().chain(exec.arguments.iter().skip(1)));
            let Err(_) = nix::unistd::execve(shell, &arguments, &exec.environment);
        }
        if !matches!(errno, nix::Error::ENOENT | nix::Error::ENOTDIR) {
            worst = errno;
        }
        if !matches!(worst, nix::Error::ENOENT | nix::Error::EACCES) {
            break;
        }
    }
    let name = exec.candidates.last().map(|path| path.to_bytes()).unwrap_or_default();
    Err(worst).during_at(Step::Exec, OsStr::from_bytes(name))
}
