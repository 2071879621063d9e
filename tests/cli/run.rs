use serde_json::json;

use crate::support::*;

#[test]
fn report_has_the_documented_shape() {
    let scratch = Scratch::new();
    scratch.write("in", "data");
    let mut report = scratch.run("-i in -o out", &["cp", "in", "out"]).report;
    let usage = report["usage"].take();
    assert!(
        ["wall_ms", "cpu_ms", "peak_memory_bytes"]
            .iter()
            .all(|key| usage[key].as_f64().unwrap() >= 0.0)
    );
    assert_eq!(report["limits"].take()["max-stdout"], "256M");
    let protections = report["protections"].take();
    assert_eq!(
        json!([protections["seccomp"], protections["proc"], protections["network"]]),
        json!([true, true, false])
    );
    let expected = json!({"version": 1, "status": "exited", "exit_code": 0, "signal": null, "limit": null, "error": null, "usage": null,
        "stderr_truncated": false, "outputs": [{"name": "out", "path": "./out", "bytes": 4}], "protections": null, "warm": false, "ahead": false, "queued_ms": 0.0, "denied": [], "limits": null, "exit_status": 0});
    assert_eq!(report, expected);
}

#[test]
fn report_is_written_whatever_happens() {
    let scratch = Scratch::new();
    for (options, code) in [
        ("--memory lots", "usage"),
        ("--no-such-flag", "usage"),
        ("-i absent", "input"),
        ("--policy absent", "invalid_policy"),
        ("-o ../x", "usage"),
    ] {
        scratch.write("report.json", "stale");
        let ran = scratch.run(options, &["true"]).fails(125, "");
        assert_eq!(
            json!([ran.report["status"], ran.report["error"]["code"]]),
            json!(["error", code]),
            "{options}"
        );
    }
    assert_eq!(
        scratch
            .pdfx("run", "--report absent/report -- echo ran")
            .ran()
            .fails(125, "cannot write the report")
            .stdout,
        ""
    );
}

#[test]
fn arguments_reach_the_tool_untouched() {
    let scratch = Scratch::new();
    let printed = scratch
        .pdfx("run", "printf [%s]")
        .args(["$HOME; `id`", "", "--timeout", "-o", "a\nb", "--"])
        .ran()
        .ok();
    assert_eq!(printed, "[$HOME; `id`][][--timeout][-o][a\nb][--]");
}

#[test]
fn inputs_can_be_files_folders_pipes_and_oddly_named() {
    let scratch = Scratch::new();
    scratch.write("dir/sub/a b", "1");
    scratch.write("-v", "2");
    scratch.host_sh("touch -d 2001-02-03 ./-v").ok();
    let script = "printf 3 | $PDFX run -i dir/ --input=./-v --input-as /dev/stdin 'sub/r\u{e9}sum\u{e9}.pdf' -- sh -c 'cat dir/*/* ./-v sub/*; date -r ./-v +%F'";
    assert_eq!(scratch.host_sh(script).ok(), "1232001-02-03\n");
    scratch.write("other/-v", "");
    scratch.run("--input=./-v -i other/-v", &["true"]).fails(125, "--input-as");
    // The folder that holds the workspace itself is copied without it.
    assert_eq!(scratch.run("--input-as . all", &["ls", "all/tmp"]).ok(), "");
}

#[test]
fn kept_workspace_takes_the_same_input_again_but_loses_nothing() {
    let scratch = Scratch::new();
    scratch.workspace("job");
    scratch.write("in", "1");
    for _ in 0..2 {
        scratch.sh("-w job -i in", "cat in >> log").ok();
    }
    scratch.write("in", "2");
    scratch.run("-w job -i in", &["true"]).fails(125, "already holds");
    assert_eq!(scratch.read("job/log") + &scratch.read("job/in"), "111");
}

#[test]
fn output_name_with_pattern_characters_can_be_meant_literally() {
    let scratch = Scratch::new();
    for name in ["a[1].txt", "a[.txt", "{b}.txt"] {
        scratch.write(name, "old");
        scratch.run(&format!("-o {name}"), &["touch", name]).ok();
        assert_eq!(scratch.read(name), "");
    }
}

#[test]
fn optional_output_may_be_missing_but_not_unsafe() {
    let scratch = Scratch::new();
    let options = "-o text --optional-output cover --optional-output image-*";
    scratch.sh(options, "echo 1 > text").ok();
    scratch.sh(options, "echo 2 | tee text cover image-1").ok();
    assert_eq!(["text", "cover", "image-1"].map(|name| scratch.read(name)), ["2\n"; 3]);
    let ran = scratch.sh(options, "touch text; ln -s text cover").fails(123, "is a symlink");
    assert_eq!(ran.report["error"]["retryable"], false);
}

#[test]
fn values_read_the_same_however_they_are_typed() {
    let scratch = Scratch::new();
    let plan = |options: &[&str]| {
        scratch.pdfx("explain", "--dry-run").args(options).args(["--", "true"]).ran().ok()
    };
    let clean =
        plan(&["--memory", "64M", "--timeout", "2m", "--view", "minimal", "--seccomp", "off"]);
    assert_eq!(
        plan(&["--memory", "64 mib", "--timeout", "120", "--view", "Minimal", "--seccomp", "OFF"]),
        clean
    );
    assert_ne!(plan(&[]), clean);
    scratch.run("--memory 512", &["true"]).fails(125, "a bare number is bytes");
}

/// Runs the `console` blocks of a page: each `$` line must succeed and print the lines below it.
fn run_page(page: &str) {
    let scratch = Scratch::new();
    let text = std::fs::read_to_string(fixture("../..").join(page)).unwrap();
    scratch
        .host_sh(&format!(
            "mkdir tests bin; cp -r {:?} tests; cp tests/fixtures/*.pdf .; ln -s $PDFX bin",
            fixture("")
        ))
        .ok();
    let blocks = text
        .split("```console\n")
        .skip(1)
        .map(|block| format!("\n{}", block.split("```").next().unwrap()));
    let blocks: Vec<_> = blocks.collect();
    assert!(!blocks.is_empty());
    for step in blocks.iter().flat_map(|block| block.split("\n$ ").skip(1)) {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let command = command.replace("cargo run -q -- ", "pdfx-exec ");
        let printed = scratch.host_sh(&format!("PATH=$PWD/bin:$PATH; exec 2>&1; {command}")).ok();
        assert!(
            printed.starts_with(expected.trim_end().trim_end_matches("...")),
            "{command} printed {printed}"
        );
    }
}

#[test]
#[ignore = "needs poppler-utils"]
fn commands_in_the_readme_and_the_cli_page_work() {
    run_page("README.md");
    run_page("docs/cli.md");
}

#[test]
#[ignore = "needs poppler-utils"]
fn commands_in_the_bwrap_page_work() {
    run_page("docs/bwrap.md");
}

#[test]
fn run_leaves_no_zombie_to_a_pid_1_that_does_not_reap() {
    in_own_process("unshare -Urpf --mount-proc", || {
        let scratch = Scratch::new();
        scratch.sh("", "sleep 9 & true").ok();
        scratch.sh("--in-memory", "true").ok();
        scratch.sh("--timeout 50ms", "sleep 9").hits("timeout");
        scratch.sh("-i missing", "true").fails(125, "missing");
        assert_eq!(children_of(1).len(), 0);
        scratch.host_sh("true & exec true").ok();
        assert_eq!(children_of(1).len(), 1, "an orphan does stay");
    });
}

#[test]
fn value_after_a_switch_is_not_taken_for_the_program() {
    let scratch = Scratch::new();
    for line in
        ["run --network false -- echo", "wrap --allow-exec true echo", "explain --loopback OFF ls"]
    {
        let [subcommand, flag, value, _, ..] = Vec::from_iter(line.split(' '))[..] else {
            panic!()
        };
        scratch
            .pdfx(subcommand, &line[subcommand.len()..])
            .ran()
            .fails(125, &format!("{flag}={value}"));
    }
    scratch.pdfx("run", "--loopback true").ran().ok();
    assert_eq!(scratch.pdfx("run", "echo --network off x").ran().ok(), "--network off x\n");
}

#[test]
fn timeout_that_only_a_slow_reader_caused_says_so() {
    let slow = "$PDFX run --timeout 2s -- head -c 100000 /dev/zero 2> said |
        until test -s said; do sleep 0.05; done; cat said";
    let said = Scratch::new().host_sh(slow).ok();
    assert!(said.contains("time limit") && said.contains("stdout was not read"), "{said}");
}

#[test]
fn search_passes_over_a_program_that_the_caller_may_not_execute() {
    let scratch = Scratch::new();
    // Only its group may. For root, any execute bit is enough, so root runs this as another user.
    scratch.host_sh("mkdir bin; cp /bin/false bin/echo; chmod 610 bin/echo; cp $PDFX pdfx").ok();
    let caller = if is_root() { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let script = format!("PATH=$PWD/bin:/usr/bin:/bin {caller} ./pdfx run -- echo found");
    assert_eq!(scratch.host_sh(&script).ok(), "found\n");
}
