//! `--view`, `--ro`, `--hide` and `--home-template`.

use crate::build::{Build, HELLO, OPENS};
use crate::support::{RunToEnd, Scratch};

#[test]
fn system_view_has_no_home_and_no_host_state() {
    let scratch = Scratch::new();
    let paths = "/root /home /srv /opt /run /sys/kernel /sys/class /var/log /var/www /usr/src \
                 /etc/shadow /etc/hostname /etc/machine-id /etc/ssl/private /etc/resolv.conf /usr/share";
    let script = format!("for path in {paths}; do if [ -e $path ]; then echo $path; fi; done");
    let mut command = scratch.pdfx("run", "-- sh -c");
    assert_eq!(command.arg(script).env_clear().ran().ok(), "/usr/share\n");
}

#[test]
fn minimal_view_has_only_the_program_and_the_jobs_own() {
    let scratch = Scratch::new();
    let tool = scratch.cc("tool", OPENS, "");
    let command = [&tool, "/work", "/tmp", "/dev/null", "/bin/sh", "/usr/share", "/etc/os-release"];
    assert_eq!(scratch.run("--view minimal", &command).ok(), "/work\n/tmp\n/dev/null\n");
    assert_eq!(scratch.run("", &command).ok().lines().count(), 6);
}

#[test]
fn minimal_view_lets_nothing_else_be_executed() {
    let scratch = Scratch::new();
    let other = scratch.cc("other", HELLO, "-static");
    let options = "--view minimal --ro other";
    assert_eq!(scratch.sh(&format!("{options} --landlock off"), &other).ok(), "hello\n");
    let ran = scratch.sh(options, &other);
    let is_enforced = ran.report["protections"]["landlock_abi"].as_u64().is_some_and(|abi| abi > 0);
    assert_eq!(ran.code, if is_enforced { 126 } else { 0 }, "{ran:#?}");
}

#[test]
fn hide_covers_files_and_folders_and_the_nearest_rule_wins() {
    let scratch = Scratch::new();
    for name in ["data/open", "data/key", "data/private/a", "data/private/public/b"] {
        scratch.write(name, format!("{name}\n"));
    }
    scratch.link("alias", "data/key");
    let options =
        "--ro data --hide alias --hide data/private --ro data/private/public --hide absent";
    let script = format!(
        "cd {}; cat open key private/a private/public/b; ! mkdir private/c",
        scratch.at("data")
    );
    assert_eq!(scratch.sh(options, &script).ok(), "data/open\ndata/private/public/b\n");
    let key = format!("cat {} || true", scratch.at("data/key"));
    assert_eq!(scratch.sh("--hide data/key --ro data/key", &key).ok(), "");
}

#[test]
fn hide_takes_parts_of_the_system_view_away() {
    let scratch = Scratch::new();
    let list = "ls -A /usr/share || true";
    assert_ne!(scratch.sh("", list).ok(), "");
    assert_eq!(scratch.sh("--hide /usr/share", list).ok(), "");
    scratch.run("--hide /bin/cat", &["/bin/cat"]).fails(126, "the policy hides it");
}

#[test]
fn added_path_that_cannot_be_shown_is_an_error() {
    let scratch = Scratch::new();
    scratch.sh("--ro absent", "true").fails(125, "absent");
    for path in ["/", "/proc/self", "/dev", "/tmp"] {
        scratch.sh(&format!("--ro {path}"), "true").fails(125, "the job has its own");
    }
}

#[test]
fn each_command_gets_its_own_copy_of_the_home_template() {
    let scratch = Scratch::new();
    scratch.write("template/.cache/index", "built\n");
    scratch.link("template/link", ".cache/index");
    scratch.link("template/outside", scratch.write("secret", "secret\n").to_str().unwrap());
    let script =
        "cd && cat link && ! cat outside && echo changed > .cache/index && mkdir .cache/new";
    for _ in 0..2 {
        assert_eq!(scratch.sh("--home-template template", script).ok(), "built\n");
    }
    assert_eq!(scratch.read("template/.cache/index"), "built\n");
    scratch.sh("--home-template absent", "true").fails(125, "home template");
}

#[test]
fn dry_run_prints_the_plan_and_runs_nothing() {
    let scratch = Scratch::new();
    scratch.workspace("job");
    let data = scratch.folder("data");
    let options = "--dry-run -w job --ro data --memory 64M -e TOKEN=hunter2 -- touch ran";
    let plan = scratch.pdfx("explain", options).ran().ok();
    for piece in
        [&format!("bind of {data:?}")[..], "touch", "memory 64M", "TOKEN", "seccomp", "Landlock"]
    {
        assert!(plan.contains(piece), "no {piece} in {plan}");
    }
    assert!(!plan.contains("hunter2") && !scratch.join("job/ran").exists());
}
