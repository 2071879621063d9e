//! What a client cannot make the server do.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};

use pdfx_sandbox::task::wire::Connection;
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::*;

#[test]
fn client_may_tighten_the_policy_and_never_loosen_it() {
    let served = Served::new("--memory 256M --hide /usr/bin/id");
    served.write("default.toml", "memory = \"2G\"");
    let looser = [
        "--network",
        "--memory 2G",
        "--policy default.toml",
        "--timeout 1h",
        "--ro .",
        "--seccomp off",
        "--allow-syscall ptrace",
        "-w .",
        "--user 1:1",
        "--home-template .",
        "--max-input unlimited",
    ];
    for options in looser {
        assert_eq!(
            served.job(options, "echo ran").fails(125, "would loosen it").stdout,
            "",
            "{options}"
        );
    }
    served
        .job(
            "--hide /usr/bin/env --memory 128M",
            "test -s /usr/bin/id || test -s /usr/bin/env || exit 7",
        )
        .fails(7, "");
}

#[test]
fn client_can_tighten_a_key_to_its_default_even_through_a_pipe() {
    let scratch = Scratch::new();
    let shown = scratch.write("shown/file", "file\n");
    let served =
        Served::by(scratch, "exec $PDFX serve --socket socket --network --ro shown -e A=a");
    let seen_with = |policy: &str, flags: &str| {
        let script = format!("readlink /proc/self/ns/net; echo $A; cat {shown:?}; exit 0");
        let run = format!("$PDFX run {CONNECT} --policy /dev/stdin {flags} -- sh -c '{script}'");
        served.host_sh(&format!("echo '{policy}' | {run}"))
    };
    let seen = |policy| seen_with(policy, "").stdout;
    let hosts = served.host_sh("readlink /proc/self/ns/net").ok();
    assert_eq!(seen(""), format!("{hosts}a\nfile\n"));
    assert_eq!(seen("ro = []"), format!("{hosts}a\n"));
    assert_eq!(seen("env = []"), format!("{hosts}\nfile\n"));
    assert_eq!(seen_with("env = []", "-e B=b").stdout, seen("env = []"));
    seen_with("ro = []", "--ro shown").fails(125, "leave out one of the two");
    let alone = seen("network = false");
    assert!(alone.ends_with("]\na\nfile\n") && !alone.starts_with(&hosts), "{alone}");
}

#[test]
fn only_the_server_decides_to_keep_workspaces_in_its_memory() {
    Served::new("").job("--in-memory", "true").fails(125, "cannot ask for --in-memory");
    Served::new("--in-memory").job("--in-memory", "true").ok();
}

#[test]
fn tool_gets_the_servers_variables_and_only_those_that_the_client_sets() {
    let served = Served::by(
        Scratch::new(),
        "SECRET=server SHARED=server exec $PDFX serve --socket socket -e SHARED",
    );
    let script = "OWN=client UNSET=client $PDFX run --connect socket -e SECRET -e OWN -e A=b -- sh -c 'echo $SECRET,$SHARED,$OWN,$UNSET,$A'";
    assert_eq!(served.host_sh(script).ok(), ",server,client,,b\n");
    let latin =
        r#"$PDFX run --connect socket -e "A=$(printf '\351')" -- sh -c 'printf $A | od -An -tx1'"#;
    assert_eq!(served.host_sh(latin).ok(), " e9\n");
    let data = served.write("data/eng.traineddata", "");
    let (options, seen) = (
        format!("-e TESSDATA_PREFIX={}", served.join("data").display()),
        format!("test -e {data:?}"),
    );
    served.sh(&options, &seen).ok();
    served.job(&options, &seen).fails(1, "");
    served.job("-e LD_LIBRARY_PATH=/opt", "true").fails(125, "cannot set LD_LIBRARY_PATH");
}

#[test]
fn program_name_from_a_client_shows_no_file_outside_the_view() {
    let scratch = Scratch::new();
    let tool = scratch.write("app/bin/tool", "#!/bin/sh\necho ran\n");
    chmod(&tool, 0o755);
    scratch.write("app/secret", "");
    let (tool, app) = (tool.to_str().unwrap(), scratch.join("app").display().to_string());
    assert_eq!(scratch.run("", &[tool]).ok(), "ran\n", "alone, a program brings its files");

    let mut served =
        Served::by(scratch, "PATH=$PWD/app/bin:$PATH exec $PDFX serve --socket socket");
    let others = ["/secret", "/absent", "/../../../../../../../../usr/bin/true"]
        .map(|rest| format!("{app}{rest}"));
    for program in others.iter().map(String::as_str).chain([tool, "tool", "app/bin/tool"]) {
        for view in ["system", "minimal"] {
            served
                .run(&format!("{CONNECT} --view {view}"), &[program])
                .fails(127, "not in the server's view");
        }
    }
    served.run(CONNECT, &["/bin/true"]).ok();
    served.stop();

    let served = Served::by(
        served.scratch,
        &format!("exec $PDFX serve --socket socket --allow-program {tool} --allow-program true"),
    );
    for program in [tool, "tool", "true", "/usr/bin/true"] {
        served.run(CONNECT, &[program]).ok();
    }
    for program in ["sh", "/tmp/true", "/usr/bin/false"] {
        served.run(CONNECT, &[program]).fails(126, "does not allow");
    }
}

#[test]
fn client_reads_and_writes_with_its_own_rights() {
    let served = Served::new("--socket-mode 666");
    chmod(served.write("private", "secret"), 0o000);
    served.write("public", "text");
    chmod(served.folder("closed"), 0o555);
    chmod(served.folder("open"), 0o777);
    served.host_sh("cp $PDFX client").ok();
    let run = |options: &str| {
        served.host_sh(&format!(
            "{} ./client run {CONNECT} {options} -o out -- cp in out",
            as_other_user()
        ))
    };
    run("--input-as private in --output-dir open").fails(125, "Permission denied");
    run("--input-as public in --output-dir closed").fails(125, "Permission denied");
    run("--input-as public in --output-dir open").ok();
    let owner = if is_root() { 33 } else { rustix::process::geteuid().as_raw() };
    assert_eq!(fs::metadata(served.join("open/out")).unwrap().uid(), owner);

    chmod(served.join("socket"), 0o000);
    run("").fails(125, "write access to the socket");
}

#[test]
fn server_takes_only_pipes_plain_files_and_names_inside_the_workspace() {
    let served = Served::new("");
    let ask = |name: &str, fd: std::os::fd::OwnedFd| {
        let connection = served.connection();
        let inputs = json!({"entries": [["link", {"link": served.path()}], [name, {"file": {}}]]});
        connection.send(&json!({"job": {"command": ["true"], "inputs": inputs}}), &[fd]).unwrap();
        let (reply, _) = connection.receive::<Value>(|_, _| Ok(())).unwrap();
        reply["done"]["done"]["error"]["code"].clone()
    };
    let file = |path: &std::path::Path| File::open(path).unwrap().into();
    let plain = served.write("plain", "");
    assert_eq!(ask("in", file(&plain)), Value::Null);
    for name in ["../planted", "link/planted", served.join("planted").to_str().unwrap()] {
        assert_eq!(ask(name, file(&plain)), "input", "{name}");
    }
    assert!(!served.join("planted").exists());
    let socket = UnixStream::pair().unwrap().0.into();
    for fd in
        [socket, file(served.path()), file("/dev/zero".as_ref()), file("/proc/self/stat".as_ref())]
    {
        assert_eq!(ask("in", fd), "usage");
    }
}

#[test]
fn client_writes_only_the_outputs_that_it_asked_for() {
    let scratch = Scratch::new();
    let listener = UnixListener::bind(scratch.join("socket")).unwrap();
    for (name, code) in
        [(".hidden.txt", 125), ("script.sh", 125), ("tmp/../up.txt", 123), ("wanted.txt", 0)]
    {
        let mut command = scratch.pdfx("run", "--connect socket -o *.txt -- true");
        let mut client = Owned::start(command.stderr(std::process::Stdio::null()));
        let connection = Connection::new(listener.accept().unwrap().0.into()).unwrap();
        connection.receive::<Value>(|_, _| Ok(())).unwrap();
        // With keys of a later release, which a client ignores.
        let outcome = json!({"ending": {"exited": 0}, "reason": "", "facts": {"later": 1}});
        let reply = json!({"done": {"done": {"outcome": outcome}, "outputs": [name], "later": 1}});
        connection
            .send(&reply, &[File::open(scratch.write("source", name)).unwrap().into()])
            .unwrap();
        assert_eq!((client.code(), scratch.join(name).exists()), (Some(code), code == 0), "{name}");
    }
}

/// Only root can be two users. Any other caller checks that a started tool serves its own user.
#[test]
fn tool_that_was_started_ahead_serves_only_the_user_who_caused_it() {
    let served = Served::new("--socket-mode 666 --ahead 2");
    served.write("in", "text");
    chmod(served.folder("open"), 0o777);
    served.host_sh("cp $PDFX client").ok();
    let mark = unique_seconds();
    let is_ahead = |user: &str| {
        let options = format!("{CONNECT} --report open/job.json -i in");
        let script =
            format!("rm -f open/*; {user} ./client run {options} -- sh -c 'cat in' {mark}");
        assert_eq!(served.host_sh(&script).ok(), "text");
        served.report("open/job")["ahead"] == true
    };
    assert!(!is_ahead("") && !is_ahead(""));
    eventually("the tool is started", || !processes_with(&mark).is_empty());
    if is_root() {
        assert!(!is_ahead(as_other_user()));
    }
    eventually("its own user gets it", || is_ahead(""));
}
