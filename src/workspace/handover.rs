//! Moves a job's inputs into the folder of a tool that was started ahead.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, RenameFlags, StatxFlags};
use rustix::io::Errno;

use super::{Stamp, Workspace};
use crate::tree::{self, Next, random_name};

/// A job with more entries than this in `/work` itself is not started ahead.
const MAX_ENTRIES: usize = 256;

/// The names in the folder itself, in order, and whether each is a folder.
pub type Listing = Vec<(CString, bool)>;

/// Empty folders that give a workspace the link count which it will have with its inputs.
#[derive(Debug)]
pub struct Padding(Vec<String>);

impl Workspace {
    /// `None` if the entries cannot be moved to another workspace.
    pub fn listing(&self) -> Option<Listing> {
        self.name_in_store()?;
        let mut listing = Listing::new();
        let list = |entry: &tree::Entry<'_>| {
            listing
                .push((entry.name.into(), tree::file_type(&entry.stat()?) == FileType::Directory));
            if listing.len() > MAX_ENTRIES { Err(Errno::TOOBIG) } else { Ok(Next::Continue) }
        };
        tree::visit_all(self.folder.as_fd(), list).ok()?;
        listing.sort();
        Some(listing)
    }

    /// Makes a placeholder for each entry: a link to itself. They are not charged to the job.
    pub fn reserve(&mut self, listing: &Listing) -> Result<Padding, Errno> {
        let mut padding = Vec::new();
        for (name, is_folder) in listing {
            fs::symlinkat(name, &self.folder, name)?;
            if *is_folder {
                let folder = random_name()?;
                fs::mkdirat(&self.folder, &folder, Mode::RWXU)?;
                self.give_to_tool(
                    fs::openat(&self.folder, &folder, tree::FOLDER, Mode::empty())?.as_fd(),
                )?;
                padding.push(folder);
            }
        }
        self.provided = tree::tally(self.folder.as_fd(), u64::MAX, |_, _, _| Ok(Next::Continue))?;
        Ok(Padding(padding))
    }

    /// Swaps each entry with its placeholder in `other`, and then the two folders. So this workspace keeps
    /// its inputs, and gains what a tool has made in the other. On failure, it is as it was.
    pub fn move_into(
        &mut self,
        other: &mut Self,
        listing: &Listing,
        padding: &Padding,
    ) -> Result<(), Errno> {
        let Self { folder, inputs, .. } = self;
        let mut swap = |name: &CString, from: &OwnedFd, to: &OwnedFd| {
            let stat = |folder| {
                fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS)
            };
            let before = stat(from)?;
            fs::renameat_with(from, name, to, name, RenameFlags::EXCHANGE)?;
            // A rename sets the change time, and an input must not then pass for an output.
            let unchanged =
                inputs.get_mut(&before.stx_ino).filter(|stamp| **stamp == Stamp::of(&before));
            if let (Some(stamp), Ok(after)) = (unchanged, stat(to)) {
                *stamp = Stamp::of(&after);
            }
            Ok(())
        };
        padding
            .0
            .iter()
            .try_for_each(|name| fs::unlinkat(&other.folder, name, AtFlags::REMOVEDIR))?;
        for (done, (name, _)) in listing.iter().enumerate() {
            if let Err(errno) = swap(name, folder, &other.folder) {
                return listing[..done]
                    .iter()
                    .try_for_each(|(name, _)| swap(name, &other.folder, folder))
                    .and(Err(errno));
            }
        }
        std::mem::swap(&mut self.folder, &mut other.folder);
        std::mem::swap(&mut self.backing, &mut other.backing);
        Ok(())
    }

    /// Removes the placeholders, which leaves the workspace as new.
    pub fn release(&mut self, listing: &Listing) -> Result<(), Errno> {
        self.provided = Default::default();
        listing.iter().try_for_each(|(name, _)| fs::unlinkat(&self.folder, name, AtFlags::empty()))
    }
}
