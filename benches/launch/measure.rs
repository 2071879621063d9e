//! Timing by turns, and printing the result.

use std::process::Command;
use std::time::{Duration, Instant};

/// Long enough for a pool to be refilled, and for namespaces to be torn down.
pub const REST: Duration = Duration::from_millis(8);

pub fn rounds(usual: usize) -> usize {
    std::env::var("PDFX_BENCH_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

/// One way to do a job. It returns the time that counts, and may rest before that.
pub struct Contender<'a> {
    pub name: String,
    pub run: Box<dyn FnMut() -> Duration + 'a>,
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Runs a command as a service would: with its output captured, and checked for success.
pub fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    output.stdout
}

impl<'a> Contender<'a> {
    pub fn new(name: &str, mut work: impl FnMut() + 'a) -> Self {
        Self { name: name.into(), run: Box::new(move || timed(&mut work)) }
    }

    pub fn command(name: &str, mut command: Command) -> Self {
        Self::new(name, move || drop(succeed(&mut command)))
    }
}

pub struct Timing {
    pub name: String,
    /// Sorted, in milliseconds.
    samples: Vec<f64>,
}

impl Timing {
    pub fn percentile(&self, percent: usize) -> f64 {
        self.samples[(self.samples.len() - 1) * percent / 100]
    }
}

/// After one round to warm up. `rest` lets the last contender's background work finish.
pub fn by_turns(rounds: usize, rest: Duration, mut contenders: Vec<Contender<'_>>) -> Vec<Timing> {
    let mut timings: Vec<_> = contenders
        .iter()
        .map(|contender| Timing { name: contender.name.clone(), samples: Vec::new() })
        .collect();
    let (mut order, mut random) =
        (Vec::from_iter(0..contenders.len()), fastrand::Rng::with_seed(1));
    for round in 0..=rounds {
        random.shuffle(&mut order);
        for &index in &order {
            std::thread::sleep(rest);
            let time = (contenders[index].run)();
            timings[index].samples.extend((round > 0).then_some(time.as_secs_f64() * 1e3));
        }
    }
    timings.iter_mut().for_each(|timing| timing.samples.sort_by(f64::total_cmp));
    timings
}

/// Prints each timing as a multiple of the first, and how much faster it is than each of `rivals`.
pub fn print(title: &str, timings: &[Timing], rivals: &[&str]) {
    let rivals: Vec<_> = timings.iter().filter(|timing| rivals.contains(&&*timing.name)).collect();
    let columns: String =
        rivals.iter().map(|rival| format!(" as fast as {} |", rival.name)).collect();
    println!(
        "\n| {title} | p50 ms | p99 ms | times the first |{columns}\n|---|---|---|---|{}",
        "---|".repeat(rivals.len())
    );
    for timing in timings {
        let median = timing.percentile(50);
        let speeds: String = rivals
            .iter()
            .map(|rival| format!(" {:.2}x |", rival.percentile(50) / median))
            .collect();
        println!(
            "| {} | {median:.2} | {:.2} | {:.2} |{speeds}",
            timing.name,
            timing.percentile(99),
            median / timings[0].percentile(50)
        );
    }
}

/// The CPU time of the whole machine, so that launchers and the kernel's own workers count too.
pub fn machine_cpu() -> Duration {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<u64> =
        stat.split_whitespace().skip(1).take(7).map(|ticks| ticks.parse().unwrap()).collect();
    let busy = ticks.iter().sum::<u64>() - ticks[3] - ticks[4];
    Duration::from_secs_f64(busy as f64 / rustix::param::clock_ticks_per_second() as f64)
}

pub fn children(process: u32) -> Vec<u32> {
    let threads =
        std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> = threads
        .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.iter().flat_map(|list| list.split_whitespace()).map(|id| id.parse().unwrap()).collect()
}
