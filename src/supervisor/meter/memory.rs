//! The memory of all a job's processes together, with shared pages counted once.
//!
//! Mapped files are left out: the kernel can drop those pages whenever it needs to.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use super::processes::Process;
use super::{costed, field, read};

const KIB: u64 = 1024;
/// Only the largest sizes of shared mappings are kept. The rest count as the smallest of those.
const MAX_REMEMBERED_MAPPINGS: usize = 4096;
/// A mapping shows in `/proc` well within this time of being announced.
const MAPPING_DELAY: Duration = Duration::from_secs(1);
/// An exact count that only refines the reported peak may take one part in this many of the time.
const REFINING_SHARE: u32 = 400;

/// The pages of some processes.
#[derive(Default, Clone, Copy)]
struct Pages {
    private: u64,
    /// Mapped pages of tmpfs files, memfds and shared anonymous memory.
    shared: u64,
}

pub struct MemoryMeter {
    /// The sizes of the shared anonymous mappings that were made, largest first.
    mappings: Vec<u64>,
    last_mapping: Instant,
    next_refinement: Instant,
    pub peak: u64,
    pub mapped_files: u64,
}

impl MemoryMeter {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            mappings: Vec::new(),
            last_mapping: now,
            next_refinement: now,
            peak: 0,
            mapped_files: 0,
        }
    }

    /// Notes a shared anonymous mapping. All of it stays allocated while any page of it is mapped.
    pub fn expect_mapping(&mut self, bytes: u64) {
        let position = self.mappings.partition_point(|larger| *larger > bytes);
        self.mappings.insert(position, bytes);
        self.mappings.truncate(MAX_REMEMBERED_MAPPINGS);
        self.last_mapping = Instant::now();
    }

    /// Returns the job's memory, exactly if it is over `budget`. `in_files` is what its tmpfs
    /// files and memfds hold.
    pub fn measure(&mut self, job: &[Process], in_files: u64, budget: u64) -> io::Result<u64> {
        let held = in_files.saturating_add(self.shared_anonymous(job)?);
        let total = |pages: Pages| pages.private.saturating_add(pages.shared.max(held));
        let (mut sum, mut largest, mut tables) = (Pages::default(), 0, 0);
        for process in job {
            let status = read(process.folder.join("status"))?.unwrap_or_default();
            let [anonymous, swapped, table, shared, files] =
                ["RssAnon:", "VmSwap:", "VmPTE:", "RssShmem:", "RssFile:"]
                    .map(|key| field(&status, key) * KIB);
            let pages = Pages { private: anonymous + swapped + table, shared };
            sum = Pages { private: sum.private + pages.private, shared: sum.shared + pages.shared };
            largest = largest.max(total(pages));
            tables += table;
            self.mapped_files = self.mapped_files.max(files);
        }
        // The truth lies between the largest process and the sum of all. Finding it is slow.
        let at_most = total(sum);
        let could_be_over = at_most > budget && largest <= budget;
        let could_be_peak =
            job.len() > 1 && at_most > self.peak && Instant::now() >= self.next_refinement;
        let mut used = largest;
        if could_be_over || could_be_peak {
            let (exact, cost) = costed(|| proportional(job, tables).map(total));
            self.next_refinement = Instant::now() + cost * REFINING_SHARE;
            let mut exact = exact?;
            // Between `vfork` and exec, two processes show the same pages in full. That passes.
            if exact > self.peak.min(budget) {
                std::thread::sleep(Duration::from_millis(2));
                exact = exact.min(total(proportional(job, tables)?));
            }
            used = used.max(exact);
        }
        self.peak = self.peak.max(used);
        Ok(used)
    }

    /// With N such objects still mapped, the job holds at most the N largest that it made.
    fn shared_anonymous(&mut self, job: &[Process]) -> io::Result<u64> {
        let Some(&smallest) = self.mappings.last() else { return Ok(0) };
        let mut objects = BTreeSet::new();
        for process in job {
            let maps = read(process.folder.join("maps"))?.unwrap_or_default();
            let shared = maps.lines().filter(|line| {
                line.ends_with(" /dev/zero (deleted)") || line.contains(" [anon_shmem:")
            });
            objects.extend(
                shared.filter_map(|line| line.split_whitespace().nth(4)?.parse::<u64>().ok()),
            );
        }
        if objects.is_empty() && self.last_mapping.elapsed() > MAPPING_DELAY {
            self.mappings.clear();
        }
        let sizes = self.mappings.iter().copied().chain(std::iter::repeat(smallest));
        Ok(sizes.take(objects.len()).fold(0, u64::saturating_add))
    }
}

/// Each page is divided among the processes that map it.
fn proportional(job: &[Process], page_tables: u64) -> io::Result<Pages> {
    let mut pages = Pages { private: page_tables, shared: 0 };
    for process in job {
        let rollup = read(process.folder.join("smaps_rollup"))?.unwrap_or_default();
        pages.private += (field(&rollup, "Pss_Anon:") + field(&rollup, "SwapPss:")) * KIB;
        pages.shared += field(&rollup, "Pss_Shmem:") * KIB;
    }
    Ok(pages)
}
