//! Makes each syscall fail in turn. Whatever else happens, no tool may start unconfined.

use std::fs;

use libc::{CLONE_NEWCGROUP, CLONE_NEWNET, CLONE_NEWUSER, CLONE_THREAD, CLONE_VFORK};
use syscalls::Sysno;

use crate::filter::{self, Call};
use crate::support::{Ran, Scratch, eventually, processes_with};

/// No job starts without these, which shows that the sweep reaches the set-up.
const ESSENTIAL: &[Sysno] = {
    use Sysno::*;
    &[
        clone,
        unshare,
        setresuid,
        setresgid,
        sethostname,
        fsopen,
        fsconfig,
        fsmount,
        open_tree,
        move_mount,
        mount_setattr,
        pivot_root,
        umount2,
        setsid,
        capset,
        prctl,
        seccomp,
        execve,
    ]
};

/// Without one of these, a folder cannot be removed either.
const REMOVING: &[Sysno] = &[Sysno::unlinkat, Sysno::getdents64];

/// Without these, the C library aborts or no process can end. They are no part of the set-up.
const BASIC: &[Sysno] = &[Sysno::futex, Sysno::exit_group];

/// Every call, and then each use of the calls that have several.
fn calls() -> Vec<Call> {
    let mut calls = Vec::from_iter(Sysno::iter().map(Call::any));
    calls.retain(|call| !BASIC.contains(&call.number));
    calls.extend((0..64).map(|option| Call::with_value(Sysno::prctl, 0, option)));
    calls.extend((0..16).map(|resource| Call::with_value(Sysno::prlimit64, 1, resource)));
    calls.extend((0..8).map(|command| Call::with_value(Sysno::fsconfig, 1, command)));
    calls.extend((0..8).map(|flags| Call::with_value(Sysno::close_range, 2, flags)));
    let with_flag = |call| move |flag| Call::with_flag(call, 0, flag);
    calls.extend([CLONE_NEWUSER, CLONE_VFORK, CLONE_THREAD].map(with_flag(Sysno::clone)));
    calls.extend([CLONE_NEWNET, CLONE_NEWCGROUP].map(with_flag(Sysno::unshare)));
    calls
}

fn prepared() -> Scratch {
    let scratch = Scratch::new();
    filter::compile(&scratch, "with_filter");
    filter::compile(&scratch, "witness");
    scratch
}

/// Runs the witness through `prefix`, from a caller with a descriptor left open.
fn witness(scratch: &Scratch, prefix: &str) -> Ran {
    let _ = fs::remove_file(scratch.join("report.json"));
    let arguments = filter::witness_arguments();
    let ran = scratch.host_sh(&format!("exec {prefix} \"$PWD/witness\" {arguments} 7<."));
    let report = fs::read(scratch.join("report.json")).unwrap_or_default();
    Ran { report: serde_json::from_slice(&report).unwrap_or_default(), ..ran }
}

fn sweep(options: &str, errno: i32) {
    let scratch = prepared();
    let marker = scratch.join("witness").display().to_string();
    let prefix = format!(
        "timeout -s KILL 30 ./with_filter filter \"$PDFX\" run --timeout 5s --report report.json {options} --"
    );
    let (mut faults, mut finished) = (Vec::new(), 0);
    for call in calls() {
        scratch.write("filter", filter::refusing(&[call], errno));
        let ran = witness(&scratch, &prefix);
        let has_started = ran.stdout.starts_with("started");
        let mut fault = |what: &str| faults.push(format!("{call:?} {what}: {}", ran.stderr));
        if !filter::breaches(&ran).is_empty() || (ran.code == 70 && !has_started) {
            fault(&format!("let the tool run with {:?}", ran.stdout));
        }
        if ran.code == 137 {
            fault("hung");
        }
        if ESSENTIAL.iter().any(|number| Call::any(*number) == call)
            && (has_started || ran.report["status"] != "error")
        {
            fault("was not reported");
        }
        eventually(&format!("no process outlives {call:?}"), || processes_with(&marker).is_empty());
        if !scratch.leftovers().is_empty() {
            if !REMOVING.contains(&call.number) {
                fault("left a folder");
            }
            scratch.host_sh("rm -r tmp/*").ok();
        }
        finished += usize::from(has_started);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(finished > 300, "the witness ran only {finished} times");
}

#[test]
fn the_witness_notices_missing_protections() {
    let scratch = prepared();
    let ran = witness(&scratch, "");
    for protection in ["descriptors", "pivot_root", "namespace", "session", "seccomp", "landlock"] {
        assert!(filter::breaches(&ran).contains(&protection), "{protection}: {ran:#?}");
    }
    let ran = witness(&scratch, "\"$PDFX\" run --report report.json --seccomp off --");
    assert_eq!((ran.code, filter::breaches(&ran)), (70, vec!["seccomp"]));
}

#[test]
fn no_refused_call_lets_a_tool_start_unconfined_or_leaves_anything() {
    sweep("", libc::EPERM);
}

#[test]
fn no_missing_call_lets_a_tool_start_unconfined_or_leaves_anything() {
    sweep("--in-memory", libc::ENOSYS);
}
