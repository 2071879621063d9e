//! A job's folder: inputs going in, outputs coming out, and its removal.
//!
//! Everything in it is the attacker's once a command has run. It is reached only through its
//! descriptor, one name at a time, and only while no process of the job is alive.

mod deliver;
mod glob;
mod handover;
mod inputs;
mod kept;
mod memory;
mod name;
mod outputs;
mod store;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{self, FileType, Gid, Mode, Statx, Uid};
use rustix::io::Errno;

pub use deliver::{Delivered, Delivery, Replace};
pub use handover::{Listing, Padding};
pub use inputs::{CHUNK_BYTES, Source};
pub use memory::TmpfsHolder;
pub use name::Name;
pub use outputs::{OutputFile, Wanted};
pub use store::Store;
#[cfg(feature = "cli")]
pub use {deliver::Empty, deliver::OldFile, glob::Glob, name::original_of, outputs::Snapshot};

use crate::error::{Context, ErrorKind, Result};
use crate::policy::{Limits, User};
use crate::protocol::{TMPFS_SLACK, Tally};
use crate::tree::{self, Next, tally};

/// An in-memory workspace has room for this many entries over its budget.
const ENTRY_SLACK: u64 = 16;

#[derive(Debug)]
pub struct Workspace {
    folder: OwnedFd,
    backing: Backing,
    /// Who must own what we add, if that is not the caller.
    owner: Option<User>,
    pub limits: Limits,
    mode: Mode,
    /// What the job is not charged for: its inputs, and what a kept folder held.
    provided: Tally,
    /// What the folder held when it was last counted.
    contents: Tally,
    inputs: Stamps,
    /// What counts against `max_input`.
    input_bytes: u64,
}

#[derive(Debug)]
enum Backing {
    Private {
        store: Arc<Store>,
        name: CString,
    },
    /// With its real path.
    Kept(PathBuf),
    Removed,
    Memory(TmpfsHolder),
}

/// What shows whether a file was changed. The tool cannot set the change time.
#[derive(Debug, PartialEq, Eq)]
struct Stamp {
    size: u64,
    mode: u16,
    modified: (i64, u32),
    changed: (i64, u32),
}

/// By inode number.
type Stamps = BTreeMap<u64, Stamp>;

impl Stamp {
    fn of(stat: &Statx) -> Self {
        let [modified, changed] =
            [stat.stx_mtime, stat.stx_ctime].map(|time| (time.tv_sec, time.tv_nsec));
        Self { size: stat.stx_size, mode: stat.stx_mode, modified, changed }
    }

    /// This leaves out the change time, which a rename sets too.
    fn was_not_written(&self, stat: &Statx) -> bool {
        (self.size, self.modified) == (stat.stx_size, Self::of(stat).modified)
    }
}

impl Workspace {
    fn empty(folder: OwnedFd, backing: Backing, owner: Option<User>, limits: Limits) -> Self {
        let nothing = Tally::default();
        Self {
            folder,
            backing,
            owner,
            limits,
            mode: Mode::RWXU,
            provided: nothing,
            contents: nothing,
            inputs: Stamps::new(),
            input_bytes: 0,
        }
    }

    pub fn private(store: &Arc<Store>, owner: Option<User>, limits: Limits) -> Result<Self> {
        let (name, folder) = store.create_job().cannot_at(
            ErrorKind::Workspace,
            "create a workspace in",
            store.path(),
        )?;
        Self::empty(folder, Backing::Private { store: store.clone(), name }, owner, limits)
            .handed_over()
    }

    pub fn in_memory(
        holder: TmpfsHolder,
        folder: OwnedFd,
        owner: Option<User>,
        limits: Limits,
    ) -> Result<Self> {
        Self::empty(folder, Backing::Memory(holder), owner, limits).handed_over()
    }

    fn handed_over(self) -> Result<Self> {
        self.give_to_tool(self.folder.as_fd()).cannot(ErrorKind::Workspace, "give the workspace to the tool's user").map_err(|error| {
            error.with_hint("a root caller needs CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SETUID and CAP_SETGID, and --user must exist in its user namespace")
        })?;
        Ok(self)
    }

    pub fn give_to_tool(&self, file: BorrowedFd<'_>) -> Result<(), Errno> {
        self.owner.map_or(Ok(()), |user| {
            fs::fchown(file, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))
        })
    }

    pub fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    /// A private workspace's name in the store.
    pub fn name_in_store(&self) -> Option<&str> {
        if let Backing::Private { name, .. } = &self.backing { name.to_str().ok() } else { None }
    }

    pub fn holder(&self) -> Option<&TmpfsHolder> {
        if let Backing::Memory(holder) = &self.backing { Some(holder) } else { None }
    }

    /// What the folder held after the last command or input.
    pub fn contents(&self) -> Tally {
        self.contents
    }

    /// What earlier commands have added.
    pub fn added(&self) -> Tally {
        self.contents.minus(self.provided)
    }

    /// What the inputs have left of `max_input`.
    pub fn input_room(&self) -> u64 {
        self.limits.max_input.saturating_sub(self.input_bytes)
    }

    /// Readies the folder for a command, and returns what the job is not charged for.
    pub fn begin(&self, stdin_bytes: u64) -> Result<Tally> {
        if let Some(holder) = self.holder() {
            let bytes =
                self.provided.bytes.saturating_add(self.limits.disk).max(self.contents.bytes);
            let entries =
                self.provided.entries.saturating_add(self.limits.files).max(self.contents.entries);
            holder
                .resize(
                    bytes.saturating_add(stdin_bytes + TMPFS_SLACK),
                    entries.saturating_add(ENTRY_SLACK),
                )
                .cannot(ErrorKind::Workspace, "size the in-memory workspace")?;
        }
        Ok(self.provided)
    }

    /// After a command: undoes dangerous modes, and returns what the job has added so far.
    pub fn settle(&mut self) -> Result<Tally> {
        let oversized = self
            .repair_and_count()
            .cannot(ErrorKind::Workspace, "inspect the workspace after the command")?;
        // Counted directly: in a difference, a large input that was removed would cancel one out.
        Ok(self.added().max(Tally { oversized, ..Tally::NONE }))
    }

    /// As [`settle`](Self::settle), where the folder outlives the job.
    pub fn settle_if_kept(&mut self) -> Result<()> {
        if let Backing::Kept(_) = self.backing { self.settle().map(drop) } else { Ok(()) }
    }

    /// Returns how many files the kernel's size limit has cut short.
    fn repair_and_count(&mut self) -> Result<u64, Errno> {
        const SETID: u32 = libc::S_ISUID | libc::S_ISGID;
        if Mode::from_raw_mode(fs::fstat(&self.folder)?.st_mode) != self.mode {
            fs::fchmod(&self.folder, self.mode)?;
        }
        let tool = self.owner.map_or(rustix::process::geteuid().as_raw(), |user| user.uid);
        let (file_size, mut cut_short) = (self.limits.file_size, 0);
        self.contents = tally(self.folder.as_fd(), file_size, |entry, stat, _| {
            let input = self.inputs.get(&stat.stx_ino);
            cut_short += u64::from(
                tree::file_type(stat).is_file()
                    && stat.stx_size.checked_sub(1) == Some(file_size)
                    && !input.is_some_and(|input| input.was_not_written(stat)),
            );
            let mode = u32::from(stat.stx_mode) & 0o7777;
            let safe = match tree::file_type(stat) {
                _ if stat.stx_uid != tool || input == Some(&Stamp::of(stat)) => mode,
                FileType::Directory => mode | 0o500,
                FileType::RegularFile => mode & !SETID | 0o400,
                _ => mode,
            };
            if safe != mode {
                entry.chmod(safe)?;
            }
            Ok(Next::Continue)
        })?;
        Ok(cut_short)
    }

    /// Removes a private folder. Any other needs nothing.
    pub fn remove(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.backing, Backing::Removed) {
            Backing::Private { store, name } => store.remove_job(&name).cannot_at(
                ErrorKind::Workspace,
                "remove the job's folder in",
                store.path(),
            ),
            Backing::Kept(_) | Backing::Memory(_) | Backing::Removed => Ok(()),
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            tracing::warn!(%error, "a workspace was left behind");
        }
    }
}
