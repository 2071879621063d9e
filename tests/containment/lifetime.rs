//! How a job ends, and that nothing of it lives on.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::BARE;
use crate::support::*;

#[test]
fn exits_signals_limits_and_failures_are_told_apart() {
    let scratch = Scratch::new();
    let summary = |ran: Ran| {
        json!([
            ran.code,
            ran.report["status"],
            ran.report["exit_code"],
            ran.report["signal"],
            ran.report["limit"]
        ])
    };
    for code in [0, 1, 124, 125, 137] {
        assert_eq!(
            summary(scratch.sh("", &format!("exit {code}"))),
            json!([code, "exited", code, null, null])
        );
    }
    for signal in [libc::SIGKILL, libc::SIGTERM, libc::SIGXCPU, libc::SIGXFSZ] {
        assert_eq!(
            summary(scratch.sh("", &format!("kill -{signal} $$"))),
            json!([128 + signal, "signaled", null, signal, null])
        );
    }
    assert_eq!(summary(scratch.probe("", "abort")), json!([134, "signaled", null, 6, null]));
    assert_eq!(
        summary(scratch.run("--timeout 100ms", &["sleep", "30"])),
        json!([124, "limit", null, null, "timeout"])
    );
    assert_eq!(
        summary(scratch.run("--ro missing", &["true"])),
        json!([125, "error", null, null, null])
    );
    assert_eq!(
        summary(scratch.run("", &["no-such-program"])),
        json!([127, "error", null, null, null])
    );
    assert_eq!(summary(scratch.run("", &["/etc/passwd"])), json!([126, "error", null, null, null]));
}

#[test]
fn tool_cannot_end_init_or_forge_a_report() {
    let scratch = Scratch::new();
    let script = "kill -KILL 1; kill -STOP 1; kill -TERM 1; for fd in 3 4 5 6 7 8 9; do (echo forged >&$fd); done 2>&-; exit 7";
    assert_eq!(scratch.sh(BARE, script).report["exit_code"], 7);
    scratch.workspace("job");
    let forge = r#"rm -f report.json; ln -s ../victim report.json; exit 7"#;
    scratch.pdfx("run", "-w job --report job/report.json -- sh -c").arg(forge).ran().fails(7, "");
    assert!(
        scratch.read("job/report.json").contains("\"exit_code\":7")
            && !scratch.join("victim").exists()
    );
}

#[test]
fn deadline_kills_a_tool_that_ignores_signals_and_all_it_started() {
    let (scratch, seconds) = (Scratch::new(), unique_seconds());
    let script = format!("trap '' TERM INT HUP; setsid sleep {seconds} & sleep {seconds}");
    scratch
        .sh("--timeout 500ms", &script)
        .hits("timeout")
        .fails(124, "limit of 500ms (raise it with --timeout)");
    assert_eq!(processes_with(&seconds), [0; 0]);
}

#[test]
fn nothing_runs_or_grows_after_the_command_returns() {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().build().unwrap();
    for _ in 0..20 {
        let (job, marker) = (sandbox.job().unwrap(), unique_seconds());
        let script = format!(
            ": > out; for w in 1 2 3; do (i=0; while [ $((i += 1)) -lt 500000 ]; do echo {marker} >> out; done) & done; until test -s out; do :; done"
        );
        job.command("sh").args(["-c", &script]).run().unwrap().ensure_success().unwrap();
        let length = || job.open_output("out").unwrap().metadata().unwrap().len();
        let at_return = length();
        assert_eq!(processes_with(&marker), [0; 0]);
        assert!(at_return > 0 && length() == at_return);
    }
}

#[test]
fn killing_the_caller_during_start_up_leaves_no_process() {
    const KILLS: u32 = 1000;
    let (scratch, seconds) = (Scratch::new(), unique_seconds());
    let start = || {
        scratch
            .pdfx("run", "-- sleep")
            .arg(&seconds)
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    // The control: left alone, the tool runs. It also shows how long start-up takes here.
    let (began, mut caller) = (Instant::now(), start());
    eventually("the tool runs", || {
        !processes_with(&format!("sleep\0{seconds}")).is_empty()
            && processes_with(&seconds).len() == 4
    });
    let start_up = began.elapsed().min(Duration::from_millis(30));
    for step in 0..=KILLS {
        caller.kill().unwrap();
        caller.wait().unwrap();
        if step < KILLS {
            caller = start();
            std::thread::sleep(start_up * step / KILLS);
        }
    }
    eventually("every process ends", || processes_with(&seconds).is_empty());
    scratch.run("", &["true"]).ok();
    assert_eq!(scratch.leftovers().len(), 0);
}

#[test]
fn killing_the_supervisor_or_init_at_any_moment_is_a_clear_error() {
    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..40 {
        let (scratch, seconds) = (Scratch::new(), unique_seconds());
        let mut command = scratch.pdfx("run", "--report report.json -o out -- sh -c");
        let caller = command
            .arg(format!("echo half > out; sleep {seconds}"))
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let victim =
            || (0..=round % 2).try_fold(caller.id(), |parent, _| children_of(parent).pop());
        let deadline = Instant::now() + PATIENCE;
        while victim().is_none() && Instant::now() < deadline {}
        std::thread::sleep(Duration::from_micros(random.u64(..1 << (round / 3))));
        signal(victim().unwrap(), Signal::KILL);
        let ran = Ran::from(caller.wait_with_output().unwrap())
            .with_report(&scratch)
            .fails(125, "killed");
        assert_eq!(ran.report["error"]["code"], "launcher_lost");
        eventually("every process ends", || processes_with(&seconds).is_empty());
        assert!(!scratch.join("out").exists() && scratch.leftovers().is_empty());
    }
}

#[test]
fn signals_are_passed_on_and_all_is_cleaned_up() {
    for (sent, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT")] {
        let (scratch, seconds) = (Scratch::new(), unique_seconds());
        let script = format!("trap 'echo got {name}; exit 0' {name}; touch out; sleep 0$0 & wait");
        let mut command = scratch.command("env");
        command.args([
            "--default-signal",
            PDFX_EXEC,
            "run",
            "--report",
            "report.json",
            "-o",
            "out",
            "--",
            "sh",
            "-c",
            &script,
            &seconds,
        ]);
        let caller = command
            .stdout(std::process::Stdio::piped())
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        eventually("the tool runs", || !processes_with(&format!("0{seconds}")).is_empty());
        signal(caller.id(), sent);
        let ran = Ran::from(caller.wait_with_output().unwrap())
            .with_report(&scratch)
            .fails(128 + sent.as_raw(), "cancelled");
        assert_eq!(
            (ran.stdout, &ran.report["status"]),
            (format!("got {name}\n"), &"cancelled".into())
        );
        assert!(
            processes_with(&seconds).is_empty()
                && scratch.leftovers().is_empty()
                && !scratch.join("out").exists()
        );
    }
}

#[test]
fn tool_starts_with_default_signals_whatever_the_caller_has() {
    let scratch = Scratch::new();
    let odd = "env --ignore-signal=CHLD,PIPE,HUP --block-signal=USR1,TERM,CHLD";
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -f2 | tr -s 0";
    assert_ne!(scratch.host_sh(&format!("{odd} {show}")).ok(), "0\n0\n");
    assert_eq!(scratch.host_sh(&format!("{odd} $PDFX run -- {show}")).ok(), "0\n0\n");
    assert_eq!(scratch.host_sh(&format!("{odd} $PDFX run -- sh -c 'exit 9'")).code, 9);
}

#[test]
fn run_leaves_no_orphan_for_a_pid_1_that_does_not_reap() {
    in_own_process("", || {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        let scratch = Scratch::new();
        for options in ["", "--in-memory", "--timeout 50ms", "--ro missing"] {
            scratch.sh(options, "sleep 9 & sleep 0.1");
        }
        assert_eq!(children_of(std::process::id()), [0; 0]);
        scratch.host_sh("true &").ok();
        assert_eq!(children_of(std::process::id()).len(), 1, "the control");
    });
}

#[test]
fn namespace_limit_of_zero_names_its_sysctl_and_runs_nothing() {
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let scratch = Scratch::new();
        let script = format!(
            "echo 0 > /proc/sys/user/max_{kind}_namespaces; $PDFX run --report report.json -- echo ran"
        );
        let ran = scratch
            .command("unshare")
            .args(["-Ur", "sh", "-c", &script])
            .env("PDFX", PDFX_EXEC)
            .ran()
            .with_report(&scratch);
        let ran = ran.fails(125, &format!("sysctl -w user.max_{kind}_namespaces="));
        assert_eq!(
            (&*ran.stdout, &ran.report["error"]["code"]),
            ("", &"namespaces_disabled".into())
        );
    }
}
