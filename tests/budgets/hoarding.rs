//! Tools that try to hold what their own counters do not show.

use std::process::Stdio;
use std::time::{Duration, Instant};

use libc::*;
use rustix::process::Signal;

use crate::limits::{assert_binds, usage};
use crate::support::{signal, *};
use crate::with;

#[test]
fn memory_counts_mappings_and_watches() {
    for probe in ["mappings 8", "watches 5"] {
        let ran = assert_binds("--memory", "32M", "1G", probe);
        assert!(usage(&ran, "peak_memory_bytes") >= f64::from(32 << 20), "{ran:?}");
    }
}

#[test]
fn watchdog_counts_byte_range_locks() {
    let ran = assert_binds("--memory", "32M", "1G", "locks 6");
    assert!(usage(&ran, "peak_memory_bytes") >= f64::from(32 << 20), "{ran:?}");
}

#[test]
fn memory_counts_connections_that_were_never_accepted() {
    assert_binds("--memory", "32M", "1G", "backlog 4");
}

/// These are judged by the host's totals, so they are one test, and none runs beside another.
#[test]
fn memory_counts_the_buffers_of_a_job_with_a_network() {
    assert_binds("--loopback --memory", "16M", "1G", "streams 60");
    for network in ["--loopback", "--network"] {
        assert_binds(&format!("{network} --memory"), "128M", "1G", "abandoned 100");
    }
    for probe in ["backlog 6", "decoyed 6"] {
        assert_binds("--network --memory", "32M", "2G", probe);
    }
    // At most 4 MiB each, which must not count twice.
    Scratch::new().probe(&with("--loopback --memory 230M"), "streams 48 700").ok();
}

#[test]
fn job_that_undoes_its_pauses_is_still_stopped() {
    assert_binds("--memory", "64M", "1G", "waking 32 8");
}

#[test]
fn disk_counts_files_that_lost_children_wrote() {
    for how in ["mapped", "sent"] {
        // These are judged by how full the filesystem is, so it must be one that no other test uses.
        let run = |disk, hold| {
            let command =
                format!("$PDFX run {} -- {} orphans {how} 10 {hold}", with(disk), probe());
            Scratch::new().host_sh_with_mounts(&format!("mount -t tmpfs none tmp; {command}"))
        };
        run("--disk 256M", 300).ok();
        run("--disk 32M", 20000).fails(124, "disk limit");
    }
}

#[test]
fn descriptors_in_transit_are_bounded_and_keep_no_other_job_from_starting() {
    let scratch = Scratch::new();
    scratch.probe(&with(""), "transit 100 300").ok();
    scratch.probe(&with(""), "transit 900 20000").hits("descriptors");
    // This neighbour's own limit is below what the other job has in transit.
    let mut other = scratch.pdfx("run", "");
    let mut other = other
        .args([probe(), "transit", "100", "20000"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(other.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    scratch.run("--open-files 16", &["true"]).ok();
    signal(other.id(), Signal::TERM);
    other.wait().unwrap();
}

#[test]
fn timers_are_bounded_for_the_job() {
    let scratch = Scratch::new();
    assert_eq!(scratch.host_probe("timers 600"), "600\n");
    assert_eq!(scratch.probe(&with(""), "timers 600").ok(), "512\n");
}

#[test]
fn inotify_instances_are_bounded_for_the_job() {
    let scratch = Scratch::new();
    assert_eq!(scratch.host_probe("notifiers 20"), "20\n");
    assert_eq!(scratch.probe(&with(""), "notifiers 20").ok(), "16\n");
}

#[test]
fn live_sessions_are_bounded_and_ended_ones_are_not_counted() {
    let scratch = Scratch::new();
    let most = 4 + std::thread::available_parallelism().unwrap().get();
    let sessions = |options| scratch.probe(&with(options), &format!("sessions {} 0", most + 10));
    assert_eq!(sessions("--allow-syscall setsid").ok(), format!("{}\n", most + 10));
    let ran = sessions("");
    assert_eq!(ran.report["denied"][0]["what"], "more calls of setsid");
    assert_eq!(ran.ok(), format!("{}\n", most - 1));
    scratch
        .sh(&with(""), &format!("for i in $(seq {}); do setsid true || exit; done", 3 * most))
        .ok();
}

#[test]
#[ignore = "takes every core for seconds, so run it alone"]
fn soak_crowd_of_sessions_misses_no_deadline_and_starves_no_neighbour() {
    let scratch = Scratch::new();
    let mut crowd = scratch.pdfx("run", &with("--timeout 2s --report report.json"));
    let mut crowd =
        crowd.args([probe(), "sessions", "900", "6000"]).stdout(Stdio::piped()).spawn().unwrap();
    let started = Instant::now();
    std::io::Read::read_exact(crowd.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    Scratch::new().run("--timeout 1s", &["true"]).ok();
    assert_eq!(crowd.wait().unwrap().code(), Some(124));
    assert!(started.elapsed() < Duration::from_secs(3), "{:?}", started.elapsed());
}

#[test]
fn fallocate_takes_no_more_than_the_disk_budget() {
    let scratch = Scratch::new();
    assert_eq!(scratch.probe(&with("--disk 100M"), "allocate 8 8").ok(), "8\n");
    assert_eq!(scratch.probe(&with("--disk 20M"), "allocate 8 8").ok(), "2\n");
}

#[test]
fn ignoring_the_file_size_signal_does_not_hide_the_limit() {
    let scratch = Scratch::new();
    scratch.probe(&with("--file-size 4M"), "oversized 3").ok();
    scratch.probe(&with("--file-size 1M"), "oversized 3").hits("file_size");
}

#[test]
fn blocking_the_file_size_signal_does_not_hide_the_limit() {
    assert_binds("--file-size", "1M", "4M", "oversized-blocked 3");
}

#[test]
fn large_input_does_not_hide_a_file_that_was_cut_short() {
    for size in [3 << 20, (1 << 20) + 1] {
        let scratch = Scratch::new();
        scratch.write("large", vec![1; size]);
        let options = with("--file-size 1M -i large");
        scratch.sh(&options, "mv large renamed").ok();
        scratch.sh(&options, "rm large; truncate -s 1048577 out").hits("file_size");
    }
}

#[test]
fn workspace_on_a_tmpfs_counts_as_memory() {
    let run = |mount: &str, hold| {
        let command = format!("$PDFX run {} -- {} files 6 8 {hold}", with("--memory 24M"), probe());
        Scratch::new().host_sh_with_mounts(&format!("{mount} {command}"))
    };
    run("", 100).ok();
    for hold in [0, 20000] {
        run("mount -t tmpfs none tmp;", hold).fails(124, "memory limit");
    }
}

#[test]
fn workspaces_are_kept_off_a_tmpfs_unless_tmpdir_says_so() {
    let scratch = Scratch::under("/var/tmp");
    let kind = |tmpdir: &str| {
        // The program may lie under either folder.
        let mounts = "exec 3<$PDFX; mount --bind tmp /var/tmp; mount -t tmpfs none /tmp; cd /";
        scratch
            .host_sh_with_mounts(&format!("{mounts}; {tmpdir} /dev/fd/3 run stat -fc %T /work"))
            .ok()
    };
    assert_eq!(kind("TMPDIR=/tmp"), "tmpfs\n");
    assert_eq!(kind("env -u TMPDIR"), scratch.host_sh("stat -fc %T .").ok());
}

#[test]
fn filesystem_that_ran_full_is_a_retryable_error_even_when_the_tool_exits_0() {
    let run = |mib| {
        let scratch = Scratch::new();
        let command = format!(
            "$PDFX run {} --report report.json -o f0 -- {} files 1 {mib} 0",
            with(""),
            probe()
        );
        let ran =
            scratch.host_sh_with_mounts(&format!("mount -t tmpfs -o size=4M none tmp; {command}"));
        (ran.with_report(&scratch), scratch.join("f0").exists())
    };
    let (fits, is_delivered) = run(2);
    assert!(fits.code == 0 && is_delivered);
    let (full, is_delivered) = run(8);
    assert!(!is_delivered && full.fails(125, "ran full").report["error"]["retryable"] == true);
}

#[test]
fn stopped_supervisor_takes_its_job_along_at_the_deadline_or_with_its_caller() {
    for caller_dies in [false, true] {
        let (scratch, seconds) = (Scratch::new(), unique_seconds());
        let timeout = if caller_dies { "--timeout 80s" } else { "--timeout 3s" };
        let mut caller = scratch
            .pdfx("run", &with(timeout))
            .args(["sleep", &seconds])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let tool = || {
            processes_with(&seconds).into_iter().find(|id| {
                std::fs::read(format!("/proc/{id}/comm")).is_ok_and(|name| name == b"sleep\n")
            })
        };
        eventually("the tool runs", || tool().is_some());
        signal(children_of(caller.id())[0], Signal::STOP);
        if caller_dies {
            caller.kill().unwrap();
        }
        assert_eq!(caller.wait().unwrap().code(), (!caller_dies).then_some(124));
        eventually("the tool is gone", || tool().is_none());
    }
}

#[test]
fn zero_copy_calls_and_rarely_needed_features_are_refused() {
    let scratch = Scratch::new();
    let huge = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_FIXED;
    for (call, errno) in [
        (format!("{SYS_splice} -1 0 -1 0 1"), "EINVAL"),
        (format!("{SYS_tee} -1 -1 1"), "EINVAL"),
        (format!("{SYS_sendfile} -1 -1 0 1"), "EINVAL"),
        (format!("{SYS_landlock_add_rule} -1 1"), "ENOSYS"),
        (format!("{SYS_sendto} -1 0 0 {MSG_OOB}"), "EOPNOTSUPP"),
        (format!("{SYS_sendmsg} -1 0 {MSG_ZEROCOPY}"), "EOPNOTSUPP"),
        (format!("{SYS_setsockopt} -1 {SOL_SOCKET} {SO_ATTACH_FILTER}"), "ENOPROTOOPT"),
        (format!("{SYS_futex} zeros {FUTEX_UNLOCK_PI}"), "ENOSYS"),
        (format!("{SYS_madvise} 0 0 {MADV_MERGEABLE}"), "EINVAL"),
        (format!("{SYS_prctl} {PR_SET_MEMORY_MERGE} 1"), "EINVAL"),
        (format!("{SYS_prctl} {PR_GET_TID_ADDRESS} 1"), "EINVAL"),
        (format!("{SYS_mmap} 1 4096 3 {huge} -1"), "ENOMEM"),
    ] {
        let answer = |options| scratch.probe(options, &format!("call {call}")).ok();
        // A kernel that was built without the feature gives the same answer.
        let is_optional = call.starts_with(&format!("{SYS_madvise} "))
            || call.starts_with(&format!("{SYS_prctl} {PR_SET_MEMORY_MERGE} "))
            || call.starts_with(&format!("{SYS_mmap} "));
        assert!(answer("--seccomp off").trim() != errno || is_optional, "control for {call}");
        assert_eq!(answer("").trim(), errno, "{call}");
    }
    let socket = |kind| {
        scratch.probe(&with("--network"), &format!("call {SYS_socket} {AF_INET} {kind}")).ok()
    };
    assert_eq!([socket(SOCK_STREAM), socket(SOCK_SEQPACKET)], ["ok\n", "EAFNOSUPPORT\n"]);
    let stream = |protocol| {
        let call = format!("call {SYS_socket} {AF_INET} {SOCK_STREAM} {protocol}");
        scratch.probe(&with("--network"), &call).ok()
    };
    assert_eq!([stream(IPPROTO_TCP), stream(IPPROTO_SCTP)], ["ok\n", "EAFNOSUPPORT\n"]);
}

#[test]
fn pinned_job_cannot_take_more_cores() {
    let scratch = Scratch::new();
    let cores = |start: &str| scratch.host_sh(&format!("taskset 1 {start} {} widen", probe())).ok();
    assert_eq!(cores("$PDFX run --seccomp off --"), cores(""));
    assert_eq!(cores("$PDFX run --"), "1\n");
}

#[test]
fn supervisor_confines_itself() {
    let (scratch, seconds) = (Scratch::new(), unique_seconds());
    let mut caller = scratch
        .pdfx("run", &with(""))
        .args(["sleep", &seconds])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let filters = |id: u32| {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse::<u32>().ok())
    };
    let user = |id: u32| std::fs::read_link(format!("/proc/{id}/ns/user")).unwrap();
    eventually("the supervisor has a filter of its own", || {
        children_of(caller.id())
            .pop()
            .is_some_and(|supervisor| filters(supervisor) > filters(caller.id()))
    });
    assert_ne!(user(children_of(caller.id())[0]), user(caller.id()));
    signal(caller.id(), Signal::TERM);
    caller.wait().unwrap();
}

#[test]
fn crowd_that_fills_memory_at_one_moment_is_stopped() {
    assert_binds("--memory", "64M", "1G", "crowd 200 1");
}

#[test]
fn many_processes_lose_priority_only_near_a_budget() {
    let nicer_by = |disk: &str, probe_words: &str| {
        let options = with(&format!("--memory 64G --disk {disk}"));
        // On one core, so that the same number is many on any host.
        let run = format!("taskset 1 $PDFX run {options} -- {} {probe_words}", probe());
        Scratch::new().host_sh(&run).ok().trim().parse::<i32>().unwrap()
    };
    // A neighbour's writes can bring the first step while only some of the children are there.
    assert!(matches!(nicer_by("64M", "nearing 9 48 50"), 4 | 8));
    assert_eq!(nicer_by("64M", "nearing 2 48 2"), 0);
    assert_eq!(nicer_by("64G", "nearing 9 48 2"), 0);
}

#[test]
fn crowd_that_undoes_its_pauses_is_stopped() {
    assert_binds("--memory", "64M", "1G", "swarm 64 4");
}

#[test]
fn disk_counts_writes_that_cannot_be_paused() {
    assert_binds("--disk", "16M", "256M", "writers 48 2");
}

#[test]
fn child_that_the_file_size_limit_killed_is_seen_though_its_file_is_gone() {
    let scratch = Scratch::new();
    scratch.probe(&with("--file-size 4M"), "oversized-child 3 300").ok();
    let release = rustix::system::uname().release().to_str().unwrap().to_owned();
    let version = Vec::from_iter(release.split('.').map_while(|part| part.parse::<u32>().ok()));
    // Older kernels tell only the parent how a process ended.
    let options = with("--file-size 1M");
    let child = "exec 3> gone; rm gone; head -c 3M /dev/zero >&3; exec 3>&-";
    for ran in [
        scratch.probe(&options, "oversized-child 3 1500"),
        scratch.probe(&options, "oversized-child 3 2"),
        scratch.sh(&options, &format!("kill -s XFSZ 9999; {child}; exit 0")),
    ] {
        if version >= vec![6, 15] {
            ran.hits("file_size");
        } else {
            ran.ok();
        }
    }
}
