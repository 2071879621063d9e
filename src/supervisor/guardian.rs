//! One job's supervisor, outside its namespaces: starts the jail, holds it to its deadline and
//! budgets, and ends it when the caller goes away.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::{Pid, fchdir};
use rustix::thread::move_into_link_name_space;

use super::cgroup::Group;
use super::meter::{FIRST_LOOK, Watchdog, tally_scratch};
use super::{calls, confine};
use crate::jail::{self, Jail, Ports};
use crate::protocol::{self, Begin, Channel, Control, During, Event, Failure, IdMap, Intervention};
use crate::protocol::{Launch, Limit, NEVER, Notice, Order, Report, Root, Step, Tally};
use crate::sys::seccomp::Listener;

/// Init kills and reaps the job, which keeps its usage. If it has not within this time, it is
/// killed itself.
const INIT_GRACE: Duration = Duration::from_millis(250);

/// Returns when every process of the job is dead.
pub fn run(
    launch: &Launch,
    caller: &Channel,
    fds: impl Iterator<Item = OwnedFd>,
    launcher: Result<Pid, Failure>,
) -> Report {
    let mut guardian =
        match launcher.and_then(|launcher| Guardian::start(launch, caller, fds, launcher)) {
            Ok(guardian) => guardian,
            Err(failure) => {
                return Report {
                    intervention: Some(Intervention::Failed(failure)),
                    ..Report::default()
                };
            }
        };
    let attended = guardian.attend();
    guardian.conclude(attended.err())
}

struct Guardian<'a> {
    launch: &'a Launch,
    caller: &'a Channel,
    jail: Jail,
    group: Option<Group>,
    workspace: OwnedFd,
    /// The job's own tmpfs mounts, once it is confined.
    scratch: Option<Vec<OwnedFd>>,
    listener: Option<Listener>,
    command: Option<Box<Begin>>,
    /// Set when the tool starts: what the workspace's filesystem held, and the group's CPU time.
    before: Option<(Tally, Duration)>,
    watchdog: Option<Watchdog>,
    next_scan: Duration,
    kill_tool_at: Duration,
    kill_init_at: Duration,
    report: Report,
}

/// Joins a prebuilt root's namespaces as the tool's user, and returns the job's mount for `/work`.
fn enter_prebuilt(
    [user, workspaces, root]: [OwnedFd; 3],
    workspace: &OsStr,
    ids: &IdMap,
) -> Result<OwnedFd, Failure> {
    let join = |namespace: OwnedFd| {
        move_into_link_name_space(namespace.as_fd(), None).during(Step::Namespaces)
    };
    join(user)?;
    join(workspaces)?;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let workspace = open_tree(CWD, workspace, copy).during(Step::Root)?;
    join(root)?;
    jail::become_user(ids).map(|()| workspace)
}

impl<'a> Guardian<'a> {
    fn start(
        launch: &'a Launch,
        caller: &'a Channel,
        mut fds: impl Iterator<Item = OwnedFd>,
        launcher: Pid,
    ) -> Result<Self, Failure> {
        let mut next = || fds.next().ok_or(Errno::BADMSG).during(Step::Supervise);
        let mut ports = Ports { stdio: Some([next()?, next()?, next()?]), ..Ports::default() };
        let (workspace, proc, ids) = (next()?, jail::open_proc()?, &launch.plan.ids);
        super::drop_groups(ids)?;
        let create =
            |parent| Group::create(std::path::Path::new(parent)).during_at(Step::Cgroup, parent);
        let group = launch.cgroup.as_ref().map(create).transpose()?;
        match &launch.root {
            Root::New => fchdir(&workspace).during(Step::Supervise)?,
            Root::NewInMemory => ports.workspace = Some(next()?),
            Root::Prebuilt(path) => {
                ports.workspace = Some(enter_prebuilt([next()?, next()?, next()?], path, ids)?);
                ports.is_prebuilt = true;
                super::die_with(launcher)?;
            }
        }
        let jail = Jail::start(&launch.plan, ports, proc.as_fd(), group.as_ref().map(AsFd::as_fd))?;
        // From here on, a relative path is one of the host's `/proc`.
        fchdir(proc).during(Step::Supervise)?;
        Ok(Self {
            launch,
            caller,
            jail,
            group,
            workspace,
            scratch: None,
            listener: None,
            command: None,
            before: None,
            watchdog: None,
            next_scan: NEVER,
            kill_tool_at: NEVER,
            kill_init_at: NEVER,
            report: Report::default(),
        })
    }

    /// Returns when the tool has ended, or when init must be killed.
    fn attend(&mut self) -> Result<(), Failure> {
        let mut caller = Some(self.caller.as_fd());
        loop {
            let is_killed = self.kill_init_at != NEVER;
            let deadline = self
                .command
                .as_ref()
                .filter(|_| !is_killed)
                .map_or(NEVER, |command| command.deadline);
            let sources = [
                Some(self.jail.link.as_fd()),
                caller,
                self.listener.as_ref().map(AsFd::as_fd),
                self.watchdog.as_ref().filter(|_| !is_killed).map(Watchdog::storage_alarm),
            ];
            let wake_at =
                deadline.min(self.next_scan).min(self.kill_tool_at).min(self.kill_init_at);
            let [notice, control, call, alarm] =
                protocol::readable(sources, wake_at).during(Step::Supervise)?;
            if !control.is_empty() && !self.obey()? {
                caller = None;
            }
            if !notice.is_empty() && !self.hear_jail()? {
                return Ok(());
            }
            if call.contains(PollFlags::IN) {
                self.answer_call().during(Step::Measure)?;
            } else if !call.is_empty() {
                self.listener = None;
            }
            if let Some(watchdog) = self.watchdog.as_ref().filter(|_| !alarm.is_empty()) {
                self.kill(Intervention::Limit(watchdog.storage_verdict()?));
            }
            match protocol::now() {
                now if now >= self.kill_init_at => return Ok(()),
                now if now >= deadline => self.kill(Intervention::Limit(Limit::Timeout)),
                now if now >= self.kill_tool_at => self.kill(Intervention::Cancelled),
                now if now >= self.next_scan => self.scan()?,
                _ => {}
            }
        }
    }

    /// Returns whether the caller is still there.
    fn obey(&mut self) -> Result<bool, Failure> {
        match self.caller.receive().during(Step::Supervise)?.map(|(control, _)| control) {
            Some(Control::Begin(command)) => {
                self.command = Some(command);
                self.start_tool()?;
            }
            Some(Control::Stop { signal, grace }) if self.before.is_some() => {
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

    /// Returns whether the job goes on.
    fn hear_jail(&mut self) -> Result<bool, Failure> {
        match self.jail.attend()? {
            (Notice::Confined { has_proc }, mut fds) => {
                self.listener =
                    fds.drain(self.launch.plan.scratch.len().min(fds.len())..).next().map(Listener);
                (self.scratch, self.report.has_proc) = (Some(fds), has_proc);
                confine::enter_user_namespace(&self.jail).during(Step::Supervise)?;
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
        let (Some(command), Some(_), None) =
            (&mut self.command, &self.scratch, &self.report.intervention)
        else {
            return Ok(());
        };
        self.group
            .iter()
            .try_for_each(|group| group.limit(&command.limits))
            .during(Step::Cgroup)?;
        let spent = self.group.as_ref().map(Group::cpu).transpose().during(Step::Measure)?;
        let filesystem = rustix::fs::fstatvfs(&self.workspace).during(Step::Measure)?;
        self.before = Some((Tally::of_filesystem(&filesystem), spent.unwrap_or_default()));
        self.next_scan = protocol::now() + FIRST_LOOK;
        self.jail.order(&Order::Exec(std::mem::take(&mut command.exec)), &[])
    }

    fn scan(&mut self) -> Result<(), Failure> {
        let in_cgroup = self.group.is_some();
        self.next_scan = protocol::now() + FIRST_LOOK;
        let mut scan = || -> std::io::Result<_> {
            let watchdog = self.watchdog()?;
            let crossed = watchdog.scan(in_cgroup)?;
            self.next_scan = protocol::now()
                + watchdog.next_scan.saturating_duration_since(std::time::Instant::now());
            Ok(crossed.or(self.check_group()?))
        };
        match scan() {
            Ok(crossed) => {
                crossed.into_iter().for_each(|limit| self.kill(Intervention::Limit(limit)))
            }
            // A job that ends takes its files in `/proc` with it.
            Err(_)
                if !protocol::wait_for(&self.jail.link, PollFlags::IN, FIRST_LOOK).is_empty() => {}
            Err(error) => return Err(error).during(Step::Measure),
        }
        Ok(())
    }

    /// Starts the watchdog when it is first needed, which for a short job is never.
    fn watchdog(&mut self) -> std::io::Result<&mut Watchdog> {
        if let (None, Some(command), Some(scratch), Some((filesystem, _))) =
            (&self.watchdog, &self.command, &self.scratch, self.before)
        {
            confine::restrict_calls()?;
            self.watchdog = Some(Watchdog::start(
                &self.jail,
                self.launch,
                command,
                scratch,
                self.workspace.as_fd(),
                filesystem,
            )?);
        }
        self.watchdog.as_mut().ok_or(Errno::SRCH.into())
    }

    fn check_group(&mut self) -> std::io::Result<Option<Limit>> {
        let (Some(group), Some(command), Some((_, spent))) =
            (&self.group, &self.command, self.before)
        else {
            return Ok(None);
        };
        self.report.cpu = group.cpu()?.saturating_sub(spent);
        Ok(group
            .refusal()?
            .or((self.report.cpu > command.limits.cpu_time).then_some(Limit::CpuTime)))
    }

    fn answer_call(&mut self) -> std::io::Result<()> {
        let launch = self.launch;
        let filter = launch.traced_filter.as_ref().or(launch.plan.filters.first());
        if self.before.is_some() {
            self.watchdog()?;
        }
        let (Some(listener), Some(filter), watchdog) = (&self.listener, filter, &mut self.watchdog)
        else {
            return Ok(());
        };
        let trace = launch.traced_filter.is_some().then_some(&mut self.report.trace);
        let mapping = |bytes| {
            watchdog.as_mut().map(|watchdog| watchdog.expect_shared_mapping(bytes)).is_some()
        };
        Ok(calls::answer(listener, filter, trace, mapping)?)
    }

    fn kill(&mut self, why: Intervention) {
        self.report.intervention.get_or_insert(why);
        (self.next_scan, self.kill_tool_at) = (NEVER, NEVER);
        // A sandbox that never got its command has no usage to keep.
        let is_told =
            self.before.is_some() && self.jail.order(&Order::Signal(libc::SIGKILL), &[]).is_ok();
        let grace = if is_told { INIT_GRACE } else { Duration::ZERO };
        self.kill_init_at = self.kill_init_at.min(protocol::now() + grace);
    }

    /// A supervisor that cannot do its work ends the job, with that `failure`.
    fn conclude(mut self, failure: Option<Failure>) -> Report {
        // A group can only be removed once it is empty.
        if self.report.finish.is_none() || self.group.is_some() {
            self.jail.kill();
        }
        self.report.at = protocol::now();
        let limit = self.check_group().unwrap_or_default().map(Intervention::Limit);
        let file_size = self.command.as_ref().map_or(u64::MAX, |command| command.limits.file_size);
        let scratch = tally_scratch(self.scratch.as_deref().unwrap_or_default(), file_size)
            .during(Step::Measure);
        let mut report = self.report;
        report.scratch = scratch.clone().unwrap_or_default();
        report.intervention =
            report.intervention.or(limit).or(failure.or(scratch.err()).map(Intervention::Failed));
        self.watchdog.inspect(|watchdog| watchdog.report(&mut report));
        // Init is alone and ending. The launcher reaps it, so its teardown overlaps our own.
        std::mem::forget(self.jail);
        report
    }
}
