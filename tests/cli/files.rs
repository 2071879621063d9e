//! Inputs that never end, outputs, and what `run` says about files.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn endless_input_stops_at_the_limit_for_all_inputs_together() {
    let scratch = Scratch::new();
    scratch
        .host_sh("ln -s /dev/zero endless; mkdir dir; head -c 600 endless | tee one dir/two")
        .ok();
    scratch.run("--max-input 1200 -i one -i dir", &["true"]).ok();
    for options in [
        "--max-input 1199 -i one -i dir",
        "--max-input 1M -i endless",
        "--max-input 1M --in-memory -i endless",
    ] {
        assert_eq!(
            scratch.run(options, &["true"]).fails(125, "--max-input").report["error"]["code"],
            "input"
        );
    }
    assert_eq!(scratch.leftovers().len(), 0);

    let sandbox = scratch.builder().max_input(10).build().unwrap();
    let mut job = sandbox.job().unwrap();
    job.add_input_from("endless", std::io::repeat(0)).unwrap_err();
    job.add_input("six", "123456").unwrap();
    job.add_input("five", "12345").unwrap_err();
    assert_eq!(job.command("ls").run().unwrap().stdout, b"six\n");
}

#[test]
fn file_on_stdin_is_copied_only_within_the_time_and_size_for_inputs() {
    let scratch = Scratch::new();
    scratch.write("one", [0; 600]);
    let kind = |most: u32| {
        let run = format!("$PDFX run --max-input {most} -i one");
        scratch.host_sh(&format!("{run} -- stat -Lc %F /dev/stdin < one")).ok()
    };
    assert_eq!([kind(1200), kind(1199)], ["regular file\n", "fifo\n"]);

    // A process's count of written bytes includes its children's.
    let written = |timeout: &str| {
        let run = format!("$PDFX run --timeout {timeout} -- true < large");
        let script =
            format!("truncate -s 200M large; {run}; awk '/wchar/ {{print $2}}' /proc/$$/io");
        scratch.host_sh(&script).stdout.trim().parse::<u64>().unwrap() >> 20
    };
    assert_eq!(written("1m"), 200);
    assert!(written("1ms") < 200);
}

#[test]
fn stalled_input_ends_at_the_timeout_and_on_a_signal() {
    let scratch = Scratch::new();
    scratch.host_sh("mkfifo fifo").ok();
    scratch.run("-i fifo --timeout 100ms", &["true"]).hits("timeout");
    let writer = fs::File::options().read(true).write(true).open(scratch.join("fifo")).unwrap();
    scratch.run("-i fifo --timeout 100ms", &["true"]).hits("timeout");
    drop(writer);

    let mut run = scratch.pdfx("run", "-i fifo --timeout 1h -- true").spawn().unwrap();
    eventually("the copy begins", || !scratch.host_sh("find tmp -name fifo").stdout.is_empty());
    signal(run.id(), Signal::TERM);
    assert_eq!((run.wait().unwrap().code(), scratch.leftovers().len()), (Some(143), 0));

    let late = "(sleep 0.1; echo late > fifo) & bash -c '$PDFX run -i fifo --input-as <(echo early) in -- cat in fifo'";
    assert_eq!(scratch.host_sh(late).ok(), "early\nlate\n");
}

#[test]
fn delivery_keeps_the_holes_of_a_sparse_file() {
    let scratch = Scratch::new();
    let script = "echo a > $0; truncate -s 20M $0; echo b >> $0; truncate -s 60M $0";
    scratch.run("-o out", &["sh", "-c", script, "out"]).ok();
    scratch.command("sh").args(["-c", script, "expected"]).ran().ok();
    scratch.host_sh("cmp out expected").ok();
    assert!(fs::metadata(scratch.join("out")).unwrap().blocks() * 512 < 8 << 20);
}

#[test]
fn folders_of_outputs_are_there_for_the_tool() {
    let scratch = Scratch::new();
    let options = "-o a/b/x.txt -o pages/p-*.png -o deep/**/y --optional-output maybe/z";
    assert_eq!(
        scratch.sh(options, "touch a/b/x.txt pages/p-1.png deep/y; ls . deep").ok(),
        ".:\na\ndeep\nmaybe\npages\n\ndeep:\ny\n"
    );
    assert!(scratch.join("pages/p-1.png").exists() && !scratch.join("maybe").exists());
    scratch.run("-i pages -o copy/*", &["cp", "-r", "pages", "copy"]).ok();
    scratch.run("-o all/*", &["touch", "all/x"]).ok();
}

#[test]
fn failure_names_an_argument_that_is_a_path_of_the_host() {
    let scratch = Scratch::new();
    let absolute = scratch.write("in.pdf", "").display().to_string();
    for argument in ["in.pdf", "./in.pdf", &absolute, &format!("--file={absolute}")] {
        scratch
            .run("", &["false", argument])
            .fails(1, "in.pdf\" is on the host, where the job cannot see it");
    }
    let visible = [
        "false",
        "in.pdf",
        "/work/in.pdf",
        "/bin/sh",
        "/etc/passwd",
        "/dev/null",
        "/tmp",
        ".",
        "tmp",
        "absent",
    ];
    assert_eq!(scratch.run("-i in.pdf", &visible).stderr, "");
    assert_eq!(scratch.run("", &["true", "in.pdf"]).stderr, "");
}

#[test]
fn run_says_when_it_discards_the_tools_files() {
    let scratch = Scratch::new();
    scratch.write("in", "");
    scratch.workspace("kept");
    scratch.sh("-i in", "touch a b c d").fails(0, "discarded: \"a\", \"b\", \"c\", and 1 more");
    for (options, script) in
        [("-i in", "cat in; touch /tmp/x"), ("-o a", "touch a b"), ("-w kept", "touch a")]
    {
        assert_eq!(scratch.sh(options, script).stderr, "", "{options}");
    }
}

#[test]
fn report_is_whole_or_absent_and_keeps_its_mode() {
    let scratch = Scratch::new();
    chmod(scratch.write("real.json", "stale"), 0o640);
    scratch.host_sh("ln -s real.json report.json").ok();
    scratch.run("", &["true"]).ok();
    assert_eq!(fs::symlink_metadata(scratch.join("real.json")).unwrap().mode(), 0o100640);

    let killed = "$PDFX run --report real.json -- sh -c 'echo; sleep 30' > ready & until test -s ready; do sleep 0.01; done; kill -9 $!";
    scratch.host_sh(killed).ok();
    assert!(!scratch.join("real.json").exists());
    scratch.host_sh("ulimit -f 0; exec $PDFX run --report real.json --no-such-flag -- true");
    assert!(!scratch.join("real.json").exists());
}

#[test]
fn job_can_be_tied_to_the_life_of_its_caller() {
    let (scratch, seconds) = (Scratch::new(), unique_seconds());
    let script = format!(
        "$PDFX run --die-with-parent --report report.json -- sh -c 'echo; sleep {seconds}' > ready 2>&1 & until test -s ready; do sleep 0.01; done"
    );
    scratch.host_sh(&script).ok();
    eventually("the job ends", || processes_with(&seconds).is_empty());
    assert!(scratch.read("report.json").contains("\"cancelled\""));
}

#[test]
fn pattern_matches_only_the_dot_files_that_it_spells() {
    let delivered = |pattern: &str| {
        let scratch = Scratch::new();
        let make = "mkdir .a; touch b .c .a/d .a/.e";
        scratch.sh(&format!("--output-dir out -o {pattern}"), make).ok();
        scratch.host_sh("cd out; find . -type f | LC_ALL=C sort | xargs").ok()
    };
    assert_eq!(delivered("**"), "./b\n");
    assert_eq!(delivered(".a/*"), "./.a/d\n");
    assert_eq!(delivered("**/.*"), "./.a/.e ./.c\n");
}

#[test]
fn variables_and_a_policy_can_come_from_a_pipe() {
    let scratch = Scratch::new();
    for subcommand in ["run", "wrap"] {
        let through = |text: &str, flag: &str| {
            scratch.host_sh(&format!(
                "printf '{text}' | $PDFX {subcommand} {flag} /dev/stdin printenv A"
            ))
        };
        assert_eq!(through(r"B=1\0A=two\nlines\0", "--env-from").ok(), "two\nlines\n");
        through(r"B=1\nA=2\n", "--env-from").fails(125, "does not end with a NUL");
        assert_eq!(through(r#"env = ["A=1"]"#, "--policy").ok(), "1\n");
    }
}

#[test]
fn patterns_read_as_in_a_shell() {
    use std::os::unix::ffi::OsStrExt;
    let delivered = |pattern: &[u8]| {
        let scratch = Scratch::new();
        let make = r"mkdir -p d/e; touch .a b é p-a p-é p-ab 'c*' d/f d/e/g $(printf 'x\3511')";
        let mut run = scratch.pdfx("run", "--output-dir out --optional-output");
        run.arg(std::ffi::OsStr::from_bytes(pattern)).args(["--", "sh", "-c", make]).ran().ok();
        scratch.host_sh(r"find out -type f -printf '%P\n' | LC_ALL=C sort | xargs").ok()
    };
    for (pattern, expected) in [
        ("p-?", "p-a p-é"),
        ("[éb]", "b é"),
        ("[^b]", "é"),
        ("{[a,b],[à-ê]}", "b é"),
        ("{.a,b,p-{a,ab}}", ".a b p-a p-ab"),
        (r"c\*", "c*"),
        ("p**b", "p-ab"),
        ("*.a", ""),
        ("d/**", "d/e/g d/f"),
        ("**/[bg]", "b d/e/g"),
    ] {
        assert_eq!(delivered(pattern.as_bytes()).trim(), expected, "{pattern}");
    }
    assert_eq!(delivered(b"x\xe9*"), "x\u{fffd}1\n");
}

#[test]
fn pattern_is_not_stopped_by_a_deep_folder_that_it_cannot_match_in() {
    let scratch = Scratch::new();
    let make = format!("touch a.txt; mkdir -p {}", "d/".repeat(70));
    scratch.sh("-o *.txt", &make).ok();
    assert!(scratch.join("a.txt").exists());
    scratch.sh("-o **/*.txt", &make).fails(123, "64 folders deep");
}

#[test]
fn overwrite_replaces_a_file_that_appears_during_delivery() {
    use pdfx_sandbox::{Delivery, ErrorKind, Replace, Wanted};
    let scratch = Scratch::new();
    let job = scratch.builder().build().unwrap().job().unwrap();
    job.command("sh").args(["-c", "echo ours | tee a b"]).run().unwrap();
    let deliver = |folder: &str, replace| {
        let outputs = vec![Wanted::parse("*").unwrap()];
        let delivery = Delivery { outputs, folder: scratch.join(folder), replace };
        let others = format!("{folder}/b");
        let result = job.deliver_each(&delivery, |file| {
            if file.name == *"a" {
                scratch.write(&others, "theirs\n");
            }
        });
        (result.map_err(|error| error.kind()), scratch.read(&others))
    };
    assert_eq!(deliver("always", Replace::Always), (Ok(()), "ours\n".into()));
    assert_eq!(deliver("never", Replace::Never), (Err(ErrorKind::OutputExists), "theirs\n".into()));
}

#[test]
fn destination_that_cannot_take_an_output_is_refused_before_any_arrives() {
    let scratch = Scratch::new();
    scratch.host_sh("mkfifo fifo; mkdir real closed; ln -s real link; chmod 555 closed").ok();
    let mut cases = vec![("fifo", "not a regular file"), ("link/b", "links are not followed")];
    cases.extend((!is_root()).then_some(("closed/b/c", "Permission denied")));
    for (name, message) in cases {
        scratch.run(&format!("-o a -o {name}"), &["touch", "a", name]).fails(125, message);
        assert!(!scratch.join("a").exists(), "{name}");
    }
    scratch.host_sh("test -p fifo").ok();
}

#[test]
fn replaced_file_keeps_its_access_list() {
    const ACL: &str = "system.posix_acl_access";
    let scratch = Scratch::new();
    // The version, then the owner, one user who may write, the group with no rights, the mask and others.
    let entry = |tag: u16, rights: u16, id: u32| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    let (none, user) = (u32::MAX, rustix::process::getuid().as_raw());
    let entries = [(1, 6, none), (2, 6, user), (4, 0, none), (16, 6, none), (32, 0, none)];
    let acl = [vec![2, 0, 0, 0], entries.map(|(tag, rights, id)| entry(tag, rights, id)).concat()]
        .concat();
    for name in ["out", "report.json"] {
        rustix::fs::setxattr(scratch.write(name, ""), ACL, &acl, rustix::fs::XattrFlags::empty())
            .unwrap();
    }
    scratch.sh("-o out", "echo new > out").ok();
    assert_eq!(scratch.read("out"), "new\n");
    for name in ["out", "report.json"] {
        let mut found = [0; 256];
        let length = rustix::fs::getxattr(scratch.join(name), ACL, &mut found).unwrap();
        assert_eq!(found[..length], acl, "{name}");
    }
}

#[test]
fn replaced_file_gives_no_other_group_its_rights() {
    let scratch = Scratch::new();
    let replaced = |setup: &str, caller: &str| {
        let make = "cp $PDFX pdfx; mkdir -pm 777 out; touch out/file; chmod 664 out/file";
        let run = "./pdfx run -o out/file -- sh -c 'echo new > out/file'";
        scratch.host_sh(&format!("{make}; {setup} {caller} {run} && stat -c '%g %a' out/file")).ok()
    };
    assert_eq!(replaced("", ""), format!("{} 664\n", rustix::process::getgid().as_raw()));
    // Only root can make a file of another user's.
    if is_root() {
        let (setup, caller) = ("chown 1234:4242 out/file;", "setpriv --reuid 65534 --regid 65534");
        assert_eq!(replaced(setup, &format!("{caller} --groups 4242")), "4242 664\n");
        assert_eq!(replaced(setup, &format!("{caller} --clear-groups")), "65534 644\n");
    }
}

#[test]
fn input_folder_is_left_out_only_if_it_holds_workspaces() {
    let scratch = Scratch::new();
    scratch.write("tmp/pdfx-sandbox-docs/a", "");
    chmod(scratch.join("tmp/pdfx-sandbox-docs"), 0o700);
    assert_eq!(
        scratch.run("-i tmp", &["find", "tmp", "-mindepth", "2"]).ok(),
        "tmp/pdfx-sandbox-docs/a\n"
    );
}

#[test]
fn kept_workspace_keeps_the_modes_of_files_that_the_tool_left_alone() {
    let scratch = Scratch::new();
    scratch.workspace("kept");
    for (name, mode) in [("kept/old", 0o4755), ("kept/changed", 0o755)] {
        give_to_tool(scratch.write(name, ""));
        chmod(scratch.join(name), mode);
    }
    scratch.sh("-w kept --seccomp off -o * --output-dir out", "chmod 4755 changed").ok();
    let printed = scratch.host_sh("ls out; stat -c %a kept/old kept/changed").ok();
    assert_eq!(printed, "changed\n4755\n755\n");
}
