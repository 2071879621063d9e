//! How much a folder holds, as the budgets count it.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, FileType, Mode, Statx};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::tree::{self, Entry, FOLDER, Next};
use crate::planner::TMPFS_INODE_BYTES;
use crate::policy::{Limit, Limits};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub bytes: u64,
    pub entries: u64,
    /// Files over the size limit. An input may be one.
    pub oversized: u64,
}

/// Where the budgets stand when a command starts.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Baseline {
    /// What the workspace holds that is not charged to the job.
    pub provided: Tally,
    /// What its whole filesystem holds. By the watchdog's first look, the tool has added to that.
    pub filesystem: Tally,
}

impl Tally {
    /// A sparse file counts at its full length, and a hard link as a copy: that is what delivering
    /// them would take. Space that is held past a file's end counts too.
    pub fn add(&mut self, stat: &Statx, file_size: u64) {
        const BOOKKEEPING_BYTES: u64 = 64 * 1024;
        let allocated = stat.stx_blocks.saturating_mul(512);
        let blocks = stat.stx_size.checked_next_multiple_of(4096).unwrap_or(u64::MAX);
        // A filesystem's own index blocks must not push a file of just the right size over.
        let is_ordinary = allocated <= blocks.saturating_add(BOOKKEEPING_BYTES);
        let is_file = tree::file_type(stat) == FileType::RegularFile;
        self.bytes =
            self.bytes.saturating_add(if is_file && is_ordinary { blocks } else { allocated });
        self.entries += 1;
        self.oversized += u64::from(is_file && stat.stx_size > file_size);
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, how: fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: how(self.bytes, other.bytes),
            entries: how(self.entries, other.entries),
            oversized: how(self.oversized, other.oversized),
        }
    }

    /// The limit that a job which added this much has crossed.
    pub fn exceeds(&self, limits: &Limits) -> Option<Limit> {
        let crossed = [
            (self.oversized > 0, Limit::FileSize),
            (self.entries > limits.files, Limit::Files),
            (self.bytes > limits.disk, Limit::Disk),
        ];
        crossed.into_iter().find_map(|(crossed, limit)| crossed.then_some(limit))
    }

    /// What a whole filesystem holds, unlinked files included.
    pub fn of_filesystem(mount: &fs::StatVfs) -> Self {
        let entries = mount.f_files.saturating_sub(mount.f_ffree);
        Self {
            bytes: mount.f_blocks.saturating_sub(mount.f_bfree) * mount.f_frsize,
            entries,
            oversized: 0,
        }
    }

    /// The memory that this much takes in a tmpfs.
    pub fn as_memory(&self) -> u64 {
        self.bytes.saturating_add(self.entries.saturating_mul(TMPFS_INODE_BYTES))
    }
}

/// Counts a tree. `inspect` sees each entry first, with the count so far, and may end the walk.
pub fn tally(
    root: BorrowedFd<'_>,
    file_size: u64,
    mut inspect: impl FnMut(&Entry<'_>, &Statx, &Tally) -> Result<Next, Errno>,
) -> Result<Tally, Errno> {
    let mut tally = Tally::default();
    tree::visit_all(root, |entry| {
        let stat = entry.stat()?;
        tally.add(&stat, file_size);
        Ok(match inspect(entry, &stat, &tally)? {
            Next::Continue if tree::file_type(&stat) == FileType::Directory => Next::Enter,
            next => next,
        })
    })?;
    Ok(tally)
}

/// What a job left in its own tmpfs mounts. `backstop` is the size at which files stop growing.
pub fn tally_scratch(mounts: &[OsString], backstop: u64) -> Result<Tally, Errno> {
    let mut total = Tally::default();
    for path in mounts {
        let mut used = Tally::of_filesystem(&fs::statvfs(path)?);
        if used.bytes >= backstop {
            let root = fs::open(path, FOLDER, Mode::empty())?;
            used.oversized =
                tally(root.as_fd(), backstop.saturating_sub(1), |_, _, _| Ok(Next::Continue))?
                    .oversized;
        }
        total = total.plus(used);
    }
    Ok(total)
}
