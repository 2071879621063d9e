//! The process that becomes the tool: its confinement, and its exec.

use std::convert::Infallible;
use std::ffi::OsStr;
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
use super::{bwrap, landlock, privileges};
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
        if let Some(stdio) = stdio {
            keep_only(stdio, process, &[&[link.as_fd()], filled.as_slice()].concat())
                .during(Step::Descriptors)?;
        }
        let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let scratch: Vec<_> =
            plan.scratch.iter().map(open).collect::<Result<_, _>>().during(Step::Spawn)?;
        let listener = confine(plan, built.has_proc)?;
        let notice =
            Notice::Confined { has_proc: built.has_proc, has_listener: listener.is_some() };
        let given = scratch.iter().chain(&built.filled).chain(&listener).map(AsFd::as_fd);
        let order = wait_for_command(&notice, &Vec::from_iter(given), link).during(Step::Spawn)?;
        cpu_before_exec =
            ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Into::into).unwrap_or_default();
        match order {
            Order::Exec(exec) => execute(&exec),
            Order::BwrapExec(exec) => bwrap::execute(exec),
            _ => Err(Errno::CANCELED).during(Step::Spawn),
        }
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
    plan.filter.as_ref().map_or(Ok(None), |filter| install(filter, has_proc)).during(Step::Seccomp)
}

/// A warm sandbox waits here.
fn wait_for_command(
    notice: &Notice,
    given: &[BorrowedFd<'_>],
    link: &Channel,
) -> io::Result<Order> {
    link.send(notice, given)?;
    let (order, stdin) = link.expect()?;
    stdin.iter().try_for_each(rustix::stdio::dup2_stdin)?;
    Ok(order)
}

fn install(filter: &Filter, has_proc: bool) -> Result<Option<OwnedFd>, Errno> {
    let program = filter.to_program(|handler| handler != Handler::Open || !has_proc);
    match sys::seccomp::install_with_listener(&program) {
        // A container's own filter may hold the one listener that a process can have.
        Err(Errno::BUSY | Errno::INVAL) => {
            sys::seccomp::install(&filter.to_program(|_| false)).map(|()| None)
        }
        installed => installed.map(Some),
    }
}

fn execute(exec: &Exec) -> Result<Infallible, Failure> {
    process::chdir(&exec.directory).during_at(Step::Chdir, &exec.directory)?;
    privileges::apply_rlimits(&exec.rlimits)?;
    nix::unistd::execve(&exec.program, &exec.arguments, &exec.environment)
        .during_at(Step::Exec, OsStr::from_bytes(exec.program.as_bytes()))
}
