//! The pages of all a job's processes together, with shared pages counted once.
//!
//! Mapped files are left out: the kernel can drop those pages whenever it needs to.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use super::processes::Process;
use super::{KIB, costed, field, read};
use crate::sys::process::share_memory;

/// An exact count that only refines the reported peak may take one part in this many of the time.
const REFINING_SHARE: u32 = 400;
/// A thread's kernel stack and task, and a slot in a table of descriptors.
const THREAD_BYTES: u64 = 32 * KIB;
const SLOT_BYTES: u64 = 8;

#[derive(Debug, Default, Clone, Copy)]
pub struct Pages {
    pub private: u64,
    /// Mapped pages of tmpfs files, memfds and shared anonymous memory.
    pub shared: u64,
}

impl Pages {
    /// `in_files` is all that such files hold, mapped or not.
    pub fn with(self, in_files: u64) -> u64 {
        self.private.saturating_add(self.shared.max(in_files))
    }
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Memory {
    /// The truth lies between these two. They are the same if that decides about the budget.
    pub least: Pages,
    pub most: Pages,
    /// The most file-backed memory in one process.
    pub mapped_files: u64,
}

pub struct PageCounter {
    ids_are_ours: bool,
    next_refinement: Instant,
    peak: u64,
    /// At the last count: the least that the job held, and its processes' page faults.
    last: (u64, u64),
}

impl PageCounter {
    pub fn new(ids_are_ours: bool) -> Self {
        Self { ids_are_ours, next_refinement: Instant::now(), peak: 0, last: (0, 0) }
    }

    /// `room` is the budget for these pages and `in_files`. `give_way` is called before each read.
    pub fn count(
        &mut self,
        job: &[Process],
        in_files: u64,
        room: u64,
        hosts_growth: u64,
        give_way: impl Fn(),
    ) -> io::Result<Memory> {
        let each = || job.iter().inspect(|_| give_way());
        let (mut memory, mut tables) = (Memory::default(), 0);
        for process in each() {
            let status = read(process.folder.join("status"))?;
            let [anonymous, swapped, page_tables, shared, files] =
                ["RssAnon:", "VmSwap:", "VmPTE:", "RssShmem:", "RssFile:"]
                    .map(|key| field(&status, key) * KIB);
            let own_tables = page_tables
                + process.threads * THREAD_BYTES
                + field(&status, "FDSize:") * SLOT_BYTES;
            let pages = Pages { private: anonymous + swapped + own_tables, shared };
            memory.most = Pages {
                private: memory.most.private + pages.private,
                shared: memory.most.shared + shared,
            };
            memory.least = std::cmp::max_by_key(memory.least, pages, |pages| pages.with(in_files));
            memory.mapped_files = memory.mapped_files.max(files);
            tables += own_tables;
        }
        let (least, most) = (memory.least.with(in_files), memory.most.with(in_files));
        let faults = job.iter().map(|process| process.own.faults).sum::<u64>();
        let faulted = faults.saturating_sub(self.last.1) * crate::sys::process::page_size();
        let has_grown_past_room = self.last.0 + faulted.min(hosts_growth) > room;
        let could_be_peak = most > self.peak && Instant::now() >= self.next_refinement;
        if job.len() > 1 && ((most > room && least <= room) || could_be_peak) {
            let (exact, cost) = costed(|| proportional(each(), tables, self.ids_are_ours));
            self.next_refinement = Instant::now() + cost * REFINING_SHARE;
            let mut exact = exact?;
            // Not every host tells that two processes show the same pages in full. It soon passes.
            // A job that is seen to grow gets no time for this second look.
            if exact.with(in_files) > self.peak.min(room) && !has_grown_past_room {
                std::thread::sleep(Duration::from_millis(2));
                exact = std::cmp::min_by_key(
                    exact,
                    proportional(each(), tables, self.ids_are_ours)?,
                    |pages| pages.with(in_files),
                );
            }
            memory.least = std::cmp::max_by_key(memory.least, exact, |pages| pages.with(in_files));
            memory.most = memory.least;
        }
        self.last = (memory.least.with(in_files), faults);
        self.peak = self.peak.max(self.last.0);
        Ok(memory)
    }
}

/// Each page is divided among the processes that map it. This is slow.
fn proportional<'a>(
    job: impl Iterator<Item = &'a Process>,
    tables: u64,
    ids_are_ours: bool,
) -> io::Result<Pages> {
    let mut pages = Pages { private: tables, shared: 0 };
    let mut counted = BTreeMap::new();
    for process in job {
        counted.insert(process.identity.0, process.thread);
        // Between `vfork` and exec, a child shows all of its parent's pages once more.
        let parent = counted.get(&process.parent).filter(|_| ids_are_ours);
        if parent.is_some_and(|parent| share_memory(*parent, process.thread)) {
            continue;
        }
        let rollup = read(process.folder.join("smaps_rollup"))?;
        pages.private += (field(&rollup, "Pss_Anon:") + field(&rollup, "SwapPss:")) * KIB;
        pages.shared += field(&rollup, "Pss_Shmem:") * KIB;
    }
    Ok(pages)
}
