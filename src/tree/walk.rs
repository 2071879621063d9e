//! Walks a tree that a hostile tool made: without recursion, with few descriptors, following no link.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, Statx, StatxFlags};
use rustix::io::Errno;

use crate::sys::descriptors::chmod_opened;

pub const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Folders down to this depth stay open. From deeper ones the way back is `..`, which is checked.
pub const OPEN_DEPTH: usize = 16;

pub struct Entry<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a CStr,
    /// The names of the folders between the root and this entry.
    pub parents: &'a [CString],
    /// As the listing gives it, which may be `Unknown`.
    pub listed_as: FileType,
}

impl Entry<'_> {
    pub fn stat(&self) -> Result<Statx, Errno> {
        fs::statx(
            self.folder,
            self.name,
            AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT,
            StatxFlags::BASIC_STATS,
        )
    }

    /// The path from the root.
    pub fn path(&self) -> std::path::PathBuf {
        use std::os::unix::ffi::OsStrExt;
        let names = self.parents.iter().map(CString::as_c_str).chain([self.name]);
        names.map(|name| std::ffi::OsStr::from_bytes(name.to_bytes())).collect()
    }

    /// Changes the entry's own mode, even if it is swapped for a link meanwhile.
    pub fn chmod(&self, mode: u32) -> Result<(), Errno> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        chmod_opened(fs::openat(self.folder, self.name, flags, Mode::empty())?.as_fd(), mode)
    }
}

pub fn file_type(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

#[derive(PartialEq, Eq)]
pub enum Next {
    Continue,
    /// This entry is a folder: walk it too.
    Enter,
    Stop,
}

struct Level {
    /// `None` while the walk is below a deep folder.
    fd: Option<OwnedFd>,
    inode: u64,
    subfolders: Vec<CString>,
}

/// Calls `visit` for each entry, and `leave` for each entered folder after its contents.
///
/// Entries that vanish are skipped. `ESTALE` means that a deep folder moved during the walk.
#[inline(never)] // Its buffer would be part of each caller's stack, walk or no walk.
pub fn walk(
    root: BorrowedFd<'_>,
    mut visit: impl FnMut(&Entry<'_>) -> Result<Next, Errno>,
    mut leave: impl FnMut(BorrowedFd<'_>, &CStr) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
    let (mut levels, mut parents) = (Vec::<Level>::new(), Vec::new());
    let mut entered = Some(fs::openat(root, c".", FOLDER, Mode::empty())?);
    loop {
        if let Some(fd) = entered.take() {
            let mut subfolders = Vec::new();
            let mut listing = RawDir::new(&fd, &mut buffer);
            while let Some(listed) = listing.next() {
                let Some(listed) = unless_gone(listed)? else { break };
                let name = listed.file_name();
                if name == c"." || name == c".." {
                    continue;
                }
                let entry = Entry {
                    folder: fd.as_fd(),
                    name,
                    parents: &parents,
                    listed_as: listed.file_type(),
                };
                match unless_gone(visit(&entry))? {
                    Some(Next::Enter) => subfolders.push(name.to_owned()),
                    Some(Next::Stop) => return Ok(()),
                    Some(Next::Continue) | None => {}
                }
            }
            let inode = if levels.len() < OPEN_DEPTH { 0 } else { fs::fstat(&fd)?.st_ino };
            levels.push(Level { fd: Some(fd), inode, subfolders });
        }
        let is_deep = levels.len() > OPEN_DEPTH;
        let Some(level) = levels.last_mut() else { return Ok(()) };
        let here = level.fd.take().ok_or(Errno::BADF)?;
        if let Some(name) = level.subfolders.pop() {
            entered = unless_gone(fs::openat(&here, &name, FOLDER, Mode::empty()))?;
            level.fd = (!is_deep || entered.is_none()).then_some(here);
            parents.extend(entered.as_ref().map(|_| name));
            continue;
        }
        levels.pop();
        if let (Some(parent), Some(name)) = (levels.last_mut(), parents.pop()) {
            let fd = parent.fd.take().map_or_else(|| climb(&here, parent.inode), Ok)?;
            drop(here);
            unless_gone(leave(fd.as_fd(), &name))?;
            parent.fd = Some(fd);
        }
    }
}

fn climb(from: &OwnedFd, expected_inode: u64) -> Result<OwnedFd, Errno> {
    match unless_gone(fs::openat(from, c"..", FOLDER, Mode::empty()))? {
        Some(parent) if fs::fstat(&parent)?.st_ino == expected_inode => Ok(parent),
        _ => Err(Errno::STALE),
    }
}

fn unless_gone<T>(result: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        other => other.map(Some),
    }
}

/// A walk with nothing to do on the way back up.
pub fn visit_all(
    root: BorrowedFd<'_>,
    visit: impl FnMut(&Entry<'_>) -> Result<Next, Errno>,
) -> Result<(), Errno> {
    walk(root, visit, |_, _| Ok(()))
}
