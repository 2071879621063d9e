//! Each probe holds its excess for up to 20 s, and the control gives it room and no time.

use crate::support::*;
use crate::{cgroup, with};

/// `probe` goes over `option` at `tight`, and passes at `roomy`. It takes how long to hold on last.
#[track_caller]
pub fn assert_binds(option: &str, tight: &str, roomy: &str, probe: &str) -> Ran {
    let scratch = Scratch::new();
    scratch.probe(&with(&format!("{option} {roomy}")), &format!("{probe} 150")).ok();
    let name = option.rsplit("--").next().unwrap();
    let ran = scratch.probe(&with(&format!("{option} {tight}")), &format!("{probe} 20000"));
    assert_eq!(scratch.leftovers().len(), 0);
    ran.hits(&name.replace('-', "_"))
        .fails(124, &format!("limit of {tight} (raise it with --{name})"))
}

pub fn usage(ran: &Ran, key: &str) -> f64 {
    ran.report["usage"][key].as_f64().unwrap()
}

#[test]
fn report_names_the_back_end_and_require_refuses_the_watchdog() {
    let scratch = Scratch::new();
    let back_end = scratch.run(&with(""), &["true"]).report["protections"]["budgets"].clone();
    assert!(back_end == "cgroup" || (cgroup().is_none() && back_end == "watchdog"));
    let required = scratch.run(&with("--budgets require"), &["true"]);
    assert_eq!(required.code, if back_end == "cgroup" { 0 } else { 125 });
    scratch.run("--cgroup tmp", &["true"]).fails(125, "not in a cgroup v2 filesystem");
}

#[test]
fn cpu_time_counts_all_processes_together() {
    let scratch = Scratch::new();
    scratch.probe(&with("--cpu-time 10s"), "burn 6 100").ok();
    let ran = scratch.probe(&with("--cpu-time 1s"), "burn 6 900").hits("cpu_time");
    assert!((1000.0..4000.0).contains(&usage(&ran, "cpu_ms")), "{ran:?}");
}

#[test]
fn cpu_time_counts_children_that_nobody_waits_for() {
    let scratch = Scratch::new();
    scratch.probe(&with("--cpu-time 10s"), "unwaited 3 50").ok();
    for children in ["100 100", "3000 5"] {
        scratch.probe(&with("--cpu-time 500ms"), &format!("unwaited {children}")).hits("cpu_time");
    }
}

#[test]
fn memory_counts_all_processes_together() {
    assert_binds("--memory", "64M", "256M", "hog 6 24");
}

#[test]
fn memory_counts_shared_pages_once_and_address_space_not_at_all() {
    let scratch = Scratch::new();
    let ran = scratch.probe(&with("--memory 100M"), "forks 8 48 400");
    assert!((48e6..90e6).contains(&usage(&ran, "peak_memory_bytes")), "{ran:?}");
    ran.ok();
    assert_eq!(scratch.probe(&with("--memory 32M"), "reserve 65536").ok(), "ok\n");
}

#[test]
fn memory_counts_shared_mappings_that_are_mostly_unmapped() {
    assert_binds("--memory", "64M", "256M", "shared 16 8");
}

#[test]
fn memory_counts_a_process_whose_main_thread_has_exited() {
    assert_binds("--memory", "32M", "256M", "headless 64");
}

#[test]
fn memory_counts_memfds_where_they_are_allowed() {
    assert_binds("--allow-syscall memfd_create --memory", "32M", "256M", "memfd 64");
}

#[test]
fn memory_counts_pipe_and_socket_buffers() {
    assert_binds("--memory", "8M", "256M", "pipes 400");
    assert_binds("--memory", "32M", "256M", "sockets 200");
}

#[test]
fn full_tmp_is_a_limit_even_when_the_tool_exits_0() {
    let scratch = Scratch::new();
    let fill = |mib| {
        format!("head -c {mib}M /dev/zero > /tmp/a; head -c {mib}M /dev/zero > /dev/shm/a; exit 0")
    };
    scratch.sh(&with("--memory 16M"), &fill(2)).ok();
    scratch.sh(&with("--memory 16M"), &fill(10)).hits("memory");
    scratch.sh(&with("--memory 2M"), "head -c 9M /dev/zero > /tmp/a; exit 0").hits("memory");
    // A spike may pass unseen, but never with half an output.
    let options = with("--memory 8M -o out");
    for _ in 0..5 {
        let ran = scratch.sh(&options, "head -c 12M /dev/zero > /tmp/a; mv /tmp/a out");
        assert!(ran.code == 124 || scratch.read("out").len() == 12 << 20, "{ran:?}");
    }
}

#[test]
fn memory_spike_is_a_limit_even_when_the_tool_exits_0() {
    Scratch::new().probe(&with("--memory 16M"), "hog 0 28 0").hits("memory");
}

#[test]
fn processes_and_threads_are_counted_for_the_job_alone() {
    assert_binds("--processes", "10", "41", "forks 40 0");
    assert_binds("--processes", "10", "41", "threads 40");
    let scratch = Scratch::new();
    // The caller's user has more processes than this on the host.
    scratch.run(&with("--processes 1"), &["true"]).ok();
    scratch
        .sh(&with("--processes 4"), "for i in 1 2 3 4 5 6; do sleep 9 & done; exit 0")
        .hits("processes");
}

#[test]
fn disk_counts_all_files_together() {
    assert_binds("--disk", "8M", "20M", "files 20 1");
    Scratch::new().probe(&with("--disk 1M"), "files 2 1 0").hits("disk");
}

#[test]
fn disk_counts_files_that_have_no_name() {
    assert_binds("--disk", "8M", "64M", "unlinked open 8 4");
}

#[test]
fn disk_counts_files_that_have_neither_name_nor_descriptor() {
    // These are judged by how full the filesystem is, so it must be one that no other test uses.
    for how in ["mapped", "sent"] {
        let run = |disk, files, hold| {
            let command =
                format!("$PDFX run {} -- {} unlinked {how} {files} {hold}", with(disk), probe());
            Scratch::new().host_sh_with_mounts(&format!("mount -t tmpfs none tmp; {command}"))
        };
        run("--disk 64M", "8 4", 300).ok();
        run("--disk 8M", "8 4", 20000).fails(124, "disk limit");
        // These are written before the watchdog's first look.
        run("--disk 1M", "2 1", 20000).fails(124, "disk limit");
    }
}

#[test]
fn disk_counts_files_in_closed_folders() {
    let script = "mkdir d; exec 3> d/a; chmod 0 d .; head -c 9M /dev/zero >&3; exec sleep $0";
    let scratch = Scratch::new();
    scratch.run(&with("--disk 16M"), &["sh", "-c", script, "0.2"]).ok();
    let ran = scratch.run(&with("--disk 4M"), &["sh", "-c", script, "50"]).hits("disk");
    assert!(usage(&ran, "wall_ms") < 45e3, "it was seen only at the end");
}

#[test]
fn tool_that_hides_its_descriptors_is_still_stopped() {
    let ran = Scratch::new().probe(&with("--seccomp off --disk 8M"), "unlinked open 8 4 20000");
    assert!(
        ran.report["limit"] == "disk" || ran.report["error"]["code"] == "unmeasurable",
        "{ran:?}"
    );
}

#[test]
fn files_counts_empty_files() {
    assert_binds("--files", "100", "300", "files 300 0");
}

#[test]
fn file_size_is_a_limit_even_when_the_tool_exits_0() {
    let scratch = Scratch::new();
    scratch.sh(&with("--file-size 1M"), "head -c 1M /dev/zero > exact").ok();
    for file in ["big", "/tmp/big"] {
        scratch
            .sh(&with("--file-size 1M"), &format!("head -c 3M /dev/zero > {file}; exit 0"))
            .hits("file_size");
    }
}

#[test]
fn inputs_are_not_charged_to_the_job() {
    let scratch = Scratch::new();
    scratch.write("in/large", vec![1; 3 << 20]);
    scratch.write("in/other", "x");
    for place in ["", "--in-memory"] {
        let options = with(&format!("{place} -i in --disk 1M --file-size 1M --files 1"));
        scratch.sh(&options, "head -c 1M in/large > out; sleep 0.1").ok();
        scratch.sh(&options, "head -c 1M in/large > out; touch more").hits("files");
    }
}

#[test]
fn disk_is_budgeted_across_a_jobs_commands() {
    let scratch = Scratch::new();
    for in_memory in [false, true] {
        let mut job =
            scratch.builder().disk(3 << 20).in_memory(in_memory).build().unwrap().job().unwrap();
        let write = |job: &pdfx_sandbox::Job, name| {
            job.command("sh").args(["-c", "head -c 2M /dev/zero > $0", name]).run().unwrap().status
        };
        assert_eq!(write(&job, "a"), pdfx_sandbox::Status::Exited(0));
        job.add_input("large", vec![0; 8 << 20]).unwrap();
        assert_eq!(write(&job, "a"), pdfx_sandbox::Status::Exited(0));
        assert_eq!(write(&job, "b"), pdfx_sandbox::Status::Limit(pdfx_sandbox::Limit::Disk));
    }
}

#[test]
fn in_memory_workspace_has_a_hard_quota_and_touches_no_disk() {
    let scratch = Scratch::new();
    scratch.write("in", "document");
    let ran =
        scratch.sh(&with("--in-memory --disk 4M -i in -o out"), "stat -f -c '%T %b' .; cp in out");
    assert_eq!(
        (ran.ok(), scratch.read("out")),
        (format!("tmpfs {}\n", (5 << 20) / 4096 + 1), "document".into())
    );
    scratch.probe(&with("--in-memory --disk 4M"), "files 50 1 0").hits("disk");
    scratch.probe(&with("--in-memory --memory 16M"), "files 32 1 0").hits("memory");

    let mut job = scratch.builder().in_memory(true).build().unwrap().job().unwrap();
    job.add_input("upload", "document").unwrap();
    assert_eq!(scratch.host_sh("find tmp -type f").ok(), "");
}

#[test]
fn limits_above_the_inherited_ones_are_lowered_and_unlimited_is_unlimited() {
    let scratch = Scratch::new();
    let script = "prlimit --nofile=200 --cpu=50 $PDFX run --open-files 5000 --cpu-time unlimited -- sh -c 'ulimit -n; ulimit -t'";
    assert_eq!(scratch.host_sh(script).ok(), "200\n50\n");
    let all = [
        "timeout",
        "cpu-time",
        "memory",
        "processes",
        "open-files",
        "file-size",
        "disk",
        "files",
        "max-stdout",
        "max-stderr",
    ];
    let unlimited = all.map(|name| format!("--{name} unlimited")).join(" ");
    for place in ["", "--in-memory"] {
        let ran = scratch.sh(
            &with(&format!("{unlimited} {place}")),
            "echo x > a; echo x > /tmp/a; sleep 0.05; ulimit -t; ulimit -v",
        );
        assert_eq!(ran.ok(), "unlimited\nunlimited\n");
    }
}

#[test]
fn kernel_backstops_lie_just_above_the_budgets() {
    let options = with("--cpu-time 7s --file-size 1M --processes 50 --open-files 77");
    let script = "prlimit --noheadings --raw -o HARD --cpu --fsize --nproc --nofile";
    assert_eq!(Scratch::new().sh(&options, script).ok(), "9\n1048577\n66\n77\n");
}

#[test]
fn usage_is_the_jobs_own() {
    let callers_heap = std::hint::black_box(vec![1u8; 96 << 20]);
    let scratch = Scratch::new();
    let job = cgroup()
        .into_iter()
        .fold(scratch.builder(), |builder, folder| builder.cgroup(folder))
        .build()
        .unwrap()
        .job()
        .unwrap();
    let usage =
        |arguments: &str| job.command(probe()).args(arguments.split(' ')).run().unwrap().usage;
    assert!((1..32 << 20).contains(&usage("hog 0 1 0").peak_memory));
    assert!((48 << 20..64 << 20).contains(&usage("hog 0 48 0").peak_memory));
    assert!(usage("burn 2 200").cpu.as_millis() >= 390);
    let idle = usage("hog 0 1 1500");
    assert!(idle.wall.as_millis() >= 1500 && idle.cpu.as_millis() < 750, "{idle:?}");
    drop(callers_heap);
}

#[test]
fn oom_killer_takes_the_job_first() {
    assert_eq!(
        Scratch::new()
            .sh(&with(""), "echo 0 > /proc/self/oom_score_adj; cat /proc/self/oom_score_adj")
            .ok(),
        "1000\n"
    );
}
