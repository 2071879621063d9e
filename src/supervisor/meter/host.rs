//! The whole host's use of memory and disk, which takes the same short time to read for any job.

use std::io;
use std::os::fd::BorrowedFd;

use super::{KIB, MIB, field, read};
use crate::protocol::Tally;

#[derive(Debug, Clone, Copy, Default)]
pub struct Host {
    pub total_memory: u64,
    /// Processes' private pages and page tables.
    pub private: u64,
    /// tmpfs files and shared anonymous memory.
    pub shared: u64,
    /// The kernel's own objects, which it cannot reclaim.
    pub kernel: u64,
    /// The kernel's stacks for all threads.
    pub stacks: u64,
    /// What the workspace's filesystem holds.
    pub disk: Tally,
    pub free_disk: u64,
    pub disk_is_full: bool,
}

impl Host {
    pub fn read(workspace: BorrowedFd<'_>) -> io::Result<Self> {
        Self::with_meminfo(&read("meminfo")?, workspace)
    }

    pub fn with_meminfo(text: &str, workspace: BorrowedFd<'_>) -> io::Result<Self> {
        let sum = |keys: &[&str]| keys.iter().map(|key| field(text, key) * KIB).sum();
        Ok(Self {
            total_memory: sum(&["MemTotal:"]),
            private: sum(&["AnonPages:", "PageTables:"]),
            shared: sum(&["Shmem:"]),
            kernel: sum(&["SUnreclaim:", "VmallocUsed:", "Percpu:"]),
            stacks: sum(&["KernelStack:"]),
            ..Self::disk_only(workspace)?
        })
    }

    pub fn disk_only(workspace: BorrowedFd<'_>) -> io::Result<Self> {
        let counters = rustix::fs::fstatvfs(workspace)?;
        let [size, free_disk] = [counters.f_blocks, counters.f_bavail]
            .map(|blocks| blocks.saturating_mul(counters.f_frsize));
        // Some filesystems refuse a write while a little is left, and some count no inodes.
        let disk_is_full = free_disk < (size / 64).min(4 * MIB)
            || (counters.f_files > 0 && counters.f_favail == 0);
        Ok(Self {
            disk: Tally::of_filesystem(&counters),
            free_disk,
            disk_is_full,
            ..Self::default()
        })
    }
}
