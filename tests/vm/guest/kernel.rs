//! What each guest's kernel offers, and what it refuses.

use super::{CALLERS, run_as, scratch_for};
use crate::support::RunToEnd;

/// Also shows that each guest is the kernel that it is meant to be.
#[test]
#[ignore = "needs the test VM"]
fn check_reports_the_landlock_that_this_kernel_enforces() {
    let scratch = scratch_for(rustix::process::geteuid().as_raw());
    let abi = std::env::var("PDFX_TEST_LANDLOCK_ABI").unwrap().parse::<u8>().ok();
    let table = scratch.pdfx("check", "").ran().ok();
    let row = table.lines().find(|row| row.starts_with("ok    landlock")).unwrap();
    assert!(row.ends_with(&abi.map_or("not enforced".into(), |abi| format!("ABI {abi}"))), "{row}");

    let required = scratch.sh("--landlock require", "true");
    match abi {
        Some(abi) => assert_eq!(required.report["protections"]["landlock_abi"], abi),
        None => assert_eq!(required.report["error"]["code"], "landlock_unavailable"),
    }
}

#[test]
#[ignore = "needs the test VM, before it leaves its first root"]
fn an_initramfs_is_refused_with_no_fallback_to_chroot() {
    for uid in CALLERS {
        let scratch = scratch_for(uid);
        let ran = run_as(&scratch, uid, "", "", "echo started").fails(125, "switch_root");
        assert_eq!((&ran.report["error"]["code"], &*ran.stdout), (&"pivot_root".into(), ""));
        assert!(scratch.leftovers().is_empty(), "{:?}", scratch.leftovers());
    }
}

/// Here because it takes a real root, with other ids to hand the job to.
#[test]
#[ignore = "needs the test VM"]
fn root_without_a_capability_that_it_needs_is_told_which() {
    for name in ["chown", "setuid", "setgid"] {
        let line = format!("setpriv --bounding-set -{name} $PDFX run -- echo started");
        let ran = scratch_for(0).host_sh(&line).fails(125, &format!("CAP_{}", name.to_uppercase()));
        assert_eq!(ran.stdout, "");
    }
}
