use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};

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

/// Starts `serve`, and returns it with its input and a way to read its next reply.
fn converse(
    scratch: &Scratch,
    options: &str,
) -> (Child, ChildStdin, impl FnMut() -> Value + use<>) {
    let mut serve = scratch
        .pdfx("serve", options)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (requests, mut lines) =
        (serve.stdin.take().unwrap(), BufReader::new(serve.stdout.take().unwrap()).lines());
    (serve, requests, move || serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap())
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
            [9, "usage"],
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
    let (mut serve, mut requests, mut reply) = converse(&scratch, "-j 2");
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

#[test]
fn ids_come_back_as_they_were_written() {
    let scratch = Scratch::new();
    let (id, long) = ("123456789012345678901234567890", "x".repeat(2 << 20));
    let lines = format!(
        "{{\"id\": {id}, \"command\": [\"true\"]}}\n{{\"stdin\": \"{long}\", \"id\": {id}}}\n"
    );
    scratch.write("requests", lines);
    let replies = scratch.host_sh("$PDFX serve < requests").ok();
    assert_eq!(replies.matches(&format!("{{\"id\":{id},")).count(), 2, "{replies}");
}

#[test]
fn request_never_replaces_anothers_output_in_the_default_folder() {
    let scratch = Scratch::new();
    let write = |text: &str, folder: Option<&str>| {
        let command = ["sh", "-c", "printf $0 > out", text];
        json!({"command": command, "outputs": ["out"], "optional_outputs": ["none"], "output_dir": folder}).to_string()
    };
    let lines =
        [write("1", None), write("2", None), write("3", Some("own")), write("4", Some("own"))];
    let codes = Value::from_iter(
        replies(&scratch, "-j 1", &lines).iter().map(|reply| reply["error"]["code"].clone()),
    );
    assert_eq!(codes, json!([null, "output_exists", null, null]));
    assert_eq!(scratch.read("out") + &scratch.read("own/out"), "14");
}

#[test]
fn request_can_be_cancelled_while_it_waits_or_runs() {
    let (scratch, seconds) = (Scratch::new(), unique_seconds());
    let (mut serve, mut requests, mut reply) = converse(&scratch, "-j 1");
    for id in ["runs", "waits"] {
        writeln!(requests, "{}", json!({"id": id, "command": ["sleep", seconds]})).unwrap();
    }
    writeln!(requests, "{}", json!({"id": "last", "command": ["cat"], "stdin_base64": "/wA="}))
        .unwrap();
    eventually("the first runs", || !processes_with(&seconds).is_empty());
    for id in ["waits", "runs"] {
        writeln!(requests, "{}\n{}", json!({"cancel": "unknown"}), json!({"cancel": id})).unwrap();
        let reply = reply();
        assert_eq!(json!([reply["id"], reply["status"]]), json!([id, "cancelled"]));
    }
    let last = reply();
    assert!(last["stdout_base64"] == "/wA=" && last["queued_ms"].as_f64().unwrap() > 0.0, "{last}");
    drop(requests);
    assert!(serve.wait().unwrap().success());
}

#[test]
fn malformed_cancel_line_gets_an_error_and_cancels_nothing() {
    let request = json!({"id": 1, "command": ["sleep", "0.2"]}).to_string();
    let lines = [request, r#"{"cancel": 1,"#.into(), r#"{"cancel": 1} junk"#.into()];
    let replies = replies(&Scratch::new(), "-j 1", &lines);
    let statuses = Value::from_iter(replies.iter().map(|reply| reply["status"].clone()));
    assert_eq!(statuses, json!(["exited", "error", "error"]));
}

#[test]
fn requests_are_still_read_after_a_cancel_while_no_reply_is() {
    let scratch = Scratch::new();
    let [first, second] = [json!(["seq", "90000"]), json!(["true"])]
        .map(|command| json!({"id": command[0], "command": command}));
    scratch.write("first", format!("{first}\n"));
    let large = json!({"command": ["true"], "stdin": "x".repeat(300_000)});
    scratch.write("rest", format!("{second}\n{}\n{large}\n", json!({"cancel": "true"})));
    let script = "mkfifo in out; $PDFX serve -j 1 < in > out & exec 3> in 4< out
        cat first >&3; head -c 1 <&4 > /dev/null
        timeout 20 cat rest >&3; echo $?; exec 3>&-; grep -c '\"cancelled\"' <&4; wait";
    assert_eq!(scratch.host_sh(script).ok(), "0\n1\n");
}

#[test]
fn reply_takes_no_more_memory_than_the_tools_output() {
    let scratch = Scratch::new();
    // Each NUL is six bytes of JSON. The peak is read while the reply's end is still unread.
    scratch.write("request", json!({"command": ["head", "-c", "12M", "/dev/zero"]}).to_string());
    let script = "mkfifo replies; $PDFX serve < request > replies & exec < replies
        head -c 1M > /dev/null; awk '/VmHWM/ {print $2}' /proc/$!/status; exec <&-; wait";
    assert!(scratch.host_sh(script).stdout.trim().parse::<u32>().unwrap() < 48 << 10);
}

#[test]
fn queue_is_bounded_in_bytes() {
    let scratch = Scratch::new();
    let mut serve =
        scratch.pdfx("serve", "-j 1").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut requests = serve.stdin.take().unwrap();
    writeln!(requests, "{}", json!({"command": ["sleep", "60"]})).unwrap();
    rustix::io::ioctl_fionbio(&requests, true).unwrap();
    let (piece, mut sent) =
        (format!("{}\n", "x".repeat(4095)).repeat(16).replacen('\n', "x", 15), 0);
    let patience = rustix::event::Timespec { tv_sec: 0, tv_nsec: 300_000_000 };
    while sent < 64 << 20 {
        let mut polled = [rustix::event::PollFd::new(&requests, rustix::event::PollFlags::OUT)];
        if rustix::event::poll(&mut polled, Some(&patience)).unwrap() == 0 {
            break;
        }
        sent += requests.write(&piece.as_bytes()[sent % piece.len()..]).unwrap();
    }
    signal(serve.id(), rustix::process::Signal::TERM);
    serve.wait().unwrap();
    assert!(sent < 40 << 20, "{sent}");
}

#[test]
fn few_descriptors_mean_fewer_jobs_at_once_and_no_documents_left_behind() {
    let scratch = Scratch::new();
    scratch.write("in", "");
    let request =
        json!({"command": ["sh", "-c", "mkdir -p $(seq -s / 30); sleep 0.02"], "inputs": ["in"]});
    scratch.write("requests", format!("{request}\n").repeat(24));
    let ran = scratch
        .host_sh("ulimit -n 128; $PDFX serve -j 24 < requests")
        .fails(0, "room for 1 of 24 jobs");
    assert_eq!(
        (ran.stdout.matches("\"exit_status\":0").count(), scratch.leftovers().len()),
        (24, 0)
    );
}
