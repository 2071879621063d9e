//! Trees, lists and shards.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use super::*;

const MIRROR: &str = "-j 1 -r -o {stem}.txt --output-dir out";

#[test]
fn tree_is_mirrored() {
    for (each, mirrored) in [
        ("in", "a/r.txt b/c/r.txt top.txt"),
        ("./in/", "a/r.txt b/c/r.txt top.txt"),
        ("in/a in/b", "a/r.txt b/c/r.txt"),
        ("in/a/r.pdf in/b/c/r.pdf", "a/r.txt b/c/r.txt"),
    ] {
        let scratch = Scratch::new();
        files(&scratch, "in/a/r.pdf in/b/c/r.pdf in/top.pdf");
        batch(&scratch, &format!("{MIRROR} --each {each}"), COPY).ran().ok();
        assert_eq!(tree(&scratch, "out"), mirrored, "{each}");
        assert_eq!(scratch.read("out/b/c/r.txt"), "in/b/c/r.pdf");
    }
}

#[test]
fn summary_counts_all_that_is_skipped() {
    let scratch = Scratch::new();
    files(&scratch, "in/a in/.b in/sub/c");
    scratch.host_sh("mkfifo in/pipe; ln -s nowhere in/broken; ln -s sub in/link").ok();
    let ran = batch(&scratch, "--report in/report --each in in/a", COPY).ran();
    let ran = ran.fails(0, "1 succeeded, 0 failed, 7 skipped");
    for what in ["subfolders", "links to", "broken", "dot files", "pipes", "paths", "this batch"] {
        let is_counted =
            |line: &str| line.contains(&format!("skipped {what}")) && line.ends_with(": 1");
        assert!(ran.stderr.lines().any(is_counted), "{what}: {}", ran.stderr);
    }
}

#[test]
fn link_out_of_the_tree_is_followed_only_on_request() {
    let scratch = Scratch::new();
    files(&scratch, "in/a.pdf secret other/b.pdf");
    scratch.host_sh("cd in; ln -s a.pdf same; ln -s ../secret ../other .; ln -s . loop").ok();
    batch(&scratch, &format!("{MIRROR} --each in"), COPY).ran().fails(0, "takes them): 3");
    assert_eq!(tree(&scratch, "out"), "a.txt same.txt");
    let following = batch(&scratch, &format!("{MIRROR} --follow-links --each in"), COPY).ran();
    following.fails(0, "circular links: 1");
    assert_eq!(tree(&scratch, "out"), "a.txt other/b.txt same.txt secret.txt");
}

#[test]
fn output_folder_inside_the_tree_is_not_walked() {
    let scratch = Scratch::new();
    files(&scratch, "in/a.pdf in/z/out/old.txt");
    let ran = batch(&scratch, "-r -o {stem}.txt --output-dir in/z/out --each in", COPY).ran();
    assert_eq!(ran.fails(0, "1 skipped").stdout, "a\n");
}

#[test]
fn list_is_read_as_people_save_it() {
    let scratch = Scratch::new();
    files(&scratch, "a/r.pdf b/r.pdf new\nline");
    scratch.write("list", "\u{feff}a/r.pdf\r\n\r\nabsent\r\n./a/r.pdf\r\nb/r.pdf");
    let ran = batch(&scratch, &format!("{MIRROR} --from list"), COPY).ran();
    ran.fails(1, "2 succeeded, 1 failed, 1 skipped").fails(1, "cannot read the input \"absent\"");
    assert_eq!(tree(&scratch, "out"), "a/r.txt b/r.txt");

    scratch.write("list", "new\nline\0a/r.pdf\0");
    assert_eq!(batch(&scratch, "-j 1 -0 --from list", COPY).ran().ok(), "new\nline\nr\n");
    batch(&scratch, "--from list", COPY).ran().fails(125, "entry 2 of the list holds a NUL");
    batch(&scratch, "--from -", COPY).ran().fails(0, "0 succeeded, 0 failed");
    scratch.write("list", "x".repeat(10_000));
    batch(&scratch, "--from list", COPY).ran().fails(125, "longer than 4,096 bytes");
}

#[test]
fn listed_path_cannot_lead_its_output_out_of_the_output_folder() {
    let scratch = Scratch::new();
    files(&scratch, "a.pdf");
    scratch.write("here/list", "../a.pdf\n");
    let mut command = batch(&scratch, &format!("{MIRROR} --from list"), COPY);
    command.current_dir(scratch.join("here")).ran().ok();
    let real = scratch.path().canonicalize().unwrap();
    assert_eq!(scratch.read(format!("here/out{}/a.txt", real.display())), "a.pdf");
}

#[test]
fn jobs_start_before_the_list_ends_and_a_signal_does_not_wait_for_it() {
    let scratch = Scratch::new();
    files(&scratch, "a.pdf");
    let mut command = batch(&scratch, "-o {stem}.txt --from -", COPY);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut list = child.stdin.take().unwrap();
    list.write_all(b"a.pdf\n").unwrap();
    eventually("the output", || scratch.join("a.txt").exists());
    signal(child.id(), Signal::TERM);
    Ran::from(child.wait_with_output().unwrap()).fails(143, "1 succeeded");
}

#[test]
fn shards_divide_the_inputs_the_same_way_wherever_the_tree_is() {
    let scratch = Scratch::new();
    for root in ["in", "else/where"] {
        (0..12).for_each(|n| drop(scratch.write(format!("{root}/{}/{n}.pdf", n % 2), "")));
    }
    let share = |index, root| {
        let options = format!("-j 1 -r --shard {index}/3 --each {root}");
        batch(&scratch, &options, COPY).ran().ok().replace('\n', " ")
    };
    // These must never change: machines with different releases share one archive.
    for root in ["in", "else/where"] {
        assert_eq!(
            [1, 2, 3].map(|index| share(index, root)),
            ["10 1 ", "4 11 5 7 ", "0 2 6 8 3 9 "]
        );
    }
    for shard in ["0/3", "4/3", "1", "1/0"] {
        batch(&scratch, &format!("--shard {shard} --each in"), COPY)
            .ran()
            .fails(125, "from 1 to N");
    }
    batch(&scratch, "-r --shard 1/2 -o a.txt --each in", COPY).ran().fails(125, "needs {stem}");
}

#[test]
fn link_does_not_lead_to_a_dot_file() {
    let scratch = Scratch::new();
    files(&scratch, "in/.env in/a");
    scratch.host_sh("ln -s .env in/b; ln -s a in/c").ok();
    assert_eq!(batch(&scratch, "-j 1 --each in", "echo $1").ran().ok(), "a\nc\n");
}
