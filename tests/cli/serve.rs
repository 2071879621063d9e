use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

/// Sends all `lines`, closes the input, and returns the replies in the order they came.
fn replies(scratch: &Scratch, options: &str, lines: &[String]) -> Vec<Value> {
    let requests = std::fs::File::open(scratch.write("requests", lines.join("\n"))).unwrap();
    scratch
        .pdfx("serve", options)
        .stdin(requests)
        .ran()
        .ok()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn request_runs_a_whole_job() {
    let scratch = Scratch::new();
    scratch.write("upload", "1");
    let request = json!({"id": {"any": "json"}, "command": ["sh", "-c", "cat upload renamed - > out; echo $A; printf '\\377' >&2"],
        "inputs": ["upload", {"path": "upload", "name": "renamed"}], "outputs": ["out"], "output_dir": "done", "stdin": "2", "env": {"A": "b"}});
    let binary = json!({"id": 2, "command": ["printf", "\\377"]});
    let replies = replies(&scratch, "-j 1", &[request.to_string(), binary.to_string()]);
    let summary =
        |reply: &Value, keys: &[&str]| Value::from_iter(keys.iter().map(|key| reply[key].clone()));
    assert_eq!(
        summary(&replies[0], &["id", "exit_code", "stdout", "stderr", "warm"]),
        json!([{"any": "json"}, 0, "b\n", "\u{fffd}", true])
    );
    assert_eq!(summary(&replies[1], &["stdout", "stdout_base64"]), json!([null, "/w=="]));
    assert_eq!((scratch.read("done/out"), scratch.leftovers().len()), ("112".into(), 0));
}

#[test]
fn bad_line_gets_an_error_and_the_stream_goes_on() {
    let long = json!({"id": 9, "command": ["true"], "stdin": "x".repeat(3 << 20)}).to_string();
    let lines = [
        "not json",
        "[]",
        &long,
        r#"{"id": 1, "comand": []}"#,
        r#"{"id": 2}"#,
        &"[".repeat(9999),
        "",
        "\u{feff}{\"id\": 3, \"command\": [\"true\"]}\r",
    ];
    let replies = replies(&Scratch::new(), "-j 1", &lines.map(Into::into));
    let seen =
        Value::from_iter(replies.iter().map(|reply| json!([reply["id"], reply["error"]["code"]])));
    assert_eq!(
        seen,
        json!([
            [null, "usage"],
            [null, "usage"],
            [null, "usage"],
            [1, "usage"],
            [2, "usage"],
            [null, "usage"],
            [3, null]
        ])
    );
}

#[test]
fn request_may_tighten_the_policy_and_never_loosen_it() {
    let scratch = Scratch::new();
    let ask = |policy: &Value, script: &str| {
        json!({"command": ["sh", "-c", script], "policy": policy}).to_string()
    };
    let looser = json!([{"network": true}, {"timeout": "1h"}, {"memory": "unlimited"}, {"ro": ["/etc"]}, {"seccomp": "off"}, {"landlock": "off"},
        {"allow-syscall": ["ptrace"]}, {"env": ["HOME"]}, {"workspace": "."}, {"home_template": "/etc"}, {"cpu_time": "9h"}, {"user": "1:1"}]);
    let lines: Vec<_> =
        looser.as_array().unwrap().iter().map(|policy| ask(policy, "echo ran")).collect();
    let refusals = replies(&scratch, "", &lines);
    assert_eq!(refusals.len(), lines.len());
    for reply in refusals {
        assert!(
            reply["error"]["message"].as_str().unwrap().contains("would loosen it")
                && reply["stdout"] == "",
            "{reply}"
        );
    }
    let tighter = [
        ask(&json!({"timeout": 0.1}), "sleep 30"),
        ask(&json!({"max_stdout": 2}), "echo long"),
        ask(
            &json!({"hide": ["/usr/bin/id"]}),
            "test -s /usr/bin/id || test -s /usr/bin/env || exit 7",
        ),
    ];
    let seen = Value::from_iter(
        replies(&scratch, "-j 1 --hide /usr/bin/env", &tighter)
            .iter()
            .map(|reply| json!([reply["limit"], reply["exit_code"]])),
    );
    assert_eq!(seen, json!([["timeout", null], ["stdout", null], [null, 7]]));
}

#[test]
fn replies_come_as_jobs_end_and_a_signal_cancels_the_rest() {
    let (scratch, seconds) = (Scratch::new(), unique_seconds());
    let mut serve =
        scratch.pdfx("serve", "-j 2").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut requests, mut lines) =
        (serve.stdin.take().unwrap(), BufReader::new(serve.stdout.take().unwrap()).lines());
    let mut reply = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    writeln!(
        requests,
        "{}\n{}",
        json!({"id": "slow", "command": ["sleep", seconds]}),
        json!({"id": "quick", "command": ["true"]})
    )
    .unwrap();
    assert_eq!(reply()["id"], "quick");
    signal(serve.id(), rustix::process::Signal::TERM);
    assert_eq!(reply()["status"], "cancelled");
    assert_eq!(serve.wait().unwrap().code(), Some(143));
    assert!(processes_with(&seconds).is_empty() && scratch.leftovers().is_empty());
}
