//! The progress bar and the summary, which accounts for everything that was found.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::SOME_FAILED;
use crate::say;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Folder,
    Link,
    BrokenLink,
    Hidden,
    Special,
    Repeated,
    Own,
    OtherShard,
}

impl Skip {
    fn label(self) -> &'static str {
        match self {
            Self::Folder => "subfolders (-r enters them)",
            Self::Link => "links to folders or out of the tree (--follow-links takes them)",
            Self::BrokenLink => "broken or circular links",
            Self::Hidden => "dot files and dot folders",
            Self::Special => "pipes, sockets and devices",
            Self::Repeated => "paths that came twice",
            Self::Own => "this batch's outputs and report",
            Self::OtherShard => "files of other shards",
        }
    }
}

pub struct Tally {
    started: Instant,
    progress: ProgressBar,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    succeeded: u64,
    failed: u64,
    succeeded_before: u64,
    failed_before: u64,
    skipped: BTreeMap<Skip, u64>,
}

impl Tally {
    pub fn new() -> Self {
        let progress = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
        Self { started: Instant::now(), progress, counts: Mutex::default() }
    }

    /// It draws only on a terminal.
    pub fn show_progress(&self, jobs: Option<usize>) {
        match (jobs, ProgressStyle::with_template("{human_pos} done, {per_sec}")) {
            (Some(jobs), _) => self.progress.set_length(jobs as u64),
            (None, style) => style.into_iter().for_each(|style| self.progress.set_style(style)),
        }
    }

    pub fn without_progress<T>(&self, print: impl FnOnce() -> T) -> T {
        self.progress.suspend(print)
    }

    pub fn ran(&self, succeeded: bool) {
        let mut counts = self.counts();
        *if succeeded { &mut counts.succeeded } else { &mut counts.failed } += 1;
        self.progress.inc(1);
    }

    pub fn unchanged(&self, succeeded: bool) {
        let mut counts = self.counts();
        *if succeeded { &mut counts.succeeded_before } else { &mut counts.failed_before } += 1;
    }

    pub fn skipped(&self, why: Skip) {
        *self.counts().skipped.entry(why).or_default() += 1;
    }

    /// Prints the summary, and returns the exit status.
    pub fn summarize(&self) -> u8 {
        let counts = self.counts();
        let Counts { succeeded, failed, succeeded_before, failed_before, ref skipped } = *counts;
        let others = [
            (succeeded_before, "done before"),
            (failed_before, "failed before"),
            (skipped.values().sum(), "skipped"),
            (self.progress.length().unwrap_or(0).saturating_sub(succeeded + failed), "not started"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0);
        let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
        self.progress.finish_and_clear();
        for (why, count) in skipped {
            say(format_args!("skipped {}: {count}", why.label()), None);
        }
        let elapsed = self.started.elapsed();
        say(
            format_args!("{succeeded} succeeded, {failed} failed{others}, in {elapsed:.1?}"),
            (failed_before > 0).then_some("--retry-failed runs those that failed before again"),
        );
        if failed + failed_before == 0 { 0 } else { SOME_FAILED }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
