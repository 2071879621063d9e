//! From a request's descriptors to a running jail.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::CloneFlags;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::{Pid, fchdir};
use rustix::thread::move_into_link_name_space;

use super::cgroup::Group;
use super::confine;
use crate::jail::{self, Jail, Ports};
use crate::protocol::{Channel, During, Failure, IdMap, Launch, Root, Step};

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
    let pair = makes_network(launch).then(Channel::pair).transpose().during(Step::Supervise)?;
    let network;
    (network, ports.network) = pair.unzip();
    let jail = Jail::start(&launch.plan, ports, proc.as_fd(), group.as_ref().map(AsFd::as_fd))?;
    // From here on, a relative path is one of the host's `/proc`.
    fchdir(proc).during(Step::Supervise)?;
    if let Some(init) = network {
        // If either has failed, init reports why.
        let made = make_network(&jail);
        let _ = init.send(&made.as_ref().map(drop), &Vec::from_iter(made.iter().map(AsFd::as_fd)));
    }
    Ok((jail, group, workspace))
}

/// If so, the supervisor enters the job's user namespace at once. Root cannot, as it must open what init binds.
pub fn makes_network(launch: &Launch) -> bool {
    !launch.plan.shared.network
        && (matches!(launch.root, Root::Prebuilt(_)) || !launch.plan.ids.is_another_user())
}

/// This is the slowest step of a start, so it is taken here while init builds the root.
fn make_network(jail: &Jail) -> Result<OwnedFd, Failure> {
    confine::enter_user_namespace(jail).during(Step::Supervise)?;
    jail::enter_new(CloneFlags::CLONE_NEWNET)?;
    rustix::fs::open("self/ns/net", OFlags::CLOEXEC, Mode::empty()).during(Step::Namespaces)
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
