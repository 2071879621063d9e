//! Where outputs go, and what they never replace.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn names_that_are_not_utf8_stay_apart() {
    for options in ["-o {stem}-1.png", "-o {stem}-*.png", "-o {stem}-*.png --overwrite"] {
        let scratch = Scratch::new();
        let path = |parts: [&[u8]; 3]| scratch.join(OsStr::from_bytes(&parts.concat()));
        let stems = [b"caf\xe9", b"caf\xe8"];
        stems.iter().for_each(|stem| drop(scratch.write(path([b"in/", *stem, b".pdf"]), stem)));
        let options = format!("{options} --report lines --resume --each in");
        let run = || batch(&scratch, &options, r#"cp "$0" "$1-1.png""#).ran();
        run().fails(0, "2 succeeded");
        for stem in stems {
            assert_eq!(std::fs::read(path([b"", stem, b"-1.png"])).unwrap(), stem);
        }
        run().fails(0, "0 succeeded, 0 failed, 2 done before");
    }
}

#[test]
fn collision_in_a_tree_or_list_fails_only_the_later_file() {
    let scratch = Scratch::new();
    files(&scratch, "in/a.doc in/a.pdf in/b.pdf");
    let ran = batch(&scratch, "-r -o {stem}.txt --output-dir out --each in", COPY).ran();
    ran.fails(1, "\"in/a.pdf\" would both use \"out/a.txt\"").fails(1, "2 succeeded, 1 failed");
    assert_eq!(scratch.read("out/a.txt"), "in/a.doc");
}

#[test]
fn output_never_replaces_an_input_that_is_listed_later() {
    let scratch = Scratch::new();
    files(&scratch, "a.doc a.txt");
    scratch.write("list", "a.doc\na.txt\n");
    let mut command =
        batch(&scratch, "-j 1 --overwrite -o {stem}.txt --from list", "cp $0 x; mv x $1.txt");
    command.ran().fails(1, "\"a.doc\" would both use");
    assert_eq!(scratch.read("a.txt"), "a.txt");
}

#[test]
fn failed_jobs_output_never_gets_the_finished_name() {
    let scratch = Scratch::new();
    files(&scratch, "in/a.pdf");
    let run = |options: &str| {
        let options = format!("{options} -o {{stem}}.txt --output-dir out --report lines --resume");
        batch(&scratch, &format!("{options} --each in"), "echo half > a.txt; exit 3").ran()
    };
    run("--overwrite").fails(1, "1 failed");
    assert_eq!(tree(&scratch, "out"), "a.txt.partial");
    assert_eq!(lines(&scratch, "lines")[0]["outputs"][0]["path"], "out/a.txt.partial");
    run("--ok-status 3").fails(0, "1 succeeded");
    assert_eq!(tree(&scratch, "out"), "a.txt");
}

#[test]
fn optional_output_may_match_nothing() {
    let scratch = Scratch::new();
    files(&scratch, "in/a.pdf in/b.pdf");
    let options = "-o {stem}.txt --optional-output {stem}/*.png --output-dir out --each in";
    let script = format!("{COPY}; test $1 = a || {{ mkdir b; touch b/1.png; }}");
    batch(&scratch, options, &script).ran().ok();
    assert_eq!(tree(&scratch, "out"), "a.txt b.txt b/1.png");
}

#[test]
fn pattern_replaces_nothing_and_follows_no_link_in_the_output_folder() {
    let scratch = Scratch::new();
    files(&scratch, "a.pdf out/a-2.png elsewhere/keep");
    scratch.host_sh("ln -s ../elsewhere out/link").ok();
    let run = |options: &str, script| {
        batch(&scratch, &format!("{options} --output-dir out --each a.pdf"), script).ran()
    };
    run("-o {stem}-*.png", "touch a-1.png a-2.png").fails(1, "exists, and was not replaced");
    run("-o ** --overwrite", "mkdir link; touch link/new").fails(1, "cannot deliver");
    assert_eq!(tree(&scratch, "out") + " " + &tree(&scratch, "elsewhere"), "a-2.png keep");

    chmod(scratch.join("out/a-2.png"), 0o600);
    run("-o {stem}-*.png --overwrite", "echo new > a-2.png").ok();
    assert_eq!(scratch.read("out/a-2.png"), "new\n");
    assert_eq!(scratch.join("out/a-2.png").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn output_never_replaces_a_file_that_the_batch_itself_reads() {
    let scratch = Scratch::new();
    files(&scratch, "in/shared in/lines in/list shared.txt");
    batch(&scratch, "-i shared.txt -o {stem}.txt --each in/shared", COPY)
        .ran()
        .fails(125, "shared.txt");
    batch(&scratch, "--report lines.txt -o {stem}.txt --each in/lines", COPY)
        .ran()
        .fails(125, "lines.txt");
    scratch.write("list.txt", "in/list");
    batch(&scratch, "--from list.txt -o {stem}.txt", COPY).ran().fails(1, "list.txt");
    assert_eq!([scratch.read("shared.txt"), scratch.read("list.txt")], ["shared.txt", "in/list"]);
}

#[test]
fn failed_job_leaves_no_copy_of_its_input_and_no_file_more_open_than_the_output() {
    let scratch = Scratch::new();
    files(&scratch, "in/a");
    chmod(scratch.write("in/.a.txt", ""), 0o600);
    batch(&scratch, "-o {} -o .{}.txt --output-dir in --each in", "touch .a.txt; false")
        .ran()
        .fails(1, "1 failed");
    assert_eq!(tree(&scratch, "in"), ".a.txt .a.txt.partial a");
    assert_eq!(scratch.host_sh("stat -c %a in/.a.txt.partial").ok(), "600\n");
}
