//! Lists a job's processes through the caller's `/proc`.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::fs::CWD;
use rustix::process::{Pid, getpriority_process, setpriority_process};

use super::{field, read, read_at, unless_gone};
use crate::sys::stat::Stat;

/// How often init's children are listed again, for those that lost their parent meanwhile.
const ORPHAN_ROUNDS: usize = 3;
/// A scan that is this far behind is being starved.
const STARVED_AFTER: Duration = Duration::from_millis(40);
/// A crowd this many times as large could starve the next scan at any moment.
const LARGE_CROWD: usize = 8;
/// Enough steps to reach the lowest priority from any other.
pub const TO_THE_BACK: i32 = 40;

#[derive(Debug, Clone, Default)]
pub struct Process {
    /// Its id and start time, which no other process shares.
    pub identity: (u32, u64),
    pub parent: u32,
    /// A live thread, and its folder. A main thread which has exited shows no memory or files.
    pub thread: u32,
    pub folder: PathBuf,
    pub threads: u64,
    pub session: u64,
    pub is_running: bool,
    /// Whether the kernel reaps its children, whose counters are then lost.
    pub ignores_children: bool,
    pub hit_file_size: bool,
    pub own: Spent,
    /// By the children that it has waited for.
    pub reaped: Spent,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Spent {
    pub cpu: Duration,
    /// The part of `cpu` that was spent in the kernel.
    pub system: Duration,
    pub faults: u64,
}

/// Above this many threads, a job that starves the scan is put behind everything else.
pub fn crowd() -> usize {
    16 + 2 * super::cores() as usize
}

pub struct Scanner {
    init: u32,
    /// `None` if the ids in `/proc` are not those that syscalls take, so that none can be demoted.
    crowd: Option<usize>,
    demoted: BTreeSet<u32>,
}

impl Scanner {
    pub fn new(init: u32, ids_are_ours: bool) -> Self {
        Self { init, crowd: ids_are_ours.then(crowd), demoted: BTreeSet::new() }
    }

    /// Init comes first, and each parent before its children, so that no reaped time is seen twice.
    /// `due` is when this scan should have started.
    pub fn scan(&mut self, due: Instant) -> io::Result<Vec<Process>> {
        let mut found = Vec::new();
        let mut seen = BTreeSet::from([self.init]);
        let mut pending = VecDeque::from([self.init]);
        let (mut tasks, mut handled) = (Vec::new(), 0);
        for _ in 0..ORPHAN_ROUNDS {
            while let Some(pid) = pending.pop_front() {
                let Some((process, threads)) = inspect(pid)? else { continue };
                found.push(process);
                for thread in threads {
                    let new: Vec<_> = children(pid, thread)?
                        .into_iter()
                        .filter(|child| seen.insert(*child))
                        .collect();
                    tasks.extend(new.iter().chain(Some(&thread).filter(|thread| **thread != pid)));
                    pending.extend(new);
                    let factor = if due.elapsed() > STARVED_AFTER { 1 } else { LARGE_CROWD };
                    if self.crowd.is_some_and(|crowd| tasks.len() > crowd * factor) {
                        let new =
                            tasks[handled..].iter().filter(|task| self.demoted.insert(**task));
                        new.for_each(|task| demote(*task, TO_THE_BACK));
                        handled = tasks.len();
                    }
                }
            }
            pending.extend(
                children(self.init, self.init)?.into_iter().filter(|child| seen.insert(*child)),
            );
            if pending.is_empty() {
                break;
            }
        }
        Ok(found)
    }
}

/// Makes a thread this much nicer than the watchdog.
pub fn demote(thread: u32, steps: i32) {
    if let Some(thread) = Pid::from_raw(thread.cast_signed()) {
        // It may have ended.
        let _ = setpriority_process(Some(thread), getpriority_process(None).unwrap_or(0) + steps);
    }
}

pub fn children(pid: u32, thread: u32) -> io::Result<Vec<u32>> {
    let list = read(format!("{pid}/task/{thread}/children"))?;
    Ok(list.split_whitespace().filter_map(|child| child.parse().ok()).collect())
}

fn inspect(pid: u32) -> io::Result<Option<(Process, Vec<u32>)>> {
    let Some(stat) = read_at(CWD, format!("{pid}/stat"))? else { return Ok(None) };
    let stat = Stat::parse(stat.as_bytes());
    let number = |field| stat.number(field);
    let time = |ticks: u64| {
        Duration::from_millis(ticks * 1000 / crate::sys::process::clock_ticks_per_second())
    };
    let spent = |user, minor_faults| Spent {
        cpu: time(number(user) + number(user + 1)),
        system: time(number(user + 1)),
        faults: number(minor_faults) + number(minor_faults + 2),
    };
    let mut threads = vec![pid];
    if number(20) > 1
        && let Some(listing) = unless_gone(fs::read_dir(format!("{pid}/task")))?
    {
        threads =
            listing.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    }
    let main_has_exited = stat.state() == Some(b'Z');
    let live = threads.iter().find(|thread| !main_has_exited || **thread != pid).unwrap_or(&pid);
    let process = Process {
        identity: (pid, number(22)),
        parent: number(4) as u32,
        thread: *live,
        folder: format!("{pid}/task/{live}").into(),
        threads: number(20),
        session: number(6),
        ignores_children: stat.ignores_children(),
        hit_file_size: stat.hit_file_size(),
        is_running: stat.state() == Some(b'R'),
        own: spent(14, 10),
        reaped: spent(16, 11),
    };
    Ok(Some((process, threads)))
}

/// The bytes that the processes have put into files. On a tmpfs the kernel counts only all writes.
pub fn written(processes: &[Process], in_tmpfs: bool) -> Option<u64> {
    let key = if in_tmpfs { "wchar:" } else { "write_bytes:" };
    // This file covers all threads and reaped children.
    let counters = processes
        .iter()
        .filter_map(|process| read_at(CWD, format!("{}/io", process.identity.0)).ok()?);
    counters.map(|io| field(&io, key)).reduce(u64::saturating_add)
}
