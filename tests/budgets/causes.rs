//! A job that fails is told what the sandbox had to do with it.

use serde_json::json;

use crate::support::*;
use crate::with;

#[test]
fn report_lists_each_denial_once_and_the_likeliest_cause_comes_first() {
    // A checkout under `/work` could not be shown, and a program under `/tmp` would be counted.
    let scratch = Scratch::under("/var/tmp");
    let copy = scratch.join("probe").display().to_string();
    scratch.command("cp").args([probe(), &copy]).ran().ok();
    let call = |number: libc::c_long, arguments| format!("{copy} call {number} {arguments}");
    let script = [
        call(libc::SYS_socket, "2 1 0"),
        call(libc::SYS_socket, "10 1 0"),
        call(libc::SYS_memfd_create, "=name 0"),
        "cp /bin/true /tmp/own; /tmp/own".into(),
    ];
    let ran = scratch.sh(&with(&format!("--ro {copy}")), &script.join(";"));
    let ran = ran.fails(126, "hint: the sandbox denied executing a file");
    let denied = ran.report["denied"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(denied.iter().map(|denial| json!([denial["what"], denial["count"]]))),
        [
            json!(["executing a file in /tmp or /work", 1]),
            json!(["a network socket", 2]),
            json!(["the syscall memfd_create", 1])
        ]
    );
    assert_eq!(denied[2]["hint"], "--allow-syscall memfd_create");
}

#[test]
fn tools_own_words_make_no_hint() {
    let ran = Scratch::new().sh(&with(""), "echo 'socket: Permission denied' >&2; exit 1");
    assert_eq!((&*ran.stderr, &ran.report["denied"]), ("socket: Permission denied\n", &json!([])));
}

#[test]
fn failure_without_proc_says_so() {
    Scratch::new().sh(&with("--proc off"), "cat /proc/version").fails(1, "--proc auto");
}

#[test]
fn memory_stop_says_when_files_took_the_memory() {
    let scratch = Scratch::new();
    let options = with("--memory 32M");
    scratch
        .sh(&options, "head -c 64M /dev/zero > /tmp/a")
        .hits("memory")
        .fails(124, "was in files");
    let ran = scratch.sh(&options, "head -c 128M /dev/zero | tail").hits("memory");
    assert!(!ran.stderr.contains("in files"), "{ran:?}");
}

#[test]
fn limit_that_an_inherited_one_lowered_says_so_everywhere() {
    let scratch = Scratch::new();
    for (inherited, key, value, script, advice) in [
        ("--fsize=1048577", "file-size", "1M", "head -c 2M /dev/zero > a", "ulimit -Hf"),
        ("--cpu=1", "cpu-time", "750ms", "while :; do :; done", "ulimit -Ht"),
        (
            "--nproc=516",
            "processes",
            "500",
            "for n in $(seq 600); do sleep 9 & done; wait",
            "ulimit -Hu",
        ),
        ("--nofile=600", "open-files", "600", "ulimit -n 1024", "ulimit -Hn"),
    ] {
        let run = |options: &str| {
            scratch.host_sh(&format!(
                "prlimit {inherited} $PDFX run {} -- sh -c '{script}'",
                with(options)
            ))
        };
        let plan = run("--dry-run").ok();
        assert!(plan.contains(&format!("{key} {value}")), "{plan}");
        let ran = run("--report report.json").with_report(&scratch);
        assert!(ran.code != 0 && ran.stderr.contains(advice), "{ran:#?}");
        assert_eq!(ran.report["limits"][key], value);
    }
    scratch.host_sh("prlimit --as=1500000000 $PDFX run -- false").fails(1, "ulimit -Hv");
    let own = scratch.sh(&with("--file-size 1M"), "head -c 2M /dev/zero > a").hits("file_size");
    assert!(!own.stderr.contains("inherited"), "{own:?}");
}
