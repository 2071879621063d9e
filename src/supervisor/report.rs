//! What the supervisor adds to the report once every process of the job is dead.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::{FileType, Mode, OFlags, openat};

use super::calls::Dispatcher;
use super::cgroup::Group;
use super::confine;
use super::meter::{Host, MeteredJob, tally_scratch};
use crate::lock;
use crate::protocol::{Denied, Ending, Intervention, Limit, Report, Tally};
use crate::tree::{self, Next};

/// How many entries of each folder are looked at for a program.
const MAX_INSPECTED: usize = 500;

pub fn complete(
    report: &mut Report,
    job: &MeteredJob,
    group: Option<&Group>,
    mut dispatcher: Option<&mut Dispatcher<'_>>,
) -> io::Result<()> {
    let MeteredJob { folders, limits, .. } = job;
    let readings = lock(&job.readings);
    (report.cpu, report.peak_memory, report.mapped_files) =
        (readings.cpu, readings.peak_memory, readings.mapped_files);
    report.disk_ran_full =
        readings.disk_ran_full || Host::disk_only(folders.workspace.as_fd())?.disk_is_full;
    report.workspace_is_tmpfs = folders.workspace_is_tmpfs;
    if let Some(group) = group {
        report.cpu = report.cpu.max(group.cpu()?);
        let crossed = group.crossed(limits)?;
        if crossed == Some(Limit::Memory) {
            report.outer_memory_ran_out = !group.ran_out_of_memory()?;
        }
        report.intervention = report.intervention.take().or(crossed.map(Intervention::Limit));
    }
    if hit_file_size(report, job, dispatcher.as_deref_mut()) {
        report.intervention.get_or_insert(Intervention::Limit(Limit::FileSize));
    }
    let mut programs = 0;
    if let Some(dispatcher) = dispatcher {
        report.lost_by_holding = dispatcher.gate.as_ref().is_some_and(|gate| gate.has_lost());
        (report.denied, report.trace) =
            (std::mem::take(&mut dispatcher.denied), dispatcher.trace.take().unwrap_or_default());
        programs = dispatcher.made_executables;
    }
    report.scratch = tally_scratch(&folders.scratch, u64::MAX)?;
    let has_failed = report.finish.is_some_and(|finish| finish.ending != Ending::Exited(0))
        && report.intervention.is_none();
    // The usual job leaves nothing that needs a walk, and its end does not wait for a filter.
    if has_failed || report.scratch.bytes > limits.file_size {
        confine::restrict_calls()?;
        let Tally { oversized, .. } = tally_scratch(&folders.scratch, limits.file_size)?;
        report.scratch.oversized = oversized;
    }
    if has_failed {
        programs = folders
            .scratch
            .iter()
            .chain([&folders.workspace])
            .map(count_programs)
            .sum::<u64>()
            .max(programs);
        report.denied.extend((programs > 0).then_some((Denied::Execution, programs)));
    }
    Ok(())
}

/// Whether that limit killed a process, whose file may be gone by now.
fn hit_file_size(
    report: &Report,
    job: &MeteredJob,
    dispatcher: Option<&mut Dispatcher<'_>>,
) -> bool {
    if report.finish.is_some_and(|finish| finish.ending == Ending::Signaled(libc::SIGXFSZ)) {
        // If the tool may have sent the signal itself, it is reported as that.
        return dispatcher.is_some_and(|calls| !calls.sent_file_size_signal);
    }
    lock(&job.exits).hit_file_size()
        || dispatcher.is_some_and(|calls| calls.awaited.hit_file_size())
}

/// The kernel does not say that it has refused to execute a file, so this looks for what it would refuse.
fn count_programs(folder: impl AsFd) -> u64 {
    let (mut inspected, mut programs) = (0, 0);
    let _ = tree::visit_all(folder.as_fd(), |entry| {
        let stat = entry.stat()?;
        inspected += 1;
        Ok(match tree::file_type(&stat) {
            _ if inspected > MAX_INSPECTED => Next::Stop,
            FileType::Directory => Next::Enter,
            FileType::RegularFile => {
                let (how, mut start) =
                    (OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, [0; 4]);
                let _ = openat(entry.folder, entry.name, how, Mode::empty())
                    .and_then(|file| rustix::io::read(file, &mut start));
                programs += u64::from(
                    start == *b"\x7fELF"
                        || (start.starts_with(b"#!") && stat.stx_mode & 0o100 != 0),
                );
                Next::Continue
            }
            _ => Next::Continue,
        })
    });
    programs
}
