//! The process that becomes the tool: its confinement, and its exec.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, sigprocmask};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{self, Pid};
use rustix::time::{ClockId, clock_gettime};

use super::namespaces::retry_under_load;
use super::{Start, landlock, privileges};
use crate::planner::{Filter, Plan, Session};
use crate::protocol::{Channel, During, Event, Exec, Failure, Notice, Step};
use crate::sys;

pub struct Tool {
    pub pid: Pid,
    /// Spent on confinement, and so not the job's.
    pub cpu_before_exec: Duration,
}

/// Where to say that confinement is complete.
pub struct Reports<'a> {
    pub events: &'a Channel,
    pub link: &'a Channel,
    pub proc: bool,
}

/// Returns once the tool's own code runs. Until then the child shares init's memory.
pub fn spawn(plan: &Plan, start: Start, reports: Reports<'_>) -> Result<Tool, Failure> {
    let (mut failure, mut cpu_before_exec) = (None, Duration::ZERO);
    let pid = retry_under_load(|| {
        sys::process::vfork(|| {
            let Err(failed) = become_tool(plan, &start, &reports, &mut cpu_before_exec);
            failure = Some(failed);
            1
        })
    });
    let pid = pid.during(Step::Spawn)?;
    failure.map_or(Ok(Tool { pid, cpu_before_exec }), Err)
}

fn become_tool(
    plan: &Plan,
    start: &Start,
    reports: &Reports<'_>,
    cpu: &mut Duration,
) -> Result<Infallible, Failure> {
    match start {
        Start::Parked { commands, stdio } => {
            keep_only(stdio).during(Step::Descriptors)?;
            sys::descriptors::close_all_except(
                &[commands, reports.link, reports.events].map(AsFd::as_fd),
            )
            .during(Step::Descriptors)?;
            let listener = confine(plan)?.listener;
            let listener = Vec::from_iter(listener.as_ref().map(AsFd::as_fd));
            reports.link.send(&Notice::Confined, &listener).during(Step::Spawn)?;
            reports
                .events
                .send(&Event::Confined { proc: reports.proc }, &[])
                .during(Step::Spawn)?;
            let (exec, _) = commands.expect().during(Step::Spawn)?;
            *cpu = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
            execute(&exec, &exec.environment, None)
        }
        Start::Inheriting { exec, gate, .. } => {
            if let Some(gate) = gate {
                rustix::io::read(gate, &mut [0]).during(Step::Spawn)?;
            }
            let mut environment = exec.environment.clone();
            if let Some(directory) = confine(plan)?.directory {
                environment.extend(CString::new([b"PWD=", directory.as_bytes()].concat()));
            }
            execute(exec, &environment, Some(c"/bin/sh"))
        }
    }
}

struct Confined<'a> {
    /// The one of the plan's folders that was entered.
    directory: Option<&'a OsString>,
    /// The filter's, if it has one.
    listener: Option<OwnedFd>,
}

fn confine(plan: &Plan) -> Result<Confined<'_>, Failure> {
    // Init has reset every signal's action.
    sigprocmask(SigmaskHow::SIG_SETMASK, Some(&SigSet::empty()), None).during(Step::Spawn)?;
    if plan.session == Session::Own {
        process::setsid().during(Step::Spawn)?;
    }
    process::umask(Mode::from_raw_mode(plan.umask));
    privileges::drop_all()?;
    let directory = enter_first(&plan.directories)?;
    plan.landlock.iter().try_for_each(landlock::restrict)?;
    privileges::apply_rlimits(&plan.rlimits)?;
    // Last, because a filter may deny the calls used above.
    let mut listener = None;
    for filter in &plan.filters {
        listener = listener.or(install(filter).during(Step::Seccomp)?);
    }
    Ok(Confined { directory, listener })
}

fn keep_only([stdin, stdout, stderr]: &[OwnedFd; 3]) -> Result<(), Errno> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    sys::descriptors::close_rest_on_exec()
}

fn enter_first(directories: &[OsString]) -> Result<Option<&OsString>, Failure> {
    let mut entered = Ok(None);
    for directory in directories {
        entered =
            process::chdir(directory).map(|()| Some(directory)).during_at(Step::Chdir, directory);
        if entered.is_ok() {
            break;
        }
    }
    entered
}

fn install(filter: &Filter) -> io::Result<Option<OwnedFd>> {
    let program = filter.to_program();
    if filter.notifies {
        match sys::seccomp::install_with_listener(&program) {
            // A container's own filter may hold the one listener that a process can have. The
            // same filter without one is stricter: what it would report fails with `ENOSYS`.
            Err(Errno::BUSY | Errno::INVAL) => {}
            installed => return Ok(Some(installed?)),
        }
    }
    match seccompiler::apply_filter(&program) {
        Ok(()) => Ok(None),
        Err(seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause)) => Err(cause),
        Err(_) => Err(Errno::INVAL.into()),
    }
}

/// `shell` runs a file whose format the kernel does not know.
fn execute(
    exec: &Exec,
    environment: &[CString],
    shell: Option<&CStr>,
) -> Result<Infallible, Failure> {
    enter_first(exec.directory.as_slice())?;
    let mut worst = nix::Error::ENOENT;
    for path in &exec.candidates {
        let Err(errno) = nix::unistd::execve(path, &exec.arguments, environment);
        if let (nix::Error::ENOEXEC, Some(shell)) = (errno, shell) {
            let mut arguments = vec![shell, path];
            arguments.extend(exec.arguments.iter().skip(1).map(CString::as_c_str));
            let Err(_) = nix::unistd::execve(shell, &arguments, environment);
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
