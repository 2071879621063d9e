//! A client behaves as `run` does alone.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::support::*;

#[test]
fn client_gives_the_same_streams_outputs_report_and_status_as_run_alone() {
    let served = Served::new("");
    served.write("dir/sub/a b", "1");
    served.host_sh("touch -d 2001-02-03 dir/sub/*; ln -s sub dir/link; mkfifo fifo; ln -s /dev/zero endless").ok();
    let cases = [
        ("", "echo out; echo err >&2; exit 3"),
        ("", "kill -USR1 $$"),
        ("-i dir -o out/x --optional-output no*", "cat dir/link/* > out/x; date -r dir/sub/* +%F"),
        ("-o *.txt", "echo 1 | tee a.txt .b.txt \"$(printf '\\377').txt\""),
        ("-o missing", "true"),
        ("-o link", "ln -s /etc/passwd link"),
        ("-o partial", "echo half > partial; exit 1"),
        ("-o late --timeout 100ms", "touch late; sleep 30"),
        ("--max-stdout 2", "echo long"),
        ("--max-stderr 2", "echo long >&2"),
        ("--view minimal -e A=b -e TMPDIR", "echo $A $TMPDIR"),
        ("-i absent", "true"),
        ("-i fifo --timeout 100ms", "true"),
        ("-i endless --max-input 1M", "true"),
        ("-i /proc/version", "cat version"),
        ("", "touch discarded"),
    ];
    for (options, script) in cases {
        let [alone, through] = ["", CONNECT].map(|connect| {
            let mut ran = served.sh(&format!("{connect} {options} --output-dir got"), script);
            ["usage", "warm", "queued_ms"].iter().for_each(|key| _ = ran.report[key].take());
            let files = served.host_sh("grep -rs '' got | sort; rm -rf got").ok();
            (ran.code, ran.stdout, ran.stderr, ran.report, files)
        });
        assert_eq!(alone, through, "{options} -- {script}");
    }
    served.run(CONNECT, &["no-such-program"]).fails(127, "not on PATH");
    served.run(CONNECT, &["cat", "dir/sub/a b"]).fails(1, "where the job cannot see it");
}

#[test]
fn streams_can_be_files_pipes_sockets_and_terminals() {
    let served = Served::new("");
    served.write("lines", "1\n2\n3\n");
    let run = "$PDFX run --connect socket --";
    let rest = format!("({run} sh -c 'read a; echo got $a'; cat)");
    for script in [format!("{rest} < lines > out; cat out"), format!("cat lines | {rest}")] {
        assert_eq!(served.host_sh(&script).ok(), "got 1\n2\n3\n");
    }
    assert_eq!(served.host_sh(&format!("{run} yes | head -1")).ok(), "y\n");
    served.host_sh(&format!("{run} echo > /dev/full")).fails(125, "cannot write stdout");
    let write = format!("{run} head -c 100k /dev/zero > out");
    served.host_sh(&format!("ulimit -f 1000; {write}")).ok();
    served.host_sh(&format!("ulimit -f 10; {write}")).fails(125, "cannot write stdout");
    assert_eq!(served.host_sh(&format!("script -qec '{run} echo tty' /dev/null")).ok(), "tty\r\n");

    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let (stdin, stdout) = (OwnedFd::from(theirs.try_clone().unwrap()), OwnedFd::from(theirs));
    let mut client =
        Owned::start(served.pdfx("run", "--connect socket -- tr a b").stdin(stdin).stdout(stdout));
    ours.write_all(b"aaa").and_then(|()| ours.shutdown(std::net::Shutdown::Write)).unwrap();
    let mut answer = String::new();
    ours.read_to_string(&mut answer).unwrap();
    assert_eq!((answer.as_str(), client.code()), ("bbb", Some(0)));
}

#[test]
fn many_files_go_in_and_out_with_few_descriptors() {
    let served = Served::by(Scratch::new(), "ulimit -n 200; exec $PDFX serve --socket socket -j 1");
    let script = "mkdir in; (cd in; seq 1000 | split -l 1 -a 3); ulimit -n 64
        $PDFX run --connect socket -i in -o 'out/*' -- cp -r in/. out && diff -r in out";
    served.host_sh(script).ok();
}

#[test]
fn signal_to_the_client_reaches_the_tool() {
    let served = Served::new("");
    let mut client = served.running(
        "a",
        "",
        "trap 'echo caught; exit' TERM; echo ready; while sleep 0.05; do :; done; sleep 30",
    );
    client.signal(Signal::TERM);
    assert_eq!(client.code(), Some(143));
    let printed = std::io::read_to_string(client.0.stdout.take().unwrap()).unwrap();
    assert_eq!(json!([printed, served.report("a")["status"]]), json!(["caught\n", "cancelled"]));
}

#[test]
fn signals_end_a_client_that_is_stuck_on_its_own_policy_report_or_message() {
    let served = Served::new("");
    for (jobs, line, code) in [
        (1, "--timeout 50ms -- sleep 30", Some(143)),
        (2, "--max-stderr 0 -- dd count=0", Some(143)),
        (3, "--report /dev/stderr -- true", Some(143)),
        (3, "--policy absent -- true", Some(143)),
        // It has blocked no signal yet, so the first one kills it.
        (3, "--policy /dev/stdin -- true", None),
    ] {
        let (_unread, mut stderr) = std::io::pipe().unwrap();
        stderr.write_all(&vec![0; rustix::pipe::fcntl_getpipe_size(&stderr).unwrap()]).unwrap();
        let mut command = served.pdfx("run", &format!("{CONNECT} {line}"));
        let mut client = Owned::start(command.stdin(Stdio::piped()).stderr(stderr));
        eventually("it is stuck", || {
            let call = std::fs::read_to_string(format!("/proc/{}/wchan", client.0.id())).unwrap();
            call.contains("pipe_") && served.read("log").lines().count() == jobs
        });
        eventually("it ends", || {
            client.signal(Signal::TERM);
            client.0.try_wait().unwrap().is_some()
        });
        assert_eq!(client.code(), code, "{line}");
    }
}

#[test]
fn batch_runs_a_failed_file_again_once_the_servers_policy_has_changed() {
    let scratch = Scratch::new();
    scratch.write("in/a", "");
    let batch = "$PDFX batch --connect socket --report log.jsonl --resume --each in -- head -c 2k /dev/zero > /dev/null";
    let resume = |options: &str| {
        let served = Served::new(options);
        let link = format!("ln -sf {:?} socket", served.join("socket"));
        let code = scratch.host_sh(&format!("{link}; {batch}")).code;
        (code == 0, served.status()["outcomes"]["limit"] == 1)
    };
    assert_eq!(resume("--max-stdout 1k"), (false, true));
    assert_eq!(resume("--max-stdout 1k"), (false, false));
    assert_eq!(resume("--max-stdout 1M"), (true, false));
}

#[test]
fn batch_uses_the_server_that_the_environment_names() {
    let served = Served::new("");
    served.host_sh("mkdir in; echo 1 > in/a.in; echo 2 > in/b.in").ok();
    let batch = "PDFX_SOCKET=socket $PDFX batch -j 1 -o {stem}.out --each in -- sed -n -e p -e 'w {stem}.out' {}";
    assert_eq!(served.host_sh(batch).ok(), "1\n2\n");
    assert_eq!(
        json!([served.read("b.out"), served.status()["outcomes"]["exited"]]),
        json!(["2\n", 2])
    );
}

#[test]
fn absent_server_is_an_error_and_never_a_fallback() {
    let scratch = Scratch::new();
    let ran = scratch.sh(CONNECT, "echo ran").fails(125, "cannot reach the server");
    assert_eq!(
        (ran.stdout.as_str(), error_of(&ran.report)),
        ("", json!(["server_unavailable", true]))
    );
    for line in ["run -- echo ran", "batch --each report.json -- echo ran", "status"] {
        let ran = scratch.host_sh(&format!("PDFX_SOCKET=socket $PDFX {line}"));
        assert_eq!(ran.fails(125, "cannot reach the server").stdout, "");
    }
}

#[test]
fn log_and_status_count_each_job_and_name_no_file() {
    let mut served = Served::new("");
    served.write("secret-name", "secret-content");
    assert_eq!(served.job("-i secret-name", "cat secret-name").report["warm"], true);
    served.job("-o secret-output", "true").fails(123, "secret-output");
    served.job("--timeout 50ms", "sleep 30").hits("timeout");
    served.run(CONNECT, &["secret-program"]).fails(127, "");
    let status = served.status();
    assert_eq!(
        json!([
            status["running"],
            status["outcomes"]["exited"],
            status["limits"]["timeout"],
            status["errors"]["output_missing"]
        ]),
        json!([0, 2, 1, 1])
    );
    let show = |format: &str| served.pdfx("status", &format!("{CONNECT} {format}")).ran().ok();
    assert!(show("").contains("outcomes 1 error, 2 exited, 1 limit\n"));
    assert!(show("--prometheus").contains("counter\npdfx_limits_total{limit=\"timeout\"} 1\n"));
    let log = served.stop();
    let lines: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.len() == 4 && !log.contains("secret"), "{log}");
    let uid = rustix::process::geteuid().as_raw();
    assert_eq!(
        lines.iter().filter(|line| line["program"] == "sh" && line["uid"] == uid).count(),
        3
    );
}
