//! One job's supervisor, outside its namespaces: holds it to its deadline and budgets, and ends it
//! when the caller goes away.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::Pid;

use super::calls::hold::{HOLD_CHECK, InputGate, Phase};
use super::calls::{self, Dispatcher};
use super::cgroup::Group;
use super::meter::{
    self, FIRST_LOOK, Folders, Host, MeteredJob, Readings, Watchdog, most_sessions,
};
use super::{confine, report, start};
use crate::jail::Jail;
use crate::protocol::{
    self, Begin, Channel, Control, During, Event, Failure, Intervention, Launch,
};
use crate::protocol::{Limit, Mount, MountKind, NEVER, Notice, Order, Report, Step};
use crate::{lock, sys};

/// Init kills and reaps the job, which keeps its usage. If it has not within this time, it is
/// killed itself.
const INIT_GRACE: Duration = Duration::from_millis(250);
/// The kernel kills a supervisor that is still there this long after the deadline, and the job with it.
const OWN_GRACE: Duration = Duration::from_millis(750);
/// How often a cgroup's counters are read, and a held call is tried again.
const CGROUP_CHECK: Duration = Duration::from_millis(50);
const HELD_CHECK: Duration = Duration::from_millis(2);

/// With turns this short, the supervisor and init need not queue behind hundreds of a job's threads.
const SHORT_TURN: Duration = Duration::from_micros(100);

/// Returns when every process of the job is dead.
pub fn run(
    launch: &Launch,
    caller: &Channel,
    fds: impl Iterator<Item = OwnedFd>,
    launcher: Result<Pid, Failure>,
) -> Report {
    let start = || {
        let signal = SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 };
        let timer = Timer::new(nix::time::ClockId::CLOCK_MONOTONIC, SigEvent::new(signal))
            .during(Step::Supervise)?;
        let (jail, group, workspace) = start::start_jail(launch, fds, launcher?)?;
        Ok(Guardian {
            launch,
            caller,
            jail,
            group,
            timer,
            workspace: Some(workspace),
            confined: None,
            command: None,
            job: None,
            dispatcher: None,
            watchdog: None,
            deadline: NEVER,
            next_check: NEVER,
            kill_tool_at: NEVER,
            kill_init_at: NEVER,
            report: Report::default(),
        })
    };
    match start() {
        Ok(mut guardian) => {
            let attended = guardian.attend();
            guardian.conclude(attended.err())
        }
        Err(failure) => {
            Report { intervention: Some(Intervention::Failed(failure)), ..Report::default() }
        }
    }
}

struct Guardian<'a> {
    launch: &'a Launch,
    caller: &'a Channel,
    jail: Jail,
    group: Option<Group>,
    timer: Timer,
    /// These three come in any order, and then make the `job`: the workspace, the scratch mounts and
    /// `meminfo` of a confined jail, and the command with its file for stdin.
    workspace: Option<OwnedFd>,
    confined: Option<(Vec<OwnedFd>, Option<OwnedFd>)>,
    command: Option<(Box<Begin>, Option<OwnedFd>)>,
    job: Option<Arc<MeteredJob>>,
    dispatcher: Option<Dispatcher<'a>>,
    /// A job that ends before the first check never has one.
    watchdog: Option<Watchdog>,
    deadline: Duration,
    next_check: Duration,
    kill_tool_at: Duration,
    kill_init_at: Duration,
    report: Report,
}

impl Guardian<'_> {
    /// Returns when the tool has ended, or when init must be killed.
    fn attend(&mut self) -> Result<(), Failure> {
        let (mut caller, mut has_callers) = (Some(self.caller.as_fd()), true);
        loop {
            let is_alive = self.kill_init_at == NEVER;
            let sources = [
                Some(self.jail.link.as_fd()),
                caller,
                self.dispatcher
                    .as_ref()
                    .filter(|_| is_alive && has_callers)
                    .map(Dispatcher::listener),
                self.watchdog.as_ref().filter(|_| is_alive).map(Watchdog::alarm),
            ];
            let wake_at =
                self.deadline.min(self.next_check).min(self.kill_tool_at).min(self.kill_init_at);
            let [notice, control, call, alarm] =
                protocol::readable(sources, wake_at).during(Step::Supervise)?;
            if !control.is_empty() && !self.obey()? {
                caller = None;
            }
            match self.watchdog.as_ref().filter(|_| !alarm.is_empty()).map(Watchdog::verdict) {
                Some(Ok(limit)) => self.kill(Intervention::Limit(limit)),
                // A job that ends takes its files in `/proc` with it.
                Some(Err(failure)) if !self.is_ending() => return Err(failure),
                _ => {}
            }
            if !notice.is_empty() && !self.hear_jail()? {
                return Ok(());
            }
            has_callers &= !call.contains(PollFlags::HUP);
            if let (Some(dispatcher), Some(job), true) =
                (&mut self.dispatcher, &self.job, call.contains(PollFlags::IN))
            {
                dispatcher.answer_next(job).during(Step::Measure)?;
                if dispatcher.is_holding() {
                    self.next_check = self.next_check.min(protocol::now() + HELD_CHECK);
                }
            }
            match protocol::now() {
                now if now >= self.kill_init_at => return Ok(()),
                now if now >= self.deadline => self.kill(Intervention::Limit(Limit::Timeout)),
                now if now >= self.kill_tool_at => self.kill(Intervention::Cancelled),
                now if now >= self.next_check => {
                    if let Err(error) = self.check().during(Step::Measure)
                        && !self.is_ending()
                    {
                        return Err(error);
                    }
                }
                _ => {}
            }
        }
    }

    fn is_ending(&self) -> bool {
        !protocol::wait_for(&self.jail.link, PollFlags::IN, INIT_GRACE).is_empty()
    }

    /// Returns whether the caller is still there.
    fn obey(&mut self) -> Result<bool, Failure> {
        match self.caller.receive().during(Step::Supervise)? {
            Some((Control::Begin(command), mut stdin)) => {
                self.set_deadline(command.deadline)?;
                self.command = Some((command, stdin.pop()));
                self.start_tool()?;
            }
            Some((Control::Claim { deadline, provided }, _)) => {
                let gate = self.dispatcher.as_mut().and_then(|calls| calls.gate.as_mut());
                let held =
                    self.job.as_deref().zip(gate).filter(|_| self.report.intervention.is_none());
                match held.and_then(|(job, gate)| gate.claim(job).then_some(job)) {
                    Some(job) => {
                        *lock(&job.provided) = provided;
                        self.set_deadline(deadline)?;
                        self.caller.send(&Event::Claimed, &[]).during(Step::Supervise)?;
                    }
                    None => self.kill(Intervention::Cancelled),
                }
            }
            Some((Control::Resume, _)) => {
                let mut held = self.dispatcher.iter_mut().zip(&self.job);
                held.try_for_each(|(dispatcher, job)| dispatcher.resume(job))
                    .during(Step::Supervise)?;
            }
            Some((Control::Stop { signal, grace }, _)) if self.job.is_some() => {
                self.report.intervention.get_or_insert(Intervention::Cancelled);
                self.jail.order(&Order::Signal(signal), &[])?;
                self.kill_tool_at = self.kill_tool_at.min(protocol::now().saturating_add(grace));
            }
            _ => {
                self.kill(Intervention::Cancelled);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn set_deadline(&mut self, deadline: Duration) -> Result<(), Failure> {
        self.deadline = deadline;
        let own = deadline.saturating_add(OWN_GRACE).min(Duration::from_secs(u32::MAX.into()));
        self.timer
            .set(Expiration::OneShot(own.into()), TimerSetTimeFlags::TFD_TIMER_ABSTIME)
            .during(Step::Supervise)
    }

    /// Returns whether the job goes on.
    fn hear_jail(&mut self) -> Result<bool, Failure> {
        let Launch { plan, traced_filter, .. } = self.launch;
        match self.jail.attend()? {
            (Notice::Confined { has_proc, has_listener }, mut fds) => {
                let listener = fds
                    .pop_if(|_| has_listener)
                    .zip(traced_filter.as_ref().or(plan.filter.as_ref()));
                let traces = traced_filter.is_some();
                self.dispatcher =
                    listener.map(|(fd, filter)| Dispatcher::new(fd, filter, has_proc, traces));
                let meminfo = fds.split_off(plan.scratch.len().min(fds.len())).pop();
                (self.confined, self.report.has_proc) = (Some((fds, meminfo)), has_proc);
                if !start::makes_network(self.launch) {
                    confine::enter_user_namespace(&self.jail).during(Step::Supervise)?;
                }
                for process in [None, Some(self.jail.pid)] {
                    sys::process::ask_for_turns(process, SHORT_TURN);
                }
                self.caller
                    .send(&Event::Ready, &[self.jail.pidfd.as_fd()])
                    .during(Step::Supervise)?;
                self.start_tool()?;
            }
            (Notice::Ended(finish), _) => self.report.finish = Some(finish?),
            _ => {}
        }
        Ok(self.report.finish.is_none())
    }

    /// Does nothing until the jail is confined and the command has come.
    fn start_tool(&mut self) -> Result<(), Failure> {
        let is_due =
            self.confined.is_some() && self.command.is_some() && self.report.intervention.is_none();
        let Some(workspace) = self.workspace.take_if(|_| is_due) else { return Ok(()) };
        let ((scratch, meminfo), (command, stdin)) = self
            .confined
            .take()
            .zip(self.command.take())
            .ok_or(Errno::INVAL)
            .during(Step::Supervise)?;
        let Begin { exec, limits, provided, added, hold, .. } = *command;
        self.group.iter_mut().try_for_each(|group| group.begin(&limits)).during(Step::Cgroup)?;
        // Before the tool starts, or what it takes at once would not show as growth.
        let hosts_meminfo = meter::read("meminfo").during(Step::Measure)?;
        let host_at_start =
            Host::with_meminfo(&hosts_meminfo, workspace.as_fd()).during(Step::Measure)?;
        let has_ip = self.launch.plan.shared.network || self.launch.plan.loopback;
        let network = has_ip.then(|| meter::Network::of(self.jail.pid_in_proc));
        let is_workspace = |mount: &&Mount| {
            matches!(mount.kind, MountKind::Workspace { .. } | MountKind::Rebind { .. })
        };
        let job = self.job.insert(Arc::new(MeteredJob {
            began: protocol::now(),
            host_at_start,
            limits,
            provided: Mutex::new(provided),
            added_before: added,
            folders: Folders::new(workspace, scratch, stdin).during(Step::Measure)?,
            workspace_paths: Vec::from_iter(
                self.launch.plan.mounts.iter().filter(is_workspace).map(|mount| mount.path.clone()),
            ),
            init: self.jail.pid_in_proc,
            ids_are_ours: self.jail.pid.as_raw_pid().unsigned_abs() == self.jail.pid_in_proc,
            has_own_network: !self.launch.plan.shared.network,
            network: network.transpose().during(Step::Measure)?.map(Mutex::new),
            in_cgroup: self.group.is_some(),
            readings: Mutex::new(Readings::new(most_sessions() - 1, limits.disk)),
            exits: Mutex::default(),
        }));
        if let Some(file) = meminfo {
            rustix::io::write(file, calls::meminfo(&hosts_meminfo, job).as_bytes())
                .during(Step::Supervise)?;
        }
        if let Some(hold) = hold {
            let dispatcher = self.dispatcher.as_mut().ok_or(Errno::BUSY).during(Step::Seccomp)?;
            (dispatcher.trace, dispatcher.gate) =
                (None, Some(InputGate::new(hold, job).during(Step::Measure)?));
        }
        self.next_check = job.began + FIRST_LOOK;
        let stdin = Vec::from_iter(job.folders.stdin.iter().map(|(file, _)| file.as_fd()));
        self.jail.order(&Order::Exec(exec), &stdin)
    }

    /// Starts the watchdog, and does what has no descriptor to wait for.
    fn check(&mut self) -> std::io::Result<()> {
        self.next_check = NEVER;
        let job = self.job.as_ref().ok_or(Errno::SRCH)?;
        let watchdog = match &mut self.watchdog {
            Some(watchdog) => watchdog,
            none => {
                let link = self.jail.link.as_fd().try_clone_to_owned()?.into();
                none.insert(Watchdog::start(job.clone(), link)?)
            }
        };
        if let Some(dispatcher) = self.dispatcher.as_mut() {
            dispatcher.retry_held(job)?;
            if dispatcher.is_holding() {
                watchdog.scan_now();
                self.next_check = protocol::now() + HELD_CHECK;
            }
        }
        let gate = self.dispatcher.as_mut().and_then(|calls| calls.gate.as_mut());
        if let Some(gate) = gate.filter(|gate| gate.phase == Phase::Waiting) {
            self.next_check = self.next_check.min(protocol::now() + HOLD_CHECK);
            if !gate.may_go_on_waiting(job) {
                self.kill(Intervention::Cancelled);
                return Ok(());
            }
        }
        if let Some(group) = &self.group {
            self.next_check = self.next_check.min(protocol::now() + CGROUP_CHECK);
            group
                .crossed(&job.limits)?
                .into_iter()
                .for_each(|limit| self.kill(Intervention::Limit(limit)));
        }
        Ok(())
    }

    fn kill(&mut self, why: Intervention) {
        self.report.intervention.get_or_insert(why);
        (self.deadline, self.next_check, self.kill_tool_at) = (NEVER, NEVER, NEVER);
        // A sandbox that never got its command has no usage to keep.
        let is_told =
            self.job.is_some() && self.jail.order(&Order::Signal(libc::SIGKILL), &[]).is_ok();
        let grace = if is_told { INIT_GRACE } else { Duration::ZERO };
        self.kill_init_at = self.kill_init_at.min(protocol::now() + grace);
    }

    /// A supervisor that cannot do its work ends the job, with that `failure`.
    fn conclude(mut self, failure: Option<Failure>) -> Report {
        let (group, mut report) = (self.group.take(), std::mem::take(&mut self.report));
        // A group can only be removed once it is empty.
        if report.finish.is_none() || group.is_some() {
            self.jail.kill();
        }
        report.at = protocol::now();
        let dispatcher = self.dispatcher.as_mut();
        let completed = self
            .job
            .as_ref()
            .map(|job| report::complete(&mut report, job, group.as_ref(), dispatcher));
        let failure = failure.or(completed.transpose().during(Step::Measure).err());
        report.intervention = report.intervention.or(failure.map(Intervention::Failed));
        // The report waits for no teardown. Init is alone and ending, and the launcher reaps it.
        std::mem::forget(self);
        report
    }
}
