//! The seccomp filter, as the real kernel applies it.

use libc::*;
use pdfx_sandbox::testing::syscalls::Sockets;
use pdfx_sandbox::testing::{Handler, filter};

use crate::support::*;

/// The call must reach the kernel without the filter, and must fail with `errno` under it.
#[track_caller]
fn assert_refused(call: String, errno: &str) {
    let (scratch, call) = (Scratch::new(), format!("call {call}"));
    assert_ne!(
        scratch.probe("--seccomp off --landlock off", &call).ok().trim(),
        errno,
        "control for {call}"
    );
    assert_eq!(scratch.probe("--landlock off", &call).ok().trim(), errno, "{call}");
}

#[test]
fn terminal_injection_is_refused() {
    for request in [TIOCSTI, TIOCLINUX] {
        for junk in [0u64, 0xdead << 32] {
            assert_refused(
                format!("{SYS_ioctl} -1 {} 0", junk | u64::from(request as u32)),
                "ENOTTY",
            );
        }
    }
}

#[test]
fn tool_has_a_session_of_its_own_and_no_terminal() {
    let script =
        "read -r pid _ _ _ _ session tty _ < /proc/self/stat; echo $((pid == session)) $tty";
    let scratch = Scratch::new();
    assert!(scratch.host_sh(script).ok().starts_with('0'));
    assert_eq!(scratch.sh(crate::BARE, script).ok(), "1 0\n");
}

#[test]
fn keyrings_vsock_and_io_uring_are_refused() {
    assert_refused(format!("{SYS_add_key} 1 1 1 1 1"), "EPERM");
    assert_refused(format!("{SYS_keyctl} -1"), "EPERM");
    assert_refused(format!("{SYS_request_key} 1 1 1 1"), "EPERM");
    assert_refused(format!("{SYS_io_uring_setup} 0 1"), "ENOSYS");
    // A bad type fails before any family is looked up, so no socket is made.
    for family in [AF_VSOCK, AF_NETLINK, AF_PACKET, AF_ALG] {
        assert_refused(format!("{SYS_socket} {family} -1"), "EAFNOSUPPORT");
    }
}

#[test]
fn nested_namespaces_are_refused() {
    assert_refused(format!("{SYS_unshare} {CLONE_NEWUSER}"), "EPERM");
    assert_refused(format!("{SYS_clone} {}", CLONE_NEWUSER | SIGCHLD), "EPERM");
    assert_refused(format!("{SYS_clone3} 1 88"), "ENOSYS");
    assert_refused(format!("{SYS_setns} -1"), "EPERM");
    assert_refused(format!("{SYS_open_tree} -1 1"), "EPERM");
    assert_refused(format!("{SYS_mount} 1 1 1"), "EPERM");
}

#[test]
fn setuid_and_setgid_modes_are_refused() {
    for mode in ["04755", "02755"] {
        assert_refused(format!("{SYS_fchmod} -1 {mode}"), "EPERM");
        assert_refused(format!("{SYS_fchmodat} -1 1 {mode}"), "EPERM");
        assert_refused(format!("452 -1 1 {mode}"), "EPERM");
        assert_refused(format!("{SYS_openat} -100 =new {O_CREAT} {mode}"), "EPERM");
        assert_refused(format!("{SYS_openat} -100 =. {} {mode}", O_TMPFILE | O_RDWR), "EPERM");
        assert_refused(format!("{SYS_mknodat} -100 =new {mode}"), "EPERM");
    }
    assert_eq!(
        Scratch::new().probe("", &format!("call {SYS_openat} -100 =new {O_CREAT} 0755")).ok(),
        "ok\n"
    );
}

#[test]
fn calls_that_name_init_are_refused() {
    assert_refused(format!("{SYS_prlimit64} 1 {RLIMIT_NOFILE} 0 zeros"), "EPERM");
    assert_refused(format!("{SYS_sched_setaffinity} 1 8 1"), "EPERM");
    assert_refused(format!("{SYS_sched_setscheduler} 1 -1 0"), "EPERM");
    assert_refused(format!("{SYS_setpriority} 7 0 19"), "EPERM");
    // Init's one capability shields it from this even with the filter off.
    let renice = format!("call {SYS_setpriority} {PRIO_PROCESS} 1 19");
    assert_eq!(Scratch::new().probe(crate::BARE, &renice).ok(), "EPERM\n");
}

#[test]
fn core_limit_stays_at_one() {
    let scratch = Scratch::new();
    let inherited =
        rustix::process::getrlimit(rustix::process::Resource::Core).maximum.unwrap_or(1).min(1);
    assert_eq!(scratch.probe("--seccomp off", "core").ok(), "0\n");
    assert_eq!(scratch.probe("", "core").ok(), format!("{inherited}\n"));
    assert_eq!(
        scratch.sh("", "echo 7 > /proc/self/coredump_filter; cat /proc/self/coredump_filter").ok(),
        "00000000\n"
    );
}

#[test]
fn ways_round_the_watchdog_are_refused() {
    assert_refused(format!("{SYS_memfd_create} =x"), "ENOSYS");
    assert_refused(format!("{SYS_shmget} 0 0 0"), "ENOSYS");
    assert_refused(format!("{SYS_fallocate} -1 {FALLOC_FL_KEEP_SIZE} 0 1"), "EOPNOTSUPP");
    assert_refused(format!("{SYS_fcntl} -1 {F_SETPIPE_SZ} 1048576"), "EPERM");
    assert_refused(format!("{SYS_clone} {CLONE_THREAD}"), "EPERM");
}

#[test]
fn syscall_can_be_allowed_by_name() {
    let scratch = Scratch::new();
    assert_eq!(
        scratch.probe("--allow-syscall memfd_create", &format!("call {SYS_memfd_create} =x")).ok(),
        "ok\n"
    );
    scratch
        .run("--allow-syscall memfd_creat", &["true"])
        .fails(125, "the nearest name is memfd_create");
}

#[test]
fn installed_filter_answers_every_number_as_the_table_says() {
    // Linux lets its own two probe calls past every filter. Outside a probe they only fail.
    const UPROBE_CALLS: [u32; 2] = [335, 336];
    let compiled = filter::compile(&filter::table(Sockets::Local, &[]));
    let refusal = |number| {
        let decision = compiled.decide(filter::ARCHITECTURE, number, [!0, !0, !0, !0, !0, 0x5eeb]);
        // The supervisor answers for a refusal that is reported.
        let decision =
            Handler::from_return_value(decision).map_or(decision, Handler::without_supervisor);
        (decision & SECCOMP_RET_ACTION_FULL == SECCOMP_RET_ERRNO)
            .then_some((decision & SECCOMP_RET_DATA) as i32)
    };
    let sweep = |how: &str, numbers: &[u32]| {
        let list: Vec<_> = numbers.iter().map(u32::to_string).collect();
        let printed = Scratch::new().probe("", &format!("sweep {how} {}", list.join(" "))).ok();
        assert_eq!(printed.lines().count(), numbers.len());
        numbers
            .iter()
            .copied()
            .zip(printed.lines().map(|errno| errno.parse::<i32>().unwrap()))
            .collect::<Vec<_>>()
    };
    // The supervisor decides about these, and outranks the probe's shield.
    let is_handled = |number| {
        let decision = compiled.decide(filter::ARCHITECTURE, number, [!0, !0, !0, !0, !0, 0x5eeb]);
        !matches!(Handler::from_return_value(decision), None | Some(Handler::Deny(_)))
    };
    let is_swept = |number: &u32| !UPROBE_CALLS.contains(number) && !is_handled(*number);
    let all: Vec<u32> = (0..1024).chain(0x4000_0000..0x4000_0400).filter(is_swept).collect();
    for (number, errno) in sweep("shielded", &all) {
        assert_eq!(errno, refusal(number).unwrap_or(ENOSYS), "call {number}");
    }
    // Behind the shield an allowed call looks like one refused with ENOSYS, so try those bare.
    let unknown: Vec<_> =
        all.into_iter().filter(|number| refusal(*number) == Some(ENOSYS)).collect();
    assert!(unknown.contains(&(SYS_clone3 as u32)));
    for (number, errno) in sweep("", &unknown) {
        assert_eq!(errno, ENOSYS, "call {number}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn every_i386_call_kills_the_tool() {
    let scratch = Scratch::new();
    // Call 20 is getpid. A kernel without i386 support faults before any filter is asked.
    let control = scratch.probe("--seccomp off", "foreign 20").ok();
    let expected = if control == "0\n" { SIGSYS } else { SIGSEGV };
    let numbers: Vec<_> = (0..470).map(|number| number.to_string()).collect();
    assert_eq!(
        scratch.probe("", &format!("foreign {}", numbers.join(" "))).ok(),
        format!("{expected}\n").repeat(470)
    );
}
