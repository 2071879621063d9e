//! Jobs that look greedy and are not.

use crate::limits::usage;
use crate::support::*;
use crate::with;

#[test]
fn memory_that_was_freed_or_never_touched_is_not_counted() {
    let scratch = Scratch::new();
    for probe in ["freed 16 400", "untouched 3072 400", "idle-sockets 320 400"] {
        let ran = scratch.probe(&with("--memory 256M"), probe);
        assert!(usage(&ran, "peak_memory_bytes") <= f64::from(256 << 20), "{ran:?}");
        ran.ok();
    }
}

#[test]
fn parent_is_counted_once_while_it_starts_a_child() {
    let run = |memory| Scratch::new().probe(&with(memory), "spawning 40 600");
    run("--memory 64M").ok();
    run("--memory 32M").hits("memory");
}

#[test]
fn holes_in_a_file_are_not_counted_as_disk() {
    let scratch = Scratch::new();
    scratch.sh(&with("--disk 4M"), "truncate -s 900M sparse; echo end >> sparse; sleep 0.2").ok();
    scratch.sh(&with("--disk 4M"), "head -c 9M /dev/zero > full").hits("disk");
}

#[test]
fn given_files_that_are_mapped_just_before_the_end_are_not_counted_as_memory() {
    let (scratch, probe) = (Scratch::new(), probe());
    scratch.write("large", vec![1; 48 << 20]);
    let run = format!("$PDFX run {}", with("--memory 32M"));
    scratch.host_sh(&format!("{run} --ro large -- {probe} reads $PWD/large")).ok();
    scratch.host_sh(&format!("{run} -- {probe} reads - < large")).ok();
    scratch.host_sh(&format!("{run} -- {probe} hog 1 48 0")).fails(124, "memory limit");
}

#[test]
fn file_on_stdin_is_not_counted_wherever_its_copy_lies() {
    let scratch = Scratch::new();
    scratch.write("large", vec![1; 3 << 20]);
    // To a wrapped tool, the folder of the copy is a part of its workspace.
    let wrap = format!("$PDFX wrap {} -- sh -c", with("--disk 1M"));
    let ran = scratch.host_sh(&format!("{wrap} 'sleep 0.4; wc -c' < large"));
    assert_eq!(ran.ok(), format!("{}\n", 3 << 20));
    scratch.host_sh(&format!("{wrap} 'cat > copy' < large")).fails(124, "disk limit");
}

#[test]
fn room_that_was_reserved_and_freed_can_be_reserved_again() {
    let script = "for round in 1 2 3 4 5; do fallocate -l 10M a || exit; rm a; done";
    Scratch::new().sh(&with("--disk 16M"), script).ok();
}

#[test]
fn home_template_is_counted_once() {
    let scratch = Scratch::new();
    scratch.write("home/cache", vec![1; 30 << 20]);
    scratch.run(&with("--home-template home --memory 48M"), &["true"]).ok();
    scratch.sh(&with("--home-template home --memory 48M"), "cp $HOME/cache /tmp").hits("memory");
}

#[test]
fn signals_do_not_make_a_shared_mapping_fail() {
    Scratch::new().probe(&with(""), "interrupted 20000").ok();
}

#[test]
fn neighbours_kernel_memory_is_not_charged_to_a_job() {
    let scratch = Scratch::new();
    let neighbour = format!("$PDFX run -- {} mappings 25 0", probe());
    let innocent =
        format!("$PDFX run {} -- timeout 2 sh -c 'while :; do :; done'", with("--memory 32M"));
    // `timeout` exits with 124 too.
    let ran = scratch.host_sh(&format!("(sleep 0.2; {neighbour}) & {innocent} 2>&1; wait"));
    assert_eq!(ran.ok(), "");
}

#[test]
fn busy_crowd_is_not_stopped_for_a_neighbours_memory() {
    let (scratch, probe) = (Scratch::new(), probe());
    let neighbour = format!("for round in 1 2 3; do {probe} hog 2 200 0; done");
    let innocent = format!("$PDFX run {} -- {probe} burn 50 30", with("--memory 32M"));
    scratch.host_sh(&format!("({neighbour}) & {innocent}; status=$?; wait; exit $status")).ok();
}

#[test]
fn tool_sees_its_budget_as_the_machines_memory() {
    let scratch = Scratch::new();
    assert_ne!(scratch.host_probe("memory"), "300\n");
    assert_eq!(scratch.probe(&with("--memory 300M"), "memory").ok(), "300\n");
    assert_eq!(
        scratch.sh(&with("--memory 300M"), "grep MemTotal /proc/meminfo").ok(),
        "MemTotal: 307200 kB\n"
    );
}
