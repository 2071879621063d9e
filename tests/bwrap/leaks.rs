//! What no caller relies on, and ours closes. Each test has a control, in which the probe succeeds.

use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::host::Host;
use crate::support::*;

#[test]
fn cleared_environment_cannot_be_read_from_init() {
    let host = Host::ours();
    let search = "sh -c 'cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -aq canar[y] && echo found; true'";
    let first_process = "SECRET=canary unshare -Urpf --mount-proc sh -c '\"$@\"; true' sh env -i";
    host.prints(&[
        (&format!("{first_process} {search}"), "found"),
        (&format!("SECRET=canary $JAIL --proc /proc {search}"), "found"),
        (&format!("SECRET=canary $JAIL --setenv A canary --clearenv --proc /proc {search}"), ""),
        (
            &format!("SECRET=canary $JAIL --uid 0 --gid 0 --unsetenv SECRET --proc /proc {search}"),
            "",
        ),
    ]);
    let seize = format!("/probe call {} {}", libc::SYS_ptrace, libc::PTRACE_SEIZE);
    let jail = format!("$JAIL --uid 0 --ro-bind {} /probe", probe());
    host.prints(&[
        (&format!("{jail} --dev /dev sh -c 'sleep 5 & exec {seize} $!'"), "ok"),
        (&format!("{jail} {seize} 1"), "EPERM"),
    ]);
}

#[test]
fn link_left_in_a_bound_folder_does_not_lead_set_up_onto_the_host() {
    let host = Host::ours();
    let (outside, work) = (host.scratch.folder("outside"), host.scratch.folder("work"));
    host.scratch.write("outside/file", "kept");
    let targets = [
        outside.clone(),
        "../outside".into(),
        format!("../../../../../../..{}", outside.display()).into(),
        format!("/oldroot{}", outside.display()).into(),
        format!("/proc/self/root{}", outside.display()).into(),
        "/proc/self/cwd/outside".into(),
        "/proc/self/fd/4".into(),
    ];
    let state = || host.sh("find outside -printf '%p %m %s\n'").ok();
    let before = state();
    for (number, target) in targets.iter().enumerate() {
        symlink(target, work.join(format!("folder{number}"))).unwrap();
        symlink(target.join("file"), work.join(format!("file{number}"))).unwrap();
        for option in [
            "--dir",
            "--tmpfs",
            "--ro-bind /usr",
            "--file 3",
            "--ro-bind-data 3",
            "--symlink x",
            "--chmod 0777",
        ] {
            for path in [
                format!("folder{number}/made"),
                format!("folder{number}/file"),
                format!("file{number}"),
            ] {
                let flags = format!("--proc /proc --bind work /work {option} /work/{path}");
                host.sh(&format!("$JAIL {flags} true 3</dev/null 4<outside")).fails(1, "bwrap: ");
            }
        }
    }
    assert_eq!(state(), before);
    // The controls: these links do lead there, and one that stays in the sandbox is followed.
    host.sh("mkdir work/folder0/a work/folder1/b work/folder6/c 4<outside").ok();
    host.sh("$JAIL --bind outside /outside --bind work /work --dir /work/folder1/d true").ok();
    host.prints(&[("ls outside", "a b c d file")]);
}

fn is_running(seconds: &str) -> bool {
    let is_sleep =
        |id| std::fs::read(format!("/proc/{id}/comm")).is_ok_and(|name| name == b"sleep\n");
    processes_with(seconds).into_iter().any(is_sleep)
}

/// Kills what `start` starts, at moments spread over its start-up.
fn kill_during_start_up(seconds: &str, start: impl Fn() -> Child) {
    const KILLS: u32 = 200;
    // Left alone, the command runs. That also shows how long start-up takes here.
    let (began, mut victim) = (Instant::now(), start());
    eventually("the command runs", || is_running(seconds));
    let start_up = began.elapsed().min(Duration::from_millis(20));
    for step in 0..=KILLS {
        victim.kill().unwrap();
        victim.wait().unwrap();
        if step < KILLS {
            victim = start();
            std::thread::sleep(start_up * step / KILLS);
        }
    }
    eventually("every process ends", || processes_with(seconds).is_empty());
}

#[test]
fn killing_bwrap_during_start_up_leaves_no_process() {
    let (host, seconds) = (Host::ours(), unique_seconds());
    let script = format!("exec $JAIL --unshare-all sleep {seconds}");
    kill_during_start_up(&seconds, || host.command(&script).spawn().unwrap());
}

#[test]
fn killing_the_caller_during_start_up_leaves_no_process_with_die_with_parent() {
    let (host, seconds) = (Host::ours(), unique_seconds());
    let start = |flag: &str| {
        // As a service does, the caller has a session of its own.
        let script = format!("exec setsid sh -c '$JAIL {flag} sleep {seconds}; true'");
        host.command(&script).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut control = start("");
    eventually("the command runs", || is_running(&seconds));
    let bwrap = children_of(control.id())[0];
    control.kill().unwrap();
    control.wait().unwrap();
    std::thread::sleep(Duration::from_millis(100));
    assert!(is_running(&seconds));
    signal(bwrap, rustix::process::Signal::KILL);
    eventually("the control ends", || processes_with(&seconds).is_empty());

    kill_during_start_up(&seconds, || start("--die-with-parent"));
}

#[test]
fn nothing_runs_or_grows_after_bwrap_returns() {
    let (host, marker) = (Host::ours(), unique_seconds());
    let script = format!(
        ": > out; for w in 1 2 3; do (i=0; while [ ! -e stop ] && [ $((i += 1)) -lt 500000 ]; do echo {marker}; done >> out) & done; until test -s out; do :; done"
    );
    let run = |prefix: &str| {
        let mut command = host.command(&format!("exec {prefix} sh -c \"$0\""));
        assert!(command.arg(&script).status().unwrap().success());
    };
    let length = || host.scratch.join("out").metadata().unwrap().len();
    for _ in 0..20 {
        run("$JAIL --dev /dev --bind . /w --chdir /w");
        let at_return = length();
        assert_eq!(processes_with(&marker), [0; 0]);
        assert!(at_return > 0 && length() == at_return);
    }
    run("");
    let at_return = length();
    eventually("the control's file grows", || length() > at_return);
    host.scratch.write("stop", "");
    eventually("the control ends", || processes_with(&marker).is_empty());
}
