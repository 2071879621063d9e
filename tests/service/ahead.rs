//! Tools that are started before their inputs come.

use std::fs::{self, File};
use std::time::Duration;

use pdfx_sandbox::{Command, Limit, Outcome, Sandbox, Status, Stdio};

use crate::support::*;

/// Long enough for a shell to reach its input.
const START: Duration = Duration::from_millis(150);

fn run_with(sandbox: &Sandbox, script: &str, text: &str, adjust: impl Fn(&mut Command)) -> Outcome {
    let mut job = sandbox.job().unwrap();
    job.add_input("in.txt", text).unwrap();
    job.add_input("folder/inner.txt", text).unwrap();
    let mut command = job.command("sh");
    adjust(command.args(["-c", script]));
    let mut outcome = command.run().unwrap();
    for file in job.list_outputs().unwrap() {
        outcome.stdout.extend(file.name.to_str().unwrap().bytes());
        outcome.stdout.extend(job.read_output(&file.name).unwrap());
    }
    outcome
}

fn run(sandbox: &Sandbox, script: &str, text: &str) -> Outcome {
    run_with(sandbox, script, text, |_| ())
}

fn await_start(sandbox: &Sandbox) {
    eventually("a tool is started", || sandbox.ahead_ready() > 0);
    std::thread::sleep(START);
}

fn primed(builder: pdfx_sandbox::SandboxBuilder, script: &str) -> Sandbox {
    let sandbox = builder.ahead(1).build().unwrap();
    assert!(!run(&sandbox, script, "1").ahead && !run(&sandbox, script, "2").ahead);
    await_start(&sandbox);
    sandbox
}

#[test]
fn every_way_to_an_input_gives_what_a_cold_run_gives() {
    let scratch = Scratch::new();
    let links = scratch.folder("links");
    std::os::unix::fs::symlink("/work/in.txt", links.join("file")).unwrap();
    std::os::unix::fs::symlink("/work/folder", links.join("folder")).unwrap();
    let builder = || scratch.builder().ro(&links).warm(1);
    let cold = builder().build().unwrap();
    for script in [
        "echo early; echo kept > out; cat in.txt",
        "stat -c %s in.txt",
        "test -s in.txt && echo there",
        "echo *",
        "cd /; ls -R work",
        "stat -c %h .; find . -name inner.txt",
        "cd /tmp; cat ../work/./in.txt",
        "cat /proc/self/cwd/in.txt",
        "exec 3< .; cd /; cat /dev/fd/3/folder/inner.txt",
        "ln -s /work/in.txt /tmp/link; cat /tmp/link",
        "ln -s /work /tmp/link; cat /tmp/link/in.txt",
        "ln in.txt copy; cat copy",
        "mv in.txt moved",
        "echo more >> in.txt",
        "rm in.txt; mkdir folder; ls",
        "cat in.txt > one & cat folder/inner.txt > two & wait",
        "cat $LINKS/file",
        "cat $LINKS/folder/inner.txt",
    ] {
        let script = script.replace("$LINKS", links.to_str().unwrap());
        let sandbox = primed(builder(), &script);
        for text in ["a document", "another"] {
            await_start(&sandbox);
            let (ours, theirs) = (run(&sandbox, &script, text), run(&cold, &script, text));
            assert!(ours.ahead && !theirs.ahead && !theirs.stdout.is_empty(), "{script}: {ours:?}");
            assert_eq!(
                (ours.status, ours.stdout, ours.stderr),
                (theirs.status, theirs.stdout, theirs.stderr),
                "{script}"
            );
        }
    }
    drop(cold);
    assert_eq!(scratch.leftovers(), [] as [std::path::PathBuf; 0]);
}

#[test]
#[ignore = "needs python3"]
fn threads_each_wait_for_their_input() {
    let scratch = Scratch::new();
    let script = "exec /usr/bin/python3 -c 'import concurrent.futures as f, os
print(*f.ThreadPoolExecutor().map(lambda look: look(), [lambda: open(\"in.txt\").read(),
    lambda: os.stat(\"folder/inner.txt\").st_size, lambda: sorted(os.listdir())]))'";
    let outcome = run(&primed(scratch.builder(), script), script, "text");
    assert_eq!((outcome.ahead, &outcome.stdout[..]), (true, &b"text 4 ['folder', 'in.txt']\n"[..]));
}

#[test]
fn tool_waits_for_stdin_of_each_kind() {
    let scratch = Scratch::new();
    let file = scratch.write("stdin", "from a file\n");
    let from_file = || Stdio::from(File::open(&file).unwrap());
    let piped = || Stdio::bytes("from a pipe\n");
    for (script, stdin, expected) in [
        ("cat", &piped as &dyn Fn() -> Stdio, "from a pipe\n"),
        ("cat", &from_file, "from a file\n"),
        ("stat -Lc %s /dev/stdin", &from_file, "12\n"),
        ("tail -c 5", &from_file, "file\n"),
        ("wc -c", &Stdio::null, "0\n"),
    ] {
        let sandbox = scratch.builder().ahead(1).build().unwrap();
        for ahead in [false, false, true] {
            ahead.then(|| await_start(&sandbox));
            let outcome = run_with(&sandbox, script, "", |command| _ = command.stdin(stdin()));
            assert_eq!(
                (outcome.ahead, &*String::from_utf8_lossy(&outcome.stdout)),
                (ahead, expected),
                "{script}"
            );
        }
    }
}

#[test]
fn tool_that_keeps_time_runs_cold() {
    let scratch = Scratch::new();
    for script in ["timeout 9 cat", "bash -c 'read -t 9 line; echo $line'"] {
        let outcome = run_with(&primed(scratch.builder(), script), script, "", |command| {
            command.stdin(Stdio::bytes("line\n"));
        });
        assert_eq!((outcome.ahead, &outcome.stdout[..]), (false, &b"line\n"[..]), "{script}");
    }
}

#[test]
fn only_the_same_command_takes_a_started_tool() {
    let (scratch, script) = (Scratch::new(), "cat in.txt");
    let sandbox = primed(scratch.builder(), script);
    assert!(!run(&sandbox, "cat  in.txt", "").ahead);
    assert!(!run_with(&sandbox, script, "", |command| _ = command.env("A", "1")).ahead);
    assert!(
        !run_with(&sandbox, script, "", |command| _ = command.timeout(Duration::from_secs(9)))
            .ahead
    );
    let mut job = sandbox.job().unwrap();
    job.add_input("in.txt", "").unwrap();
    assert!(!job.command("sh").args(["-c", script]).run().unwrap().ahead);
    assert!(run(&sandbox, script, "").ahead);

    let networked = scratch.builder().network(true).ahead(1).build().unwrap();
    for _ in 0..4 {
        assert!(!run(&networked, script, "").ahead);
        std::thread::sleep(START);
    }
}

#[test]
fn most_recent_commands_have_the_places() {
    let scratch = Scratch::new();
    let (old, new) = ("cat in.txt", "tac in.txt");
    let sandbox = primed(scratch.builder(), old);
    eventually("the new command has the place", || {
        std::thread::sleep(START);
        run(&sandbox, new, "").ahead
    });
    await_start(&sandbox);
    assert_eq!((sandbox.ahead_ready(), run(&sandbox, old, "").ahead), (1, false));
}

#[test]
fn deadline_starts_with_the_request_and_earlier_usage_counts() {
    let scratch = Scratch::new();
    let timeout = Duration::from_secs(2);
    let script = "head -c 20M /dev/zero > /tmp/held; sleep $(cat in.txt)";
    let sandbox = scratch.builder().timeout(timeout).ahead(1).build().unwrap();
    let _ = [(); 2].map(|()| run(&sandbox, script, "0"));
    await_start(&sandbox);
    std::thread::sleep(timeout);
    let outcome = run(&sandbox, script, "0");
    assert!(outcome.ahead && outcome.success() && outcome.usage.wall < timeout, "{outcome:?}");
    assert!(outcome.usage.peak_memory >= 20 << 20, "{outcome:?}");
    await_start(&sandbox);
    let outcome = run(&sandbox, script, "30");
    assert_eq!((outcome.ahead, outcome.status), (true, Status::Limit(Limit::Timeout)));
}

#[test]
fn inputs_are_not_charged_and_outputs_are() {
    let (scratch, script) = (
        Scratch::new(),
        "sleep 0.3; cp in.txt /dev/null; sleep 0.3; grep -q x in.txt || cp in.txt out",
    );
    let sandbox = primed(scratch.builder().disk(1 << 20), script);
    let outcome = run(&sandbox, script, &"x".repeat(4 << 20));
    assert_eq!((outcome.ahead, outcome.status), (true, Status::Exited(0)));
    await_start(&sandbox);
    let outcome = run(&sandbox, script, &"y".repeat(4 << 20));
    assert_eq!((outcome.ahead, outcome.status), (true, Status::Limit(Limit::Disk)));
}

#[test]
fn tool_that_read_a_file_which_has_changed_is_discarded() {
    let scratch = Scratch::new();
    let settings = scratch.write("settings/now", "old ");
    let script = format!("cat {settings:?} in.txt");
    let sandbox = primed(scratch.builder().ro(scratch.join("settings")), &script);
    assert!(run(&sandbox, &script, "").ahead);
    await_start(&sandbox);
    fs::write(&settings, "new ").unwrap();
    let outcome = run(&sandbox, &script, "text");
    assert_eq!((outcome.ahead, &outcome.stdout[..]), (false, &b"new text"[..]));
}

#[test]
fn tool_that_ends_or_does_not_rest_is_discarded_and_then_left_alone() {
    let scratch = Scratch::new();
    let spins = "while :; do :; done & cat in.txt";
    let sandbox = primed(scratch.builder(), spins);
    let ends = scratch.builder().ahead(1).build().unwrap();
    let _ = [(); 2].map(|()| run(&ends, "echo done", ""));
    for (sandbox, script) in [(sandbox, spins), (ends, "echo done")] {
        let mut idle = 0;
        eventually("it is no longer started", || {
            idle = if sandbox.ahead_ready() == 0 { idle + 1 } else { 0 };
            idle > 150
        });
        for _ in 0..2 {
            let outcome = run(&sandbox, script, "done\n");
            assert_eq!((outcome.ahead, &outcome.stdout[..]), (false, &b"done\n"[..]));
            std::thread::sleep(START);
        }
    }
}

#[test]
#[ignore = "needs perl"]
fn command_that_loses_by_its_many_calls_is_no_longer_started() {
    let (scratch, script) = (Scratch::new(), "exec perl -e 'stat q(in.txt) for 1 .. 100000'");
    let sandbox = primed(scratch.builder(), script);
    for _ in 0..3 {
        await_start(&sandbox);
        assert!(run(&sandbox, script, "").ahead);
    }
    std::thread::sleep(4 * START);
    assert_eq!(sandbox.ahead_ready(), 0);
}
