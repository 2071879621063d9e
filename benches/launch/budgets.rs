//! What the watchdog costs, and how far a job gets past a budget before it is stopped.

use std::process::Stdio;
use std::time::Duration;

use pdfx_sandbox::{LandlockMode, Sandbox};

use crate::Bench;
use crate::measure::{Contender, by_turns, children, print, succeed, timed};

fn build_probe(bench: &Bench) {
    succeed(&mut bench.command("cc -O1 -pthread -o probe probe.c"));
}

fn cpu_of(process: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let nanoseconds = |stat: String| stat.split(' ').next().unwrap().parse::<u64>().unwrap();
    Duration::from_nanos(
        threads
            .map(|thread| {
                nanoseconds(std::fs::read_to_string(thread.path().join("schedstat")).unwrap())
            })
            .sum(),
    )
}

pub fn cost(bench: &Bench) {
    const SETTLING: Duration = Duration::from_secs(3);
    const WINDOW: Duration = Duration::from_secs(10);
    build_probe(bench);
    println!("\n| Job | Watchdog, in % of a core |\n|---|---|");
    for (name, probe) in [
        ("one busy process", "burn 1 14000"),
        ("4 processes of 100 MiB", "hog 4 100 14000"),
        ("50,000 files", "files 50000 0 14000"),
        ("500 threads", "threads 500 14000"),
    ] {
        let mut run = bench.command(&format!("pdfx-exec run -- ./probe {probe}")).spawn().unwrap();
        std::thread::sleep(SETTLING);
        let supervisor = children(run.id())[0];
        let before = cpu_of(supervisor);
        std::thread::sleep(WINDOW);
        println!(
            "| {name} | {:.2} |",
            (cpu_of(supervisor) - before).as_secs_f64() * 100.0 / WINDOW.as_secs_f64()
        );
        assert!(run.wait().unwrap().success());
    }
    // The first ends before the first scan, and the others at different points between two.
    let overhead = |sleep: u64| {
        let mut command = bench.command(&format!("pdfx-exec run -- sleep 0.{sleep:03}"));
        let run = move || timed(|| drop(succeed(&mut command))) - Duration::from_millis(sleep);
        Contender { name: format!("sleep {sleep} ms"), run: Box::new(run) }
    };
    print(
        "Time beyond the tool's own",
        &by_turns(30, Duration::from_millis(5), [5, 25, 42, 77].map(overhead).into()),
        &[],
    );
}

/// The bytes of all processes' own pages, and of the kernel's memory for them.
fn hosts_memory() -> f64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap();
    let kib = |key| {
        text.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    ["AnonPages:", "PageTables:", "KernelStack:", "SUnreclaim:"].map(kib).iter().sum::<f64>()
        * 1024.0
}

pub fn overshoot(bench: &Bench) {
    const RUNS: usize = 10;
    const MIB: f64 = (1 << 20) as f64;
    build_probe(bench);
    let usage = |key: &'static str, unit: f64| {
        move |report: &serde_json::Value| report["usage"][key].as_f64().unwrap() / unit
    };
    let kept = |script: &'static str| {
        move |_: &serde_json::Value| {
            String::from_utf8(succeed(&mut bench.sh(script)))
                .unwrap()
                .trim()
                .parse::<f64>()
                .unwrap()
        }
    };
    // The report has only what the watchdog had seen when it stopped the job.
    let hosts_growth = std::cell::Cell::new(0.0);
    let memory = |_: &serde_json::Value| hosts_growth.get() / MIB;
    type Reached<'a> = &'a dyn Fn(&serde_json::Value) -> f64;
    let cases: [(&str, &str, &str, Reached<'_>); 16] = [
        ("--timeout 200ms", "burn 2 5000", "ms", &usage("wall_ms", 1.0)),
        ("--timeout 1s", "burn 1000 200", "ms", &usage("wall_ms", 1.0)),
        ("--cpu-time 500ms", "burn 6 2000", "ms", &usage("cpu_ms", 1.0)),
        ("--cpu-time 500ms", "burn 1000 200", "ms", &usage("cpu_ms", 1.0)),
        ("--memory 256M", "hog 0 2048 1000", "MiB", &memory),
        ("--memory 256M", "hog 8 512 1000", "MiB", &memory),
        ("--memory 256M", "hog 500 8 1000", "MiB", &memory),
        ("--memory 256M", "crowd 400 8 1000", "MiB", &memory),
        ("--memory 256M", "crowd 38 100 1000", "MiB", &memory),
        ("--memory 256M", "crowd 7 500 1000", "MiB", &memory),
        ("--memory 256M", "swarm 500 8 1000", "MiB", &memory),
        ("--disk 64M", "writers 100 40", "MiB", &kept("du -sm job | cut -f1")),
        ("--memory 2G", "hog 0 4096 1000", "MiB", &memory),
        ("--disk 2G", "files 400 10 1000", "MiB", &kept("du -sm job | cut -f1")),
        ("--disk 64M", "files 200 10 1000", "MiB", &kept("du -sm job | cut -f1")),
        ("--files 1000", "files 100000 0 1000", "entries", &kept("ls job | wc -l")),
    ];
    println!("\n| Budget | Probe | Worst of {RUNS} | Ungrouped |\n|---|---|---|---|");
    for (budget, probe, unit, reached) in cases {
        let once = |start: &str| {
            succeed(&mut bench.sh("rm -rf job; mkdir job"));
            let line = format!("{start} run -w job --report report {budget} -- ./probe {probe}");
            let (before, mut most) = (hosts_memory(), 0.0);
            let mut run = bench.command(&line).stderr(Stdio::null()).spawn().unwrap();
            while run.try_wait().unwrap().is_none() {
                most = hosts_memory().max(most);
                std::thread::sleep(Duration::from_millis(2));
            }
            assert_eq!(run.wait().unwrap().code(), Some(124));
            hosts_growth.set(most - before);
            reached(&serde_json::from_slice(&std::fs::read("report").unwrap()).unwrap())
        };
        let [grouped, ungrouped] = ["pdfx-exec", "./probe ungrouped ./pdfx-exec"]
            .map(|start| (0..RUNS).map(|_| once(start)).fold(0.0, f64::max));
        println!("| {budget} | {probe} | {grouped:.0} {unit} | {ungrouped:.0} {unit} |");
    }
}

pub fn removal(bench: &Bench) {
    build_probe(bench);
    // Landlock makes building such a tree quadratic, and a disk would hide our own time.
    let builder = Sandbox::builder().temp_dir("/dev/shm").landlock(LandlockMode::Off);
    let sandbox = builder.files(u64::MAX).build().unwrap();
    let remove = |levels: &'static str| {
        let sandbox = sandbox.clone();
        let run = move || {
            let job = sandbox.job().unwrap();
            assert!(job.command("./probe").args(["deep", levels]).run().unwrap().success());
            timed(|| job.cleanup().unwrap())
        };
        Contender { name: levels.into(), run: Box::new(run) }
    };
    let timings = by_turns(3, Duration::ZERO, ["10000", "100000"].map(remove).into());
    print("Removing a tree this deep", &timings, &[]);
}
