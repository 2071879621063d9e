//! Builds the root from the plan's mounts, and enters it.
//!
//! Each mount is made detached, given its flags, and only then put in place. No mount table is
//! read, and no flag is left to a later remount.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, OpenTreeFlags,
};

use super::new_root::{LastLink, NewRoot, PLACE};
use super::{Sources, bwrap};
use crate::protocol::{Access, Channel, During, Failure, Mount, MountKind, Notice, Order, Step};
use crate::sys::mount::{Depth, set_attributes};

pub const NOSUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const NOEXEC: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC;
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const PLAIN: MountAttrFlags = NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const COPY: OpenTreeFlags =
    OpenTreeFlags::OPEN_TREE_CLONE.union(OpenTreeFlags::OPEN_TREE_CLOEXEC);

struct Builder<'a> {
    root: NewRoot,
    sources: Sources,
    supervisor: &'a Channel,
    built: Built,
}

#[derive(Default)]
pub struct Built {
    pub has_proc: bool,
    /// For the supervisor to fill.
    pub filled: Option<OwnedFd>,
}

pub fn enter_new_root(
    mounts: &[Mount],
    sources: Sources,
    supervisor: &Channel,
) -> Result<Built, Failure> {
    let root = tmpfs(0o755, None, None, PLAIN)
        .and_then(|(_, root)| NewRoot::attach(root))
        .during(Step::Root)?;
    let Builder { root, built, .. } = Builder::build(root, mounts, sources, supervisor)?;
    root.pivot().during(Step::PivotRoot).map(|()| built)
}

/// As [`enter_new_root`], in this namespace's copy of a prebuilt root.
pub fn complete_root(
    mounts: &[Mount],
    sources: Sources,
    supervisor: &Channel,
) -> Result<Built, Failure> {
    let root = NewRoot::current().during(Step::Root)?;
    Builder::build(root, mounts, sources, supervisor).map(|builder| builder.built)
}

impl<'a> Builder<'a> {
    fn build(
        root: NewRoot,
        mounts: &[Mount],
        sources: Sources,
        supervisor: &'a Channel,
    ) -> Result<Self, Failure> {
        rustix::process::umask(Mode::empty());
        let mut builder = Self { root, sources, supervisor, built: Built::default() };
        mounts.iter().try_for_each(|mount| builder.apply(mount)).map(|()| builder)
    }

    fn apply(&mut self, mount: &Mount) -> Result<(), Failure> {
        let path = &mount.path;
        let detached = match &mount.kind {
            MountKind::Directory { mode } => {
                return self.make_folder(mount, *mode).during_at(Step::Create, path);
            }
            MountKind::File { mode, contents } => {
                return self.make_file(mount, *mode, contents).during_at(Step::Create, path);
            }
            MountKind::Copy { mode, range } => {
                return self.copy_file(mount, *mode, range).during_at(Step::Create, path);
            }
            MountKind::Symlink { target } => {
                return self.make_link(mount, target).during_at(Step::Create, path);
            }
            MountKind::Bwrap(kind) => return bwrap::apply(&mut self.root, mount, kind),
            MountKind::Seal => return self.seal(mount).during_at(Step::Mount, path),
            MountKind::Blank => {
                let null = |_: &NewRoot, _| mount::open_tree(CWD, "/dev/null", COPY);
                return cover(&mut self.root, path, Access::Device, null)
                    .during_at(Step::Mount, path);
            }
            MountKind::Filled { source } => {
                return self.cover_with_new_file(path, source).during_at(Step::Mount, path);
            }
            MountKind::Bind { source, access, optional } => match self.copy_from_host(source) {
                Err(error) if *optional && error.kind() == io::ErrorKind::NotFound => return Ok(()),
                copy => restrict(copy.during_at(Step::Source, source)?, access.flags()),
            },
            MountKind::BindSame { source, access, identity } => restrict(
                self.copy_same(source, *identity).during_at(Step::Source, source)?,
                access.flags(),
            ),
            // The supervisor stood in the folder when it made this namespace, so no path is involved.
            MountKind::Workspace { executable } => self
                .sources
                .workspace
                .take()
                .map_or_else(|| mount::open_tree(CWD, "", COPY | OpenTreeFlags::AT_EMPTY_PATH), Ok)
                .and_then(|workspace| restrict(workspace, writable(*executable))),
            MountKind::Rebind { source } => {
                self.root.open(source, LastLink::Refuse).and_then(|(_, folder)| {
                    mount::open_tree(folder, "", COPY | OpenTreeFlags::AT_EMPTY_PATH)
                })
            }
            MountKind::Tmpfs { mode, bytes, inodes, executable } => {
                tmpfs(*mode, *bytes, *inodes, writable(*executable)).map(|(_, mount)| mount)
            }
            MountKind::Proc { writable, optional } => {
                let flags = if *writable { PLAIN | NOEXEC } else { PLAIN | NOEXEC | READ_ONLY };
                // `invisible` would exempt group 0. With this, init is not even listed.
                match fresh("proc", &[("hidepid", "ptraceable".into())], flags) {
                    // The host's is partly masked, and is never bound instead.
                    Err(Errno::PERM | Errno::ACCESS) if *optional => return Ok(()),
                    made => {
                        self.built.has_proc = true;
                        Ok(made.during_at(Step::Proc, path)?.1)
                    }
                }
            }
        };
        detached
            .and_then(|detached| place(&mut self.root, mount, detached))
            .during_at(Step::Mount, path)
    }

    /// Copies a host path and the mounts below it. Init is no longer root, so where the way is
    /// closed to the tool's user, the supervisor opens it.
    fn copy_from_host(&self, source: &OsStr) -> io::Result<OwnedFd> {
        let flags = COPY | OpenTreeFlags::AT_RECURSIVE;
        match mount::open_tree(CWD, source, flags) {
            Err(Errno::ACCESS) => {}
            copy => return Ok(copy?),
        }
        let host_root = fs::open("/", PLACE, Mode::empty())?;
        self.supervisor.send(&Notice::Open(source.into()), &[host_root.as_fd()])?;
        match self.supervisor.expect()? {
            (Order::Opened(Ok(())), fds) if fds.len() == 1 => {
                Ok(mount::open_tree(&fds[0], "", flags | OpenTreeFlags::AT_EMPTY_PATH)?)
            }
            (Order::Opened(Err(errno)), _) => Err(io::Error::from_raw_os_error(errno)),
            _ => Err(Errno::CANCELED.into()),
        }
    }

    fn copy_same(&self, source: &OsStr, identity: (u64, u64)) -> io::Result<OwnedFd> {
        let copy = self.copy_from_host(source)?;
        let found = fs::fstat(&copy)?;
        if (found.st_dev, found.st_ino) == identity { Ok(copy) } else { Err(Errno::STALE.into()) }
    }

    /// The last component of a path to create, with [`NewRoot::folder`] at its parent.
    fn new_name(&mut self, mount: &Mount, last: LastLink) -> Result<std::ffi::OsString, Errno> {
        Ok(self
            .root
            .resolve(mount.path.as_ref(), Some(mount.parent_mode), last)?
            .unwrap_or(".".into()))
    }

    fn make_folder(&mut self, mount: &Mount, mode: u32) -> Result<(), Errno> {
        let name = self.new_name(mount, LastLink::Refuse)?;
        match fs::mkdirat(self.root.folder(), &name, Mode::from_raw_mode(mode)) {
            Err(Errno::EXIST) => {
                fs::openat(self.root.folder(), &name, PLACE | OFlags::DIRECTORY, Mode::empty())
                    .map(drop)
            }
            made => made,
        }
    }

    fn make_file(&mut self, mount: &Mount, mode: u32, contents: &[u8]) -> io::Result<()> {
        let name = self.new_name(mount, LastLink::Refuse)?;
        new_file(self.root.folder(), &name, mode)?.write_all(contents)
    }

    fn copy_file(&mut self, mount: &Mount, mode: u32, range: &Range<u64>) -> Result<(), Errno> {
        let name = self.new_name(mount, LastLink::Refuse)?;
        let (file, data) = (
            new_file(self.root.folder(), &name, mode)?,
            self.sources.data.as_ref().ok_or(Errno::BADF)?,
        );
        let Range { mut start, end } = *range;
        while let rest @ 1.. = end.saturating_sub(start) {
            if fs::sendfile(&file, data, Some(&mut start), rest as usize)? == 0 {
                return Err(Errno::IO);
            }
        }
        Ok(())
    }

    fn make_link(&mut self, mount: &Mount, target: &OsStr) -> Result<(), Errno> {
        let name = self.new_name(mount, LastLink::Keep)?;
        let folder = self.root.folder();
        let is_there = || {
            fs::readlinkat(folder, &name, Vec::new())
                .is_ok_and(|old| old.as_bytes() == target.as_encoded_bytes())
        };
        fs::symlinkat(target, folder, &name)
            .or_else(|errno| if is_there() { Ok(()) } else { Err(errno) })
    }

    fn seal(&mut self, mount: &Mount) -> Result<(), Errno> {
        let (_, place) = self.root.open(&mount.path, LastLink::Refuse)?;
        set_attributes(place.as_fd(), Depth::One, PLAIN | READ_ONLY, MountPropagationFlags::empty())
    }

    fn cover_with_new_file(&mut self, path: &OsStr, source: &OsStr) -> Result<(), Errno> {
        cover(&mut self.root, path, Access::ReadOnly, |root, _| {
            let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            self.built.filled =
                Some(fs::openat(root.top(), source, how, Mode::from_raw_mode(0o444))?);
            mount::open_tree(root.top(), source, COPY)
        })?;
        match self.built.filled {
            Some(_) => fs::unlinkat(self.root.top(), source, fs::AtFlags::empty()),
            None => Ok(()),
        }
    }
}

/// Mounts `detached` on a mount point of its own type, which is made if it is missing.
pub fn place(root: &mut NewRoot, mount: &Mount, detached: OwnedFd) -> Result<(), Errno> {
    let name = root.resolve(mount.path.as_ref(), Some(mount.parent_mode), LastLink::Keep)?;
    let wants_folder = FileType::from_raw_mode(fs::fstat(&detached)?.st_mode).is_dir();
    match &name {
        Some(name) => make_mount_point(root.folder(), name, wants_folder)?,
        None if wants_folder => {}
        None => return Err(Errno::ISDIR),
    }
    root.mount(detached, name.as_deref())
}

/// If `path` exists, mounts over it what `make` returns for it.
pub fn cover(
    root: &mut NewRoot,
    path: &OsStr,
    access: Access,
    make: impl FnOnce(&NewRoot, OwnedFd) -> Result<OwnedFd, Errno>,
) -> Result<(), Errno> {
    match root.open(path, LastLink::Follow) {
        // What init cannot reach, the tool cannot either.
        Err(Errno::NOENT | Errno::ACCESS) => Ok(()),
        Err(errno) => Err(errno),
        Ok((name, place)) => {
            root.mount(restrict(make(root, place)?, access.flags())?, name.as_deref())
        }
    }
}

fn make_mount_point(parent: BorrowedFd<'_>, name: &OsStr, folder: bool) -> Result<(), Errno> {
    let made = match folder {
        true => fs::mkdirat(parent, name, Mode::from_raw_mode(0o755)),
        false => fs::mknodat(parent, name, FileType::RegularFile, Mode::from_raw_mode(0o444), 0),
    };
    if made != Err(Errno::EXIST) {
        return made;
    }
    let found = fs::statat(parent, name, fs::AtFlags::SYMLINK_NOFOLLOW)?;
    match FileType::from_raw_mode(found.st_mode) {
        FileType::Symlink => Err(Errno::LOOP),
        FileType::Directory if !folder => Err(Errno::ISDIR),
        kind if folder && !kind.is_dir() => Err(Errno::NOTDIR),
        _ => Ok(()),
    }
}

pub fn new_file(folder: BorrowedFd<'_>, name: &OsStr, mode: u32) -> Result<File, Errno> {
    let how = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(folder, name, how, Mode::from_raw_mode(mode)).map(File::from)
}

fn writable(executable: bool) -> MountAttrFlags {
    if executable { PLAIN } else { PLAIN | NOEXEC }
}

impl Access {
    pub(super) fn flags(self) -> MountAttrFlags {
        match self {
            Self::ReadOnly => PLAIN | READ_ONLY,
            Self::Writable => PLAIN,
            Self::Device => NOSUID | NOEXEC | READ_ONLY,
            Self::WritableWithDevices => NOSUID,
        }
    }
}

/// Adds `flags` to a copied tree. It becomes private, or a later mount of the host's would
/// appear in it without them.
pub fn restrict(tree: OwnedFd, flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    set_attributes(tree.as_fd(), Depth::Recursive, flags, MountPropagationFlags::PRIVATE)
        .map(|()| tree)
}

/// A new tmpfs: the handle that can resize it, and its detached mount.
pub fn tmpfs(
    mode: u32,
    bytes: Option<u64>,
    inodes: Option<u64>,
    flags: MountAttrFlags,
) -> Result<(OwnedFd, OwnedFd), Errno> {
    let mut options = vec![("mode", format!("{mode:o}"))];
    options.extend(bytes.map(|bytes| ("size", bytes.to_string())));
    options.extend(inodes.map(|inodes| ("nr_inodes", inodes.to_string())));
    fresh("tmpfs", &options, flags)
}

pub fn fresh(
    kind: &str,
    options: &[(&str, String)],
    flags: MountAttrFlags,
) -> Result<(OwnedFd, OwnedFd), Errno> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", kind)?;
    options
        .iter()
        .try_for_each(|(key, value)| mount::fsconfig_set_string(&context, *key, value))?;
    mount::fsconfig_create(&context)?;
    let detached = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?;
    Ok((context, detached))
}
