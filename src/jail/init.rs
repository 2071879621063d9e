//! PID 1 of a job: builds the root, starts the tool, reaps, and reports.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, sigprocmask};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use super::{Ports, mounts, privileges, tool};
use crate::protocol::retry_under_load;
use crate::protocol::{self, Channel, During, Ending, Failure, Finish, Notice, Order, Plan};
use crate::protocol::{NEVER, Session, SharedNamespaces, Step};
use crate::sys::{self, descriptors::write_at, process::Detached};

/// A pipe that the tool closes must not stay open here. But its end would wake the caller just before
/// the report does, so a tool gets this long to end first.
const QUICK_TOOL: Duration = Duration::from_millis(10);

pub fn main(
    plan: &Plan,
    ports: Ports,
    proc: BorrowedFd<'_>,
    process: &Detached,
    link: &Channel,
) -> Result<(), Failure> {
    if let Some(stdio) = &ports.stdio {
        // The supervisor's own descriptors lead to the host.
        let given = stdio
            .iter()
            .chain(&ports.sources.workspace)
            .chain(&ports.sources.data)
            .map(AsFd::as_fd);
        process
            .close_all_except(&Vec::from_iter(
                given.chain(ports.network.as_ref().map(AsFd::as_fd)).chain([link.as_fd(), proc]),
            ))
            .during(Step::Init)?;
    }
    process.wipe_environment();
    let shared =
        SharedNamespaces { network: plan.shared.network || ports.network.is_some(), ..plan.shared };
    prepare(plan, shared, proc, link)?;
    let built = match ports.is_prebuilt {
        true => mounts::complete_root(&plan.mounts, ports.sources, link)?,
        false => mounts::enter_new_root(&plan.mounts, ports.sources, link)?,
    };
    if let Some(maker) = ports.network {
        let [network] = maker.answer()?;
        setns(network, CloneFlags::CLONE_NEWNET).during(Step::Namespaces)?;
    }
    if plan.loopback {
        sys::net::bring_loopback_up().during(Step::Loopback)?;
    }
    let children = watch_children().during(Step::Init)?;
    privileges::drop_for_init()?;
    let mut stdio = ports.stdio;
    let tool = tool::spawn(plan, stdio.as_ref(), built, link)?;
    let kept = stdio.iter().flatten().map(AsFd::as_fd).chain([link.as_fd(), children.as_fd()]);
    process.close_all_except(&Vec::from_iter(kept)).during(Step::Init)?;
    let ending = wait_for(tool.pid, &children, link, &mut stdio).during(Step::Init)?;
    let finish = finish(ending, tool.cpu_before_exec).during(Step::Measure)?;
    link.send(&Notice::Ended(Ok(finish)), &[]).during(Step::Init)?;
    // Taking the namespaces apart now would keep the report from its core.
    protocol::wait_for(link, PollFlags::empty(), Duration::MAX);
    Ok(())
}

fn prepare(
    plan: &Plan,
    shared: SharedNamespaces,
    proc: BorrowedFd<'_>,
    link: &Channel,
) -> Result<(), Failure> {
    sys::process::reset_signal_actions().during(Step::Init)?;
    // The supervisor writes the id maps meanwhile.
    unshare_all_but(
        shared,
        CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS,
    )?;
    link.expect::<Order>().during(Step::IdMap)?;
    // Only now is this process sure to be in the job's cgroup, which becomes the root.
    unshare_all_but(shared, CloneFlags::CLONE_NEWCGROUP)?;
    privileges::become_user(&plan.ids)?;
    die_with_supervisor(link).during(Step::Init)?;
    if plan.session == Session::Inits {
        process::setsid().during(Step::Init)?;
    }
    for (file, value) in &plan.proc_settings {
        write_at(proc, file, value).during_at(Step::Init, format!("/proc/{file}"))?;
    }
    if let Some(name) = &plan.hostname {
        rustix::system::sethostname(name.as_encoded_bytes()).during(Step::Hostname)?;
        rustix::system::setdomainname(b"(none)").during(Step::Hostname)?;
    }
    Ok(())
}

fn unshare_all_but(shared: SharedNamespaces, mut flags: CloneFlags) -> Result<(), Failure> {
    for (is_shared, flag) in [
        (shared.network, CloneFlags::CLONE_NEWNET),
        (shared.ipc, CloneFlags::CLONE_NEWIPC),
        (shared.uts, CloneFlags::CLONE_NEWUTS),
        (shared.cgroup, CloneFlags::CLONE_NEWCGROUP),
    ] {
        if is_shared {
            flags.remove(flag);
        }
    }
    enter_new(flags)
}

pub fn enter_new(namespaces: CloneFlags) -> Result<(), Failure> {
    retry_under_load(|| unshare(namespaces).map_err(|errno| Errno::from_raw_os_error(errno as i32)))
        .during(Step::Namespaces)
}

/// The kernel sends this signal when the supervisor's main thread ends. Call it after the change of
/// user, which clears it.
pub fn die_with_supervisor(link: &Channel) -> Result<(), Errno> {
    process::set_parent_process_death_signal(Some(process::Signal::KILL))?;
    if protocol::is_ready(link, PollFlags::empty()) { Err(Errno::PIPE) } else { Ok(()) }
}

fn watch_children() -> nix::Result<SignalFd> {
    let signals = SigSet::from(Signal::SIGCHLD);
    sigprocmask(SigmaskHow::SIG_SETMASK, Some(&signals), None)?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)
}

/// Reaps orphans and passes on the supervisor's signals until the tool itself ends.
fn wait_for(
    tool: Pid,
    children: &SignalFd,
    link: &Channel,
    stdio: &mut Option<[OwnedFd; 3]>,
) -> std::io::Result<Ending> {
    let mut close_at = protocol::now() + QUICK_TOOL;
    loop {
        let [child, order] =
            protocol::readable([Some(children.as_fd()), Some(link.as_fd())], close_at)?;
        if protocol::now() >= close_at {
            (*stdio, close_at) = (None, NEVER);
        }
        if !order.is_empty()
            && let (Order::Signal(signal), _) = link.expect()?
        {
            signal_everyone(signal);
        }
        if !child.is_empty() {
            children.read_signal()?;
            while let Some((pid, status)) = process::wait(WaitOptions::NOHANG)? {
                if pid == tool {
                    return Ok(ending(status));
                }
            }
        }
    }
}

fn ending(status: WaitStatus) -> Ending {
    match status.exit_status() {
        Some(code) => Ending::Exited(code),
        None => Ending::Signaled(status.terminating_signal().unwrap_or(libc::SIGKILL)),
    }
}

/// -1 means every process of this PID namespace but init. A fork cannot outrun it.
fn signal_everyone(signal: i32) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), Signal::try_from(signal).ok());
}

/// Kills and reaps what the tool left behind, so that nothing changes after the report.
fn finish(ending: Ending, cpu_before_exec: Duration) -> std::io::Result<Finish> {
    let mut stragglers = 0;
    // Asking first spares the usual job a walk over all the host's processes.
    if process::wait(WaitOptions::NOHANG).err() != Some(Errno::CHILD) {
        signal_everyone(libc::SIGKILL);
        loop {
            match process::wait(WaitOptions::empty()) {
                Ok(reaped) => {
                    stragglers += u64::from(reaped.is_some_and(|(_, status)| status.signaled()))
                }
                Err(Errno::CHILD) => break,
                Err(errno) => return Err(errno.into()),
            }
        }
    }
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu = Duration::from_micros(
        (usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs(),
    );
    Ok(Finish {
        ending,
        cpu: cpu.saturating_sub(cpu_before_exec),
        max_resident: usage.max_rss().unsigned_abs() * 1024,
        stragglers,
    })
}
