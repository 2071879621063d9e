//! Holds a tool that was started ahead at the first call that could tell whether an input is there.
//!
//! This is for timing only. Until the request comes, each input is a link to itself, so a path that
//! leads through one fails with `ELOOP` however it is spelt.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, Stat};
use rustix::io::Errno;
use syscalls::Sysno::{self, *};

use super::paths::{self, CHANGES, LOOKS_UP};
use crate::lock;
use crate::protocol::{self, Hold};
use crate::supervisor::meter::MeteredJob;
use crate::sys::seccomp::Notification;

/// The most memory that a waiting tool may use.
const MAX_MEMORY: u64 = 512 << 20;
/// A tool that is held, or has had this long to start, must come to rest within a few checks.
const LONGEST_START: Duration = Duration::from_secs(10);
const RESTLESS_CHECKS: u32 = 3;
/// Longer than the meter waits between two scans.
pub const HOLD_CHECK: Duration = Duration::from_millis(300);
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// The tool chooses its paths, so what is kept of them is bounded.
const MAX_PATH_BYTES: usize = 2 << 20;
/// What it costs to let one call through.
const CALL_COST: Duration = Duration::from_micros(5);
/// A tool that has made no call for this long is taken to wait on stdin.
const QUIET: Duration = Duration::from_millis(50);

/// A timer would run during the wait.
#[rustfmt::skip]
pub const SETS_TIMER: &[Sysno] = &[setitimer, timer_settime, timerfd_settime, #[cfg(target_arch = "x86_64")] alarm];
#[rustfmt::skip]
pub const LISTS: &[Sysno] = &[getdents64, #[cfg(target_arch = "x86_64")] getdents];
/// The calls that can give up waiting for stdin, each with the index of its timeout.
#[rustfmt::skip]
pub const POLLS: &[&[(Sysno, u8)]] = &[
    &[(ppoll, 2), (pselect6, 4)],
    #[cfg(target_arch = "x86_64")]
    &[(poll, 2), (select, 4)],
];
/// The calls that can tell what a file on stdin holds, each with the index of its descriptor.
#[rustfmt::skip]
pub const USES_FILE: &[&[(Sysno, u8)]] = &[
    &[(read, 0), (readv, 0), (pread64, 0), (preadv, 0), (preadv2, 0), (lseek, 0), (fstat, 0), (ioctl, 0), (fcntl, 0),
      (dup, 0), (dup3, 0), (copy_file_range, 0), (mmap, 4)],
    #[cfg(target_arch = "x86_64")]
    &[(dup2, 0)],
];

/// What shows that a file has changed: its inode and change time. `None` if it is missing.
type Stamp = Option<(u64, i64, u64)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    /// The inputs are being put in place.
    Claimed,
    Resumed,
}

pub struct InputGate {
    hold: Hold,
    pub phase: Phase,
    pub held: Vec<Notification>,
    workspace: Stat,
    /// What the tool has seen of the files that may change while it waits.
    seen: BTreeMap<PathBuf, Stamp>,
    path_bytes: usize,
    last_id: Option<u64>,
    /// Whether waiting may have changed what the tool does: it has set a timer or a timeout for stdin,
    /// or a signal has interrupted a call that waited for us.
    was_disturbed: bool,
    /// When the tool last got further, and how long it had run by the request if it then waited.
    progress_at: Duration,
    head_start: Option<Duration>,
    calls_since_claim: u32,
    /// When it was last checked, its CPU time then, and for how many checks that had grown.
    last_check: (Duration, Duration, u32),
}

impl InputGate {
    pub fn new(hold: Hold, job: &MeteredJob) -> Result<Self, Errno> {
        // A thread's id must name its folder in `/proc`.
        job.ids_are_ours.then_some(()).ok_or(Errno::SRCH)?;
        // Paths then mean what they do to the tool. The current directory is still the host's `/proc`.
        rustix::process::chroot(format!("{}/root", job.init))?;
        Ok(Self {
            hold,
            phase: Phase::Waiting,
            held: Vec::new(),
            workspace: fs::fstat(&job.folders.workspace)?,
            seen: BTreeMap::new(),
            path_bytes: 0,
            last_id: None,
            was_disturbed: false,
            progress_at: job.began,
            head_start: None,
            calls_since_claim: 0,
            last_check: Default::default(),
        })
    }

    /// Gives a new call back, unless it must wait.
    pub fn pass(&mut self, call: Notification, job: &MeteredJob) -> Option<Notification> {
        self.was_disturbed |=
            self.last_id.replace(call.id).is_some_and(|last| last.wrapping_add(1) != call.id);
        if self.phase == Phase::Resumed {
            self.calls_since_claim = self.calls_since_claim.saturating_add(1);
        } else if self.path_bytes > MAX_PATH_BYTES || self.could_tell(&call, job) {
            self.held.push(call);
            return None;
        } else if self.held.is_empty() {
            self.progress_at = protocol::now();
        }
        Some(call)
    }

    fn could_tell(&mut self, call: &Notification, job: &MeteredJob) -> bool {
        let Some(name) = Sysno::new(call.number as usize) else { return false };
        let is = |table: &[&[(Sysno, u8)]]| {
            table.iter().copied().flatten().find(|row| row.0 == name).map(|row| usize::from(row.1))
        };
        let is_stdin_file =
            |index: usize| job.folders.stdin.is_some() && call.arguments[index] as i32 == 0;
        if LISTS.contains(&name) {
            return fs::stat(format!("{}/fd/{}", call.thread, call.arguments[0] as i32))
                .is_ok_and(|folder| self.holds_inputs(&folder));
        }
        self.was_disturbed |=
            SETS_TIMER.contains(&name) || (is(POLLS).is_some() && polls_stdin(name, call));
        is(USES_FILE).is_some_and(is_stdin_file)
            || paths::named(call, &[LOOKS_UP, CHANGES].concat()).any(|path| match path {
                Some(path) => self.leads_to_input(&path, name == inotify_add_watch),
                // An empty path stands for the descriptor before it.
                None => is_stdin_file(0),
            })
    }

    fn leads_to_input(&mut self, path: &Path, watches: bool) -> bool {
        let found = fs::stat(path);
        if self.hold.changing.iter().any(|folder| path.starts_with(folder))
            && !self.seen.contains_key(path)
        {
            self.path_bytes += path.as_os_str().len();
            self.seen.insert(path.into(), stamp(found));
        }
        match found {
            Ok(found) => watches && self.holds_inputs(&found),
            Err(Errno::LOOP) => true,
            // We cannot follow `/proc/self`, and a new link's target is not yet anywhere.
            Err(_) => path.iter().any(|part| self.hold.names.iter().any(|name| name == part)),
        }
    }

    fn holds_inputs(&self, folder: &Stat) -> bool {
        (folder.st_dev, folder.st_ino) == (self.workspace.st_dev, self.workspace.st_ino)
            && !self.hold.names.is_empty()
    }

    pub fn may_go_on_waiting(&mut self, job: &MeteredJob) -> bool {
        let (readings, now, (at, cpu, restless)) =
            (lock(&job.readings), protocol::now(), self.last_check);
        if now >= at + HOLD_CHECK {
            let has_started = !self.held.is_empty() || now > job.began + LONGEST_START;
            let is_restless = has_started && readings.cpu > cpu + CLOCK_TICK;
            self.last_check = (now, readings.cpu, if is_restless { restless + 1 } else { 0 });
        }
        !self.was_disturbed && readings.memory <= MAX_MEMORY && self.last_check.2 <= RESTLESS_CHECKS
    }

    /// Returns whether a tool that started now would have seen what this one has.
    pub fn claim(&mut self, job: &MeteredJob) -> bool {
        let was_waiting = !self.held.is_empty() || protocol::now() > self.progress_at + QUIET;
        (self.phase, self.head_start) =
            (Phase::Claimed, was_waiting.then(|| self.progress_at - job.began));
        !self.was_disturbed && self.seen.iter().all(|(path, seen)| stamp(fs::stat(path)) == *seen)
    }

    /// Whether the command would have done better with a cold start.
    pub fn has_lost(&self) -> bool {
        self.was_disturbed
            || self.head_start.is_some_and(|saved| CALL_COST * self.calls_since_claim > saved)
    }
}

fn stamp(found: Result<Stat, Errno>) -> Stamp {
    found.ok().map(|file| (file.st_ino, file.st_ctime, file.st_ctime_nsec))
}

fn polls_stdin(name: Sysno, call: &Notification) -> bool {
    const ENTRY: usize = size_of::<libc::pollfd>();
    let mut bytes = [0; 64 * ENTRY];
    if name.name().contains("select") {
        return call.arguments[0] > 0
            && call.read(call.arguments[1], &mut bytes[..1]).is_ok()
            && bytes[0] & 1 != 0;
    }
    let entries = &mut bytes[..ENTRY * call.arguments[1].min(64) as usize];
    call.read(call.arguments[0], entries).is_ok()
        && entries
            .chunks(ENTRY)
            .any(|entry| entry[..4] == [0; 4] && entry[4] & libc::POLLIN as u8 != 0)
}
