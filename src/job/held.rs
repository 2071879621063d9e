//! A tool that was started ahead, in a sandbox of its own, and how a job takes it over.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;

use super::connection::{Connection, Pipes};
use super::job::wait_until_dead;
use super::pool::{Pool, Resources};
use super::stdin_file::{EmptyFile, PlainFile, StdinFile};
use crate::error::{Context, ErrorKind, Result};
use crate::planner::{Program, Watched};
use crate::protocol::{self, Begin, Control, Event, Exec, Hold, Limits};
use crate::workspace::{Listing, Padding};

/// A tool may have read the clock, so it waits no longer than this.
const LIFE: Duration = Duration::from_secs(30);
const CLAIM_TIMEOUT: Duration = Duration::from_secs(1);

/// All that two commands must share for one's start to serve the other.
#[derive(Debug, PartialEq, Eq)]
pub struct Key {
    exec: Exec,
    limits: Limits,
    pub listing: Listing,
    stdin_is_file: bool,
    client: Option<u32>,
    /// The caller's own paths in the view, each with its inode. A mount does not follow a replaced one.
    changing: Vec<(PathBuf, Option<u64>)>,
}

impl Key {
    /// `None` if the job cannot take over a tool.
    pub fn new(
        job: &Resources,
        program: &Program,
        exec: &Exec,
        limits: Limits,
        stdin_is_file: bool,
        client: Option<u32>,
    ) -> Option<Self> {
        let policy = &job.plans.blueprint.policy;
        let listing = (policy.seccomp && !policy.network).then(|| job.workspace.listing())??;
        let extra = program.extra.iter().map(|(path, _)| path);
        let changing = policy.ro.iter().chain([&program.path]).chain(extra);
        let changing = Vec::from_iter(
            changing.map(|path| (path.clone(), path.metadata().ok().map(|found| found.ino()))),
        );
        Some(Self { exec: exec.clone(), limits, listing, stdin_is_file, client, changing })
    }
}

#[derive(Debug)]
pub struct HeldTool {
    pub connection: Connection,
    pub pipes: Pipes,
    stdin: Option<EmptyFile>,
    padding: Padding,
    expiry: Duration,
    /// After a job has taken over the tool, this has the job's former folder.
    pub resources: Resources,
}

impl HeldTool {
    pub fn start(pool: &Arc<Pool>, key: &Key, program: &Arc<Program>) -> Result<Self> {
        let (kind, action) = (ErrorKind::Workspace, "prepare for a job's inputs");
        let mut resources = pool.cold()?;
        let padding = resources.workspace.reserve(&key.listing).cannot(kind, action)?;
        let stdin = key
            .stdin_is_file
            .then(|| EmptyFile::new(&resources.workspace))
            .transpose()
            .cannot(kind, action)?;
        let watched = Watched::Inputs { stdin_is_file: key.stdin_is_file };
        let (mut connection, pipes) = Connection::launch(&resources, program, None, Some(watched))?;
        connection.wait_until_ready()?;
        let mut names = Vec::from_iter(
            key.listing.iter().map(|(name, _)| OsStr::from_bytes(name.to_bytes()).to_owned()),
        );
        names.extend(["stdin", "0"].iter().filter(|_| key.stdin_is_file).map(OsString::from));
        let hold = Some(Hold {
            names,
            changing: Vec::from_iter(key.changing.iter().map(|(path, _)| path.into())),
        });
        let (expiry, provided) = (protocol::now() + LIFE, resources.workspace.begin(0)?);
        let begin = Begin {
            exec: key.exec.clone(),
            limits: key.limits,
            deadline: expiry,
            provided,
            added: 0,
            hold,
        };
        let file = Vec::from_iter(stdin.iter().map(AsFd::as_fd));
        connection
            .channel
            .send(&Control::Begin(Box::new(begin)), &file)
            .cannot(ErrorKind::Launcher, "start a tool")?;
        Ok(Self { connection, pipes, stdin, padding, expiry, resources })
    }

    pub fn is_waiting(&self) -> bool {
        self.connection.is_waiting()
    }

    pub fn has_expired(&self) -> bool {
        protocol::now() >= self.expiry
    }

    /// Gives the tool the job's deadline and inputs, and the job the tool's folder. The tool stays held.
    /// `None` means that it cannot serve, and that the job is as it was.
    pub fn claim(
        &mut self,
        job: &mut Resources,
        key: &Key,
        deadline: Duration,
        stdin: Option<&PlainFile>,
        is_over: &dyn Fn() -> bool,
    ) -> Option<Option<StdinFile>> {
        let channel = &self.connection.channel;
        Arc::ptr_eq(&job.backend, &self.resources.backend).then_some(())?;
        let mut provided =
            job.workspace.begin(0).ok()?.plus(self.resources.workspace.begin(0).ok()?);
        provided.bytes += stdin.map_or(0, |file| file.bytes.next_multiple_of(4096));
        channel.send(&Control::Claim { deadline, provided }, &[]).ok()?;
        protocol::wait_for(&**channel, PollFlags::IN, CLAIM_TIMEOUT);
        matches!(channel.try_receive(), Ok(Some((Event::Claimed, _)))).then_some(())?;
        let file = match stdin.zip(self.stdin.take()) {
            Some((stdin, blank)) => Some(stdin.copy_to(blank, is_over)?),
            None => None,
        };
        job.workspace
            .move_into(&mut self.resources.workspace, &key.listing, &self.padding)
            .ok()
            .map(|()| file)
    }

    /// The folder is removed only once the tool is dead.
    pub fn discard(self) {
        let _ = wait_until_dead(&self.connection.channel);
    }
}
