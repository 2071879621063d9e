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
fn what_a_warm_sandbox_cannot_serve_runs_cold_with_the_same_result() {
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
#[ignore = "waits for a warm sandbox to expire"]
fn warm_sandbox_expires_so_that_an_upgrade_is_picked_up() {
    let scratch = Scratch::new();
    let file = scratch.write("package", "old");
    let sandbox = scratch.builder().warm(1).ro(&file).build().unwrap();
    std::fs::rename(scratch.write("next", "new"), &file).unwrap();
    std::thread::sleep(Duration::from_secs(11));
    let outcome = warm_job(&sandbox).command("cat").arg(&file).run().unwrap();
    assert_eq!((outcome.warm, &outcome.stdout[..]), (true, &b"new"[..]));
}

#[test]
fn job_with_tighter_limits_starts_warm_and_is_held_to_them() {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().warm(1).timeout(PATIENCE).hide("/usr/bin/id").build().unwrap();
    eventually("the pool is full", || sandbox.warm_ready() > 0);
    // It leaves out the sandbox's timeout and hidden file.
    let policy = pdfx_sandbox::Policy::from_toml("open-files = 50\nfile-size = \"1K\"").unwrap();
    let job = sandbox.job_with(&policy).unwrap();
    let script = "ulimit -n; wc -c < /usr/bin/id; head -c 2K /dev/zero > big";
    let outcome = job.command("sh").args(["-c", script]).run().unwrap();
    assert_eq!((outcome.warm, &outcome.stdout[..]), (true, &b"50\n0\n"[..]));
    assert_eq!(outcome.ensure_success().unwrap_err().limit(), Some(pdfx_sandbox::Limit::FileSize));
    assert!(job.command("true").timeout(2 * PATIENCE).run().is_err());
    assert!(
        sandbox.job_with(&pdfx_sandbox::Policy::from_toml("timeout = \"1h\"").unwrap()).is_err()
    );
}

#[test]
fn copy_of_a_prebuilt_root_is_like_a_new_one_and_follows_the_host() {
    let scratch = Scratch::under("/var/tmp");
    let file = scratch.write("package", "old");
    let sandbox = scratch.builder().ro(&file).build().unwrap();
    let look = "find /work /tmp /dev/shm /proc/[0-9]* -maxdepth 1 -name '[a-b]'; cat /proc/cmdline; ls / /dev; id; \
        for place in / /usr/bin /work /tmp /dev/shm; do touch $place/a 2>&1; done";
    let run = |script: &str| {
        let outcome = sandbox.job().unwrap().command("sh").args(["-c", script]).run().unwrap();
        String::from_utf8(outcome.stdout).unwrap()
    };
    // Only a copy has the procfs of the prebuilt root, under its own /dev/shm.
    let in_a_copy = |script: &str| {
        let mut seen = None;
        eventually("a job copies the root", || {
            seen = run(&format!(
                "grep -q ' /dev/shm .* proc ' /proc/self/mountinfo && echo copy; {script}"
            ))
            .strip_prefix("copy\n")
            .map(String::from);
            seen.is_some()
        });
        seen.unwrap()
    };
    let built_anew = scratch.sh("--ro package", look).ok();
    assert_eq!([in_a_copy(look), in_a_copy(look)], [built_anew.clone(), built_anew]);
    std::fs::rename(scratch.write("next", "new"), &file).unwrap();
    eventually("the new file is seen", || in_a_copy(&format!("cat {}", file.display())) == "new");
}
