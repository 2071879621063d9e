//! One job's guardian, outside its namespaces: starts the jail, holds it to its deadline and
//! budgets, and ends it when the caller or the launcher goes away.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::notifications;
use crate::budget::cgroup::Group;
use crate::budget::{FIRST_LOOK, Watchdog};
use crate::jail::{Jail, Ports, Progress, Start};
use crate::policy::Limit;
use crate::protocol::{
    self, Channel, Control, During, Event, Failure, Intervention, Launch, Measurement, Request,
    Step,
};
use crate::sys::seccomp::Listener;
use crate::workspace::{self, Baseline};

/// Init kills and reaps the job, which keeps its usage. If it has not within this time, as when
/// its set-up hangs on a dead mount, it is killed itself.
const INIT_GRACE: Duration = Duration::from_millis(250);
const NEVER: Duration = Duration::MAX;

/// `ready` says whether this process could be prepared. If not, the caller is told just that.
pub fn serve(
    request: Request,
    fds: Vec<OwnedFd>,
    launcher: BorrowedFd<'_>,
    ready: Result<(), Failure>,
) -> i32 {
    let mut fds = fds.into_iter();
    let Some(caller) = fds.next().map(Channel::from) else { return 1 };
    match request {
        Request::Hold(ids) => workspace::hold(&ids, &caller, launcher, ready),
        Request::Launch(launch) => {
            match ready.and_then(|()| Supervisor::start(&launch, &caller, fds)) {
                Ok(supervisor) => supervisor.run(launcher),
                Err(failure) => drop(caller.send(&Event::Failed(failure), &[])),
            }
        }
    }
    0
}

struct Supervisor<'a> {
    launch: &'a Launch,
    caller: &'a Channel,
    // Before `group`, which can only be removed once the jail is gone.
    jail: Jail,
    group: Option<Group>,
    workspace: OwnedFd,
    in_memory: bool,
    listener: Option<Listener>,
    is_confined: bool,
    /// Set when the command begins: what the workspace held, and the group's CPU time.
    before: Option<(Baseline, Duration)>,
    watchdog: Option<Watchdog>,
    has_announced: bool,
    deadline: Duration,
    next_scan: Duration,
    kill_tool_at: Duration,
    kill_init_at: Duration,
    measurement: Measurement,
}

impl<'a> Supervisor<'a> {
    fn start(
        launch: &'a Launch,
        caller: &'a Channel,
        mut fds: impl Iterator<Item = OwnedFd>,
    ) -> Result<Self, Failure> {
        let mut next = || fds.next().ok_or(Errno::BADMSG).during(Step::Supervise);
        let start = Start::Parked { commands: next()?.into(), stdio: [next()?, next()?, next()?] };
        let (workspace, workspace_mount) = (next()?, fds.next());
        let in_memory = workspace_mount.is_some();
        if !in_memory {
            rustix::process::fchdir(&workspace).during(Step::Supervise)?;
        }
        if launch.plan.ids.other_user().is_some()
            && !rustix::process::getgroups().during(Step::IdMap)?.is_empty()
        {
            // Root's other groups could not be dropped from inside the namespace.
            rustix::thread::set_thread_groups(&[]).during(Step::IdMap)?;
        }
        let create = |parent| {
            Group::create(Path::new(parent), &launch.limits).during_at(Step::Cgroup, parent)
        };
        let group = launch.cgroup.as_ref().map(create).transpose()?;
        if group.is_some() {
            // Only the group's counters can tell how even the shortest job ended.
            caller.send(&Event::Watched, &[]).during(Step::Supervise)?;
        }
        let events = caller.as_fd().try_clone_to_owned().during(Step::Supervise)?.into();
        let jail = Jail::start(
            &launch.plan,
            Ports { events, start, workspace_mount },
            group.as_ref().map(AsFd::as_fd),
        )?;
        Ok(Self {
            launch,
            caller,
            jail,
            has_announced: group.is_some(),
            group,
            workspace,
            in_memory,
            listener: None,
            is_confined: false,
            before: None,
            watchdog: None,
            deadline: NEVER,
            next_scan: NEVER,
            kill_tool_at: NEVER,
            kill_init_at: NEVER,
            measurement: Measurement::default(),
        })
    }

    fn run(mut self, launcher: BorrowedFd<'_>) {
        // A supervisor that cannot do its work ends the job.
        if let Err(failure) = self.attend(launcher) {
            self.measurement.intervention.get_or_insert(Intervention::Failed(failure));
            self.announce();
            self.jail.init.kill();
            while protocol::wait_for(&self.jail.init.pidfd, PollFlags::IN, NEVER).is_empty() {}
        }
        if let Ok(Some(limit)) = self.check_group() {
            self.measurement.intervention.get_or_insert(Intervention::Limit(limit));
        }
        self.watchdog.inspect(|watchdog| watchdog.report(&mut self.measurement));
        match self.group {
            Some(group) => drop((self.jail, group)),
            // Init is alone and ending. The launcher reaps it, so its teardown overlaps our own.
            None => std::mem::forget(self.jail),
        }
        let _ = self.caller.send(&Event::Measured(self.measurement), &[]);
    }

    /// Returns when no process of the tool is left.
    fn attend(&mut self, launcher: BorrowedFd<'_>) -> Result<(), Failure> {
        let (mut caller_is_there, mut link_is_open) = (true, true);
        loop {
            let sources = [
                link_is_open.then(|| self.jail.init.link.as_fd()),
                Some(self.jail.init.pidfd.as_fd()),
                caller_is_there.then(|| self.caller.as_fd()),
                Some(launcher).filter(|_| self.kill_init_at == NEVER),
                self.listener.as_ref().map(AsFd::as_fd),
                self.watchdog
                    .as_ref()
                    .filter(|_| self.kill_init_at == NEVER)
                    .map(Watchdog::storage_alarm),
            ];
            let wake_at =
                self.deadline.min(self.next_scan).min(self.kill_tool_at).min(self.kill_init_at);
            let [notice, died, control, launcher_died, call, alarm] =
                protocol::readable(sources, wake_at).during(Step::Supervise)?;
            if !notice.is_empty() {
                match self.jail.attend()? {
                    Progress::Done => return Ok(()),
                    Progress::Closed => link_is_open = false,
                    Progress::Confined(listener) => {
                        (self.is_confined, self.listener) = (true, listener)
                    }
                    Progress::SettingUp => {}
                }
                continue;
            }
            if !died.is_empty() {
                return Ok(());
            }
            if !control.is_empty() {
                caller_is_there = self.obey()?;
            }
            if !launcher_died.is_empty() {
                self.kill(Intervention::LauncherLost);
            }
            if call.contains(PollFlags::IN) {
                self.answer_call()?;
            } else if !call.is_empty() {
                self.listener = None;
            }
            if let Some(watchdog) = self.watchdog.as_ref().filter(|_| !alarm.is_empty()) {
                self.kill(Intervention::Limit(watchdog.storage_verdict()?));
            }
            self.keep_time()?;
        }
    }

    /// Returns whether the caller is still there.
    fn obey(&mut self) -> Result<bool, Failure> {
        match self.caller.receive().during(Step::Supervise)?.map(|(control, _)| control) {
            Some(Control::Begin { deadline, before }) => {
                let spent =
                    self.group.as_ref().map(Group::cpu).transpose().during(Step::Measure)?;
                self.before = Some((before, spent.unwrap_or_default()));
                (self.deadline, self.next_scan) = (deadline, protocol::now() + FIRST_LOOK);
            }
            Some(Control::Stop { signal, grace }) => {
                self.measurement.intervention.get_or_insert(Intervention::Cancelled);
                self.announce();
                self.jail.signal(signal);
                self.kill_tool_at = self.kill_tool_at.min(protocol::now().saturating_add(grace));
            }
            None => {
                self.kill(Intervention::Cancelled);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn keep_time(&mut self) -> Result<(), Failure> {
        let now = protocol::now();
        if now >= self.kill_init_at {
            self.jail.init.kill();
            self.kill_init_at = now + INIT_GRACE;
        } else if now >= self.deadline {
            self.kill(Intervention::Limit(Limit::Timeout));
        } else if now >= self.kill_tool_at {
            self.kill(Intervention::Cancelled);
        } else if now >= self.next_scan {
            self.next_scan = now + FIRST_LOOK;
            match self.scan() {
                Ok(None) => {}
                Ok(Some(limit)) => self.kill(Intervention::Limit(limit)),
                // A job that ends takes its files in `/proc` with it.
                Err(_)
                    if !protocol::wait_for(&self.jail.init.link, PollFlags::IN, FIRST_LOOK)
                        .is_empty() => {}
                Err(error) => return Err(error).during(Step::Measure),
            }
        }
        Ok(())
    }

    fn scan(&mut self) -> std::io::Result<Option<Limit>> {
        let in_cgroup = self.group.is_some();
        let Some(watchdog) = self.watchdog()? else { return Ok(None) };
        let crossed = watchdog.scan(in_cgroup)?;
        self.next_scan =
            protocol::now() + watchdog.next_scan.saturating_duration_since(Instant::now());
        Ok(crossed.or(self.check_group()?))
    }

    /// Starts the watchdog when it is first needed, which for a short job is never.
    fn watchdog(&mut self) -> std::io::Result<Option<&mut Watchdog>> {
        if let (None, true, Some((before, _))) = (&self.watchdog, self.is_confined, self.before) {
            self.announce();
            let Launch { plan, limits, .. } = self.launch;
            self.watchdog = Some(Watchdog::start(
                &self.jail.init,
                plan,
                *limits,
                self.workspace.as_fd(),
                self.in_memory,
                before,
            )?);
        }
        Ok(self.watchdog.as_mut())
    }

    fn check_group(&mut self) -> std::io::Result<Option<Limit>> {
        let Some(group) = &self.group else { return Ok(None) };
        self.measurement.cpu =
            group.cpu()?.saturating_sub(self.before.map_or(NEVER, |(_, spent)| spent));
        Ok(group
            .refusal()?
            .or((self.measurement.cpu > self.launch.limits.cpu_time).then_some(Limit::CpuTime)))
    }

    fn answer_call(&mut self) -> Result<(), Failure> {
        let launch = self.launch;
        let Some(filter) = launch.traced_filter.as_ref().or(launch.plan.filters.first()) else {
            return Ok(());
        };
        self.announce();
        // The call can only be the tool's own once the caller has said `Begin`, which was read above.
        self.watchdog().during(Step::Measure)?;
        let (Some(listener), watchdog) = (&self.listener, &mut self.watchdog) else {
            return Ok(());
        };
        let trace = launch.traced_filter.is_some().then_some(&mut self.measurement.trace);
        let mapping = |bytes| {
            watchdog.as_mut().map(|watchdog| watchdog.expect_shared_mapping(bytes)).is_some()
        };
        notifications::answer(listener, filter, trace, mapping).during(Step::Measure)
    }

    /// Tells the caller to wait for our last word. It must come before what init reports.
    fn announce(&mut self) {
        if !std::mem::replace(&mut self.has_announced, true) {
            let _ = self.caller.send(&Event::Watched, &[]);
        }
    }

    fn kill(&mut self, why: Intervention) {
        self.measurement.intervention.get_or_insert(why);
        self.announce();
        self.jail.signal(libc::SIGKILL);
        (self.deadline, self.next_scan, self.kill_tool_at) = (NEVER, NEVER, NEVER);
        // A sandbox that never got a command has no usage to keep.
        let grace = if self.before.is_some() { INIT_GRACE } else { Duration::ZERO };
        self.kill_init_at = self.kill_init_at.min(protocol::now() + grace);
    }
}
