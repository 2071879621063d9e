//! Tests that change a whole machine's settings. `scripts/test-vm` runs them in its guests.
//!
//! Everywhere else, run the ignored tests with `--skip guest::`.

#[path = "../support/mod.rs"]
mod support;

mod guest {
    mod cgroup;
    mod core_dumps;
    mod enclosure;
    mod kernel;

    use std::process::Command;

    use crate::support::{Ran, RunToEnd, Scratch};

    /// Root, and a user with no privilege.
    const CALLERS: [u32; 2] = [0, 1000];

    /// A scratch folder that `uid` owns. Every test starts here, so none can run on a real host.
    fn scratch_for(uid: u32) -> Scratch {
        let boot = std::fs::read_to_string("/proc/cmdline").unwrap();
        assert!(boot.contains("PDFX_TEST_VM=1"), "run this test with scripts/test-vm");
        let scratch = Scratch::new();
        std::os::unix::fs::chown(scratch.path(), Some(uid), None).unwrap();
        scratch
    }

    /// `pdfx-exec` as `uid`, after root has run the shell line `setup` in the same process.
    fn pdfx_as(scratch: &Scratch, uid: u32, setup: &str) -> Command {
        let line =
            format!("{setup}\nexec setpriv --reuid {uid} --regid {uid} --clear-groups \"$@\"");
        let mut command = scratch.command("sh");
        command.args(["-ec", &line, "sh", crate::support::PDFX_EXEC]);
        command
    }

    /// Adds `run OPTIONS -- sh -c SCRIPT`, with the report in `report.json`.
    fn with_job(mut pdfx: Command, options: &str, script: &str) -> Command {
        pdfx.args(["run", "--report", "report.json"]).args(options.split_whitespace());
        pdfx.args(["--", "sh", "-c", script]);
        pdfx
    }

    fn run_as(scratch: &Scratch, uid: u32, setup: &str, options: &str, script: &str) -> Ran {
        with_job(pdfx_as(scratch, uid, setup), options, script).ran().with_report(scratch)
    }
}
