//! `--policy`, and serde for `Policy`.

use std::time::Duration;

use pdfx_sandbox::Policy;

use crate::build::Build;
use crate::support::{RunToEnd, Scratch};

const MANUAL: &str = include_str!("../../docs/policy.md");

fn example() -> &'static str {
    MANUAL.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn example_of_the_manual_runs_with_paths_relative_to_the_file() {
    let scratch = Scratch::new();
    scratch.write("conf/policy.toml", example());
    scratch.write("conf/fonts/a", "font\n");
    scratch.write("conf/fonts/licensed/b", "licensed\n");
    let script = format!("cd {}; cat a licensed/b; echo $TZ", scratch.at("conf/fonts"));
    assert_eq!(scratch.sh("--policy conf/policy.toml", &script).ok(), "font\nEurope/Berlin\n");
}

#[test]
fn manual_lists_every_key() {
    let all = "workspace = 'a'\nuser = '1:1'\nhome-template = 'a'\ncgroup = 'a'\ncpu-time = 1";
    let keys = serde_json::to_value(Policy::from_toml(all).unwrap()).unwrap();
    for key in keys.as_object().unwrap().keys() {
        assert!(MANUAL.contains(&format!("| `{key}` |")), "{key}");
    }
}

#[test]
fn flags_win_and_lists_are_joined() {
    let scratch = Scratch::new();
    scratch.write("p.toml", "open-files = 50\nnetwork = true\nenv = ['A=file', 'B=file']");
    let options = "--open-files 60 --network=off -e B=flag --policy p.toml";
    let ran = scratch.sh(options, "echo $A $B $(ulimit -n)");
    assert_eq!(ran.report["protections"]["network"], false);
    assert_eq!(ran.ok(), "file flag 60\n");
}

#[test]
fn windows_line_ends_and_a_byte_order_mark_read_the_same() {
    let scratch = Scratch::new();
    let read = |text: &str| Policy::from_file(scratch.write("p.toml", text)).unwrap();
    let (plain, crlf) = (read(example()), example().replace('\n', "\r\n"));
    assert_eq!((plain.timeout, plain.memory), (Duration::from_secs(30), 512 << 20));
    for text in [format!("\u{feff}{}", example()), format!("\u{feff}{crlf}"), crlf] {
        assert_eq!(read(&text), plain);
    }
}

#[test]
fn errors_name_the_file_the_line_and_the_fix() {
    let scratch = Scratch::new();
    for (line, message) in [
        ("timout = 5", "nearest valid key is \"timeout\""),
        ("Max_Stdout = 5", "nearest valid key is \"max-stdout\""),
        ("memory = \"lots\"", "\"lots\" is not a size"),
        ("memory = -1", "is not a size"),
        ("view = \"tiny\"", "minimal"),
        ("ro = \"/srv\"", "expected a sequence"),
        ("timeout = 30s", "quoted"),
        ("files = 2", "duplicate"),
    ] {
        scratch.write("p.toml", format!("\u{feff}# A comment\r\nfiles = 1\r\n{line}\r\n"));
        scratch
            .sh("--policy p.toml", "true")
            .fails(125, "\"p.toml\", line 3: ")
            .fails(125, message);
    }
    scratch.sh("--policy absent.toml", "true").fails(125, "absent.toml");
    scratch.write("p.toml", b"\xff\xfea\0");
    scratch.sh("--policy p.toml", "true").fails(125, "not UTF-8");
}

#[test]
fn file_over_one_mebibyte_is_refused() {
    let scratch = Scratch::new();
    scratch.write("p.toml", "#".repeat(1 << 20));
    scratch.sh("--policy p.toml", "true").ok();
    scratch.write("p.toml", "#".repeat((1 << 20) + 1));
    for file in ["p.toml", "/dev/zero"] {
        scratch.sh(&format!("--policy {file}"), "true").fails(125, "larger than 1 MiB");
    }
}

#[test]
fn policy_survives_serde() {
    let text = format!("disk = 'unlimited'\ncpu-time = '1.5s'\nseccomp = false\n{}", example());
    for policy in [Policy::default(), Policy::from_toml(&text).unwrap()] {
        let json = serde_json::to_string(&policy).unwrap();
        assert_eq!(serde_json::from_str::<Policy>(&json).unwrap(), policy);
    }
}

#[test]
fn tilde_is_the_callers_home_and_other_shell_syntax_is_refused() {
    let scratch = Scratch::new();
    let secret = scratch.write("me/secret", "secret\n");
    let cat = |options| scratch.as_caller("run", options, &[]).arg("cat").arg(&secret).ran();
    scratch.write("shown.toml", "ro = ['~']");
    assert_eq!(cat("--policy shown.toml").ok(), "secret\n");
    scratch.write("hidden.toml", "ro = ['~']\nhide = ['~/secret']");
    for options in ["--policy hidden.toml", "--ro=~ --hide=~/secret"] {
        assert_eq!(cat(options).ok(), "");
    }
    scratch.write("other.toml", "\nhide = ['~me/secret']");
    cat("--policy other.toml").fails(125, "line 2: \"~me/secret\": only ~/ is expanded");
    cat("--hide=$HOME/secret").fails(125, "only ~/ is expanded");
}

#[test]
fn sizes_can_be_written_as_in_kubernetes() {
    let scratch = Scratch::new();
    scratch.write("policy.toml", "disk = '3Gi'");
    let options = "--policy policy.toml --memory 512Mi --file-size 2Gi";
    let report = scratch.run(options, &["true"]).report;
    let limits = ["memory", "file-size", "disk"].map(|key| &report["limits"][key]);
    assert_eq!(limits, ["512M", "2G", "3G"]);
}

#[test]
fn hide_that_would_hide_all_or_nothing_by_mistake_is_refused() {
    let scratch = Scratch::new();
    scratch.write("shown/key", "secret\n");
    scratch.write("empty.toml", "hide = ['']");
    scratch.write("home.toml", "# Not ~ itself.\nhide = ['~']");
    for (options, message) in [
        ("--policy empty.toml", "the path is empty"),
        ("--policy home.toml", "line 2: \"~\": the caller's home is /"),
        ("--hide shown/k*", "no pattern or list"),
        ("--hide shown/key,shown/other", "no pattern or list"),
    ] {
        scratch.as_caller("run", options, &["HOME=/"]).arg("true").ran().fails(125, message);
    }
    scratch.folder("shown,*");
    scratch.run("--hide shown,*/absent", &["true"]).ok();
}

#[test]
fn paths_in_a_policy_from_a_pipe_start_at_the_current_folder() {
    let scratch = Scratch::new();
    let key = scratch.write("shown/key", "secret\n").display().to_string();
    let cat = |policy: &str| {
        let run = format!("$PDFX run --ro shown --policy /dev/stdin -- cat {key}");
        scratch.host_sh(&format!("echo '{policy}' | {run}")).ok()
    };
    assert_eq!([cat(""), cat(r#"hide = ["shown/key"]"#)], ["secret\n", ""]);
}

#[test]
fn table_of_variables_takes_numbers() {
    let scratch = Scratch::new();
    scratch.write("p.toml", "[env]\nOMP_THREAD_LIMIT = 1\nTZ = 'UTC'");
    assert_eq!(scratch.sh("--policy p.toml", "echo $OMP_THREAD_LIMIT $TZ").ok(), "1 UTC\n");
    scratch.write("p.toml", "[env]\nTZ = 'UTC'\ntimeout = 5");
    scratch.sh("--policy p.toml", "true").fails(125, "move it above [env]");
}
