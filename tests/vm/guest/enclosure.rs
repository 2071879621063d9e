//! What `serve` and `check` make of the cgroup and the groups that they start with.

use std::fs;
use std::path::{Path, PathBuf};

use super::{CALLERS, pdfx_as, scratch_for};
use crate::support::{Ran, RunToEnd, Scratch};

/// A group with no subgroups, limited to 300 MiB.
struct Enclosure {
    group: PathBuf,
    uid: u32,
    scratch: Scratch,
}

impl Enclosure {
    fn of(uid: u32) -> Self {
        let scratch = scratch_for(uid);
        let group = Path::new("/sys/fs/cgroup").join(scratch.path().file_name().unwrap());
        let path = group.display();
        let line = format!("mkdir {path} && echo 300M >{path}/memory.max && chown -R {uid} {path}");
        scratch.host_sh(&line).ok();
        Self { group, uid, scratch }
    }

    fn delegated(self) -> Self {
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(&self.group, "user.delegate", b"1", flags).unwrap();
        self
    }

    /// Runs `pdfx-exec WORDS` in the group, after the shell line `setup`, with one request on stdin.
    fn pdfx(&self, setup: &str, words: &str) -> Ran {
        let request = self.scratch.write("request", "{\"command\": [\"true\"]}\n");
        let setup = format!("echo $$ >{}/cgroup.procs\n{setup}", self.group.display());
        let mut pdfx = pdfx_as(&self.scratch, self.uid, &setup);
        pdfx.args(words.split_whitespace()).stdin(fs::File::open(request).unwrap()).ran()
    }

    fn assert_serves_with(&self, setup: &str, back_end: &str) {
        let reply = self.pdfx(setup, "serve").ok();
        assert!(reply.contains(&format!("\"budgets\":\"{back_end}\"")), "{reply}");
        assert_eq!(self.group.join("pdfx-server").exists(), back_end == "cgroup");
    }
}

#[test]
#[ignore = "needs the test VM"]
fn a_server_that_is_alone_in_a_delegated_group_gives_its_jobs_groups() {
    for enclosure in CALLERS.map(Enclosure::of).map(Enclosure::delegated) {
        let table = enclosure.pdfx("", "check").ok();
        assert!(table.contains("`pdfx-exec serve` gets cgroups here"), "{table}");
        enclosure.assert_serves_with("", "cgroup");
    }
}

#[test]
#[ignore = "needs the test VM"]
fn a_server_leaves_a_shared_or_undelegated_group_as_it_is() {
    let shared = Enclosure::of(1000).delegated();
    shared.assert_serves_with("sleep 300 >/dev/null 2>&1 &", "watchdog");
    fs::write(shared.group.join("cgroup.kill"), "1").unwrap();
    Enclosure::of(0).assert_serves_with("", "watchdog");
}

#[test]
#[ignore = "needs the test VM"]
fn jobs_times_memory_is_compared_with_the_enclosing_limit() {
    let enclosure = Enclosure::of(0);
    for subcommand in ["check", "serve"] {
        for (jobs, is_too_much) in [(3, false), (4, true)] {
            let ran = enclosure.pdfx("", &format!("{subcommand} -j {jobs} --memory 100M"));
            let warns = format!("{}{}", ran.stdout, ran.stderr).contains("is limited to 300");
            assert_eq!((ran.code, warns), (0, is_too_much), "{ran:#?}");
        }
    }
}

#[test]
#[ignore = "needs the test VM"]
fn check_names_the_groups_that_stay_with_the_tool() {
    for uid in CALLERS {
        let line = format!("setpriv --reuid {uid} --regid {uid} --groups {uid},44 $PDFX check");
        let table = scratch_for(uid).host_sh(&line).ok();
        assert_eq!(table.contains("keeps the caller's groups 44\n"), uid != 0, "{table}");
    }
}
