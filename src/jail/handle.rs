//! A child in new user and mount namespaces, from outside: making it, mapping its ids, and ending it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::sched::CloneFlags;
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitId, WaitIdOptions};
use rustix::process::{pidfd_send_signal, set_dumpable_behavior, waitid};

use crate::protocol::{
    Channel, During, Failure, IdMap, Mapping, Notice, Order, Step, retry_under_load,
};
use crate::sys::descriptors::write_at;
use crate::sys::process::{self, Detached};

const PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Dropping it kills and reaps the process.
pub struct Jail {
    pub pid: Pid,
    pub pidfd: OwnedFd,
    pub link: Channel,
    /// Its id in the caller's `/proc`, which may belong to an outer PID namespace.
    pub pid_in_proc: u32,
}

pub fn open_proc() -> Result<OwnedFd, Failure> {
    rustix::fs::open("/proc", PLACE, Mode::empty()).during_at(Step::IdMap, "/proc")
}

impl Jail {
    /// Runs `body` in new user and mount namespaces, and those of `flags`. Its result is its last notice.
    pub(super) fn spawn(
        flags: CloneFlags,
        proc: BorrowedFd<'_>,
        cgroup: Option<BorrowedFd<'_>>,
        body: impl FnOnce(&Detached, &Channel) -> Result<(), Failure>,
    ) -> Result<Self, Failure> {
        let flags = flags | CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS;
        // Otherwise the child's files in `/proc` belong to root, and its maps cannot be written.
        set_dumpable_behavior(DumpableBehavior::Dumpable).during(Step::IdMap)?;
        let (link, childs_link) = Channel::pair().during(Step::Supervise)?;
        let (mut link, mut body) = (Some(link), Some(body));
        let mut clone_into = |cgroup| {
            retry_under_load(|| {
                process::clone(flags, cgroup, |process| {
                    drop(link.take());
                    if let Some(Err(failure)) = body.take().map(|body| body(process, &childs_link))
                    {
                        let _ = childs_link.send(&Notice::Ended(Err(failure)), &[]);
                    }
                    0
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
        let mut jail = Self { pid, pidfd, link, pid_in_proc: 0 };
        jail.pid_in_proc = pid_in_proc(proc, &jail.pidfd).during_at(Step::IdMap, "/proc")?;
        if let Some(cgroup) = move_to {
            write_at(cgroup, "cgroup.procs", &pid.to_string()).during(Step::Cgroup)?;
        }
        Ok(jail)
    }

    /// Writes the id maps, and lets the child go on. A child that has ended meanwhile is no error
    /// here: it has said why itself, or its link shows that it was killed.
    pub(super) fn map_ids(&self, proc: BorrowedFd<'_>, maps: &[IdMap]) -> Result<(), Failure> {
        let lines = |pick: fn(&IdMap) -> Mapping| {
            let mut ids = Vec::from_iter(maps.iter().map(pick));
            ids.dedup();
            ids.iter().map(|id| format!("{} {} 1\n", id.inside, id.outside)).collect()
        };
        for (file, text) in [
            ("setgroups", String::from("deny")),
            ("uid_map", lines(|map| map.uid)),
            ("gid_map", lines(|map| map.gid)),
        ] {
            let path = format!("{}/{file}", self.pid_in_proc);
            match write_at(proc, &path, &text) {
                // Its maps then belong to root, which is no fault of the host's.
                Err(_) if self.is_dying(proc) => return Ok(()),
                written => written.during_at(Step::IdMap, Path::new("/proc").join(path))?,
            }
        }
        self.order(&Order::Proceed, &[])
    }

    /// A process gives up its memory some time before its descriptors or its pidfd show its end.
    fn is_dying(&self, proc: BorrowedFd<'_>) -> bool {
        read_at(proc, &format!("{}/statm", self.pid_in_proc))
            .is_ok_and(|sizes| sizes.starts_with("0 "))
    }

    /// A child that has ended needs no orders, so that is no error.
    pub fn order(&self, order: &Order, fds: &[BorrowedFd<'_>]) -> Result<(), Failure> {
        match self.link.send(order, fds).during(Step::Supervise) {
            Err(failure) if failure.is_hang_up() => Ok(()),
            sent => sent,
        }
    }

    /// Takes the next notice, and answers it if it asks for a source. A killed child is a hang-up.
    pub fn attend(&self) -> Result<(Notice, Vec<OwnedFd>), Failure> {
        let (notice, fds) = self.link.expect().during(Step::Supervise)?;
        if let (Notice::Open(path), [root]) = (&notice, &fds[..]) {
            let relative = [".".as_ref(), path.as_os_str()].join("/".as_ref());
            let source = openat(root, relative, PLACE, Mode::empty());
            let result = source.as_ref().map(drop).map_err(|errno| errno.raw_os_error());
            self.order(&Order::Opened(result), &Vec::from_iter(source.iter().map(AsFd::as_fd)))?;
        }
        match notice {
            Notice::Ended(Err(failure)) => Err(failure),
            notice => Ok((notice, fds)),
        }
    }

    /// Returns when the child is dead, and with it every process of its PID namespace.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
        // This ends it too, where a filter refuses the signal.
        self.link.hang_up();
        reap(WaitId::PidFd(self.pidfd.as_fd()));
    }
}

impl Drop for Jail {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Waits until a child is dead. It may have been reaped for us, if `SIGCHLD` is ignored.
pub fn reap(child: WaitId<'_>) {
    let _ = retry_on_intr(|| waitid(child.clone(), WaitIdOptions::EXITED));
}

fn read_at(proc: BorrowedFd<'_>, path: &str) -> io::Result<String> {
    let mut text = [0; 256];
    let length = File::from(openat(proc, path, OFlags::CLOEXEC, Mode::empty())?).read(&mut text)?;
    Ok(String::from_utf8_lossy(&text[..length]).into())
}

fn pid_in_proc(proc: BorrowedFd<'_>, pidfd: &OwnedFd) -> io::Result<u32> {
    let info = read_at(proc, &format!("self/fdinfo/{}", pidfd.as_raw_fd()))?;
    let pid = info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    pid.filter(|pid| *pid > 0).ok_or(Errno::SRCH.into())
}
