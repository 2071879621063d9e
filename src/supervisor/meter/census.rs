//! Counts what a job holds outside its processes' pages: files, buffers and kernel objects.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, StatxFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, ipproto, sockopt};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::network::Network;
use super::processes::Process;
use super::watchdog::MeteredJob;
use super::{KIB, field, pidfd_of, read, unless_gone};
use crate::lock;
use crate::protocol::Tally;
use crate::sys;
use crate::tree::{Next, tally};

/// A pipe's buffer is this many pages, and the filter keeps it so.
const PIPE_PAGES: u64 = 16;
/// Twice Linux's usual send buffer, as one message can overfill it by nearly its size.
const FULL_SOCKET_BYTES: u64 = 416 * KIB;
const EMPTY_SOCKET_BYTES: u64 = 3 * KIB;
/// This many sockets are taken to be full without asking.
const FEW_SOCKETS: usize = 8;
/// What the kernel spends on a mapping, lock or watch, each of which is a line in `/proc`.
const OBJECT_BYTES: u64 = 256;

/// The places in which a job can write.
pub struct Folders {
    pub workspace: OwnedFd,
    pub workspace_is_tmpfs: bool,
    /// The job's own tmpfs mounts, which are counted as a whole.
    pub scratch: Vec<OwnedFd>,
    /// The job's copy of a file on stdin, and the bytes that it took at first.
    pub stdin: Option<(OwnedFd, u64)>,
}

impl Folders {
    pub fn new(
        workspace: OwnedFd,
        scratch: Vec<OwnedFd>,
        stdin: Option<OwnedFd>,
    ) -> Result<Self, Errno> {
        const RAMFS_MAGIC: u32 = 0x8584_58f6;
        let workspace_is_tmpfs = [libc::TMPFS_MAGIC as u32, RAMFS_MAGIC]
            .contains(&(fs::fstatfs(&workspace)?.f_type as u32));
        let stdin = stdin
            .map(|copy| fs::fstat(&copy).map(|stat| (copy, stat.st_blocks as u64 * 512)))
            .transpose()?;
        Ok(Self { workspace, workspace_is_tmpfs, scratch, stdin })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Census {
    /// What the job has added to the workspace, with unlinked files that it has open.
    pub disk: Tally,
    /// Whether it also holds files of the workspace whose size cannot be read.
    pub has_unseen_files: bool,
    /// Pipes and sockets.
    pub buffers: u64,
    pub memfds: u64,
    pub descriptors_in_transit: u64,
    /// Sockets that no descriptor shows: closed with data unread, not yet accepted, or in transit.
    pub unseen_sockets: u64,
    /// What the kernel's totals have gained, less what is counted above.
    pub network: Network,
    /// The rest is known only to a deep census. Objects that processes share are counted for each.
    pub objects: u64,
    pub watches: u64,
    pub has_shared_mappings: bool,
}

struct Taker<'a> {
    job: &'a MeteredJob,
    is_deep: bool,
    census: Census,
    /// The scratch mounts' devices.
    scratch: Vec<u64>,
    /// By device and inode.
    seen: BTreeSet<(u64, u64)>,
    unlinked: BTreeSet<u64>,
    /// Each socket's process and descriptor.
    sockets: Vec<(u32, i32)>,
}

pub fn take(job: &MeteredJob, processes: &[Process], is_deep: bool) -> io::Result<Census> {
    let scratch = job
        .folders
        .scratch
        .iter()
        .map(|mount| Ok(fs::fstat(mount)?.st_dev))
        .collect::<io::Result<_>>()?;
    let (census, seen, unlinked, sockets) = Default::default();
    let mut taker = Taker { job, is_deep, census, scratch, seen, unlinked, sockets };
    if let Some((copy, _)) = &job.folders.stdin {
        // It is counted by itself, and its path is the host's, which may look like the workspace's.
        let stat = fs::fstat(copy)?;
        taker.seen.insert((stat.st_dev, stat.st_ino));
        taker.unlinked.insert(stat.st_ino);
    }
    let sockets_before = taker.all_sockets()?;
    processes.iter().try_for_each(|process| taker.count_descriptors(process))?;
    let (seen, may_be_unix) = taker.count_sockets(sockets_before.min(taker.all_sockets()?));
    if let Some(lowest) = &job.network {
        let grown = lock(lowest).grown_to(Network::of(job.init)?);
        // Only a Unix socket keeps a closed one alive. A network of the job's own has an exact count.
        if may_be_unix && !job.has_own_network {
            taker.census.network.unix_sockets =
                grown.unix_sockets.saturating_sub(seen.unix_sockets);
        }
        taker.census.network.tcp_bytes = grown.tcp_bytes.saturating_sub(seen.tcp_bytes);
    }
    if is_deep {
        processes.iter().for_each(|process| taker.count_mappings(&process.folder));
    }
    taker.count_workspace()?;
    taker.census.has_unseen_files |= taker.census.descriptors_in_transit > 0;
    Ok(taker.census)
}

impl Taker<'_> {
    fn count_descriptors(&mut self, process: &Process) -> io::Result<()> {
        for number in descriptors(&process.folder)? {
            let [link, info] =
                ["fd", "fdinfo"].map(|folder| process.folder.join(format!("{folder}/{number}")));
            let Ok(stat) = fs::statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS)
            else {
                continue;
            };
            let device = fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
            if self.is_deep {
                let mut watches = 0;
                self.census.objects += OBJECT_BYTES
                    * each_line(&info, |line| watches += u64::from(line.starts_with(b"tfd:")));
                self.census.watches += watches;
            }
            let name = || link.read_link().map(|name| name.into_os_string().into_encoded_bytes());
            match FileType::from_raw_mode(stat.stx_mode.into()) {
                _ if !self.seen.insert((device, stat.stx_ino)) => {}
                FileType::Fifo => {
                    self.census.buffers += PIPE_PAGES * crate::sys::process::page_size()
                }
                FileType::Socket => {
                    self.census.descriptors_in_transit +=
                        field(&read(info).unwrap_or_default(), "scm_fds:");
                    self.sockets.push((process.identity.0, number));
                }
                _ if stat.stx_nlink > 0 || self.scratch.contains(&device) => {}
                _ => match name() {
                    Ok(name) if name.starts_with(b"/memfd:") => {
                        self.census.memfds += stat.stx_blocks * 512
                    }
                    // A name that is too long to read can only be the tool's own work.
                    Ok(name) if !self.job.is_in_workspace(&name) => {}
                    _ => {
                        self.census.disk.add(&stat, self.job.limits.file_size);
                        self.unlinked.insert(stat.stx_ino);
                    }
                },
            }
        }
        Ok(())
    }

    /// Those of the job's own network namespace.
    fn all_sockets(&self) -> io::Result<u64> {
        let counters =
            self.job.has_own_network.then(|| read(format!("{}/net/sockstat", self.job.init)));
        Ok(field(&counters.transpose()?.unwrap_or_default(), "sockets: used"))
    }

    /// Returns the part of the kernel's totals that they explain, and whether any may be a Unix socket.
    fn count_sockets(&mut self, all: u64) -> (Network, bool) {
        let MeteredJob { ids_are_ours, network, .. } = self.job;
        let may_ask = *ids_are_ours && (self.sockets.len() > FEW_SOCKETS || network.is_some());
        let (mut seen, mut has_unknown) = (Network::default(), false);
        for &(process, number) in &self.sockets {
            let Some((kind, bytes)) = may_ask.then(|| inspect_socket(process, number)).flatten()
            else {
                self.census.buffers += FULL_SOCKET_BYTES;
                has_unknown = true;
                continue;
            };
            self.census.buffers += bytes + EMPTY_SOCKET_BYTES;
            match kind {
                (AddressFamily::UNIX, _) => seen.unix_sockets += 1,
                (_, Some(ipproto::TCP)) => seen.tcp_bytes += bytes,
                _ => {}
            }
        }
        self.census.unseen_sockets = all.saturating_sub(self.sockets.len() as u64);
        (seen, has_unknown || seen.unix_sockets > 0)
    }

    fn count_mappings(&mut self, process: &Path) {
        let Self { census, unlinked, job, .. } = self;
        let lines = each_line(&process.join("maps"), |line| {
            if line.ends_with(b" (deleted)") || line.ends_with(b"]") {
                let mut words =
                    line.split(|byte| *byte == b' ').filter(|word| !word.is_empty()).skip(4);
                let (inode, name) =
                    (words.next().unwrap_or_default(), words.next().unwrap_or_default());
                let inode = String::from_utf8_lossy(inode).parse().unwrap_or(0);
                census.has_shared_mappings |=
                    [&b"/dev/zero"[..], b"/memfd:", b"/SYSV", b"[anon_shmem:"]
                        .iter()
                        .any(|start| name.starts_with(start));
                let path =
                    line.iter().position(|byte| *byte == b'/').map_or(name, |start| &line[start..]);
                if line.ends_with(b")") && job.is_in_workspace(path) && unlinked.insert(inode) {
                    census.has_unseen_files = true;
                    census.disk.entries += 1;
                }
            }
        });
        self.census.objects += lines * OBJECT_BYTES;
    }

    fn count_workspace(&mut self) -> io::Result<()> {
        let MeteredJob { folders, limits, provided, .. } = self.job;
        if let Some((copy, at_first)) = &folders.stdin {
            self.census.disk.bytes +=
                (fs::fstat(copy)?.st_blocks as u64 * 512).saturating_sub(*at_first);
        }
        let mut named = Tally::default();
        let walked = tally(folders.workspace.as_fd(), limits.file_size, |_, _, so_far| {
            named = *so_far;
            Ok(so_far.minus(*lock(provided)).exceeds(limits).map_or(Next::Continue, |_| Next::Stop))
        });
        match walked {
            // A deep folder moved during the walk.
            Err(Errno::STALE) => self.census.has_unseen_files = true,
            walked => named = walked?,
        }
        self.census.disk = self.census.disk.plus(named).minus(*lock(provided));
        Ok(())
    }
}

impl Census {
    pub fn all_buffers(&self) -> u64 {
        self.buffers + self.unseen_sockets * FULL_SOCKET_BYTES
    }

    /// What the job holds besides, if all the growth of the kernel's totals is its own.
    pub fn network_buffers(&self) -> u64 {
        self.network.unix_sockets * FULL_SOCKET_BYTES + self.network.tcp_bytes
    }
}

/// Returns how many lines there were. A file that has gone has none.
fn each_line(path: &Path, mut inspect: impl FnMut(&[u8])) -> u64 {
    let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    lines.map_while(Result::ok).map(|line| inspect(&line)).count() as u64
}

/// Its kind, and the memory that its queues hold.
fn inspect_socket(process: u32, number: i32) -> Option<((AddressFamily, Option<Protocol>), u64)> {
    let socket = pidfd_getfd(pidfd_of(process)?, number, PidfdGetfdFlags::empty()).ok()?;
    let kind = (sockopt::socket_domain(&socket).ok()?, sockopt::socket_protocol(&socket).ok()?);
    Some((kind, sys::net::queued_bytes(socket.as_fd()).ok()?))
}

fn descriptors(process: &Path) -> io::Result<Vec<i32>> {
    match unless_gone(process.join("fd").read_dir()) {
        Ok(listing) => {
            let entries = listing.into_iter().flatten().map_while(Result::ok);
            Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
        }
        // The folder closes when a process lets go of its memory, on its way out. If it still
        // has some, it is hiding.
        Err(error) if field(&read(process.join("status"))?, "VmSize:") > 0 => Err(error),
        Err(_) => Ok(Vec::new()),
    }
}

/// What the job's own tmpfs mounts hold. They are walked only if a file can be over `file_size`.
pub fn tally_scratch(mounts: &[OwnedFd], file_size: u64) -> io::Result<Tally> {
    let mut total = Tally::default();
    for mount in mounts {
        let mut used = Tally::of_filesystem(&fs::fstatvfs(mount)?);
        if used.bytes > file_size {
            used.oversized =
                tally(mount.as_fd(), file_size, |_, _, _| Ok(Next::Continue))?.oversized;
        }
        total = total.plus(used);
    }
    Ok(total)
}
