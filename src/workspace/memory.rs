//! `--in-memory`: a tmpfs that lives in a holder process's namespace, and dies with it.
//!
//! A mount can be copied only inside its own namespace, so the holder makes the copy that each
//! command mounts at `/work`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::sched::CloneFlags;
use rustix::event::PollFlags;
use rustix::fs::{self, CWD, Mode};
use rustix::io::Errno;
use rustix::mount::{self, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use super::tree::FOLDER;
use crate::jail::namespaces::{AlsoMap, Child};
use crate::planner::IdMap;
use crate::protocol::{self, Channel, During, Failure, Order, Step};

/// A tmpfs that starts without a limit cannot be given one later.
const AS_GOOD_AS_UNLIMITED: (u64, u64) = (1 << 60, 1 << 40);

type Answer = Result<(), Failure>;

/// The caller's end.
#[derive(Debug)]
pub struct Holder {
    channel: Channel,
    settings: OwnedFd,
}

impl Holder {
    /// Waits for a new holder, and returns it with its folder.
    pub fn connect(channel: Channel) -> Result<(Self, OwnedFd), Failure> {
        let [settings, folder] = answer(&channel)?;
        Ok((Self { channel, settings }, folder))
    }

    pub fn detached_mount(&self) -> Result<OwnedFd, Failure> {
        self.channel.send(&true, &[]).during(Step::Supervise)?;
        answer(&self.channel).map(|[mount]| mount)
    }

    pub fn resize(&self, bytes: u64, inodes: u64) -> io::Result<()> {
        mount::fsconfig_set_string(
            &self.settings,
            "size",
            bytes.min(AS_GOOD_AS_UNLIMITED.0).to_string(),
        )?;
        mount::fsconfig_set_string(
            &self.settings,
            "nr_inodes",
            inodes.min(AS_GOOD_AS_UNLIMITED.1).to_string(),
        )?;
        Ok(mount::fsconfig_reconfigure(&self.settings)?)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}

fn answer<const N: usize>(channel: &Channel) -> Result<[OwnedFd; N], Failure> {
    let (answer, fds) = channel.expect::<Answer>().during(Step::Supervise)?;
    answer?;
    fds.try_into().map_err(|_| Errno::BADMSG).during(Step::Supervise)
}

/// Runs a holder until the caller hangs up or the launcher dies.
pub fn hold(ids: &IdMap, caller: &Channel, launcher: BorrowedFd<'_>, ready: Answer) {
    let supervise = || {
        ready?;
        let holder = Child::spawn(CloneFlags::CLONE_NEWNS, None, |link| {
            let failure = serve(caller, link).err();
            i32::from(
                failure.is_some_and(|failure| caller.send(&Answer::Err(failure), &[]).is_err()),
            )
        })?;
        // A root caller writes inputs as itself, so its id must exist in the tmpfs too.
        holder.map_ids(ids, AlsoMap::Parent)?;
        let ended =
            || protocol::readable([Some(holder.pidfd.as_fd()), Some(launcher)], Duration::MAX);
        while ended().is_ok_and(|ready| ready == [PollFlags::empty(); 2]) {}
        Ok(())
    };
    if let failed @ Answer::Err(_) = supervise() {
        let _ = caller.send(&failed, &[]);
    }
}

fn serve(caller: &Channel, link: &Channel) -> Result<(), Failure> {
    link.expect::<Order>().during(Step::IdMap)?;
    let (bytes, inodes) = AS_GOOD_AS_UNLIMITED;
    let (settings, tmpfs) =
        crate::jail::tmpfs(0o700, Some(bytes), Some(inodes), MountAttrFlags::empty())
            .during(Step::Root)?;
    mount::move_mount(&tmpfs, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .during(Step::Root)?;
    let folder = fs::openat(&tmpfs, ".", FOLDER, Mode::empty()).during(Step::Root)?;
    caller.send(&Answer::Ok(()), &[settings.as_fd(), folder.as_fd()]).during(Step::Supervise)?;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    while caller.receive::<bool>().during(Step::Supervise)?.is_some() {
        let mount = mount::open_tree(&tmpfs, "", copy).during(Step::Root)?;
        caller.send(&Answer::Ok(()), &[mount.as_fd()]).during(Step::Supervise)?;
    }
    Ok(())
}
