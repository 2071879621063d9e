//! Copies outputs to the caller's folder. Each arrives whole or not at all.

mod draft;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

pub use draft::OldFile;

use super::name::original_of;
use super::{Backing, Name, Wanted, Workspace};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::sys::descriptors::path_to;
use crate::tree::FOLDER;

/// Which existing files a delivery may replace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Replace {
    /// None.
    Never,
    /// Those that were named literally: the tool cannot choose what is replaced.
    #[default]
    Named,
    /// Any.
    Always,
}

/// How an empty file is replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Empty {
    Replace,
    /// It is written in place: a library that made a temporary file may still have it open.
    Fill,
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
    pub fn deliver(&self, delivery: &Delivery, arrived: impl FnMut(Delivered)) -> Result<()> {
        let names = self.select(&delivery.outputs)?;
        let kept = matches!(self.backing, Backing::Kept(_)).then_some(self);
        delivery.copy(names, kept, Empty::Replace, |name| self.open_output(name), arrived)
    }

    fn is_output(&self, name: &Name, file: &Stat) -> bool {
        let output = self.open_output(name).ok().and_then(|output| fs::fstat(output).ok());
        output.is_some_and(|output| (output.st_dev, output.st_ino) == (file.st_dev, file.st_ino))
    }
}

/// How one output gets to its place.
enum Transfer {
    InPlace,
    Fill,
    Publish { old: Option<OldFile>, may_replace: bool },
}

impl Delivery {
    /// Checks every destination, and then copies each of `names` from the file that `open` gives.
    pub(crate) fn copy<E: From<Error>>(
        &self,
        names: Vec<Name>,
        kept: Option<&Workspace>,
        empty: Empty,
        mut open: impl FnMut(&Name) -> Result<File, E>,
        mut arrived: impl FnMut(Delivered),
    ) -> Result<(), E> {
        if names.is_empty() {
            return Ok(());
        }
        let (kind, folder) = (ErrorKind::Delivery, &self.folder);
        let target = self.open_target(kept).cannot_at(kind, "open the output folder", folder)?;
        let named: BTreeSet<_> = self.outputs.iter().map(|wanted| &wanted.name).collect();
        let mut planned = Vec::new();
        let all = BTreeMap::from_iter(names.iter().map(|name| (name.as_path(), name)));
        for name in &names {
            let may_replace = self.replace == Replace::Always
                || (self.replace == Replace::Named && named.contains(name));
            let path = folder.join(name.as_path());
            let old = old_file(target.as_fd(), name, &path)?;
            let transfer = match &old {
                // With a kept workspace as the output folder, the file is in its place already.
                Some(old) if kept.is_some_and(|kept| kept.is_output(name, &old.stat)) => {
                    Transfer::InPlace
                }
                Some(_) if !may_replace => return Err(exists(&path).into()),
                Some(old) if empty == Empty::Fill && is_empty_file(&old.stat) => Transfer::Fill,
                _ => {
                    check_writable(target.as_fd(), name).cannot_at(kind, "deliver", &path)?;
                    // A backup must be as private as the file that was edited.
                    let edited = original_of(name.as_path()).and_then(|path| all.get(path));
                    let edited =
                        edited.and_then(|name| old_file(target.as_fd(), name, &path).ok()?);
                    Transfer::Publish { old: old.or(edited), may_replace }
                }
            };
            planned.push((name, path, transfer));
        }
        for (name, path, transfer) in planned {
            let source = open(name)?;
            let copied = match transfer {
                Transfer::InPlace => strip_special_bits(&source),
                Transfer::Fill => fill(target.as_fd(), name, &source),
                Transfer::Publish { old, may_replace } => {
                    let copy = |file: &mut File| copy_with_holes(&source, file);
                    name.publish(target.as_fd(), old.as_ref(), may_replace, copy)
                }
            };
            let bytes = match copied {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(exists(&path).into());
                }
                other => other.cannot_at(kind, "deliver", &path)?,
            };
            arrived(Delivered { name: name.as_path().into(), path, bytes });
        }
        Ok(())
    }

    /// Opens the output folder, making it if need be. Where its path enters a kept workspace, the
    /// tool may have put a link, so none is followed from there on.
    fn open_target(&self, kept: Option<&Workspace>) -> io::Result<OwnedFd> {
        let folder = &self.folder;
        if let Some(workspace @ Workspace { backing: Backing::Kept(real), .. }) = kept
            && let Some(rest) = crate::planner::part_within(real, &std::path::absolute(folder)?)?
        {
            let name =
                Name::new(&rest.join("output"), ErrorKind::Delivery).map_err(|_| Errno::XDEV)?;
            return Ok(name.open_parent(workspace.folder.as_fd(), make_folder)?);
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
        "pass --overwrite: without it, a file is replaced only if it is named exactly and the tool exits 0",
    )
}

/// The file or link that has this name under `target`. `path` is the same place, for messages.
fn old_file(target: BorrowedFd<'_>, name: &Name, path: &Path) -> Result<Option<OldFile>> {
    let find = |parent: OwnedFd| OldFile::at(&path_to(parent.as_fd()).join(name.last()));
    let refuse = |why| Error::new(ErrorKind::Delivery, format!("cannot deliver {path:?}: {why}"));
    match name.open_parent(target, |_, _| Err(Errno::NOENT)).and_then(find) {
        Err(Errno::NOENT) => Ok(None),
        Err(Errno::NOTDIR) => Err(refuse("a file or link is in the place of one of its folders")
            .with_hint("below the output folder, links are not followed: give the real folder to --output-dir")),
        Ok(old) if !old.is_replaceable() => Err(refuse(OldFile::NOT_REPLACEABLE)),
        found => found.map(Some).cannot_at(ErrorKind::Delivery, "deliver", path),
    }
}

/// Checks the last folder on the way to `name` that exists.
fn check_writable(target: BorrowedFd<'_>, name: &Name) -> Result<(), Errno> {
    let check =
        |folder: BorrowedFd<'_>| fs::accessat(folder, ".", Access::WRITE_OK, AtFlags::EACCESS);
    match name.open_parent(target, |folder, _| check(folder).and(Err(Errno::NOENT))) {
        Err(Errno::NOENT) => Ok(()),
        parent => check(parent?.as_fd()),
    }
}

fn is_empty_file(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size == 0 && stat.st_nlink == 1
}

/// If this fails, the file is empty again.
fn fill(target: BorrowedFd<'_>, name: &Name, source: &File) -> io::Result<u64> {
    let parent = name.open_parent(target, |_, _| Err(Errno::NOENT))?;
    let how = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(parent, name.last(), how, Mode::empty())?);
    let stat = fs::fstat(&file)?;
    if !is_empty_file(&stat) {
        return Err(Errno::EXIST.into());
    }
    strip_special_bits(&file)?;
    copy_with_holes(source, &mut file).inspect_err(|_| _ = file.set_len(0))
}

fn strip_special_bits(file: &File) -> io::Result<u64> {
    let stat = fs::fstat(file)?;
    if stat.st_mode & 0o7111 != 0 {
        fs::fchmod(file, Mode::from_raw_mode(stat.st_mode & 0o666))?;
    }
    Ok(stat.st_size.unsigned_abs())
}

/// Copies only the parts that hold data: a sparse file may be far longer than the disk budget.
fn copy_with_holes(mut source: &File, target: &mut File) -> io::Result<u64> {
    let metadata = source.metadata()?;
    if metadata.blocks().saturating_mul(512) >= metadata.len() {
        return io::copy(&mut source, target);
    }
    let mut end = 0;
    loop {
        let start = match fs::seek(source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return target.set_len(metadata.len()).map(|()| metadata.len()),
            start => start?,
        };
        end = fs::seek(source, SeekFrom::Hole(start))?;
        fs::seek(source, SeekFrom::Start(start))?;
        fs::seek(&*target, SeekFrom::Start(start))?;
        io::copy(&mut source.take(end - start), target)?;
    }
}
