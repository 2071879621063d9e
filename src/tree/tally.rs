//! How much a folder holds, as the budgets count it.

use std::os::fd::BorrowedFd;

use rustix::fs::{self, FileType, Statx};
use rustix::io::Errno;

use super::{Entry, Next};
use crate::protocol::{Limit, Limits, TMPFS_INODE_BYTES, Tally};

impl Tally {
    pub const NONE: Self = Self { bytes: 0, entries: 0, holes: 0, oversized: 0 };

    /// Counts the space that a file takes, which leaves out its holes. A hard link counts as a copy,
    /// as delivering it makes one.
    pub fn add(&mut self, stat: &Statx, file_size: u64) {
        const BOOKKEEPING_BYTES: u64 = 64 * 1024;
        let allocated = stat.stx_blocks.saturating_mul(512);
        let blocks = stat.stx_size.checked_next_multiple_of(4096).unwrap_or(u64::MAX);
        // A filesystem's own index blocks must not push a file of just the right size over.
        let is_ordinary = (blocks..=blocks.saturating_add(BOOKKEEPING_BYTES)).contains(&allocated);
        let is_file = super::file_type(stat) == FileType::RegularFile;
        self.bytes =
            self.bytes.saturating_add(if is_file && is_ordinary { blocks } else { allocated });
        self.holes = self.holes.saturating_add(blocks.saturating_sub(allocated));
        self.entries += 1;
        self.oversized += u64::from(is_file && stat.stx_size > file_size);
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, how: fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: how(self.bytes, other.bytes),
            entries: how(self.entries, other.entries),
            holes: how(self.holes, other.holes),
            oversized: how(self.oversized, other.oversized),
        }
    }

    /// The limit that a job which added this much has crossed.
    pub fn exceeds(&self, limits: &Limits) -> Option<Limit> {
        let crossed = [
            (self.oversized > 0, Limit::FileSize),
            (self.entries > limits.files, Limit::Files),
            (self.bytes > limits.disk, Limit::Disk),
            // Whoever reads a sparse file gets all of its length, so that is bounded too.
            (self.holes > limits.disk.max(limits.file_size.saturating_mul(2)), Limit::Disk),
        ];
        crossed.into_iter().find_map(|(crossed, limit)| crossed.then_some(limit))
    }

    /// What a whole filesystem holds, unlinked files included.
    pub fn of_filesystem(mount: &fs::StatVfs) -> Self {
        let entries = mount.f_files.saturating_sub(mount.f_ffree);
        Self {
            bytes: mount.f_blocks.saturating_sub(mount.f_bfree) * mount.f_frsize,
            entries,
            ..Self::NONE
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
    super::visit_all(root, |entry| {
        let stat = entry.stat()?;
        tally.add(&stat, file_size);
        Ok(match inspect(entry, &stat, &tally)? {
            Next::Continue if super::file_type(&stat) == FileType::Directory => Next::Enter,
            next => next,
        })
    })?;
    Ok(tally)
}
