//! Writes a file that appears whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::make_folder;
use crate::workspace::{Name, random_name};

impl Name {
    /// Makes this file under `target`, with what `fill` writes. With `old`, it replaces any file of
    /// its name and takes that one's owner and mode. Without, it fails if the name is taken.
    pub(crate) fn publish<T>(
        &self,
        target: BorrowedFd<'_>,
        old: Option<Stat>,
        fill: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> io::Result<T> {
        let parent = self.open_parent(target, make_folder)?;
        let mut draft = Draft::create(&parent)?;
        if let Some(old) =
            old.filter(|old| FileType::from_raw_mode(old.st_mode) == FileType::RegularFile)
        {
            // A private file stays private. Only root can keep another's ownership.
            let _ = fs::fchown(
                &draft.file,
                Some(fs::Uid::from_raw(old.st_uid)),
                Some(fs::Gid::from_raw(old.st_gid)),
            );
            fs::fchmod(&draft.file, Mode::from_raw_mode(old.st_mode & 0o666))?;
        }
        let filled = fill(&mut draft.file)?;
        if old.is_some() { draft.replace(self.last()) } else { draft.create_as(self.last()) }?;
        Ok(filled)
    }
}

/// A file being written. Where the filesystem allows, it has no name, so a kill leaves nothing.
struct Draft<'a> {
    folder: &'a OwnedFd,
    file: File,
    name: Option<String>,
}

fn draft_name() -> Result<String, Errno> {
    Ok(format!(".pdfx-{}", random_name()?))
}

impl<'a> Draft<'a> {
    fn create(folder: &'a OwnedFd) -> Result<Self, Errno> {
        let (how, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
        let (file, name) = match fs::openat(folder, ".", how | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => {
                let name = draft_name()?;
                (fs::openat(folder, &name, how | OFlags::CREATE | OFlags::EXCL, mode)?, Some(name))
            }
            unnamed => (unnamed?, None),
        };
        Ok(Self { folder, file: file.into(), name })
    }

    fn link(&self, name: &OsStr) -> Result<(), Errno> {
        let own = format!("/proc/thread-self/fd/{}", self.file.as_raw_fd());
        fs::linkat(CWD, own, self.folder, name, AtFlags::SYMLINK_FOLLOW)
    }

    /// Fails if the name has been taken meanwhile.
    fn create_as(self, name: &OsStr) -> Result<(), Errno> {
        match (self.link(name), &self.name) {
            // This filesystem has no hard links.
            (Err(Errno::PERM | Errno::OPNOTSUPP), Some(draft)) => {
                fs::renameat_with(self.folder, draft, self.folder, name, fs::RenameFlags::NOREPLACE)
            }
            (linked, _) => linked,
        }
    }

    fn replace(mut self, name: &OsStr) -> Result<(), Errno> {
        let draft = match self.name.take() {
            Some(draft) => draft,
            None => draft_name().and_then(|draft| self.link(draft.as_ref()).map(|()| draft))?,
        };
        fs::renameat(self.folder, &draft, self.folder, name)
            .inspect_err(|_| self.name = Some(draft.clone()))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(self.folder, name, AtFlags::empty());
        }
    }
}
