//! The three ways to ask for the host check.

use serde_json::Value;

use crate::host::Host;
use crate::support::{RunToEnd, Scratch};

const ROWS: &str = "user_namespace mnt_namespace pid_namespace net_namespace ipc_namespace \
    uts_namespace cgroup_namespace pivot_root workspace privileges proc seccomp landlock budgets \
    core_dumps groups memory launch";

#[test]
fn both_programs_and_the_library_give_the_same_rows() {
    let scratch = Scratch::new();
    let printed = [
        scratch.pdfx("check", "--json").ran().ok(),
        scratch.command(env!("CARGO_BIN_EXE_pdfx-sandbox-check")).arg("--json").ran().ok(),
        serde_json::to_string(&scratch.builder().check()).unwrap(),
    ];
    for text in printed {
        let report: Value = serde_json::from_str(&text).unwrap();
        let rows = report["checks"].as_array().unwrap();
        let names = Vec::from_iter(rows.iter().map(|row| row["name"].as_str().unwrap()));
        assert_eq!(names.join(" "), ROWS);
        assert!(report["ok"] == true && rows.iter().all(|row| row["ok"] == true), "{report:#}");
    }
    assert!(scratch.leftovers().is_empty());
}

#[test]
fn the_table_needs_no_other_program() {
    let table = Scratch::new().pdfx("check", "").env("PATH", "").ran().ok();
    assert!(table.ends_with("A real job ran confined.\n"), "{table}");
}

#[test]
fn a_socket_in_core_pattern_is_named() {
    let table =
        |pattern| Host::new().with_kernel_setting("core_pattern", pattern).pdfx("check").ok();
    for (pattern, is_socket) in [("@/run/cores", true), ("@@/run/cores", true), ("core", false)] {
        assert_eq!(table(pattern).contains("the socket in core_pattern"), is_socket, "{pattern}");
    }
}

#[test]
fn a_failed_build_gives_the_diagnosis_of_the_check() {
    let scratch = Scratch::new();
    let builder = || scratch.builder().cgroup(scratch.path());
    let (error, report) = (builder().build().unwrap_err(), builder().check());
    let [row] = &report.checks[..] else { panic!("{report}") };
    assert_eq!((report.ok, &*row.name, row.code), (false, "budgets", Some("cgroup_unavailable")));
    assert_eq!((&row.detail, row.hint.as_deref()), (&error.to_string(), error.hint()));
}
