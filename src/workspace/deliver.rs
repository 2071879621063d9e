//! Copies outputs to the caller's folder. Each arrives whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::tree::FOLDER;
use super::{Backing, Name, Wanted, Workspace, random_name};
use crate::error::{Context, Error, ErrorKind, Result};

/// Which existing files a delivery may replace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Replace {
    /// None.
    Never,
    /// Those that were named literally: the tool cannot choose what is replaced.
    #[default]
    Named,
    /// Any.
    Always,
}

/// Which outputs go where.
#[derive(Debug, Clone)]
pub struct Delivery {
    /// The declared outputs. Each must exist, and each pattern must match.
    pub outputs: Vec<Wanted>,
    /// The caller's folder. It is created if need be.
    pub folder: PathBuf,
    /// Which of its files may be replaced.
    pub replace: Replace,
}

/// An output that has arrived.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered {
    /// Its name in the workspace.
    pub name: PathBuf,
    /// Where it is now.
    pub path: PathBuf,
    /// Its length.
    pub bytes: u64,
}

impl Workspace {
    /// Checks every output before it copies the first. `arrived` hears of each one.
    pub fn deliver(&self, delivery: &Delivery, mut arrived: impl FnMut(Delivered)) -> Result<()> {
        let selected = self.select(&delivery.outputs)?;
        if selected.is_empty() {
            return Ok(());
        }
        let mut sources = selected.iter().map(|(name, _)| self.open_output(name));
        sources.try_for_each(|source| source.map(drop))?;
        let folder = &delivery.folder;
        let target = self.open_target(folder).cannot_at(
            ErrorKind::Delivery,
            "open the output folder",
            folder,
        )?;

        let mut planned = Vec::new();
        for (name, is_literal) in selected {
            let may_replace = delivery.replace == Replace::Always
                || (delivery.replace == Replace::Named && is_literal);
            let path = folder.join(name.as_path());
            let existing =
                existing(target.as_fd(), &name).cannot_at(ErrorKind::Delivery, "deliver", &path)?;
            // With a kept workspace as the output folder, the file is in its place already.
            let is_in_place = existing.is_some_and(|old| {
                let source = self.open_output(&name).ok().and_then(|source| fs::fstat(source).ok());
                source.is_some_and(|source| {
                    (source.st_dev, source.st_ino) == (old.st_dev, old.st_ino)
                })
            });
            if existing.is_some() && !may_replace && !is_in_place {
                return Err(exists(&path));
            }
            planned.push((name, path, existing, is_in_place));
        }
        for (name, path, existing, is_in_place) in planned {
            let source = self.open_output(&name)?;
            let copied = if is_in_place {
                keep(&source)
            } else {
                publish(source, target.as_fd(), &name, existing)
            };
            let bytes = match copied {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(exists(&path));
                }
                other => other.cannot_at(ErrorKind::Delivery, "deliver", &path)?,
            };
            arrived(Delivered { name: name.as_path().into(), path, bytes });
        }
        Ok(())
    }

    /// Opens the output folder, making it if need be. Where its path enters a kept workspace, the
    /// tool may have put a link, so none is followed from there on.
    fn open_target(&self, folder: &Path) -> io::Result<OwnedFd> {
        if let Backing::Kept(real) = &self.backing
            && let Some(rest) = crate::planner::part_within(real, &std::path::absolute(folder)?)?
        {
            let name =
                Name::new(&rest.join("output"), ErrorKind::Delivery).map_err(|_| Errno::XDEV)?;
            return Ok(name.open_parent(self.folder.as_fd(), make_folder)?);
        }
        std::fs::create_dir_all(folder)?;
        Ok(fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    }
}

fn make_folder(parent: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd, Errno> {
    // Another job may be making the same folder.
    let made = fs::mkdirat(parent, name, Mode::from_raw_mode(0o777));
    fs::openat(parent, name, FOLDER | OFlags::PATH, Mode::empty())
        .map_err(|errno| made.err().unwrap_or(errno))
}

fn exists(path: &Path) -> Error {
    Error::new(ErrorKind::OutputExists, format!("{path:?} exists, and was not replaced")).with_hint(
        "pass --overwrite: without it, only a literal name is replaced, and only after exit 0",
    )
}

fn existing(target: BorrowedFd<'_>, name: &Name) -> Result<Option<Stat>, Errno> {
    let parent = name.open_parent(target, |_, _| Err(Errno::NOENT));
    match parent.and_then(|parent| fs::statat(parent, name.last(), AtFlags::SYMLINK_NOFOLLOW)) {
        Err(Errno::NOENT) => Ok(None),
        Ok(stat) if FileType::from_raw_mode(stat.st_mode) == FileType::Directory => {
            Err(Errno::ISDIR)
        }
        other => other.map(Some),
    }
}

fn keep(file: &File) -> io::Result<u64> {
    let stat = fs::fstat(file)?;
    if stat.st_mode & 0o7111 != 0 {
        fs::fchmod(file, Mode::from_raw_mode(stat.st_mode & 0o666))?;
    }
    Ok(stat.st_size.unsigned_abs())
}

fn publish(
    mut source: File,
    target: BorrowedFd<'_>,
    name: &Name,
    old: Option<Stat>,
) -> io::Result<u64> {
    let parent = name.open_parent(target, make_folder)?;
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
    let bytes = io::copy(&mut source, &mut draft.file)?;
    if old.is_some() { draft.replace(name.last()) } else { draft.create_as(name.last()) }?;
    Ok(bytes)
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
