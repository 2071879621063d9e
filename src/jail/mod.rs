//! All that runs inside the namespaces, and the handle on it from outside.
//!
//! Read `init::main` and `tool::spawn` first. Each is the list of its steps, and no step's
//! failure is survived, so the tool starts fully confined or not at all.
#![allow(missing_docs, reason = "not part of the API")]

mod bwrap;
mod handle;
mod init;
pub mod landlock;
mod mounts;
mod new_root;
mod privileges;
mod shared;
mod tool;

use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sched::CloneFlags;

pub use handle::{Jail, open_proc, reap};
pub use init::enter_new;
pub use privileges::become_user;

use crate::protocol::{Channel, Failure, Plan};

/// The descriptors that a jail is given.
#[derive(Default)]
pub struct Ports {
    /// The tool's only descriptors. With `None`, it inherits all that exec leaves open.
    pub stdio: Option<[OwnedFd; 3]>,
    pub sources: Sources,
    /// Whether the caller's root is a prebuilt one, which the plan's mounts complete.
    pub is_prebuilt: bool,
    /// Where the network namespace comes from, if the caller makes it while init builds the root.
    pub network: Option<Channel>,
}

/// What mounts can be made from, besides the host's paths.
#[derive(Default)]
pub struct Sources {
    /// A detached mount for `/work`. Without one, it is the current directory.
    pub workspace: Option<OwnedFd>,
    /// The contents of files to copy. Other jobs share it, so it is only read, and then closed.
    pub data: Option<OwnedFd>,
}

impl Jail {
    /// Starts init in new namespaces. `proc` is the host's `/proc`. The caller must call
    /// [`attend`](Self::attend) whenever the link is readable, and answer `Confined` with a command.
    pub fn start(
        plan: &Plan,
        ports: Ports,
        proc: BorrowedFd<'_>,
        cgroup: Option<BorrowedFd<'_>>,
    ) -> Result<Self, Failure> {
        let flags = CloneFlags::CLONE_NEWPID;
        let jail = Self::spawn(flags, proc, cgroup, |process, link| {
            init::main(plan, ports, proc, process, link)
        })?;
        jail.map_ids(proc, &[plan.ids]).map(|()| jail)
    }
}
