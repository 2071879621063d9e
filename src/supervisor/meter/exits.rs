//! Finds children that the file size limit killed. Only the parent is told, and it may exit 0.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, pidfd_open};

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
        let open = |id: u32| pidfd_open(Pid::from_raw(id.cast_signed())?, PidfdFlags::empty()).ok();
        for &Process { identity, .. } in processes.iter().take(MAX_FOLLOWED) {
            let pidfd = gone.remove(&identity).or_else(|| open(identity.0));
            self.followed.extend(pidfd.map(|pidfd| (identity, pidfd)));
        }
        let signal = |pidfd: &OwnedFd| sys::process::ending_signal(pidfd.as_fd());
        self.hit_file_size |= gone.values().any(|pidfd| signal(pidfd) == Some(libc::SIGXFSZ));
    }

    /// Once every process is dead.
    pub fn hit_file_size(&mut self) -> bool {
        self.follow(&[]);
        self.hit_file_size
    }
}
