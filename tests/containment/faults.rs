//! A host that runs short of something, or stalls, in the middle of a job.

use std::collections::BTreeSet;

use crate::support::*;

const JOB: &str = "run -i in -o out -- sh -c 'uname -n; sleep 0.03; cp in out'";

/// Runs the job after each of `prefixes`. Some must be too tight for it, and some not.
fn sweep(scratch: &Scratch, prefixes: impl Iterator<Item = String>, shortage: &str) {
    scratch.write("in", "data");
    let mut codes = BTreeSet::new();
    for prefix in prefixes {
        let ran = scratch.host_sh(&format!("rm -f out; {prefix} $PDFX {JOB}"));
        codes.insert(ran.code);
        // The tool itself may be the one that is refused.
        let tool_said_so = ran.code < 123 && ran.stderr.starts_with("sh: ");
        let we_said_so = ran.code == 125 && ran.stderr.contains(shortage);
        assert!(ran.code == 0 || tool_said_so || we_said_so, "{prefix}: {ran:?}");
        assert!(["", "sandbox\n"].contains(&&*ran.stdout), "{prefix}: {ran:?}");
        let delivered = std::fs::read(scratch.join("out")).ok();
        assert_eq!(delivered, (ran.code == 0).then(|| b"data".into()), "{prefix}");
    }
    assert!(codes.contains(&0) && codes.contains(&125), "{codes:?}");
}

#[test]
fn running_out_of_descriptors_is_a_clear_error_or_a_confined_job() {
    let prefixes = (5..48).map(|limit| format!("prlimit --nofile={limit}"));
    sweep(&Scratch::new(), prefixes, "Too many open files");
}

#[test]
fn running_out_of_processes_is_a_clear_error_or_a_confined_job() {
    let scratch = Scratch::new();
    give_to_tool(scratch.path());
    // Root is exempt from the limit. In a user namespace, it counts no other process of the user.
    let user = if is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let copy = scratch.join("pdfx-exec");
    scratch.command("cp").arg(PDFX_EXEC).arg(&copy).ran().ok();
    let prefixes = (1..=12).map(|limit| {
        format!("PDFX={}; {user} unshare -Uc prlimit --nproc={limit}", copy.display())
    });
    sweep(&scratch, prefixes, "Resource temporarily unavailable");
    assert_eq!(scratch.leftovers(), [] as [std::path::PathBuf; 0]);
}

#[test]
fn running_out_of_disk_for_the_workspace_is_a_clear_error() {
    let ran = Scratch::new().host_sh_with_mounts(
        "head -c 2M /dev/zero > in
        for room in size=4M size=1M nr_inodes=1 nr_inodes=2 nr_inodes=3 nr_inodes=4; do
            mount -t tmpfs -o $room none tmp
            $PDFX run -i in -- echo ran || echo $?; ls -A tmp
        done",
    );
    assert_eq!(ran.stderr.matches("No space left").count(), 5, "{ran:?}");
    assert_eq!(ran.ok(), "ran\n125\n125\n125\n125\n125\n");
}

#[test]
fn deadline_ends_a_set_up_that_stalls() {
    let scratch = Scratch::new();
    let stalling = |call: libc::c_long, timeout| {
        let mut command = scratch.command(probe());
        command.args(["stall", &call.to_string(), PDFX_EXEC, "run", "--timeout", timeout]);
        command.args(["--report", "report.json", "echo", "ran"]).ran().with_report(&scratch)
    };
    assert_eq!(stalling(libc::SYS_reboot, "1m").ok(), "ran\n");
    // As on a mount that does not answer.
    assert_eq!(stalling(libc::SYS_open_tree, "300ms").hits("timeout").stdout, "");
    assert_eq!(scratch.leftovers(), [] as [std::path::PathBuf; 0]);
}
