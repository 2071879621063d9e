//! The dispatcher: the one place that answers the syscalls which the filter hands to the supervisor.
//!
//! What it allows depends on registers alone. A tool can change its memory after we have read it.

pub mod hold;
mod machine;
pub mod paths;
mod trace;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use syscalls::Sysno;

pub use machine::meminfo;

use self::hold::{InputGate, Phase};
use super::meter::{Exits, MeteredJob, children, field, pidfd_of, read};
use crate::lock;
use crate::protocol::filter::NATIVE;
use crate::protocol::{Denied, Filter, Handler, Trace};
use crate::sys::seccomp::{Listener, Notification};

/// The tool chooses what is denied, so the list is bounded.
const MAX_KINDS_DENIED: usize = 32;
const MAX_HELD: usize = 4096;
/// How long `fallocate` waits for the meter to see what the tool has freed since the last grant.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

pub struct Dispatcher<'a> {
    listener: Listener,
    filter: &'a Filter,
    has_proc: bool,
    /// How many of each rationed thing have been asked for.
    rationed: BTreeMap<&'static str, u64>,
    /// Calls for a session or for disk room that wait for a scan, which says how much is left.
    held: Vec<Notification>,
    /// When `fallocate` first found no room after its last grant.
    lacks_room_since: Option<Instant>,
    pub denied: BTreeMap<Denied, u64>,
    pub made_executables: u64,
    pub sent_file_size_signal: bool,
    pub awaited: Exits,
    pub trace: Option<Trace>,
    /// For a tool that was started ahead.
    pub gate: Option<InputGate>,
}

enum Reply {
    Continue,
    /// With 0, the call succeeds without running.
    Errno(i32),
    Deny(i32, Denied),
    File(OwnedFd, u32),
    Later,
}

/// What a call makes, how many of those a command may make, and the errno for more. The kernel counts
/// them for each user, or for the whole host.
fn ration(number: u32) -> (&'static str, u64, i32) {
    match Sysno::new(number as usize) {
        Some(Sysno::inotify_add_watch) => ("watches", 2048, libc::ENOSPC),
        Some(Sysno::seccomp | Sysno::prctl) => ("filters", 1000, libc::EINVAL),
        _ => ("inotify instances", 16, libc::EMFILE),
    }
}

impl<'a> Dispatcher<'a> {
    pub fn new(listener: OwnedFd, filter: &'a Filter, has_proc: bool, traces: bool) -> Self {
        let (rationed, held, denied) = Default::default();
        let trace = traces.then(Trace::default);
        Self {
            listener: Listener::new(listener),
            filter,
            has_proc,
            rationed,
            held,
            lacks_room_since: None,
            denied,
            made_executables: 0,
            sent_file_size_signal: false,
            awaited: Exits::default(),
            trace,
            gate: None,
        }
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Whether [`retry_held`](Self::retry_held) has work.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn answer_next(&mut self, job: &MeteredJob) -> Result<(), Errno> {
        unless_gone(self.listener.receive().and_then(|call| {
            let passed = match &mut self.gate {
                Some(gate) => gate.pass(call, job),
                None => Some(call),
            };
            passed.map_or(Ok(()), |call| self.answer(call, job))
        }))
    }

    /// Lets a tool that was started ahead go on.
    pub fn resume(&mut self, job: &MeteredJob) -> Result<(), Errno> {
        if let Some(gate) = &mut self.gate {
            gate.phase = Phase::Resumed;
            self.held.append(&mut gate.held);
        }
        self.retry_held(job)
    }

    pub fn retry_held(&mut self, job: &MeteredJob) -> Result<(), Errno> {
        std::mem::take(&mut self.held)
            .into_iter()
            .try_for_each(|call| unless_gone(self.answer(call, job)))
    }

    fn answer(&mut self, call: Notification, job: &MeteredJob) -> Result<(), Errno> {
        self.trace.iter_mut().for_each(|trace| trace::record(trace, &call));
        match self.reply(&call, job) {
            Reply::Continue => self.listener.answer(&call, None),
            Reply::Errno(errno) => self.listener.answer(&call, Some(errno)),
            Reply::Deny(errno, what) => {
                if self.denied.len() < MAX_KINDS_DENIED || self.denied.contains_key(&what) {
                    *self.denied.entry(what).or_default() += 1;
                    self.trace
                        .iter_mut()
                        .for_each(|trace| _ = trace.denied_syscalls.insert(call.number));
                }
                self.listener.answer(&call, Some(errno))
            }
            Reply::File(file, flags) => match self.listener.answer_with(&call, file.as_fd(), flags)
            {
                Err(errno) if errno != Errno::NOENT => {
                    self.listener.answer(&call, Some(errno.raw_os_error()))
                }
                answered => answered,
            },
            Reply::Later => {
                self.held.push(call);
                Ok(())
            }
        }
    }

    fn reply(&mut self, call: &Notification, job: &MeteredJob) -> Reply {
        let Notification { number, arguments, .. } = *call;
        let decision = self.filter.decide(NATIVE, number, arguments);
        match Handler::from_return_value(decision) {
            None if decision == libc::SECCOMP_RET_ALLOW => Reply::Continue,
            None => Reply::Errno(libc::EPERM),
            Some(Handler::Deny(errno)) if i64::from(number) == libc::SYS_socket => {
                Reply::Deny(errno, Denied::Socket(arguments[0] as i32))
            }
            Some(Handler::Deny(errno)) => Reply::Deny(errno, Denied::Call(number)),
            Some(Handler::Ration) => {
                let (what, most, errno) = ration(number);
                let made = self.rationed.entry(what).or_default();
                *made += 1;
                if *made <= most {
                    Reply::Continue
                } else {
                    Reply::Deny(errno, Denied::Rationed(number))
                }
            }
            Some(Handler::Session) => {
                let mut readings = lock(&job.readings);
                let (granted, most) = readings.sessions;
                if granted < most {
                    readings.sessions.0 += 1;
                    return Reply::Continue;
                }
                readings.sessions_when_short = granted;
                if readings.sessions_scanned != Some(granted) && self.held.len() < MAX_HELD {
                    return Reply::Later;
                }
                Reply::Deny(libc::EPERM, Denied::Rationed(number))
            }
            Some(Handler::Allocate) => {
                let (granted, most) = &mut lock(&job.readings).allocated;
                if granted.saturating_add(arguments[3]) > *most {
                    let since = self.lacks_room_since.get_or_insert_with(Instant::now);
                    let may_fit = *granted > 0 && arguments[3] <= job.limits.disk;
                    if may_fit && since.elapsed() < WAIT_FOR_ROOM && self.held.len() < MAX_HELD {
                        return Reply::Later;
                    }
                    // The C library then writes the blocks, which the meter has time to see.
                    return Reply::Deny(libc::EOPNOTSUPP, Denied::Rationed(number));
                }
                *granted += arguments[3];
                self.lacks_room_since = None;
                Reply::Continue
            }
            Some(Handler::Sysinfo) => {
                let used = lock(&job.readings).memory;
                machine::answer_sysinfo(call, job, used)
                    .map_or(Reply::Continue, |()| Reply::Errno(0))
            }
            Some(Handler::MakeExecutable) => {
                self.made_executables += 1;
                Reply::Continue
            }
            Some(Handler::FileSizeSignal) => {
                self.sent_file_size_signal = true;
                Reply::Continue
            }
            Some(Handler::Reap) if job.ids_are_ours => {
                self.awaited.follow(children(call.thread, call.thread).unwrap_or_default());
                Reply::Continue
            }
            Some(Handler::Open) if !self.has_proc => {
                reopen_own(call, job).unwrap_or(Reply::Continue)
            }
            Some(Handler::Open | Handler::Reap | Handler::Allow) => Reply::Continue,
        }
    }
}

/// A thread that was interrupted asks again if it lives.
fn unless_gone(answered: Result<(), Errno>) -> Result<(), Errno> {
    answered.or_else(
        |errno| if matches!(errno, Errno::NOENT | Errno::INTR) { Ok(()) } else { Err(errno) },
    )
}

/// Where `/dev/stdout` and `/dev/fd` would dangle, gives the process a copy of its own descriptor.
fn reopen_own(call: &Notification, job: &MeteredJob) -> Option<Reply> {
    let index = usize::from(i64::from(call.number) == libc::SYS_openat);
    // A stream is no folder, and `cp` asks whether its target is one.
    if call.arguments[index + 1] as i32 & libc::O_DIRECTORY != 0 {
        return None;
    }
    let path = paths::in_memory::<32>(call, index)?;
    let number = match path.to_str()? {
        "/dev/stdin" => 0,
        "/dev/stdout" => 1,
        "/dev/stderr" => 2,
        path => {
            path.strip_prefix("/dev/fd/").or(path.strip_prefix("/proc/self/fd/"))?.parse().ok()?
        }
    };
    let process = match job.ids_are_ours {
        true => field(&read(format!("{}/status", call.thread)).ok()?, "Tgid:") as u32,
        false => call.thread,
    };
    let file = pidfd_getfd(pidfd_of(process)?, number, PidfdGetfdFlags::empty()).ok()?;
    Some(Reply::File(file, call.arguments[index + 1] as u32 & libc::O_CLOEXEC as u32))
}
