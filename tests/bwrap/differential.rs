//! Generated command lines, through the real bwrap and through ours.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::generate::{self, Line};
use crate::host::Host;
use crate::support::*;

const LINES_PER_TEST: u64 = 150;
const OBSERVE: &str = include_str!("observe.sh");

#[derive(PartialEq)]
struct Seen {
    status: i32,
    /// Empty if the command never ran.
    inside: Vec<String>,
    on_the_host: Vec<String>,
}

fn observe(host: &Host, line: &Line) -> (Seen, String) {
    let scratch = &host.scratch;
    scratch.write("host/one/file", "one");
    scratch.write("host/one/a/other", "other");
    scratch.folder("host/two/b/c");
    symlink("a", scratch.join("host/one/link")).unwrap();
    let namespaces = fs::read_dir("/proc/self/ns").unwrap();
    let namespaces = namespaces.map(|entry| fs::read_link(entry.unwrap().path()).unwrap());
    let namespaces: String = namespaces.map(|link| format!(" {} ", link.display())).collect();
    let Line { umask, flags, redirections, ending } = line;
    let ran = host
        .command(&format!(
            r#"umask {umask}; exec $BWRAP {flags} sh -c "$0" sh "$1" {redirections}"#
        ))
        .args([format!("{OBSERVE}{ending}"), namespaces])
        .envs([("KEPT", "kept"), ("LOST", "lost"), ("HOME", "/b")])
        .ran();
    let (seen, mounts) = ran.stdout.split_once("mounts:\n").unwrap_or((&ran.stdout, ""));
    let mut inside: Vec<_> = seen.lines().map(String::from).collect();
    inside.extend(mount_flags(mounts));
    let mut on_the_host = Vec::new();
    list_and_remove(&scratch.join("host"), "", &mut on_the_host);
    on_the_host.sort();
    if inside.is_empty() {
        assert!(ran.stderr.starts_with("bwrap: "), "{flags}: {ran:?}");
        // How far a failed set-up got is no promise.
        on_the_host.clear();
    }
    (Seen { status: ran.code, inside, on_the_host }, ran.stderr)
}

/// Each mount's place, flags, type and size.
fn mount_flags(table: &str) -> Vec<String> {
    let mut mounts = Vec::new();
    for line in table.lines() {
        let (mount, filesystem) = line.split_once(" - ").unwrap();
        let (mount, kind) =
            (Vec::from_iter(mount.split(' ')), filesystem.split(' ').next().unwrap());
        let size = filesystem.split(',').find(|option| option.starts_with("size="));
        // For root, ours makes more of `/proc` read-only.
        if !(is_root() && kind == "proc" && mount[3] != "/") {
            mounts.push(format!("mount {} {} {kind} {size:?}", mount[4], mount[5]));
        }
    }
    mounts.sort();
    mounts
}

fn list_and_remove(path: &Path, name: &str, list: &mut Vec<String>) {
    let found = path.symlink_metadata().unwrap();
    let length = found.is_file().then_some(found.len());
    list.push(format!("host {name} {:o} {length:?}", found.permissions().mode()));
    if !found.is_dir() {
        return fs::remove_file(path).unwrap();
    }
    chmod(path, 0o700);
    for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
        list_and_remove(&entry.path(), &format!("{name}/{}", entry.file_name().display()), list);
    }
    fs::remove_dir(path).unwrap();
}

fn only_in(one: &Seen, other: &Seen) -> Vec<String> {
    let lines = |seen: &Seen| -> BTreeSet<_> {
        seen.inside.iter().chain(&seen.on_the_host).cloned().collect()
    };
    lines(one).difference(&lines(other)).take(8).cloned().collect()
}

fn compare(first_seed: u64) {
    let (theirs, ours) = (Host::theirs(), Host::ours());
    for number in 3..10 {
        for host in [&theirs, &ours] {
            host.scratch.write(format!("data{number}"), "x".repeat(number * 10));
        }
    }
    let (mut started, mut differences) = (0, Vec::new());
    for seed in first_seed..first_seed + LINES_PER_TEST {
        let line = generate::line(seed);
        let ((wanted, their_error), (got, our_error)) =
            (observe(&theirs, &line), observe(&ours, &line));
        started += u64::from(wanted.inside.iter().any(|line| line.starts_with("mount /usr ro,")));
        if wanted != got {
            differences.push(format!(
                "seed {seed}: {}\ntheirs: {} {their_error:?} {:?}\nours: {} {our_error:?} {:?}\n",
                line.flags,
                wanted.status,
                only_in(&wanted, &got),
                got.status,
                only_in(&got, &wanted),
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    println!("{started} of {LINES_PER_TEST} started their command");
    assert!((LINES_PER_TEST / 2..LINES_PER_TEST).contains(&started), "{started} started");
}

#[test]
#[ignore = "needs bubblewrap 0.12.0"]
fn generated_command_lines_give_the_same_sandbox() {
    compare(0);
}

#[test]
#[ignore = "needs bubblewrap 0.12.0"]
fn more_generated_command_lines_give_the_same_sandbox() {
    compare(LINES_PER_TEST);
}
