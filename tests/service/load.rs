//! Many jobs at once leave nothing behind.

use std::fs;

use pdfx_sandbox::Sandbox;

use crate::support::*;

const SCRIPT: &str = "cat in > out; cat in; exit $0";

/// Descriptors, processes below this one, mounts and folders.
fn holdings(scratch: &Scratch) -> [usize; 4] {
    fn below(process: u32) -> usize {
        children_of(process).into_iter().map(|child| 1 + below(child)).sum()
    }
    fn entries(folder: std::path::PathBuf) -> usize {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| 1 + entries(entry.path()))
            .sum()
    }
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap().lines().count();
    [
        fs::read_dir("/proc/self/fd").unwrap().count(),
        below(std::process::id()),
        mounts,
        entries(scratch.join("tmp")),
    ]
}

/// Of this process and of its launcher.
fn heap_kib() -> u64 {
    let of = |id: u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<u64>().ok()
            })
            .unwrap()
    };
    of(std::process::id()) + children_of(std::process::id()).into_iter().map(of).sum::<u64>()
}

/// Runs `round` once to warm the allocator up, and then for `jobs` more.
fn assert_leaves_nothing(jobs: usize, mut round: impl FnMut(&Sandbox, usize)) {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().warm(2).max_jobs(48).build().unwrap();
    round(&sandbox, 0);
    let idle = |expected: Option<[usize; 4]>| {
        // The launcher, its spare, and three processes for each warm sandbox.
        eventually("all is released", || {
            sandbox.warm_ready() == 2
                && holdings(&scratch)[1] == 8
                && expected.is_none_or(|expected| holdings(&scratch) == expected)
        });
        holdings(&scratch)
    };
    let before = idle(None);
    round(&sandbox, (jobs / 5).max(500));
    idle(Some(before));
    let warmed_up = heap_kib();
    round(&sandbox, jobs);
    idle(Some(before));
    println!("heap: {warmed_up} KiB, then {} KiB", heap_kib());
    assert!(heap_kib() < warmed_up + 2048);
    drop(sandbox);
    eventually("the sandbox is gone", || matches!(holdings(&scratch), [_, 0, _, 0]));
}

fn from_threads(jobs: usize) {
    const THREADS: usize = 32;
    // One arena, or the heap grows with the number of threads that happen to meet.
    in_own_process("MALLOC_ARENA_MAX=1", || {
        assert_leaves_nothing(jobs, |sandbox, jobs| {
            let one = |number: usize| {
                let mut job = sandbox.job().unwrap();
                job.add_input("in", number.to_string()).unwrap();
                let outcome = job
                    .command("sh")
                    .args(["-c", SCRIPT, &(number % 100).to_string()])
                    .run()
                    .unwrap();
                assert_eq!(
                    (outcome.code(), &outcome.stdout),
                    (Some(number as i32 % 100), &number.to_string().into_bytes())
                );
                assert_eq!(job.read_output("out").unwrap(), outcome.stdout);
            };
            std::thread::scope(|scope| {
                (0..THREADS).for_each(|first| {
                    _ = scope.spawn(move || (first..jobs).step_by(THREADS).for_each(one))
                })
            });
        });
    });
}

#[test]
fn jobs_from_32_threads_leave_nothing_behind() {
    from_threads(500);
}

#[test]
#[ignore = "takes minutes"]
fn soak_10_000_jobs_from_32_threads() {
    from_threads(10_000);
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use std::time::Duration;

    use super::*;

    async fn one(
        sandbox: &pdfx_sandbox::tokio::Sandbox,
        number: usize,
        cancel_after: Option<Duration>,
    ) -> bool {
        let mut job = sandbox.job().await.unwrap();
        let work = async {
            job.add_input("in", number.to_string()).await.unwrap();
            let mut command = job.command("sh");
            command.args(["-c", SCRIPT, &(number % 100).to_string()]);
            let outcome = if number.is_multiple_of(2) {
                command.run().await
            } else {
                command.spawn().await.unwrap().wait().await
            }
            .unwrap();
            assert_eq!(
                (outcome.code(), &outcome.stdout),
                (Some(number as i32 % 100), &number.to_string().into_bytes())
            );
            assert_eq!(job.read_output("out").await.unwrap(), outcome.stdout);
        };
        tokio::time::timeout(cancel_after.unwrap_or(PATIENCE), work).await.is_ok()
    }

    fn from_tasks(jobs: usize) {
        const TASKS: usize = 500;
        in_own_process("MALLOC_ARENA_MAX=1", || {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .max_blocking_threads(16)
                .enable_all()
                .build()
                .unwrap();
            assert_leaves_nothing(jobs, |sandbox, jobs| {
                let sandbox = pdfx_sandbox::tokio::Sandbox::from(sandbox.clone());
                let task = |first: usize| {
                    let sandbox = sandbox.clone();
                    runtime.spawn(async move {
                        let (mut random, mut cancelled) =
                            (fastrand::Rng::with_seed(first as u64), 0);
                        for number in (first..jobs).step_by(TASKS) {
                            // Some give up while they wait for a place, or while their job is being made.
                            let patience = Duration::from_micros(1 << random.u32(..18));
                            drop(tokio::time::timeout(patience / 8, sandbox.job()).await);
                            let cancel_after = (random.u8(..3) == 0).then_some(patience);
                            let finished = one(&sandbox, number, cancel_after).await;
                            assert!(finished || cancel_after.is_some());
                            cancelled += usize::from(!finished);
                        }
                        cancelled
                    })
                };
                let tasks: Vec<_> = (0..TASKS).map(task).collect();
                let cancelled: usize =
                    tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).sum();
                assert!(cancelled >= jobs / 50, "{cancelled} of {jobs} were cancelled");
            });
        });
    }

    #[test]
    fn jobs_from_500_tasks_with_cancellation_leave_nothing_behind() {
        from_tasks(500);
    }

    #[test]
    #[ignore = "takes minutes"]
    fn soak_10_000_jobs_from_500_tasks() {
        from_tasks(10_000);
    }

    #[test]
    fn waiting_takes_no_thread_and_a_dropped_future_kills() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (scratch, seconds) = (Scratch::new(), unique_seconds());
        runtime.block_on(async {
            let sandbox = scratch.builder().build_async().await.unwrap();
            let mut sleepers = tokio::task::JoinSet::new();
            for _ in 0..20 {
                let (job, seconds) = (sandbox.job().await.unwrap(), seconds.clone());
                sleepers.spawn(async move { job.command("sleep").arg(seconds).run().await });
            }
            // With two threads in all, twenty run and another job still gets through.
            let all_run = async {
                while processes_with(&seconds).len() < 20 {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            tokio::time::timeout(PATIENCE, all_run).await.unwrap();
            assert!(one(&sandbox, 2, None).await);
            sleepers.shutdown().await;
            eventually("all are gone", || {
                processes_with(&seconds).is_empty() && holdings(&scratch)[3] == 2
            });
        });
    }
}
