//! Restricted hosts on which jobs must run.

use libc::{EINVAL, ENOSYS, EOPNOTSUPP};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use syscalls::Sysno;

use crate::filter::Call;
use crate::host::{Host, USER};
use crate::support::Scratch;

/// As Docker and systemd's `ProtectKernelTunables` do.
const MASK_PROC: &str = "mount --bind -o ro /proc/sys /proc/sys; mount --bind /dev/null /proc/stat";

#[test]
fn a_user_with_no_passwd_entry_runs_jobs_and_has_one_inside() {
    let host = Host::new();
    assert_ne!(host.sh(&format!("id {USER}")).code, 0);
    assert_eq!(host.keeps_every_promise()["proc"], true);
    host.run("-- id --user --name").ok();
}

#[test]
fn root_of_a_container_with_a_single_id_runs_jobs() {
    Host::with_root_caller().keeps_every_promise();
}

#[test]
fn clone3_and_openat2_may_be_missing() {
    Host::new()
        .refusing(&[Sysno::clone3, Sysno::openat2].map(Call::any), ENOSYS)
        .keeps_every_promise();
}

#[test]
fn a_masked_proc_leaves_the_tool_without_one_and_the_budgets_in_force() {
    let host = Host::new().after(MASK_PROC);
    assert_eq!(host.keeps_every_promise()["proc"], false);
    host.run(
        "--cpu-time 300ms -- sh -c 'for i in 1 2; do timeout 20 sha1sum /dev/zero & done; wait'",
    )
    .hits("cpu_time");
    host.run("--processes 4 -- sh -c 'for i in 1 2 3 4 5 6; do sleep 30 & done; wait'")
        .hits("processes");
    host.run("--disk 1M -- sh -c 'head -c 4M /dev/zero >f; exec 3<f; rm f; sleep 30'").hits("disk");
}

#[test]
fn a_tool_that_misses_a_masked_proc_gets_a_hint() {
    let host = Host::new().after(MASK_PROC);
    let ran = host.run("-- cat /proc/self/status").fails(1, "systempaths=unconfined");
    assert_eq!(ran.stdout, "");
    let ran = host.run("--proc on -- true").fails(125, "systempaths=unconfined");
    assert_eq!(ran.report["error"]["code"], "proc_unavailable");
}

#[test]
fn a_proc_with_hidepid_is_enough() {
    for options in ["hidepid=invisible", "hidepid=ptraceable"] {
        let host = Host::new().after(&format!("mount -o remount,{options} /proc"));
        assert!(host.sh("cat /proc/mounts").ok().contains(options));
        host.keeps_every_promise();
    }
}

/// systemd's `ProcSubset=pid`.
#[test]
fn a_proc_with_only_processes_is_enough() {
    Host::new()
        .after("mount -t proc -o subset=pid proc /proc; test ! -e /proc/sys")
        .keeps_every_promise();
}

fn runs_without_landlock(host: &Host) {
    assert!(host.keeps_every_promise()["landlock_abi"].is_null());
    host.run("-- sh -c 'mkdir a b && touch a/f && ln a/f b/f'").ok();
    assert!(host.pdfx("check").ok().contains("not enforced"));
    let ran = host.run("--landlock require -- true").fails(125, "Linux 5.19");
    assert_eq!(ran.report["error"]["code"], "landlock_unavailable");
}

#[test]
fn a_kernel_without_landlock_runs_jobs_and_says_so() {
    for errno in [ENOSYS, EOPNOTSUPP] {
        let calls = [Call::any(Sysno::landlock_create_ruleset)];
        runs_without_landlock(&Host::new().refusing(&calls, errno));
    }
}

/// The question for the version has a flag set, and gets through.
#[test]
fn a_kernel_that_claims_landlock_and_rejects_its_rights_runs_jobs_and_says_so() {
    let calls = [Call::with_value(Sysno::landlock_create_ruleset, 2, 0)];
    runs_without_landlock(&Host::new().refusing(&calls, EINVAL));
}

/// A filter can only return errors, so a tracer gives the answer.
#[test]
#[ignore = "needs strace"]
fn landlock_abi_1_is_not_used() {
    let call = "landlock_create_ruleset";
    let strace =
        format!("strace -f --seccomp-bpf -o /dev/null -e {call} -e inject={call}:retval=1");
    runs_without_landlock(&Host::new().through(&strace));
}

#[test]
fn low_inherited_hard_limits_become_the_jobs_own() {
    let limits = "--nofile=64 --nproc=48 --fsize=2097152 --cpu=50 --core=0 --stack=1048576";
    let host = Host::new().through(&format!("prlimit {limits}"));
    host.keeps_every_promise();
    let seen = host.run("--open-files unlimited -- sh -c 'ulimit -Hn; ulimit -Ht'").ok();
    assert_eq!(seen, "64\n50\n");
    host.run("-- sh -c 'head -c 4M /dev/zero >big; true'").hits("file_size");
}

#[test]
fn a_read_only_root_with_a_noexec_tmpdir_is_enough() {
    let host = Host::new().after(
        "mount --bind tmp tmp && mount -o remount,bind,noexec,nosuid,nodev tmp
         mount -o remount,bind,ro / && ! touch /file 2>/dev/null",
    );
    host.keeps_every_promise();
}

#[test]
fn an_in_memory_job_needs_no_writable_tmpdir() {
    let host = Host::new().after("mount --bind -o ro tmp tmp");
    host.is_refused("workspace", "Read-only file system", "--in-memory");
    assert_eq!(host.run("--in-memory -- sh -c 'echo done >f; cat f'").ok(), "done\n");
}

#[test]
fn a_caller_that_is_not_dumpable_runs_jobs() {
    let scratch = Scratch::new();
    set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
    let report = scratch.builder().check();
    let afterwards = rustix::process::dumpable_behavior().unwrap();
    set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
    assert!(report.ok, "{report}");
    assert_eq!(afterwards, DumpableBehavior::NotDumpable);
}

/// The kernel makes a program that its user cannot read not dumpable.
#[test]
fn an_execute_only_pdfx_exec_runs_jobs() {
    let host = Host::new().after("cp $PDFX /opt/hidden; chmod 111 /opt/hidden; PDFX=/opt/hidden");
    assert_eq!(host.run("-- echo done").ok(), "done\n");
}
