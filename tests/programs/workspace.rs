//! A file in a workspace is the attacker's, and never decides what is mounted.

use crate::build::{ANSWER, Build, CALLS_ANSWER, HELLO, OPENS};
use crate::support::{RunToEnd, Scratch};

#[test]
fn program_in_the_workspace_is_refused_by_any_route() {
    let scratch = Scratch::new();
    scratch.workspace("job");
    let outside = scratch.cc("outside", HELLO, "");
    let planted = scratch.link("job/planted", &outside);
    for program in [
        scratch.script("job/script", &format!("#!{outside}\n")),
        scratch.link("through", &planted),
        scratch.script("interpreted", &format!("#!{planted}\n")),
        scratch.cc("loaded", HELLO, &format!("-Wl,--dynamic-linker,{planted}")),
        planted,
    ] {
        scratch.run("-w job", &[&program]).fails(126, "in the workspace");
    }
}

#[test]
fn library_link_in_the_workspace_mounts_nothing() {
    let scratch = Scratch::new();
    scratch.workspace("job");
    let private = scratch.cc("private/libanswer.so", ANSWER, "-shared -fPIC");
    scratch.link("job/libanswer.so", &private);
    let tool = scratch.cc("tool", CALLS_ANSWER, "-Ljob -lanswer -Wl,-rpath,'$ORIGIN/job'");
    assert_eq!(scratch.run("", &[&tool]).ok(), "42\n");
    scratch.run("-w job", &[&tool]).fails(126, "\"libanswer.so\"");
}

#[test]
fn workspace_that_is_part_of_a_prefix_mounts_nothing() {
    let scratch = Scratch::new();
    let tool = scratch.cc("prefix/bin/tool", OPENS, "");
    scratch.workspace("prefix/lib");
    scratch.link("prefix/lib/tool", &scratch.at("tool"));
    scratch.assert_sees("", &tool, &["tool/secret"], &[]);
    scratch.assert_sees("-w prefix/lib", &tool, &[], &["tool/secret"]);
}

#[test]
fn added_path_cannot_lead_through_the_workspace() {
    let scratch = Scratch::new();
    scratch.workspace("job");
    scratch.link("job/fonts", scratch.folder("private").to_str().unwrap());
    scratch.sh("-w job --ro job/fonts", "true").fails(125, "in a workspace");
    scratch.sh("--ro /work/fonts", "true").fails(125, "/work/fonts");
}

#[test]
fn nothing_that_the_tool_can_write_is_executable() {
    let scratch = Scratch::new();
    for folder in ["/work", "/tmp", "/dev/shm"] {
        let script = format!("cp /bin/true {folder}/true && {folder}/true");
        scratch.sh("", &script).fails(126, "Permission denied");
    }
}

#[test]
fn other_jobs_stay_hidden_under_a_visible_path() {
    let scratch = Scratch::new();
    scratch.write("public.txt", "public");
    let sandbox = scratch.builder().ro(scratch.path()).build().unwrap();
    let mut other = sandbox.job().unwrap();
    other.add_input("confidential.txt", "secret").unwrap();
    let list = "find_all() { for f in \"$1\"/* \"$1\"/.[!.]*; do echo \"$f\"; if [ -d \"$f\" ]; then find_all \"$f\"; fi; done; }; find_all \"$0\"";
    let arguments = ["-c", list, &scratch.at("")];
    assert!(scratch.command("sh").args(arguments).ran().ok().contains("confidential.txt"));
    let job = sandbox.job().unwrap();
    let seen = String::from_utf8(job.command("sh").args(arguments).run().unwrap().stdout).unwrap();
    assert!(seen.contains("public.txt") && !seen.contains("confidential.txt"), "{seen}");
}
