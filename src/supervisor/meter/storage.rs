//! Watches the workspace and the job's descriptors.
//!
//! A pass takes as long as the tool makes it take, so this has a thread of its own, and never
//! delays the deadline or the memory check.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::fs::{self, AtFlags, CWD, FileType, StatxFlags};
use rustix::io::Errno;

use super::{FAR_BYTES, costed, field, read, unless_gone};
use crate::lock;
use crate::protocol::{Limit, Limits, Tally, WORK};
use crate::tree::{Next, tally};

/// How often the filesystem's own counters are read, which says whether a pass is urgent.
const GLANCE: Duration = Duration::from_millis(25);
/// Nothing is read for this long while the job is far from its budgets.
const RELAXED_PAUSE: Duration = Duration::from_millis(200);
const FAR_ENTRIES: u64 = 50_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Routine passes take one part in this many of the time.
const ROUTINE_SHARE: u32 = 50;
/// A pipe's buffer is this many pages, and the filter keeps it so.
const PIPE_PAGES: u64 = 16;

/// What the two threads of the watchdog tell each other.
#[derive(Default)]
pub struct Shared {
    /// The `/proc` folders of the job's processes.
    pub processes: Mutex<Vec<PathBuf>>,
    /// Bytes in open memfds.
    pub memfds: AtomicU64,
    /// The most that the job's pipes can hold.
    pub pipe_buffers: AtomicU64,
    pub sockets: AtomicU64,
}

pub struct Storage {
    pub workspace: OwnedFd,
    pub limits: Limits,
    pub provided: Tally,
    pub filesystem: Tally,
    /// The devices of the job's own tmpfs mounts, which are counted as a whole.
    pub scratch_devices: Vec<u64>,
}

#[derive(Default)]
struct OpenFiles {
    unlinked: Tally,
    unlinked_inodes: BTreeSet<u64>,
    sockets: Vec<PathBuf>,
}

impl Storage {
    /// Returns only when a limit is crossed, or the job cannot be measured.
    pub fn watch(&self, shared: &Shared) -> io::Result<Limit> {
        let filesystem =
            || fs::fstatvfs(&self.workspace).map(|counters| Tally::of_filesystem(&counters));
        loop {
            let at_pass = filesystem()?;
            let (used, cost) = costed(|| self.pass(shared, at_pass.minus(self.filesystem)));
            let used = used?;
            if let Some(limit) = used.exceeds(&self.limits) {
                return Ok(limit);
            }
            let routine = Instant::now() + SHORTEST_PAUSE.max(cost * ROUTINE_SHARE);
            let leap = Tally { bytes: FAR_BYTES, entries: FAR_ENTRIES, oversized: 0 };
            let is_far = used.plus(leap).exceeds(&self.limits).is_none();
            thread::sleep(cost.max(if is_far { RELAXED_PAUSE } else { GLANCE }));
            while Instant::now() < routine
                && used.plus(filesystem()?.minus(at_pass)).exceeds(&self.limits).is_none()
            {
                thread::sleep(GLANCE);
            }
        }
    }

    /// What the job has added. `growth` is that of the whole filesystem, which others share.
    fn pass(&self, shared: &Shared, growth: Tally) -> io::Result<Tally> {
        let processes = lock(&shared.processes).clone();
        let open = self.open_files(&processes, shared)?;
        let stop_once_over = |so_far: &Tally| {
            so_far.minus(self.provided).exceeds(&self.limits).map_or(Next::Continue, |_| Next::Stop)
        };
        let named = match tally(self.workspace.as_fd(), self.limits.file_size, |_, _, so_far| {
            Ok(stop_once_over(so_far))
        }) {
            Err(Errno::STALE) => None,
            counted => Some(counted?),
        };
        let mut used = named.unwrap_or_default().plus(open.unlinked).minus(self.provided);
        // Files can be held where their size does not show. If some are, and the disk is filling,
        // the job answers for all that it has written.
        if growth.bytes > self.limits.disk
            && (named.is_none() || holds_unseen_files(&processes, &open)?)
        {
            used.bytes = used.bytes.max(written(&processes)?.min(growth.bytes));
        }
        if named.is_none() {
            used.entries = used.entries.max(growth.entries);
        }
        Ok(used)
    }

    fn open_files(&self, processes: &[PathBuf], shared: &Shared) -> io::Result<OpenFiles> {
        let workspace_device = fs::fstat(&self.workspace)?.st_dev;
        let (mut open, mut seen) = (OpenFiles::default(), BTreeSet::new());
        let (mut pipes, mut memfds) = (0, 0);
        for process in processes {
            for entry in descriptors(process)? {
                let Ok(stat) =
                    fs::statx(CWD, &entry, AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS)
                else {
                    continue;
                };
                let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
                match FileType::from_raw_mode(stat.stx_mode.into()) {
                    _ if !seen.insert((device, stat.stx_ino)) => {}
                    FileType::Fifo => pipes += 1,
                    FileType::Socket => open
                        .sockets
                        .push(process.join("fdinfo").join(entry.file_name().unwrap_or_default())),
                    FileType::RegularFile
                        if stat.stx_nlink > 0 || self.scratch_devices.contains(&device) => {}
                    FileType::RegularFile if device != workspace_device && is_memfd(&entry) => {
                        memfds += stat.stx_blocks * 512
                    }
                    FileType::RegularFile if is_in_workspace(&entry) => {
                        open.unlinked.add(&stat, self.limits.file_size);
                        open.unlinked_inodes.insert(stat.stx_ino);
                    }
                    _ => {}
                }
            }
        }
        shared.memfds.store(memfds, Ordering::Relaxed);
        shared
            .pipe_buffers
            .store(pipes * PIPE_PAGES * rustix::param::page_size() as u64, Ordering::Relaxed);
        shared.sockets.store(open.sockets.len() as u64, Ordering::Relaxed);
        Ok(open)
    }
}

fn descriptors(process: &Path) -> io::Result<Vec<PathBuf>> {
    match unless_gone(process.join("fd").read_dir()) {
        Ok(listing) => Ok(listing
            .into_iter()
            .flatten()
            .map_while(Result::ok)
            .map(|entry| entry.path())
            .collect()),
        // The folder closes when a process lets go of its memory, on its way out. If it still
        // has some, it is hiding.
        Err(error) => match read(process.join("status"))? {
            Some(status) if field(&status, "VmSize:") > 0 => Err(error),
            _ => Ok(Vec::new()),
        },
    }
}

fn is_memfd(descriptor: &Path) -> bool {
    descriptor
        .read_link()
        .is_ok_and(|name| name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"))
}

/// A name that is too long to read can only be the tool's own work.
fn is_in_workspace(descriptor: &Path) -> bool {
    match descriptor.read_link() {
        Ok(name) => name.starts_with(WORK),
        Err(error) => error.raw_os_error() == Some(libc::ENAMETOOLONG),
    }
}

/// Whether the job has descriptors in transit in a socket, or maps an unlinked file that it has closed.
fn holds_unseen_files(processes: &[PathBuf], open: &OpenFiles) -> io::Result<bool> {
    for socket in &open.sockets {
        if read(socket).ok().flatten().is_some_and(|info| field(&info, "scm_fds:") > 0) {
            return Ok(true);
        }
    }
    for process in processes {
        let maps = read(process.join("maps"))?.unwrap_or_default();
        let mut unlinked = maps
            .lines()
            .filter(|line| line.ends_with(" (deleted)") && line.contains(&format!(" {WORK}/")));
        if unlinked.any(|line| {
            line.split_whitespace()
                .nth(4)
                .and_then(|inode| inode.parse().ok())
                .is_some_and(|inode| !open.unlinked_inodes.contains(&inode))
        }) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// An upper bound on the bytes that the job has put into files.
fn written(processes: &[PathBuf]) -> io::Result<u64> {
    // `/proc/PID/io` covers all threads and reaped children, and `/proc/PID/task/TID/io` does not.
    let counters = processes
        .iter()
        .filter_map(|thread| thread.ancestors().nth(2))
        .filter_map(|process| read(process.join("io")).ok()?);
    let written = counters
        .map(|io| field(&io, "write_bytes:").max(field(&io, "wchar:")))
        .reduce(u64::saturating_add);
    Ok(written.unwrap_or(u64::MAX))
}
