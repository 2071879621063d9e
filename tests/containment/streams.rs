//! The three streams: fresh pipes, relayed exactly.

use crate::BARE;
use crate::support::*;

#[test]
fn callers_own_files_cannot_be_reached_through_the_streams() {
    let scratch = Scratch::new();
    let attack = "sh -c 'chmod 777 /proc/self/fd/0 /proc/self/fd/1; echo changed > /proc/self/fd/0' < in > out";
    let state = |prefix: &str| {
        scratch.host_sh("rm -f in out; echo original > in; : > out; chmod 644 in out").ok();
        ["in", "out"].iter().for_each(|name| give_to_tool(scratch.join(name)));
        scratch.host_sh(&format!("{prefix} {attack}; stat -c %a in out; cat in")).ok()
    };
    assert_eq!(state(""), "777\n777\nchanged\n");
    assert_eq!(state(&format!("$PDFX run {BARE} --")), "644\n644\noriginal\n");
}

#[test]
fn streams_can_be_opened_by_name() {
    let ran = Scratch::new().host_sh(
        "echo in | $PDFX run -- sh -c 'cat /dev/stdin > /dev/stdout; echo err > /dev/stderr'",
    );
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "in\n", "err\n"));
}

#[test]
fn what_the_tool_does_not_read_stays_unread() {
    let scratch = Scratch::new();
    scratch.write("list", "a\nb\nc\nd\n");
    for feed in ["cat list | {}", "{} < list"] {
        let fed = |script: &str| scratch.host_sh(&feed.replace("{}", script)).ok();
        assert_eq!(fed("while read f; do $PDFX run -- echo $f; done"), "a\nb\nc\nd\n");
        assert_eq!(
            fed("while read f; do $PDFX run -- sh -c 'read g; echo $0$g' $f; done"),
            "ab\ncd\n"
        );
        // The control: a relay that reads ahead.
        assert_eq!(fed("while read f; do cat | echo $f; done"), "a\n");
    }
}

#[test]
fn large_input_is_split_exactly_where_the_tool_stops() {
    let scratch = Scratch::new();
    let data: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(5_000_000).collect();
    scratch.write("data", &data);
    for feed in ["cat data | {}", "dd if=data bs=777 status=none | {}", "{} < data"] {
        let take =
            |bytes| format!("$PDFX run -- dd bs={bytes} count=1 iflag=fullblock status=none");
        let script =
            format!("({}; {}; {}; $PDFX run -- cat)", take(1), take(70_001), take(3_000_003));
        scratch.host_sh(&format!("{} | cmp - data", feed.replace("{}", &script))).ok();
    }
}

#[test]
fn large_write_behind_a_small_one_reaches_the_tool() {
    let feed = "(printf a; sleep 1; dd if=/dev/zero bs=1M count=1 status=none)";
    let script = format!("{feed} | $PDFX run --timeout 60s -- sh -c 'sleep 0.2; wc -c'");
    assert_eq!(Scratch::new().host_sh(&script).ok(), "1048577\n");
}

#[test]
fn closed_streams_are_empty_and_no_file_takes_their_place() {
    let scratch = Scratch::new();
    let tool = "sh -c 'cat > seen && echo out && echo err >&2'";
    scratch.host_sh(&format!("$PDFX run --report report -o seen -- {tool} <&- >&- 2>&-")).ok();
    let report: serde_json::Value = serde_json::from_str(&scratch.read("report")).unwrap();
    assert_eq!((&report["exit_code"], scratch.read("seen")), (&0.into(), String::new()));
}

#[test]
fn own_message_to_a_reader_that_has_left_keeps_the_exit_status() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let scratch = Scratch::new();
    let ended = scratch.pdfx("run", "-- no-such-tool").stderr(writer).status().unwrap();
    assert_eq!(ended.code(), Some(127));
}

#[test]
fn reader_that_leaves_ends_the_tool_as_usual() {
    let ran = Scratch::new().host_sh("($PDFX run -- yes; echo $? >&2) | head -1");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("y\n", "141\n"));
}

#[test]
fn reader_that_stalls_does_not_hold_off_the_deadline() {
    let scratch = Scratch::new();
    let mut child = scratch
        .pdfx("run", "--timeout 300ms -- yes")
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(124));
}

#[test]
fn reader_that_stalls_after_the_tools_end_does_not_hold_off_a_signal() {
    let scratch = Scratch::new();
    // More than one pipe holds, and less than two do.
    let script = "head -c 100k /dev/zero; touch ended";
    let mut command = scratch.pdfx("run", "--report report.json --timeout 1h -- sh -c");
    let (piped, null) = (std::process::Stdio::piped(), std::process::Stdio::null());
    let mut child = command.arg(script).stdout(piped).stderr(null).spawn().unwrap();
    eventually("the tool has ended", || {
        !scratch.host_sh("find tmp -name ended").stdout.is_empty()
            && children_of(child.id()).iter().all(|id| children_of(*id).is_empty())
    });
    signal(child.id(), rustix::process::Signal::TERM);
    assert_eq!((child.wait().unwrap().code(), scratch.leftovers().len()), (Some(143), 0));
    assert!(scratch.read("report.json").contains("cancelled"));
}

#[test]
fn stdout_that_cannot_be_written_is_an_error() {
    Scratch::new()
        .host_sh("$PDFX run -- echo lost > /dev/full")
        .fails(125, "cannot write stdout: No space left");
}

#[test]
fn too_much_stdout_stops_the_job() {
    let scratch = Scratch::new();
    assert_eq!(
        scratch.run("--max-stdout 1K", &["head", "-c", "1024", "/dev/zero"]).ok().len(),
        1024
    );
    let ran = scratch.run("--max-stdout 1K", &["head", "-c", "1025", "/dev/zero"]).hits("stdout");
    assert_eq!(ran.fails(124, "limit of 1K (raise it with --max-stdout)").stdout.len(), 1024);
    scratch.run("--max-stdout 1M", &["yes"]).hits("stdout");
}

#[test]
fn too_much_stderr_is_dropped_and_flagged() {
    let ran = Scratch::new().sh("--max-stderr 1K", "head -c 3000000 /dev/zero >&2; echo done");
    assert_eq!(
        (ran.stderr.matches('\0').count(), &ran.report["stderr_truncated"]),
        (1024, &true.into())
    );
    assert_eq!(ran.ok(), "done\n");
}

#[test]
fn streams_can_be_opened_by_name_without_proc() {
    let ran = Scratch::new().host_sh(
        "echo in | $PDFX run --proc off -- sh -c 'cat /dev/stdin > /dev/stdout; echo err > /dev/fd/2'",
    );
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "in\n", "err\n"));
}

#[test]
fn copy_of_a_file_on_stdin_cannot_be_executed() {
    let scratch = Scratch::new();
    let run = "sh -c 'chmod +x /proc/self/fd/0; /proc/self/fd/0 ran' < program";
    assert_eq!(scratch.host_sh(&format!("cp /bin/echo program; {run}")).ok(), "ran\n");
    let ran = scratch.host_sh(&format!("$PDFX run {BARE} -- {run}"));
    assert!(ran.code != 0 && ran.stdout.is_empty(), "{ran:?}");
}
