//! Large batches. Run them with `--release -- --ignored --nocapture` for figures.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::Instant;

use super::*;

const OPTIONS: &str = "-r -o {stem}.txt --output-dir out --report lines --resume";

/// Seconds, the peak of the batch's own memory in MiB, and what it said.
fn measure(scratch: &Scratch, inputs: &str) -> (f64, f64, String) {
    let started = Instant::now();
    let mut command = scratch.pdfx("batch", &format!("{OPTIONS} {inputs} -- cp {{}} {{stem}}.txt"));
    let said = std::fs::File::create(scratch.join("said")).unwrap();
    let mut child = command.stdout(Stdio::null()).stderr(said).spawn().unwrap();
    let mut peak = 0.0;
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let kib = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        peak = kib.map_or(peak, |kib| kib.parse::<f64>().unwrap() / 1024.0);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let summary = scratch.host_sh("grep ' succeeded, ' said").ok();
    let seconds = started.elapsed().as_secs_f64();
    print!("{seconds:7.1} s {peak:6.1} MiB  {summary}");
    (seconds, peak, summary)
}

fn name(number: u32) -> String {
    format!("in/{}/a-document-with-a-name-of-the-usual-length-{number}.pdf", number / 1000)
}

fn archive(files: u32) -> Scratch {
    let scratch = Scratch::new();
    (0..files).for_each(|number| drop(scratch.write(name(number), "text")));
    scratch
}

#[test]
#[ignore = "takes minutes"]
fn soak_hundred_thousand_files_run_like_ten_thousand() {
    let (small_seconds, small_memory, _) = measure(&archive(10_000), "--each in");
    let scratch = archive(100_000);
    let (seconds, memory, summary) = measure(&scratch, "--each in");
    assert!(summary.contains(" 100000 succeeded, 0 failed"));
    assert!(seconds < 12.5 * small_seconds && memory < small_memory + 8.0);
    let (seconds, _, summary) = measure(&scratch, "--each in");
    assert!(summary.contains(" 100000 done before") && seconds < 10.0);
}

/// A list of a million files, with the outputs and the report of a batch that has done them all.
/// A thousand links to one folder stand in for a thousand folders.
fn finished_million() -> Scratch {
    let scratch = archive(1000);
    let names: String = (0..1000).map(|number| name(number) + "\n").collect();
    scratch.write("list", &names);
    measure(&scratch, "--from list");
    for (file, text) in [("list", names), ("lines", scratch.read("lines"))] {
        let mut file = BufWriter::new(std::fs::File::create(scratch.join(file)).unwrap());
        for folder in 0..1000 {
            file.write_all(text.replace("in/0/", &format!("in/{folder}/")).as_bytes()).unwrap();
        }
    }
    for link in (1..1000).flat_map(|folder| [format!("in/{folder}"), format!("out/in/{folder}")]) {
        std::os::unix::fs::symlink("0", scratch.join(link)).unwrap();
    }
    scratch
}

#[test]
#[ignore = "takes a minute"]
fn soak_million_names_need_under_200_mib() {
    let (_, memory, summary) = measure(&finished_million(), "--from list");
    assert!(summary.contains(" 0 failed, 1000000 done before") && memory < 200.0);
}
