//! A policy applied to this host: all of a plan that does not depend on the program.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use syscalls::Sysno;

use super::landlock::{self, ABI_WITH_SOCKET_FILES};
use super::syscalls::{Rule, Sockets};
use super::{HostFiles, Program, filter, home, own_mounts};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::jail::landlock::ABI_WITH_SCOPES;
use crate::policy::{LandlockMode, Policy, View};
use crate::protocol::{
    Filter, Grant, IdMap, Plan, Rules, SCRATCH, Session, SharedNamespaces, WORK,
};

/// For a job. The kernel also counts these for its user, across all jobs.
const MOST_TIMERS_AND_SIGNALS: u64 = 512;
/// For a process. Locked pages of a file count as no job's memory.
const MOST_LOCKED_BYTES: u64 = 64 * 1024;
/// The job's time slice. With one shorter than the scheduler's tick, its threads would be scheduled
/// ahead of the watchdog.
const LONG_TURN: Duration = Duration::from_millis(6);

#[derive(Debug)]
pub struct Blueprint {
    pub policy: Policy,
    pub files: HostFiles,
    /// It lacks the host's files, which depend on the program.
    pub base: Plan,
    /// The contents of the files that the plan copies.
    pub data: Option<std::fs::File>,
}

impl Blueprint {
    /// `store` is the real path of the folder that holds private workspaces.
    pub fn new(policy: Policy, store: Option<&Path>) -> Result<Self> {
        policy.validate()?;
        let mut workspaces = Vec::from_iter(store.map(PathBuf::from));
        if let Some(folder) = &policy.workspace {
            workspaces.push(folder.canonicalize().cannot_at(
                ErrorKind::Workspace,
                "open the workspace",
                folder,
            )?);
        }
        let ids = IdMap::choose(&policy)?;
        let abi = landlock_abi(&policy)?;
        let mut own_mounts = own_mounts::own(&policy, &ids);
        let home = policy.home_template.as_deref().map(home::read_template).transpose()?;
        let data = home.map(|(mounts, data)| {
            own_mounts.extend(mounts);
            data
        });
        let table = syscall_table(&policy, abi)?;
        let base = Plan {
            ids,
            shared: SharedNamespaces { network: policy.network, ..SharedNamespaces::default() },
            loopback: policy.loopback && !policy.network,
            hostname: Some("sandbox".into()),
            // The host's OOM killer takes the job first, and no core dump holds the document.
            proc_settings: [("self/oom_score_adj", "1000"), ("self/coredump_filter", "0")]
                .map(|(file, value)| (file.into(), value.into()))
                .into(),
            mounts: own_mounts,
            scratch: SCRATCH.map(Into::into).into(),
            session: Session::Own,
            turn: Some(LONG_TURN),
            umask: 0o022,
            // A core limit of 0 is ignored when `core_pattern` is a pipe. Exactly 1 is not.
            rlimits: vec![
                (libc::RLIMIT_CORE as _, 1),
                (libc::RLIMIT_NICE as _, 0),
                (libc::RLIMIT_SIGPENDING as _, MOST_TIMERS_AND_SIGNALS),
                (libc::RLIMIT_MEMLOCK as _, MOST_LOCKED_BYTES),
                (libc::RLIMIT_RTPRIO as _, 0),
            ],
            landlock: abi.map(|abi| Rules { abi, grants: grants(&policy) }),
            filter: table.map(|table| filter::compile(&table)),
        };
        let sockets_are_guarded = abi >= Some(ABI_WITH_SOCKET_FILES);
        Ok(Self {
            files: HostFiles::read(&policy, &workspaces, sockets_are_guarded)?,
            policy,
            base,
            data,
        })
    }

    pub fn ids(&self) -> IdMap {
        self.base.ids
    }

    pub fn landlock_abi(&self) -> Option<u8> {
        self.base.landlock.as_ref().map(|rules| rules.abi)
    }

    pub fn plan(&self, program: &Program) -> Result<Plan> {
        let mut plan = self.base.clone();
        plan.mounts.extend(self.files.mounts(program, &self.ids()));
        if let (Some(rules), View::Minimal) = (&mut plan.landlock, self.policy.view) {
            rules
                .grants
                .extend(program.executables.iter().map(|path| (path.into(), Grant::Execute)));
        }
        Ok(plan)
    }

    /// The filter for `explain`, which reports what the real one would refuse.
    pub fn watching_filter(&self, watched: filter::Watched) -> Result<Filter> {
        let table = syscall_table(&self.policy, self.landlock_abi())?.ok_or_else(|| {
            Error::new(ErrorKind::InvalidPolicy, "explain needs seccomp to be on")
        })?;
        Ok(filter::compile_watching(table, watched))
    }
}

fn landlock_abi(policy: &Policy) -> Result<Option<u8>> {
    if policy.landlock == LandlockMode::Off {
        return Ok(None);
    }
    match landlock::enforced_abi().cannot(ErrorKind::LandlockUnavailable, "probe Landlock")? {
        None if policy.landlock == LandlockMode::Require => Err(Error::new(
            ErrorKind::LandlockUnavailable,
            "Landlock is required, and this kernel does not enforce ABI 2 or later",
        )
        .with_hint(
            "use Linux 5.19 or later with `landlock` in its `lsm=` list, or pass --landlock auto",
        )),
        abi => Ok(abi),
    }
}

fn grants(policy: &Policy) -> Vec<(OsString, Grant)> {
    let mut grants = vec![("/", Grant::Read), (WORK, Grant::Modify)];
    grants.extend(SCRATCH.map(|path| (path, Grant::Modify)));
    // Not `/dev/zero`: a writable shared mapping of it is memory that the watchdog cannot size.
    grants.extend(
        ["/dev/null", "/dev/full", "/dev/random", "/dev/urandom"]
            .map(|path| (path, Grant::WriteDevice)),
    );
    match policy.view {
        // The mounts decide whether what the tool writes can be executed.
        View::System => grants.push(("/", Grant::Execute)),
        View::Minimal if policy.allow_exec => {
            grants.extend([WORK, SCRATCH[0]].map(|path| (path, Grant::Execute)))
        }
        View::Minimal => {}
    }
    grants.into_iter().map(|(path, grant)| (path.into(), grant)).collect()
}

fn syscall_table(policy: &Policy, abi: Option<u8>) -> Result<Option<Vec<Rule>>> {
    let also_allowed: Vec<Sysno> =
        policy.allow_syscall.iter().map(|name| syscall(name)).collect::<Result<_>>()?;
    let sockets = match policy.network {
        false if policy.loopback => Sockets::Loopback,
        false => Sockets::Local,
        true if abi >= Some(ABI_WITH_SCOPES) => Sockets::LocalAndInternet,
        true => Sockets::Internet,
    };
    let opens_sockets = [Sysno::socket, Sysno::socketpair, Sysno::io_uring_setup];
    if sockets == Sockets::Internet
        && (!policy.seccomp || also_allowed.iter().any(|call| opens_sockets.contains(call)))
    {
        return Err(Error::new(ErrorKind::InvalidPolicy, "with the network on, nothing would keep the tool from the host's abstract Unix sockets")
            .with_hint("that takes Landlock ABI 6 (Linux 6.12), or seccomp with its rules for socket and socketpair"));
    }
    Ok(policy.seccomp.then(|| filter::table(sockets, &also_allowed)))
}

fn syscall(name: &str) -> Result<Sysno> {
    name.trim().to_ascii_lowercase().parse().map_err(|()| {
        let nearest = Sysno::iter().min_by_key(|known| strsim::levenshtein(name, known.name()));
        Error::new(
            ErrorKind::InvalidPolicy,
            format!("{name:?} is not a syscall of this architecture"),
        )
        .with_hint(format!("the nearest name is {}", nearest.map_or("", |known| known.name())))
    })
}
