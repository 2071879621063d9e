//! A tool's children are those that it would start unsandboxed.

use crate::build::{Build, HELLO, OPENS};
use crate::support::{RunToEnd, Scratch};

fn sh(scratch: &Scratch, path: &str, script: &str) -> String {
    scratch.as_caller("run", "", &[&format!("PATH={path}")]).args(["sh", "-c", script]).ran().ok()
}

#[test]
fn children_follow_the_order_of_the_callers_path() {
    let scratch = Scratch::new();
    scratch.folder("env/conda-meta");
    scratch.cc("env/bin/basename", HELLO, "");
    assert_eq!(sh(&scratch, "@/env/bin:/usr/bin:/bin", "basename /a/system"), "hello\n");
    assert_eq!(sh(&scratch, "/usr/bin:/bin:@/env/bin", "basename /a/system"), "system\n");
    assert_eq!(sh(&scratch, "@/env/bin:/usr/bin:/bin", "echo $0"), "sh\n");
}

#[test]
fn application_on_the_path_gives_its_document_tools_and_nothing_else() {
    let scratch = Scratch::new();
    scratch.cc("app/bin/pdftotext", HELLO, "");
    let secrets = ["app/.env", "app/bin/deploy", "app/lib/code", "app/share/uploads"];
    let secrets = secrets.map(|name| scratch.script(name, "#!/bin/sh\n")).join(" ");
    let script = format!("pdftotext; cat {secrets} 2>&-; true");
    assert_eq!(sh(&scratch, "@/app/bin:/usr/bin:/bin", &script), "hello\n");
    // Not even if a venv was made in the application's own folder.
    scratch.write("app/pyvenv.cfg", "");
    let script = format!("cat {secrets} 2>&-; true");
    assert_eq!(sh(&scratch, "@/app/bin:/usr/bin:/bin", &script), "");
}

#[test]
fn environment_on_the_path_is_not_shown_to_a_tool_that_starts_nothing() {
    let scratch = Scratch::new();
    scratch.write("venv/pyvenv.cfg", "");
    scratch.cc("venv/bin/python", HELLO, "");
    let code = scratch.write("venv/lib/application.py", "code\n");
    let mut command = scratch.as_caller("run", "", &["PATH=@/venv/bin:/usr/bin:/bin"]);
    command.arg("cat").arg(code).ran().fails(1, "No such file");
}

#[test]
fn shims_are_passed_over() {
    let scratch = Scratch::new();
    scratch.script("manager/shims/gs", "#!/bin/sh\nexec manager gs");
    scratch.script("wrapped/gs", "#!/bin/sh\nexec pdfx-exec wrap -- gs");
    scratch.cc("tools/gs", HELLO, "");
    assert_eq!(sh(&scratch, "@/manager/shims:@/wrapped:@/tools:/usr/bin:/bin", "gs"), "hello\n");
}

#[test]
#[ignore = "needs util-linux and mount"]
fn link_from_usr_local_bin_into_opt_works_for_a_child() {
    let scratch = Scratch::new();
    scratch.cc("opt/tool/bin/tool", HELLO, "");
    scratch.script("opt/app/manage", "#!/bin/sh\necho application");
    scratch.link("local/bin/tool", "/opt/tool/bin/tool");
    scratch.link("local/bin/manage", "/opt/app/manage");
    let ran = scratch.on_own_host(
        r#"cp "$PDFX" pdfx; mount --bind opt /opt; mount --bind local /usr/local
        PATH=/usr/local/bin:$PATH ./pdfx run -- sh -c 'tool; ! manage'"#,
    );
    assert_eq!(ran.ok(), "hello\n");
}

#[test]
fn link_on_the_path_does_not_open_a_hidden_environment() {
    let scratch = Scratch::new();
    scratch.write("venv/pyvenv.cfg", "");
    scratch.link("bin/ocrmypdf", &scratch.script("venv/bin/ocrmypdf", "#!/bin/sh\n"));
    let script = format!("cat {}", scratch.write("venv/lib/settings.py", "secret\n").display());
    let cat = |options| {
        let mut command = scratch.as_caller("run", options, &["PATH=@/bin:/usr/bin:/bin"]);
        command.args(["sh", "-c", &script]).ran()
    };
    assert_eq!(cat("").ok(), "secret\n");
    cat("--hide venv").fails(1, "No such file");
}

#[test]
fn venv_in_an_applications_folder_gives_only_its_packages() {
    let scratch = Scratch::new();
    scratch.write("app/pyvenv.cfg", "");
    let program = scratch.cc("app/bin/ocrmypdf", OPENS, "");
    let packages = "app/lib/python3.11/site-packages/a.py";
    let own = ["app/lib/secrets.py", "app/bin/deploy", "app/share/uploads"];
    scratch.assert_sees("", &program, &[&[packages][..], &own].concat(), &[]);
    scratch.folder("app/.git");
    scratch.assert_sees("", &program, &[packages], &own);
}

#[test]
fn interpreter_is_found_on_the_path_that_the_policy_sets() {
    let scratch = Scratch::new();
    scratch.cc("runtime/interpret", HELLO, "");
    let script = scratch.script("script", "#!/usr/bin/env interpret\n");
    let mut command = scratch.as_caller("run", "-e PATH=@/runtime:/usr/bin", &[]);
    assert_eq!(command.arg(script).ran().ok(), "hello\n");
}
