//! A child in a new user namespace: making it, mapping its ids, and ending it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use nix::sched::CloneFlags;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitId, WaitIdOptions};
use rustix::process::{getegid, geteuid, pidfd_send_signal, set_dumpable_behavior, waitid};

use crate::planner::{IdMap, Mapping};
use crate::protocol::{Channel, During, Failure, Order, Step};
use crate::sys;

/// The pauses before each further try. Dead namespaces count against the limits for a moment.
const RETRY_PAUSES_MS: [u64; 7] = [2, 5, 10, 20, 50, 100, 200];

/// Whether the parent's own ids exist in the namespace too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AlsoMap {
    Nobody,
    Parent,
}

/// Dropping it kills and reaps the process.
pub struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
    pub link: Channel,
    /// Its id in the caller's `/proc`, which may belong to an outer PID namespace.
    pub pid_in_proc: u32,
}

impl Child {
    /// Runs `body` in a new user namespace and those of `flags`.
    pub fn spawn(
        flags: CloneFlags,
        cgroup: Option<BorrowedFd<'_>>,
        body: impl FnOnce(&Channel) -> i32,
    ) -> Result<Self, Failure> {
        let flags = flags | CloneFlags::CLONE_NEWUSER;
        // Otherwise the child's files in `/proc` belong to root, and its maps cannot be written.
        set_dumpable_behavior(DumpableBehavior::Dumpable).during(Step::IdMap)?;
        let (link, childs_link) = Channel::pair().during(Step::Supervise)?;
        let (mut link, mut body) = (Some(link), Some(body));
        let mut clone_into = |cgroup| {
            retry_under_load(|| {
                sys::process::clone(flags, cgroup, || {
                    drop(link.take());
                    body.take().map_or(1, |body| body(&childs_link))
                })
            })
        };
        let (made, move_to) = match clone_into(cgroup) {
            // `clone3` may be missing. If not, two steps tell which of them was refused.
            Err(_) if cgroup.is_some() => (clone_into(None), cgroup),
            made => (made, None),
        };
        let (pid, pidfd) = made.during(Step::Namespaces)?;
        let link = link.ok_or(Errno::BADF).during(Step::Supervise)?;
        let mut child = Self { pid, pidfd, link, pid_in_proc: 0 };
        child.pid_in_proc = pid_in_proc(child.pidfd.as_fd()).during_at(Step::IdMap, "/proc")?;
        if let Some(cgroup) = move_to {
            write_at(cgroup, "cgroup.procs", &pid.to_string()).during(Step::Cgroup)?;
        }
        Ok(child)
    }

    pub fn proc_folder(&self) -> PathBuf {
        format!("/proc/{}", self.pid_in_proc).into()
    }

    /// Writes the id maps, and lets the child go on. A child that has ended meanwhile is no error
    /// here: it has said why itself, or its link shows that it was killed.
    pub fn map_ids(&self, ids: &IdMap, also: AlsoMap) -> Result<(), Failure> {
        let lines = |id: Mapping, parent: u32| match also == AlsoMap::Parent && parent != id.outside
        {
            true => format!("{} {} 1\n{parent} {parent} 1\n", id.inside, id.outside),
            false => format!("{} {} 1\n", id.inside, id.outside),
        };
        for (file, text) in [
            ("setgroups", "deny".into()),
            ("uid_map", lines(ids.uid, geteuid().as_raw())),
            ("gid_map", lines(ids.gid, getegid().as_raw())),
        ] {
            let path = self.proc_folder().join(file);
            match write_at(rustix::fs::CWD, &path, &text) {
                // Its maps then belong to root, which is no fault of the host's.
                Err(_) if self.is_dying() => return Ok(()),
                written => written.during_at(Step::IdMap, &path)?,
            }
        }
        match self.link.send(&Order::Proceed, &[]).during(Step::IdMap) {
            Err(failure) if failure.is_hang_up() => Ok(()),
            sent => sent,
        }
    }

    /// A process gives up its memory some time before its descriptors or its pidfd show its end.
    fn is_dying(&self) -> bool {
        fs::read(self.proc_folder().join("statm")).is_ok_and(|sizes| sizes.starts_with(b"0 "))
    }

    /// For the first process of a PID namespace, this kills all the others too.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        reap(WaitId::PidFd(self.pidfd.as_fd()));
    }
}

/// Waits until a child is dead. It may have been reaped for us, if `SIGCHLD` is ignored.
pub fn reap(child: WaitId<'_>) {
    let _ = retry_on_intr(|| waitid(child.clone(), WaitIdOptions::EXITED));
}

/// Tries again, briefly, while the host is out of namespaces or processes.
pub fn retry_under_load<T>(mut attempt: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    for pause in RETRY_PAUSES_MS {
        match attempt() {
            Err(Errno::NOSPC | Errno::AGAIN) => std::thread::sleep(Duration::from_millis(pause)),
            settled => return settled,
        }
    }
    attempt()
}

/// Writes one of the kernel's setting files, in the single write that it requires.
pub fn write_at(folder: impl AsFd, file: impl rustix::path::Arg, text: &str) -> Result<(), Errno> {
    let file = rustix::fs::openat(folder, file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes()).map(drop)
}

fn pid_in_proc(pidfd: BorrowedFd<'_>) -> io::Result<u32> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
    let pid = info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    pid.filter(|pid| *pid > 0).ok_or(Errno::SRCH.into())
}
