//! Starting and stopping, of servers and of clients.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use pdfx_sandbox::task::wire::{Connection, MAX_DESCRIPTORS};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::*;

#[test]
fn client_that_dies_cancels_its_own_job_and_no_other() {
    let (served, seconds) = (Served::new("-j 2 --warm 0"), unique_seconds());
    let mut other = served.running("other", "", "echo ready; cat");
    let doomed =
        served.running("doomed", "", &format!("touch document; echo ready; sleep {seconds}"));
    drop(doomed);
    eventually("its job is gone", || {
        processes_with(&seconds).is_empty() && served.workspaces().lines().count() == 1
    });
    other.0.stdin = None;
    assert_eq!(other.code(), Some(0));
}

#[test]
fn killed_server_gives_every_client_a_retryable_error_and_no_output() {
    let (served, seconds) = (Served::new("-j 1"), unique_seconds());
    let mut running =
        served.running("running", "-o out", &format!("echo half | tee out; sleep {seconds}"));
    let mut queued = served.client("queued", "", "true");
    eventually("one waits", || served.status()["queued"] == 1);
    served.process.signal(Signal::KILL);
    for (name, client) in [("running", &mut running), ("queued", &mut queued)] {
        assert_eq!(client.code(), Some(125));
        assert_eq!(error_of(&served.report(name)), json!(["server_unavailable", true]));
    }
    assert!(!served.join("out").exists());
    eventually("the tool is gone", || processes_with(&seconds).is_empty());
}

#[test]
fn server_that_dies_during_delivery_leaves_whole_outputs_and_a_retryable_error() {
    let scratch = Scratch::new();
    let listener = UnixListener::bind(scratch.join("socket")).unwrap();
    let source = scratch.write("source", "whole");
    let names = Vec::from_iter((0..=MAX_DESCRIPTORS).map(|number| format!("{number:02}.txt")));
    let server = std::thread::spawn(move || {
        let connection = Connection::new(listener.accept().unwrap().0.into()).unwrap();
        connection.receive::<Value>(|_, _| Ok(())).unwrap();
        let outcome = json!({"ending": {"exited": 0}, "reason": "", "facts": {}});
        let files = [(); MAX_DESCRIPTORS].map(|()| File::open(&source).unwrap().into());
        let reply = json!({"done": {"done": {"outcome": outcome}, "outputs": names}});
        connection.send(&reply, &files).unwrap();
    });
    let ran = scratch.sh(&format!("{CONNECT} -o *.txt"), "true").fails(125, "lost the server");
    server.join().unwrap();
    assert_eq!(error_of(&ran.report), json!(["server_unavailable", true]));
    let listed = ran.report["outputs"].as_array().unwrap().len();
    assert_eq!(listed, MAX_DESCRIPTORS);
    assert_eq!(scratch.host_sh("cat *.txt").stdout, "whole".repeat(listed));
}

#[test]
fn second_signal_ends_the_grace_period() {
    let mut served = Served::new("--grace 1h");
    let mut client = served.running("a", "", "echo ready; cat");
    served.process.signal(Signal::TERM);
    eventually("it takes no more jobs", || !served.join("socket").exists());
    assert!(client.0.try_wait().unwrap().is_none());
    served.stop();
    assert_eq!(client.code(), Some(125));
}

#[test]
fn sigterm_finishes_running_jobs_and_turns_away_the_rest() {
    let mut served = Served::new("-j 1");
    let mut running = served.running("running", "-o out", "echo ready; cat > out");
    let mut queued = served.client("queued", "", "true");
    eventually("one waits", || served.status()["queued"] == 1);
    served.process.signal(Signal::TERM);
    assert_eq!(queued.code(), Some(125));
    assert_eq!(error_of(&served.report("queued")), json!(["server_unavailable", true]));
    assert!(!served.join("socket").exists());
    running.0.stdin.take().unwrap().write_all(b"whole").unwrap();
    assert_eq!((running.code(), served.process.code()), (Some(0), Some(0)));
    assert_eq!((served.read("out"), served.leftovers().len()), ("whole".into(), 0));
}

#[test]
fn job_that_outlasts_the_grace_period_gets_a_retryable_error() {
    let mut served = Served::new("--grace 50ms");
    let mut client = served.running("a", "", "echo ready; cat");
    served.stop();
    assert_eq!(client.code(), Some(125));
    assert_eq!(error_of(&served.report("a")), json!(["server_unavailable", true]));
}

#[test]
fn stale_socket_is_replaced_and_a_live_one_or_a_file_is_not() {
    let scratch = Scratch::new();
    drop(UnixListener::bind(scratch.join("socket")).unwrap());
    let served = Served::by(scratch, "umask 0; exec $PDFX serve --socket socket");
    assert_eq!(served.join("socket").metadata().unwrap().mode() & 0o777, 0o660);
    served.pdfx("serve", "--socket socket").ran().fails(125, "already listening");
    served.pdfx("serve", "--socket log").ran().fails(125, "is not a socket");
    served.job("", "true").ok();
}

#[test]
fn server_takes_its_socket_from_systemd_and_leaves_it_there() {
    let scratch = Scratch::new();
    let listener = UnixListener::bind(scratch.join("socket")).unwrap();
    let script = "LISTEN_PID=$$ LISTEN_FDS=1 exec $PDFX serve 3<&0 </dev/null";
    for _ in 0..2 {
        let mut command = scratch.command("sh");
        let socket = std::os::fd::OwnedFd::from(listener.try_clone().unwrap());
        command.args(["-c", script]).env("PDFX", PDFX_EXEC).stdin(socket);
        let mut server = Owned::start(command.stderr(std::process::Stdio::null()));
        assert_eq!(scratch.sh(CONNECT, "echo ran").ok(), "ran\n");
        server.signal(Signal::TERM);
        assert_eq!(server.code(), Some(0));
    }
}

#[test]
fn other_releases_are_told_why_they_cannot_be_served() {
    let later_protocol = b"PDFX\x02\0\0\0\0\0\0\0";
    let served = Served::new("");
    let (mut socket, mut answer) = (served.socket(), Vec::new());
    socket.write_all(later_protocol).and_then(|()| socket.read_to_end(&mut answer)).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("it speaks protocol 2"));
    let connection = served.connection();
    connection.send(&json!({"job": {"command": ["true"], "later": 1}}), &[]).unwrap();
    let error =
        connection.receive::<Value>(|_, _| Ok(())).unwrap().0["done"]["done"]["error"].take();
    assert!(
        error["code"] == "server_mismatch" && error["message"].to_string().contains("`later`"),
        "{error}"
    );

    let listener = UnixListener::bind(served.join("later")).unwrap();
    let server =
        std::thread::spawn(move || listener.accept().unwrap().0.write_all(later_protocol).unwrap());
    let ran = served.sh("--connect later", "true").fails(125, "it speaks protocol 2");
    assert_eq!(error_of(&ran.report), json!(["server_mismatch", false]));
    server.join().unwrap();
}
