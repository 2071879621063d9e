//! Writes a file that appears whole or not at all.
#![allow(missing_docs, reason = "not part of the API")]

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid, XattrFlags};
use rustix::io::Errno;

use super::make_folder;
use crate::sys::descriptors::path_to;
use crate::tree::random_name;
use crate::workspace::Name;

const ACL: &str = "system.posix_acl_access";
/// The kernel's limit for any attribute.
const MAX_ACL_BYTES: usize = 64 << 10;

/// A file that is to be replaced, and who may use it.
pub struct OldFile {
    pub stat: Stat,
    acl: Vec<u8>,
}

impl OldFile {
    pub const NOT_REPLACEABLE: &str = "what has that name is not a regular file";

    /// A link at the end of `path` is not followed.
    pub fn at(path: &Path) -> Result<Self, Errno> {
        let (stat, mut acl) = (fs::lstat(path)?, Vec::with_capacity(MAX_ACL_BYTES));
        match fs::lgetxattr(path, ACL, spare_capacity(&mut acl)) {
            Ok(_) | Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(Self { stat, acl: acl[..].into() }),
            Err(errno) => Err(errno),
        }
    }

    pub fn is_replaceable(&self) -> bool {
        self.kind().is_file() || self.kind().is_symlink()
    }

    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// A private file stays private. Only root can keep another's ownership.
    pub fn pass_rights_to(&self, file: &File) -> Result<(), Errno> {
        if !self.kind().is_file() {
            return Ok(());
        }
        // The folder's default list must not stand in for the old file's.
        let _ = fs::fremovexattr(file, ACL);
        let has_group = fs::fchown(file, None, Some(Gid::from_raw(self.stat.st_gid))).is_ok();
        let has_acl =
            self.acl.is_empty() || fs::fsetxattr(file, ACL, &self.acl, XattrFlags::empty()).is_ok();
        let mode = self.stat.st_mode & 0o666;
        // Any other group gets no more than everyone has.
        let mode = if has_group && has_acl { mode } else { mode & (0o606 | (mode & 0o006) << 3) };
        fs::fchmod(file, Mode::from_raw_mode(mode))?;
        let _ = fs::fchown(file, Some(Uid::from_raw(self.stat.st_uid)), None);
        Ok(())
    }
}

impl Name {
    /// Makes this file under `target`, with what `fill` writes and the rights of the `old` one. It
    /// fails if the name is taken, unless it `may_replace`.
    pub(crate) fn publish<T>(
        &self,
        target: BorrowedFd<'_>,
        old: Option<&OldFile>,
        may_replace: bool,
        fill: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> io::Result<T> {
        let parent = self.open_parent(target, make_folder)?;
        let mut draft = Draft::create(&parent)?;
        old.map_or(Ok(()), |old| old.pass_rights_to(&draft.file))?;
        let filled = fill(&mut draft.file)?;
        match draft.create_as(self.last()) {
            Err(Errno::EXIST) if may_replace => draft.replace(self.last()),
            created => created,
        }?;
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
        fs::linkat(CWD, path_to(self.file.as_fd()), self.folder, name, AtFlags::SYMLINK_FOLLOW)
    }

    /// Fails if the name has been taken meanwhile.
    fn create_as(&self, name: &OsStr) -> Result<(), Errno> {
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
