//! Shows a tool its memory budget as its machine's memory.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;

use crate::supervisor::meter::MeteredJob;
use crate::sys::seccomp::Notification;

/// What a JVM needs beside its heap, at least.
const JAVA_OVERHEAD: u64 = 192 << 20;
/// A JVM asks early, while its list of mappings is far shorter than this.
const MAX_MAPS_BYTES: u64 = 128 << 10;

fn total(job: &MeteredJob) -> u64 {
    job.limits.memory.min(job.host_at_start.total_memory)
}

/// The job's `/proc/meminfo`: the lines of the host's, for an empty machine of the budget's size.
pub fn meminfo(hosts: &str, job: &MeteredJob) -> String {
    let mut text = String::with_capacity(hosts.len());
    for line in hosts.lines() {
        let Some((key, value)) = line.split_once(':') else { continue };
        let unit = if value.ends_with(" kB") { " kB" } else { "" };
        let _ = match key {
            "MemTotal" | "MemFree" | "MemAvailable" | "CommitLimit" => {
                writeln!(text, "{key}: {} kB", total(job) >> 10)
            }
            "Hugepagesize" => writeln!(text, "{line}"),
            _ => writeln!(text, "{key}: 0{unit}"),
        };
    }
    text
}

pub fn answer_sysinfo(call: &Notification, job: &MeteredJob, used: u64) -> rustix::io::Result<()> {
    let mut shown = total(job);
    if is_java(call.thread) {
        // It takes a quarter of its machine for its heap, so it is shown four times the heap that fits.
        let heap = shown.saturating_sub(JAVA_OVERHEAD.max(shown / 4));
        shown = (4 * heap).clamp(shown, job.host_at_start.total_memory);
    }
    call.fill_sysinfo(shown, total(job).saturating_sub(used))
}

/// A tool that pretends gains nothing: its budget is the same.
fn is_java(thread: u32) -> bool {
    let mut maps = Vec::new();
    let read = File::open(format!("{thread}/maps"))
        .and_then(|file| file.take(MAX_MAPS_BYTES).read_to_end(&mut maps));
    read.is_ok() && memchr::memmem::find(&maps, b"/libjvm.so").is_some()
}
