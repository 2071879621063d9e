//! The warm pool.

use std::time::Duration;

use pdfx_sandbox::{Job, Sandbox};

use crate::support::*;

fn warm_job(sandbox: &Sandbox) -> Job {
    eventually("the pool is refilled", || sandbox.warm_ready() > 0);
    sandbox.job().unwrap()
}

#[test]
fn warm_job_sees_nothing_of_any_earlier_job() {
    let scratch = Scratch::new();
    for in_memory in [false, true] {
        let sandbox = scratch.builder().warm(2).in_memory(in_memory).build().unwrap();
        let look = "find /work /tmp /dev/shm -type f; echo /proc/[0-9]* $SECRET";
        for _ in 0..6 {
            let job = warm_job(&sandbox);
            let script = format!(
                "{look}; touch a /tmp/a /dev/shm/a $HOME/a; sleep 9 & export SECRET=1; ({look}) >&2"
            );
            let outcome = job.command("sh").args(["-c", &script]).run().unwrap();
            assert_eq!((outcome.warm, &outcome.stdout[..]), (true, &b"/proc/2\n"[..]));
            // The control: the same look finds what this job has left.
            assert_eq!(String::from_utf8_lossy(&outcome.stderr).matches("/a\n").count(), 4);
        }
    }
}

#[test]
fn what_a_parked_sandbox_cannot_serve_runs_cold_with_the_same_result() {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().warm(1).build().unwrap();
    let mut job = warm_job(&sandbox);
    job.add_input("in", "data").unwrap();
    let describe = || {
        job.command("sh")
            .args(["-c", "cat in /proc/self/limits; env; ls / /etc; id"])
            .run()
            .unwrap()
    };
    let (first, second) = (describe(), describe());
    assert_eq!((first.warm, second.warm, first.protections), (true, false, second.protections));
    assert!(first.stdout.starts_with(b"data") && first.stdout == second.stdout);
    let outside_the_view = warm_job(&sandbox).command(probe()).arg("core").run().unwrap();
    assert_eq!((outside_the_view.warm, outside_the_view.success()), (false, true));
}

#[test]
fn deadline_and_usage_count_from_the_commands_start() {
    let scratch = Scratch::new();
    let timeout = Duration::from_secs(2);
    let sandbox = scratch.builder().warm(1).timeout(timeout).build().unwrap();
    std::thread::sleep(timeout + Duration::from_millis(100));
    let outcome = warm_job(&sandbox).command("true").run().unwrap();
    assert!(outcome.warm && outcome.success() && outcome.usage.wall < timeout);
}

#[test]
#[ignore = "waits for a parked sandbox to expire"]
fn parked_sandbox_expires_so_that_an_upgrade_is_picked_up() {
    let scratch = Scratch::new();
    let file = scratch.write("package", "old");
    let sandbox = scratch.builder().warm(1).ro(&file).build().unwrap();
    std::fs::rename(scratch.write("next", "new"), &file).unwrap();
    std::thread::sleep(Duration::from_secs(11));
    let outcome = warm_job(&sandbox).command("cat").arg(&file).run().unwrap();
    assert_eq!((outcome.warm, &outcome.stdout[..]), (true, &b"new"[..]));
}
