//! Removes any tree, in time linear in its size.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, StatxAttributes};
use rustix::io::Errno;

use super::{Entry, FOLDER, Next, OPEN_DEPTH};

/// Removes the folder `name` and all in it. It follows no link and enters no mount.
pub fn remove_tree(parent: BorrowedFd<'_>, name: &CStr) -> Result<(), Errno> {
    match fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => {}
        Err(Errno::NOENT) => return Ok(()),
        other => return other,
    }
    open_up(&Entry { folder: parent, name, parents: &[], listed_as: FileType::Directory })?;
    let root = fs::openat(parent, name, FOLDER, Mode::empty())?;
    // A deep folder is moved up and walked from there, as climbing by `..` costs the kernel time
    // in proportion to the depth when the tree is on a bind mount.
    let mut moved_up = Vec::new();
    empty(root.as_fd(), root.as_fd(), &mut moved_up)?;
    while let Some(name) = moved_up.pop() {
        match fs::openat(&root, &name, FOLDER, Mode::empty()) {
            Err(Errno::NOENT) => continue,
            folder => empty(folder?.as_fd(), root.as_fd(), &mut moved_up)?,
        }
        fs::unlinkat(&root, &name, AtFlags::REMOVEDIR)?;
    }
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

fn empty(
    folder: BorrowedFd<'_>,
    root: BorrowedFd<'_>,
    moved_up: &mut Vec<String>,
) -> Result<(), Errno> {
    let remove = |entry: &Entry<'_>| {
        if entry.listed_as != FileType::Directory {
            match fs::unlinkat(entry.folder, entry.name, AtFlags::empty()) {
                Err(Errno::ISDIR) => {}
                other => return other.map(|()| Next::Continue),
            }
        }
        open_up(entry)?;
        if entry.parents.len() + 1 >= OPEN_DEPTH {
            let name = super::random_name()?;
            // On a full disk the move can fail, and the slower way down still works.
            if fs::renameat(entry.folder, entry.name, root, &name).is_ok() {
                moved_up.push(name);
                return Ok(Next::Continue);
            }
        }
        Ok(Next::Enter)
    };
    super::walk(folder, remove, |parent, name| fs::unlinkat(parent, name, AtFlags::REMOVEDIR))
}

fn open_up(folder: &Entry<'_>) -> Result<(), Errno> {
    let stat = folder.stat()?;
    if stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Err(Errno::BUSY);
    }
    if stat.stx_mode & 0o700 == 0o700 { Ok(()) } else { folder.chmod(0o700) }
}
