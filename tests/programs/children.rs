//! A tool's children are those that it would start unsandboxed.

use crate::build::{Build, HELLO};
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
