//! The one executor: all that runs inside the namespaces, and the handle on it from outside.
//!
//! Read `init::main` and `tool::confine` first. Each is the list of its steps, and no step's
//! failure is survived, so the tool starts fully confined or not at all.
#![allow(missing_docs, reason = "public only through `internal`")]

mod init;
mod landlock;
mod mounts;
pub mod namespaces;
mod new_root;
mod privileges;
mod tool;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use nix::sched::CloneFlags;
use rustix::fs::{Mode, OFlags, openat};

pub use mounts::tmpfs;
use namespaces::Child;

use crate::planner::Plan;
use crate::protocol::{Channel, During, Exec, Failure, Notice, Order, Step};
use crate::sys::seccomp::Listener;

/// The descriptors that a jail is given.
pub struct Ports {
    /// Where init reports to the caller.
    pub events: Channel,
    pub start: Start,
    /// A detached mount for `/work`. Without one, it is the current directory.
    pub workspace_mount: Option<OwnedFd>,
}

/// How the tool learns what to run.
pub enum Start {
    /// Take the plan's host part from `commands`, confine, and then wait there for the command.
    /// The tool gets only these three descriptors.
    Parked { commands: Channel, stdio: [OwnedFd; 3] },
    /// Run this, with the descriptors that exec would leave open, once `gate` is readable.
    /// `PWD` is added, and a file of no known format goes to `/bin/sh`, as with `execvp`.
    Inheriting {
        exec: Exec,
        gate: Option<OwnedFd>,
        /// Pause between [`Jail::wait_for_namespaces`] and [`Jail::proceed`].
        announce: bool,
        /// A descriptor of the supervisor's, whose reader may wait for its end before opening `gate`.
        withheld: Option<RawFd>,
    },
}

/// A running jail, from outside. Dropping it kills it.
pub struct Jail {
    pub init: Child,
}

/// What a jail's notice means to its supervisor.
pub enum Progress {
    SettingUp,
    Confined(Option<Listener>),
    /// Init is the job's only process, and is ending.
    Done,
    /// Init has died, and the kernel is ending the job's other processes.
    Closed,
}

impl Jail {
    /// Starts init in new namespaces. The caller has one thread, and must answer
    /// [`attend`](Self::attend) whenever `init.link` is readable.
    pub fn start(
        plan: &Plan,
        ports: Ports,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> Result<Self, Failure> {
        let flags = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
        let init = Child::spawn(flags, cgroup, |link| init::main(plan, ports, link))?;
        init.map_ids(&plan.ids, namespaces::AlsoMap::Nobody)?;
        Ok(Self { init })
    }

    /// For a jail that announces itself: waits until init is in all its namespaces, or has ended.
    pub fn wait_for_namespaces(&self) -> Result<(), Failure> {
        self.init.link.receive::<Order>().map(drop).during(Step::Supervise)
    }

    /// Lets a jail that has announced itself build its root.
    pub fn proceed(&self) {
        // An init that has failed meanwhile has said why itself.
        let _ = self.init.link.send(&Order::Proceed, &[]);
    }

    pub fn attend(&self) -> Result<Progress, Failure> {
        let Some((notice, mut fds)) = self.init.link.receive().during(Step::Supervise)? else {
            return Ok(Progress::Closed);
        };
        match (notice, fds.pop()) {
            (Notice::Confined, listener) => Ok(Progress::Confined(listener.map(Listener))),
            (Notice::Done, _) => Ok(Progress::Done),
            (Notice::Open(path), root) => {
                let root = root.ok_or(rustix::io::Errno::BADMSG).during(Step::Supervise)?;
                let relative = Path::new(".")
                    .join(Path::new(&path).strip_prefix("/").unwrap_or(path.as_ref()));
                match openat(root, relative, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
                    Ok(source) => self.init.link.send(&Order::Opened(Ok(())), &[source.as_fd()]),
                    Err(errno) => {
                        self.init.link.send(&Order::Opened(Err(errno.raw_os_error())), &[])
                    }
                }
                .during(Step::Supervise)
                .map(|()| Progress::SettingUp)
            }
        }
    }

    /// Has init send `signal` to every other process of the job.
    pub fn signal(&self, signal: i32) {
        // If init is gone, so are they.
        let _ = self.init.link.send(&Order::Signal(signal), &[]);
    }
}
