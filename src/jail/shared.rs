//! Mounts that outlast one command: a prebuilt root, and an in-memory workspace. No tool ever runs
//! in these namespaces.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::mount::{self, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use super::{Jail, Sources, init, mounts, privileges};
use crate::protocol::{Channel, During, Failure, IdMap, Mount, MountKind, Notice, Order};
use crate::protocol::{Step, UNLIMITED_TMPFS, WORK};

impl Jail {
    /// Builds three namespaces and sends them up: a user namespace, and two mount
    /// namespaces that it owns. One has the current directory as `/work`, and the other has `root`.
    pub fn prebuild(ids: &IdMap, root: &[Mount], proc: BorrowedFd<'_>) -> Result<Self, Failure> {
        // A root holds a procfs, which needs a PID namespace. That one ends with this process.
        let jail = Self::spawn(CloneFlags::CLONE_NEWPID, proc, None, |process, link| {
            process.close_all_except(&[link.as_fd(), proc]).during(Step::Init)?;
            let own = |kind| {
                fs::openat(proc, format!("self/ns/{kind}"), OFlags::CLOEXEC, Mode::empty())
                    .during(Step::Root)
            };
            link.expect::<Order>().during(Step::IdMap)?;
            privileges::become_user(ids)?;
            init::die_with_supervisor(link).during(Step::Init)?;
            let (user, view) = (own("user")?, own("mnt")?);
            unshare(CloneFlags::CLONE_NEWNS).during(Step::Namespaces)?;
            mounts::enter_new_root(
                &[Mount::new(WORK, MountKind::Workspace { executable: true })],
                Sources::default(),
                link,
            )?;
            let workspaces = own("mnt")?;
            setns(&view, CloneFlags::CLONE_NEWNS).during(Step::Namespaces)?;
            mounts::enter_new_root(root, Sources::default(), link)?;
            link.send(&Notice::Made, &[&user, &workspaces, &view].map(AsFd::as_fd))
                .during(Step::Root)
        })?;
        jail.map_ids(proc, &[*ids]).map(|()| jail)
    }

    /// Makes a tmpfs, and answers each further order with a detached mount of it: a mount can be
    /// copied only inside its own namespace.
    pub fn hold_workspace(ids: &IdMap, proc: BorrowedFd<'_>) -> Result<Self, Failure> {
        let jail = Self::spawn(CloneFlags::empty(), proc, None, |process, link| {
            process.close_all_except(&[link.as_fd()]).during(Step::Init)?;
            link.expect::<Order>().during(Step::IdMap)?;
            init::die_with_supervisor(link).during(Step::Init)?;
            serve_copies(link).during(Step::Root)
        })?;
        // A root caller writes inputs as itself, so its id must exist in the tmpfs too.
        jail.map_ids(proc, &[*ids, IdMap::default()]).map(|()| jail)
    }
}

fn serve_copies(link: &Channel) -> std::io::Result<()> {
    let (bytes, inodes) = UNLIMITED_TMPFS;
    let (settings, tmpfs) =
        mounts::tmpfs(0o700, Some(bytes), Some(inodes), MountAttrFlags::empty())?;
    mount::move_mount(&tmpfs, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    let folder = fs::openat(&tmpfs, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    link.send(&Notice::Made, &[settings.as_fd(), folder.as_fd()])?;
    while link.receive::<Order>()?.is_some() {
        let mount = mount::open_tree(&tmpfs, "", mounts::COPY | OpenTreeFlags::AT_EMPTY_PATH)?;
        link.send(&Notice::Made, &[mount.as_fd()])?;
    }
    Ok(())
}
