//! Holds on to the processes that a scan saw, to kill them at once or to learn how they ended.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Signal, pidfd_send_signal};

use super::pidfd_of;
use super::processes::Process;
use crate::sys;

/// Each takes a descriptor.
const MAX_FOLLOWED: usize = 256;

#[derive(Default)]
pub struct Exits {
    followed: BTreeMap<(u32, u64), OwnedFd>,
    hit_file_size: bool,
}

impl Exits {
    /// Takes note of how those ended that are no longer among `processes`.
    pub fn follow(&mut self, processes: &[Process]) {
        let mut gone = std::mem::take(&mut self.followed);
        for &Process { identity, .. } in processes.iter().take(MAX_FOLLOWED) {
            let pidfd = gone.remove(&identity).or_else(|| pidfd_of(identity.0));
            self.followed.extend(pidfd.map(|pidfd| (identity, pidfd)));
        }
        let signal = |pidfd: &OwnedFd| sys::process::ending_signal(pidfd.as_fd());
        self.hit_file_size |= gone.values().any(|pidfd| signal(pidfd) == Some(libc::SIGXFSZ));
    }

    /// Init kills them too, but a job with many sessions can keep it waiting for a core.
    pub fn kill(&self) {
        self.followed.values().for_each(|pidfd| _ = pidfd_send_signal(pidfd, Signal::KILL));
    }

    /// Once every process is dead: whether the file size limit killed one. Its parent may exit 0.
    pub fn hit_file_size(&mut self) -> bool {
        self.follow(&[]);
        self.hit_file_size
    }
}
