//! The root under construction, and paths that cannot lead out of it.
//!
//! The kernel never follows a link for us here. Each is read as text and followed from the new
//! root, so neither an absolute link nor one of `/proc`'s magic links reaches the host.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat, readlinkat};
use rustix::io::Errno;
use rustix::mount::{
    MountAttrFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags, move_mount, unmount,
};
use rustix::process::{chdir, fchdir, pivot_root};

use crate::sys::mount::{Depth, set_attributes};

const MAX_LINKS: usize = 40;
pub const PLACE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct NewRoot {
    root: OwnedFd,
    /// The folders of the last path. A plan is sorted, so the next path mostly shares them.
    trail: Vec<(OsString, OwnedFd)>,
}

/// Whether a link at the end of a path is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    Keep,
    /// Fail with `ELOOP`. An earlier command may have left it, to redirect what is made there.
    Refuse,
}

impl NewRoot {
    /// Mounts `root` on top of the host's. Paths still start from the host's until the pivot.
    pub fn attach(root: OwnedFd) -> Result<Self, Errno> {
        move_mount(&root, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        // Otherwise a recursive bind of the host's root would bring this one along.
        set_attributes(
            root.as_fd(),
            Depth::One,
            MountAttrFlags::empty(),
            MountPropagationFlags::UNBINDABLE,
        )?;
        Ok(Self { root, trail: Vec::new() })
    }

    pub fn current() -> Result<Self, Errno> {
        Ok(Self { root: openat(CWD, "/", PLACE, Mode::empty())?, trail: Vec::new() })
    }

    pub fn top(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Mounts `mount` on a name that [`resolve`](Self::resolve) has just returned.
    pub fn mount(&mut self, mount: OwnedFd, name: Option<&OsStr>) -> Result<(), Errno> {
        match name {
            Some(name) => {
                move_mount(&mount, "", self.folder(), name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            }
            // A mount on the root hides all that came before, and so takes its place.
            None => {
                unmount("/", UnmountFlags::DETACH)?;
                *self = Self::attach(mount)?;
                Ok(())
            }
        }
    }

    /// The folder that holds the name from the last [`resolve`](Self::resolve).
    pub fn folder(&self) -> BorrowedFd<'_> {
        self.trail.last().map_or(self.root.as_fd(), |(_, folder)| folder.as_fd())
    }

    /// Walks to the last component of `path` and returns it, or `None` for the root itself.
    /// Missing parents are made with `parent_mode`, if there is one.
    pub fn resolve(
        &mut self,
        path: &Path,
        parent_mode: Option<u32>,
        last: LastLink,
    ) -> Result<Option<OsString>, Errno> {
        let mut pending = Vec::new();
        push_reversed(&mut pending, path);
        let (mut depth, mut links) = (0, 0);
        let mut unread = pending.len();
        while let Some(name) = pending.pop() {
            // Create no folder that comes from a link's target: an earlier command may have planted it.
            let parent_mode = parent_mode.filter(|_| pending.len() < unread);
            unread = unread.min(pending.len());
            if name == "/" || name == ".." {
                depth = if name == "/" { 0 } else { usize::saturating_sub(depth, 1) };
                continue;
            }
            if !pending.is_empty() && self.trail.get(depth).is_some_and(|(known, _)| *known == name)
            {
                depth += 1;
                continue;
            }
            self.trail.truncate(depth);
            if !pending.is_empty() {
                match self.open_folder(&name, parent_mode) {
                    Ok(folder) => {
                        self.trail.push((name, folder));
                        depth += 1;
                        continue;
                    }
                    Err(Errno::NOTDIR) => {}
                    Err(errno) => return Err(errno),
                }
            } else if last == LastLink::Keep {
                return Ok(Some(name));
            }
            match readlinkat(self.folder(), &name, Vec::new()) {
                Ok(_) if pending.is_empty() && last == LastLink::Refuse => return Err(Errno::LOOP),
                Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP),
                Ok(target) => push_reversed(
                    &mut pending,
                    &PathBuf::from(OsString::from_vec(target.into_bytes())),
                ),
                Err(Errno::INVAL | Errno::NOENT) if pending.is_empty() => return Ok(Some(name)),
                Err(Errno::INVAL) => return Err(Errno::NOTDIR),
                Err(errno) => return Err(errno),
            }
            links += 1;
        }
        // The path ended in `..` or at the root.
        self.trail.truncate(depth);
        Ok(self.trail.pop().map(|(name, _)| name))
    }

    /// Opens a path that exists. Also returns its name, as [`resolve`](Self::resolve) does.
    pub fn open(
        &mut self,
        path: &OsStr,
        last: LastLink,
    ) -> Result<(Option<OsString>, OwnedFd), Errno> {
        let name = self.resolve(path.as_ref(), None, last)?;
        let place =
            openat(self.folder(), name.as_deref().unwrap_or(".".as_ref()), PLACE, Mode::empty())?;
        Ok((name, place))
    }

    fn open_folder(&self, name: &OsStr, mode: Option<u32>) -> Result<OwnedFd, Errno> {
        let open = || openat(self.folder(), name, PLACE | OFlags::DIRECTORY, Mode::empty());
        match (open(), mode) {
            (Err(Errno::NOENT), Some(mode)) => {
                mkdirat(self.folder(), name, Mode::from_raw_mode(mode)).and_then(|()| open())
            }
            (opened, _) => opened,
        }
    }

    /// Makes this the root, and lets go of the host's. There is no fallback to `chroot`.
    pub fn pivot(self) -> Result<(), Errno> {
        fchdir(&self.root)?;
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        set_attributes(
            self.root.as_fd(),
            Depth::One,
            MountAttrFlags::empty(),
            MountPropagationFlags::PRIVATE,
        )?;
        chdir("/")
    }
}

fn push_reversed(pending: &mut Vec<OsString>, path: &Path) {
    let components = path.components().rev().filter(|component| *component != Component::CurDir);
    pending.extend(components.map(|component| component.as_os_str().to_owned()));
}
