//! Learns whether the file size limit killed a process. Its file may be gone, and its parent exit 0.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use super::pidfd_of;
use crate::sys;

/// Each takes a descriptor.
const MAX_FOLLOWED: usize = 256;

#[derive(Default)]
pub struct Exits {
    followed: BTreeMap<u32, OwnedFd>,
    hit_file_size: bool,
}

impl Exits {
    pub fn follow(&mut self, processes: impl IntoIterator<Item = u32>) {
        self.hit_file_size();
        for id in processes {
            if self.followed.len() < MAX_FOLLOWED && !self.followed.contains_key(&id) {
                self.followed.extend(pidfd_of(id).map(|pidfd| (id, pidfd)));
            }
        }
    }

    /// Whether that happened to one of those that have been reaped.
    pub fn hit_file_size(&mut self) -> bool {
        self.followed.retain(|_, pidfd| {
            let status = sys::process::wait_status(pidfd.as_fd());
            self.hit_file_size |= matches!(status, Ok(Some(status))
                if libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGXFSZ);
            status == Ok(None)
        });
        self.hit_file_size
    }
}
