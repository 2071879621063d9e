//! From a request's descriptors to a running jail.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::{Pid, fchdir};
use rustix::thread::move_into_link_name_space;

use super::cgroup::Group;
use crate::jail::{self, Jail, Ports};
use crate::protocol::{During, Failure, IdMap, Launch, Root, Step};

/// Also returns the job's cgroup, and its workspace.
pub fn start_jail(
    launch: &Launch,
    mut fds: impl Iterator<Item = OwnedFd>,
    launcher: Pid,
) -> Result<(Jail, Option<Group>, OwnedFd), Failure> {
    let mut next = || fds.next().ok_or(Errno::BADMSG).during(Step::Supervise);
    let mut ports = Ports { stdio: Some([next()?, next()?, next()?]), ..Ports::default() };
    let (workspace, proc, ids) = (next()?, jail::open_proc()?, &launch.plan.ids);
    super::drop_groups(ids)?;
    let create =
        |parent| Group::create(std::path::Path::new(parent)).during_at(Step::Cgroup, parent);
    let group = launch.cgroup.as_ref().map(create).transpose()?;
    match &launch.root {
        Root::New => fchdir(&workspace).during(Step::Supervise)?,
        Root::NewInMemory => ports.sources.workspace = Some(next()?),
        Root::Prebuilt(path) => {
            ports.sources.workspace = Some(enter_prebuilt([next()?, next()?, next()?], path, ids)?);
            ports.is_prebuilt = true;
            super::die_with(launcher)?;
        }
    }
    ports.sources.data = fds.next();
    let jail = Jail::start(&launch.plan, ports, proc.as_fd(), group.as_ref().map(AsFd::as_fd))?;
    // From here on, a relative path is one of the host's `/proc`.
    fchdir(proc).during(Step::Supervise)?;
    Ok((jail, group, workspace))
}

/// Joins a prebuilt root's namespaces as the tool's user, and returns the job's mount for `/work`.
fn enter_prebuilt(
    [user, workspaces, root]: [OwnedFd; 3],
    workspace: &OsStr,
    ids: &IdMap,
) -> Result<OwnedFd, Failure> {
    let join = |namespace: OwnedFd| {
        move_into_link_name_space(namespace.as_fd(), None).during(Step::Namespaces)
    };
    join(user)?;
    join(workspaces)?;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let workspace = open_tree(CWD, workspace, copy).during(Step::Root)?;
    join(root)?;
    jail::become_user(ids).map(|()| workspace)
}
