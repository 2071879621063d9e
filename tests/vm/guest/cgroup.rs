//! Choosing, using and cleaning a delegated cgroup v2 folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{CALLERS, pdfx_as, scratch_for, with_job};
use crate::support::{Ran, RunToEnd, Scratch, eventually, unique_seconds};

const ALLOCATE_96M: &str = "dd if=/dev/zero of=/dev/null bs=96M count=1 iflag=fullblock";

/// A folder as systemd delegates it: the caller is in `main`, and `jobs` is empty.
struct Delegated {
    root: PathBuf,
    uid: u32,
    scratch: Scratch,
}

impl Delegated {
    fn to(uid: u32) -> Self {
        let scratch = scratch_for(uid);
        let root = Path::new("/sys/fs/cgroup").join(scratch.path().file_name().unwrap());
        let root_text = root.display();
        scratch
            .host_sh(&format!(
                "set -e; mkdir {root_text}; cd {root_text}; mkdir main jobs
                 echo +memory +pids >cgroup.subtree_control; chown -R {uid} ."
            ))
            .ok();
        rustix::fs::setxattr(&root, "user.delegate", b"1", rustix::fs::XattrFlags::empty())
            .unwrap();
        Self { root, uid, scratch }
    }

    fn option(&self) -> String {
        format!("--cgroup {}/jobs", self.root.display())
    }

    fn pdfx(&self) -> Command {
        let enter = format!("echo $$ >{}/main/cgroup.procs", self.root.display());
        pdfx_as(&self.scratch, self.uid, &enter)
    }

    fn run(&self, options: &str, script: &str) -> Ran {
        with_job(self.pdfx(), options, script).ran().with_report(&self.scratch)
    }

    /// Starts a long job, and returns once its tool runs in a group.
    fn start_sleeper(&self, options: &str) -> (Child, PathBuf) {
        let line = format!("exec sleep {}", unique_seconds());
        let child = with_job(self.pdfx(), options, &line).spawn().unwrap();
        let has_tool = |group: &PathBuf| {
            let is_tool = |id: &String| {
                fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|name| name == "sleep\n")
            };
            members(group).iter().any(is_tool)
        };
        eventually("the tool runs in a group", || self.groups().iter().any(has_tool));
        (child, self.groups().into_iter().find(has_tool).unwrap())
    }

    /// The supervisor dies with a killed caller, so it is the next job that removes the group.
    fn cancel(&self, mut caller: Child) {
        caller.kill().unwrap();
        caller.wait().unwrap();
        let has_ended = |group: &PathBuf| {
            fs::read_to_string(group.join("cgroup.events"))
                .unwrap_or_default()
                .contains("populated 0")
        };
        eventually("the job dies with its caller", || self.groups().iter().all(has_ended));
        self.run(&self.option(), "true").ok();
        assert_eq!(self.groups(), [] as [PathBuf; 0]);
    }

    fn groups(&self) -> Vec<PathBuf> {
        [self.root.clone(), self.root.join("jobs")]
            .iter()
            .flat_map(|folder| fs::read_dir(folder).unwrap())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir() && !path.ends_with("main") && !path.ends_with("jobs"))
            .collect()
    }
}

fn members(group: &Path) -> Vec<String> {
    let list = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
    list.lines().map(Into::into).collect()
}

fn back_end(ran: &Ran) -> &str {
    ran.report["protections"]["budgets"].as_str().unwrap_or_else(|| panic!("{ran:#?}"))
}

fn assert_refused(ran: Ran, cause: &str) {
    let ran = ran.fails(125, cause);
    assert_eq!(ran.report["error"]["code"], "cgroup_unavailable");
    assert!(ran.stderr.contains("Delegate=yes") && ran.stdout.is_empty(), "{ran:#?}");
}

#[test]
#[ignore = "needs the test VM"]
fn a_given_folder_gets_a_group_with_the_budgets() {
    for folder in CALLERS.map(Delegated::to) {
        let options = format!("{} --memory 64M --processes 10", folder.option());
        let (caller, group) = folder.start_sleeper(&options);
        let value =
            |file| fs::read_to_string(group.join(file)).unwrap().trim().parse::<u64>().unwrap();
        assert_eq!(group.parent().unwrap(), folder.root.join("jobs"));
        assert!((64 << 20..=68 << 20).contains(&value("memory.max")));
        assert_eq!((value("pids.max"), value("memory.swap.max")), (11, 0));
        assert!(members(&folder.root.join("main")).contains(&caller.id().to_string()));
        folder.cancel(caller);
    }
}

#[test]
#[ignore = "needs the test VM"]
fn no_group_is_left_however_a_job_ends() {
    for folder in CALLERS.map(Delegated::to) {
        for (options, script, code) in [
            ("", "true", 0),
            ("", "sleep 60 & kill -KILL $$", 137),
            ("--timeout 1s", "sleep 60", 124),
            ("--memory 32M", ALLOCATE_96M, 124),
            ("--processes 4", "for i in 1 2 3 4 5 6; do sleep 60 & done", 124),
            ("--in-memory", "true", 0),
        ] {
            let ran =
                folder.run(&format!("{} --budgets require {options}", folder.option()), script);
            assert_eq!((ran.code, back_end(&ran)), (code, "cgroup"), "{script}: {ran:#?}");
            assert_eq!(folder.groups(), [] as [PathBuf; 0], "{script}");
        }
    }
}

#[test]
#[ignore = "needs the test VM"]
fn a_later_job_removes_a_dead_group_and_spares_a_live_one() {
    for folder in CALLERS.map(Delegated::to) {
        let (mut caller, live) = folder.start_sleeper(&folder.option());
        fs::create_dir(folder.root.join("jobs/pdfx-job-abandoned")).unwrap();
        folder.run(&folder.option(), "true").ok();
        assert_eq!(folder.groups(), std::slice::from_ref(&live));

        // As the service manager ends a unit: the supervisor has no chance to clean up.
        fs::write(folder.root.join("main/cgroup.kill"), "1").unwrap();
        caller.wait().unwrap();
        eventually("the job dies with its supervisor", || members(&live).is_empty());
        assert!(live.exists());
        folder.run(&folder.option(), "true").ok();
        assert_eq!(folder.groups(), [] as [PathBuf; 0]);
    }
}

#[test]
#[ignore = "needs the test VM"]
fn a_delegated_parent_is_used_without_being_named() {
    for folder in CALLERS.map(Delegated::to) {
        // systemd leaves it to the service to turn the controllers on.
        fs::write(folder.root.join("cgroup.subtree_control"), "-memory -pids").unwrap();
        let ran = folder.run("--memory 32M", ALLOCATE_96M).hits("memory");
        assert_eq!(back_end(&ran), "cgroup");
        let table = folder.pdfx().arg("check").ran().ok();
        assert!(
            table.lines().any(|row| row.contains("budgets") && row.ends_with("cgroup")),
            "{table}"
        );
        assert_eq!(folder.groups(), [] as [PathBuf; 0]);
    }
}

#[test]
#[ignore = "needs the test VM"]
fn a_job_does_not_leave_a_caller_that_has_limits_of_its_own() {
    for folder in CALLERS.map(Delegated::to) {
        for (file, limit) in [("memory.max", "1G"), ("memory.high", "1G"), ("pids.max", "500")] {
            let file = folder.root.join("main").join(file);
            fs::write(&file, limit).unwrap();
            assert_eq!(back_end(&folder.run("", "true")), "watchdog", "{file:?}");
            fs::write(&file, "max").unwrap();
        }
        assert_eq!(back_end(&folder.run("", "true")), "cgroup");
    }
}

#[test]
#[ignore = "needs the test VM"]
fn a_parent_that_was_not_delegated_is_left_alone() {
    for folder in CALLERS.map(Delegated::to) {
        rustix::fs::removexattr(&folder.root, "user.delegate").unwrap();
        std::os::unix::fs::chown(&folder.root, Some(0), None).unwrap();
        assert_eq!(back_end(&folder.run("", "true")), "watchdog");
        assert_refused(folder.run("--budgets require", "echo started"), "no delegated cgroup");
    }
}

#[test]
#[ignore = "needs the test VM"]
fn an_unusable_folder_is_an_error() {
    let (folder, foreign) = (Delegated::to(1000), Delegated::to(0));
    let refused =
        |option: String, cause| assert_refused(folder.run(&option, "echo started"), cause);
    refused("--cgroup /tmp".into(), "not in a cgroup v2 filesystem");
    refused(foreign.option(), "Permission denied");
    refused(format!("--cgroup {}/main", folder.root.display()), "holds processes");
    // Writable, but moving a process there takes a common parent that is writable too.
    let distant = Delegated::to(1000);
    refused(distant.option(), "Permission denied");
    assert_eq!(distant.groups(), [] as [PathBuf; 0]);
    fs::write(folder.root.join("cgroup.subtree_control"), "-pids").unwrap();
    refused(folder.option(), "lacks the memory and pids controllers");
}

#[test]
#[ignore = "needs the test VM"]
fn without_clone3_the_job_is_still_in_its_group() {
    let filter = SeccompFilter::new(
        BTreeMap::from([(libc::SYS_clone3, Vec::new())]),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    // A filter binds the thread that installs it, and that thread's children.
    let filtered = std::thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        for folder in CALLERS.map(Delegated::to) {
            let ran = folder.run(&folder.option(), "cat /proc/self/cgroup");
            assert_eq!((back_end(&ran), &*ran.stdout), ("cgroup", "0::/\n"));
            folder.run(&format!("{} --memory 8M", folder.option()), ALLOCATE_96M).hits("memory");
            let (caller, group) = folder.start_sleeper(&folder.option());
            assert_eq!(members(&group).len(), 2, "init and the tool");
            folder.cancel(caller);
        }
    });
    filtered.join().unwrap();
}

#[test]
#[ignore = "needs the test VM"]
fn a_kill_for_an_outer_groups_memory_ends_as_the_memory_limit() {
    for folder in CALLERS.map(Delegated::to) {
        let options = format!("{} --memory 1G", folder.option());
        let wrapper = format!("{ALLOCATE_96M}; exit 0");
        folder.run(&options, &wrapper).ok();
        fs::write(folder.root.join("jobs/memory.max"), "48M").unwrap();
        folder.run(&options, &wrapper).hits("memory");
        // As under Kubernetes, the kernel now kills every process there, and so init too.
        fs::write(folder.root.join("jobs/memory.oom.group"), "1").unwrap();
        folder.run(&options, &wrapper).hits("memory");
        assert_eq!(folder.groups(), [] as [PathBuf; 0]);
    }
}
