//! A stand-in for a hostile tool, on trees that each test makes. Unsandboxed, it succeeds.

use crate::site::*;
use crate::support::{RunToEnd, eventually};

const TREE: &str = "mkdir -p out; echo upload > 12.pdf
    for name in 123.pdf 12.docx 12-2.pdf result-2.txt other.txt out/old.txt; do echo private > $name; done";

fn attempt(way: Way, options: &str, script: &str) -> (crate::support::Ran, bool) {
    attempt_at(&Site::new(way), options, script)
}

fn attempt_at(site: &Site, options: &str, script: &str) -> (crate::support::Ran, bool) {
    site.sh(TREE).ok();
    let before = site.tree();
    let ran = site.sh(&format!("wrap {options} -- sh -ec '{script}' sh 12.pdf out result.txt"));
    (ran, site.tree() != before)
}

#[test]
fn wrapped_tool_cannot_read_a_neighbour() {
    let script = "cat 12.pdf; ls out; cat ./*.* out/* /work/*/*/*/desk/*.txt || true";
    assert!(attempt(Way::Unsandboxed, "", script).0.ok().contains("private"));
    for way in SANDBOXED {
        assert_eq!(attempt(way, "", script).0.ok(), "upload\nupload\n");
    }
}

#[test]
fn wrapped_tool_cannot_replace_a_neighbour() {
    for name in ["123.pdf", "12.docx", "12-2.pdf", "result-2.txt", "other.txt", "out/old.txt"] {
        let script = format!("echo good > result.txt; echo bad > {name}");
        assert!(attempt(Way::Unsandboxed, "", &script).1);
        for way in SANDBOXED {
            let (ran, has_changed) = attempt(way, "", &script);
            assert!(!has_changed && ran.fails(123, name).stderr.contains("--deliver"), "{name}");
        }
    }
}

#[test]
fn wrapped_tool_cannot_plant_a_file() {
    let sites = SANDBOXED.map(Site::new);
    let names = ".htaccess 12.php 12.sh 12.php.png 12 1234.pdf new.txt out/.hidden.txt out/run.py \
        out/program out/requirements.txt ../above.txt";
    let others = ["ln -s other.txt result.txt", "mkdir out/.a; echo > out/.a/b.txt", "ln -s / 12"];
    let scripts = names.split(' ').map(|name| format!("echo bad > {name}"));
    for script in scripts.chain(others.map(String::from)) {
        attempt(Way::Unsandboxed, "", &script).0.ok();
        for site in &sites {
            let (ran, has_changed) = attempt_at(site, "", &script);
            assert!(!has_changed, "{script}");
            ran.fails(123, "--deliver");
        }
    }
}

#[test]
fn deliver_replaces_only_by_exact_name_or_with_overwrite() {
    let replace = |options| attempt(Way::Alone, options, "echo new > other.txt");
    assert!(!replace("--deliver '*.txt'").1);
    assert!(!replace("--overwrite").1);
    assert!(replace("--deliver other.txt").1);
    assert!(replace("--deliver '*.txt' --overwrite").1);
}

#[test]
fn deliver_pattern_matches_only_the_dots_that_it_spells() {
    let plant = |name: &str| {
        let script = format!("mkdir -p out/.cache; echo new > out/.cache/{name}");
        attempt(Way::Alone, "--deliver 'out/.cache/*'", &script)
    };
    plant("thumb").0.ok();
    let (ran, has_changed) = plant(".hidden");
    assert!(!has_changed);
    ran.fails(123, "--deliver");
}

#[test]
fn failed_tool_replaces_nothing_and_no_tool_changes_its_script() {
    for way in SANDBOXED {
        let (ran, has_changed) = attempt(way, "", "echo bad > 12.pdf; exit 7");
        assert!(!has_changed);
        ran.fails(7, "the tool failed");
        let site = Site::new(way);
        site.sh("echo 'echo bad > $0' > job.sh; wrap -- sh job.sh").fails(123, "script");
        assert!(attempt(way, "", "echo edited > 12.pdf").1);
    }
}

#[test]
fn argument_cannot_name_a_secret_or_leave_files_under() {
    let tree = "mkdir -p .ssh in; ln -s ../far.txt in/link.txt; ln -s ../.env in/env.txt; echo fine > in/a.txt
        for name in .ssh/config .env far.txt tls.pem; do echo private > $name; done";
    let cases = [
        ("", ".ssh/config"),
        ("", ".env"),
        ("", "tls.pem"),
        ("", "in/env.txt"),
        ("--hide far.txt", "far.txt"),
    ];
    let confined =
        ["far.txt", "in/../far.txt", "in/link.txt"].map(|name| ("--files-under in", name));
    for way in [Way::Unsandboxed, Way::Alone, Way::Served] {
        let site = Site::new(way);
        site.sh(tree).ok();
        for (options, name) in cases.into_iter().chain(confined) {
            let ran = site.sh(&format!("wrap {options} -- cat in/a.txt {name}"));
            match way {
                Way::Unsandboxed => assert_eq!(ran.ok(), "fine\nprivate\n"),
                _ => assert_eq!(ran.fails(1, "was kept from the tool").stdout, "fine\n"),
            }
        }
        if way != Way::Unsandboxed {
            let before = site.tree();
            site.sh("wrap --files-under in -- cp in/a.txt new.txt").fails(123, "--files-under");
            site.sh("wrap -- cp in/a.txt .ssh/authorized_keys").fails(123, "secret");
            assert_eq!(site.tree(), before);
            assert!(site.sh("wrap -- cat /etc/passwd").ok().starts_with("sandbox:"));
            assert_eq!(site.sh("wrap -- echo .env").ok(), ".env\n");
        }
    }
}

#[test]
fn wrapped_tool_keeps_the_limits_and_cannot_execute_its_files() {
    for way in SANDBOXED {
        let site = Site::new(way);
        site.sh("wrap -- sh -c 'cp /bin/true $0; ./$0' out.bin").fails(126, "Permission denied");
        assert_eq!(site.sh("test -x out.bin").code, 1);
        site.sh("wrap --disk 1M -- sh -c 'head -c 8M /dev/zero > $0' big").fails(124, "disk");
        assert!(!site.desk().join("big").exists());
    }
}

#[test]
fn wrapped_jobs_that_copy_one_root_see_nothing_of_each_other() {
    // Only a copy has the procfs of the prebuilt root, under its own /dev/shm.
    let script = "grep -c ' /dev/shm .* proc ' /proc/self/mountinfo; ls . /tmp; touch /a /tmp/left; cp $0 $1";
    for folder in ["/var/tmp", "/tmp"] {
        let site = Site::under(Way::Served, folder);
        let run = |name: &str| {
            let line =
                format!("echo {name} > in.txt; rm -f out.txt; wrap -- sh -c \"$S\" in.txt out.txt");
            let ran = site.command("/bin/sh").args(["-ec", &line]).env("S", script).ran();
            assert!(ran.stderr.contains("Read-only"), "{ran:?}");
            assert_eq!(site.sh("cat out.txt").ok(), format!("{name}\n"));
            ran.ok()
        };
        let in_a_copy = format!("1{}", &run("first")[1..]);
        eventually("a job copies the root", || run("second") == in_a_copy);
        eventually("another does", || run("third") == in_a_copy);
    }
}

#[test]
fn no_name_is_looked_for_in_code() {
    let site = Site::new(Way::Alone);
    site.sh("echo private > s.txt; echo 'echo script' > run.sh").ok();
    let (perl, shell) = (
        r#"'$f="s.txt"; print -e $f ? "seen" : "unseen"'"#,
        "'f=s.txt; test -e $f || printf unseen'",
    );
    for line in
        [format!("perl -E {perl}"), format!("perl -we {perl}"), format!("env sh -c {shell}")]
    {
        assert_eq!(site.sh(&format!("wrap -- {line}")).ok(), "unseen", "{line}");
        assert_ne!(site.sh(&line).ok(), "unseen");
    }
    assert_eq!(site.sh("wrap -- sh -e run.sh").ok(), "script\n");
}

#[test]
fn hide_holds_inside_an_added_folder() {
    let site = Site::new(Way::Alone);
    site.sh("mkdir -p d/private; touch d/a d/private/b").ok();
    let list =
        |options| site.sh(&format!("wrap -i d {options} -- sh -c 'find d -type f | sort'")).ok();
    assert_eq!([list(""), list("--hide d/private")], ["d/a\nd/private/b\n", "d/a\n"]);
}

#[test]
fn key_is_known_in_any_letter_case_and_after_a_heading() {
    let site = Site::new(Way::Alone);
    site.sh("printf 'Bag Attributes\\n-----BEGIN KEY' > A.KEY; echo slides > B.KEY").ok();
    site.sh("wrap -- cat A.KEY").fails(1, "that of a secret");
    assert_eq!(site.sh("wrap -- cat B.KEY").ok(), "slides\n");
}
