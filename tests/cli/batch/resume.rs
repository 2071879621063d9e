//! The report as a journal, and retries.

use std::process::Stdio;

use rustix::process::Signal;

use super::*;

const RESUME: &str = "-j 1 -r --output-dir out --report lines --resume";
/// Makes a page for each word of the input.
const PAGES: &str = r#"for page in $(cat $0); do echo > $1-$page.png; done; echo $1"#;

fn resume(scratch: &Scratch, options: &str, script: &str) -> Ran {
    batch(scratch, &format!("{RESUME} {options} --each in"), script).ran()
}

#[test]
fn line_has_the_time_and_the_end_of_stderr() {
    let scratch = Scratch::new();
    files(&scratch, "in/a");
    let before = std::time::SystemTime::now() - std::time::Duration::from_secs(1);
    resume(&scratch, "", "seq 10000 >&2; exit 1").fails(1, "1 failed");
    let line = &lines(&scratch, "lines")[0];
    let stderr = line["stderr"].as_str().unwrap();
    assert!(stderr.len() == 2048 && stderr.ends_with("9999\n10000\n"));
    assert!(humantime::parse_rfc3339(line["time"].as_str().unwrap()).unwrap() > before);
    assert!(line["elapsed_ms"].as_f64() > Some(0.0) && line["ok"] == false);
}

#[test]
fn resume_after_sigkill_redoes_only_what_was_running() {
    let scratch = Scratch::new();
    files(&scratch, "in/a in/b in/c");
    let seconds = unique_seconds();
    let script = format!("{COPY}; test $1 != b || exec sleep $NAP");
    let options = format!("{RESUME} -e NAP={seconds} -o {{stem}}.txt --each in");
    let mut child = batch(&scratch, &options, &script).stdout(Stdio::null()).spawn().unwrap();
    let naps = || processes_with(&format!("sleep\0{seconds}"));
    eventually("the second job", || !naps().is_empty());
    resume(&scratch, "", "true").fails(125, "another batch is writing the report");
    signal(child.id(), Signal::KILL);
    child.wait().unwrap();
    eventually("the job's end", || naps().is_empty());
    assert_eq!(tree(&scratch, "out"), "a.txt");

    scratch.write("lines", scratch.read("lines") + r#"{"input":"in/b","ok":tr"#);
    assert_eq!(resume(&scratch, "-e NAP=0 -o {stem}.txt", &script).ok(), "b\nc\n");
    assert_eq!(tree(&scratch, "out"), "a.txt b.txt c.txt");
    assert_eq!(lines(&scratch, "lines").len(), 3);
}

#[test]
fn resume_redoes_what_has_changed() {
    let scratch = Scratch::new();
    files(&scratch, "in/a in/b in/c in/d");
    let run = |script| resume(&scratch, "-o {stem}.txt", script);
    run(COPY).ok();
    assert_eq!(run(COPY).fails(0, "4 done before").stdout, "");
    scratch.host_sh("touch -d yesterday in/a; rm out/b.txt; : > out/c.txt; echo > in/e").ok();
    assert_eq!(run(COPY).ok(), "a\nb\nc\ne\n");
    assert_eq!(run("touch $1.txt; echo $1").fails(0, "command or its").stdout, "a\nb\nc\nd\ne\n");
}

#[test]
fn failure_stands_until_the_policy_changes_or_a_retry_is_asked_for() {
    let scratch = Scratch::new();
    files(&scratch, "in/bad in/good");
    let run = |options| resume(&scratch, options, "echo $1; test $1 = good");
    run("").fails(1, "1 succeeded, 1 failed");
    assert_eq!(run("").fails(1, "1 done before, 1 failed before").stdout, "");
    assert_eq!(run("--retry-failed").stdout, "bad\n");
    assert_eq!(run("--timeout 5m").stdout, "bad\n");
}

#[test]
fn redone_job_replaces_its_own_pages_and_drops_the_stale_ones() {
    let scratch = Scratch::new();
    scratch.write("in/a", "1 2 3");
    resume(&scratch, "-o {stem}-*.png", PAGES).ok();
    scratch.write("in/a", "1 2");
    resume(&scratch, "-o {stem}-*.png", PAGES).ok();
    assert_eq!(tree(&scratch, "out"), "a-1.png a-2.png");
}

#[test]
fn job_that_ended_between_its_pages_and_its_line_is_redone() {
    let scratch = Scratch::new();
    scratch.write("in/a", "1 2");
    let mut command = batch(&scratch, &format!("{RESUME} -o {{stem}}-*.png --each in"), PAGES);
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    command.stdout(full).ran().fails(125, "cannot write to stdout");
    assert!(scratch.join("out/a-2.png").exists() && scratch.read("lines").is_empty());
    assert_eq!(resume(&scratch, "-o {stem}-*.png", PAGES).ok(), "a\n");
    assert_eq!(tree(&scratch, "out"), "a-1.png a-2.png");
}

#[test]
fn draft_that_a_kill_left_after_the_line_is_removed() {
    let scratch = Scratch::new();
    scratch.write("in/a", "1");
    let mut command = batch(&scratch, &format!("{RESUME} -o {{stem}}-*.png --each in"), PAGES);
    command.stdout(std::fs::File::create("/dev/full").unwrap()).ran().fails(125, "stdout");
    scratch.host_sh("cp -a out interrupted").ok();
    resume(&scratch, "-o {stem}-*.png", PAGES).ok();
    scratch.host_sh("cp -a interrupted/.pdfx-batch-* out").ok();
    resume(&scratch, "-o {stem}-*.png", PAGES).fails(0, "1 done before");
    assert_eq!(tree(&scratch, "out"), "a-1.png");
}

#[test]
fn new_input_does_not_take_the_output_of_a_finished_one() {
    let scratch = Scratch::new();
    files(&scratch, "in/a.pdf");
    resume(&scratch, "-o {stem}.txt", COPY).ok();
    files(&scratch, "in/a.doc");
    resume(&scratch, "-o {stem}.txt", COPY).fails(1, "\"in/a.doc\" would both use");
    assert_eq!(scratch.read("out/a.txt"), "in/a.pdf");
}

#[test]
fn outputs_among_the_inputs_are_not_taken_for_new_inputs() {
    for (output, script) in [("{stem}.txt", COPY), ("{stem}-*.png", PAGES), ("{}", "echo >> $0")] {
        let scratch = Scratch::new();
        scratch.write("in/a.pdf", "1 2");
        let options = format!("-r -o {output} --output-dir in --report lines --resume --each in");
        batch(&scratch, &options, script).ran().fails(0, "1 succeeded");
        batch(&scratch, &options, script).ran().fails(0, "0 succeeded, 0 failed, 1 done before");
    }
}

#[test]
fn mistakes_do_not_cost_the_journal() {
    let scratch = Scratch::new();
    files(&scratch, "in/a");
    resume(&scratch, "", "true").ok();
    let journal = scratch.read("lines");
    resume(&scratch, "--policy absent.toml", "true").fails(125, "absent.toml");
    resume(&scratch, "--no-such-option", "true").fails(125, "--no-such-option");
    assert_eq!(scratch.read("lines"), journal);
    batch(&scratch, "--report lines --each in", "true").ran().fails(0, "lines.old");
    assert_eq!((scratch.read("lines.old"), lines(&scratch, "lines").len()), (journal, 1));

    scratch.write("lines", "some other file");
    resume(&scratch, "", "true").fails(125, "is not the report of a batch");
    assert_eq!(scratch.read("lines"), "some other file");
}

#[test]
fn job_whose_launcher_dies_is_retried() {
    let scratch = Scratch::new();
    files(&scratch, "in/a");
    let seconds = unique_seconds();
    let options = format!("{RESUME} -e NAP={seconds} --each in");
    let mut command = batch(&scratch, &options, "sleep $NAP; true");
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    let naps = || processes_with(&format!("sleep\0{seconds}"));
    eventually("the first attempt", || !naps().is_empty());
    let first = naps();
    children_of(child.id()).into_iter().for_each(|launcher| signal(launcher, Signal::KILL));
    eventually("the second attempt", || naps().iter().any(|nap| !first.contains(nap)));
    naps().into_iter().for_each(|nap| signal(nap as u32, Signal::KILL));
    Ran::from(child.wait_with_output().unwrap()).fails(0, "1 succeeded, 0 failed");
    assert_eq!(lines(&scratch, "lines")[0]["attempts"], 2);
}

#[test]
fn resume_redoes_an_output_that_another_job_has_replaced() {
    let scratch = Scratch::new();
    files(&scratch, "in/a.pdf");
    let run = || resume(&scratch, "-o {stem}.txt", COPY).ok();
    run();
    resume(&scratch, "-o {stem}.txt --optional-output b", "seq 99 > a.txt").ok();
    assert_eq!((run(), run()), ("a\n".into(), "".into()));

    scratch.host_sh("mv in/a.pdf .; seq 99 > in/a.PDF").ok();
    run();
    scratch.host_sh("rm in/a.PDF; mv a.pdf in").ok();
    assert_eq!((run(), scratch.read("out/a.txt")), ("a\n".into(), "in/a.pdf".into()));
}

#[test]
fn resume_sees_a_change_in_a_shared_folder() {
    let scratch = Scratch::new();
    files(&scratch, "in/a shared/deep/style");
    let run = || resume(&scratch, "-i shared", "echo $1").ok();
    assert_eq!([run(), run()], ["a\n", ""]);
    scratch.write("shared/deep/style", "changed");
    assert_eq!(run(), "a\n");
}

#[test]
fn edit_in_place_is_not_repeated_through_a_link_to_its_folder() {
    let scratch = Scratch::new();
    files(&scratch, "in/a");
    scratch.host_sh("ln -s in link").ok();
    for _ in 0..2 {
        let options = "--report lines --resume -o {} --output-dir link --each in";
        batch(&scratch, options, "printf + >> $0").ran().ok();
    }
    assert_eq!(scratch.read("in/a"), "in/a+");
}
