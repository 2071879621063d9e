//! A tool's own data comes with it, and the application or home folder around it does not.

use crate::build::{ANSWER, Build, OPENS};
use crate::support::{RunToEnd, Scratch};

#[test]
fn conda_environment_comes_without_its_secrets_or_siblings() {
    let scratch = Scratch::new();
    scratch.folder("envs/ocr/conda-meta");
    let tool = scratch.cc("envs/ocr/bin/tool", OPENS, "");
    let seen = ["envs/ocr/share/data", "envs/ocr/lib/plugin.so", "envs/ocr/etc/fonts/fonts.conf"];
    let unseen = ["envs/ocr/etc/token", "envs/ocr/.condarc", "envs/other/share/data"];
    scratch.assert_sees("", &tool, &seen, &unseen);
    scratch.assert_sees("--view minimal", &tool, &[], &seen);
    scratch.assert_sees("--hide envs/ocr/share", &tool, &seen[1..], &seen[..1]);
}

#[test]
fn tool_finds_the_other_programs_of_its_environment() {
    let scratch = Scratch::new();
    scratch.folder("env/conda-meta");
    scratch.script("env/bin/second", "#!/bin/sh\necho second");
    let first = scratch.script("env/bin/first", "#!/bin/sh\nsecond");
    assert_eq!(scratch.run("", &[&first]).ok(), "second\n");
}

#[test]
fn conda_wrapper_runs_a_program_in_a_folder_beside_bin() {
    let scratch = Scratch::new();
    scratch.folder("env/conda-meta");
    scratch.cc("env/suite/program/real", OPENS, "");
    let unseen = ["env/etc/token", "env/notes/secret"];
    for start in ["$(dirname \"$0\")/..", "${0%/bin/*}", &scratch.at("env")] {
        let text = format!(
            "#!/bin/sh\n: {start}/etc/token {start}/notes\nexec \"{start}/suite/program/real\" \"$@\""
        );
        let wrapper = scratch.script("env/bin/tool", &text);
        scratch.assert_sees("", &wrapper, &["env/suite/data"], &unseen);
    }
}

#[test]
fn venv_brings_its_base_interpreter_and_not_its_application() {
    let scratch = Scratch::new();
    let base = scratch.cc("versions/3.12/bin/python3.12", OPENS, "");
    scratch.link("versions/3.12/bin/python3", "python3.12");
    scratch.write("app/.venv/pyvenv.cfg", format!("home = {}\n", scratch.at("versions/3.12/bin")));
    let seen =
        ["app/.venv/lib/python3.12/site-packages/a.py", "versions/3.12/lib/python3.12/os.py"];
    let unseen = ["app/.env", "app/settings.py", "app/lib/models.py", "versions/3.11/lib/os.py"];
    // `venv` makes a link, and `venv --copies` a copy.
    let linked = scratch.link("app/.venv/bin/python", &base);
    scratch.assert_sees("", &linked, &seen, &unseen);
    scratch.assert_sees("", &scratch.cc("app/.venv/bin/python3", OPENS, ""), &seen, &unseen);
}

#[test]
fn plain_prefix_brings_its_data_and_no_one_elses_lib() {
    let scratch = Scratch::new();
    let tool = scratch.cc("prefix/bin/tool", OPENS, "");
    let seen = ["prefix/share/tool/data", "prefix/libexec/helper", "prefix/lib/tool-2.1/plugin"];
    let unseen =
        ["prefix/lib/toolbox.rb", "prefix/etc/password", "prefix/bin/deploy", "prefix/notes"];
    scratch.assert_sees("", &tool, &seen, &unseen);
}

#[test]
fn application_around_a_tool_stays_unseen() {
    for mark in ["app/.git/config", "app/.env", "app/Gemfile", "app/package.json"] {
        let scratch = Scratch::new();
        let tool = scratch.cc("app/bin/tool", OPENS, "");
        let unseen = [mark, "app/lib/tool/a.rb", "app/share/uploads", "app/bin/deploy"];
        scratch.assert_sees("", &tool, &["app/bin/tool"], &unseen);
    }
}

#[test]
fn home_around_a_tool_stays_unseen() {
    let scratch = Scratch::new();
    let unseen =
        ["me/.ssh/id", "me/share/letter", "me/.local/share/keyrings/login", "me/.local/lib/a"];
    for name in ["me/bin/tool", "me/.local/bin/tool", "me/tool"] {
        scratch.assert_sees("", &scratch.cc(name, OPENS, ""), &[name], &unseen);
    }
}

#[test]
fn link_in_a_prefix_does_not_bring_in_what_is_around_it() {
    let scratch = Scratch::new();
    let tool = scratch.cc("app/prefix/bin/tool", OPENS, "");
    scratch.link("app/prefix/share", "..");
    scratch.assert_sees("", &tool, &["app/prefix/bin/tool"], &["app/secret"]);
}

#[test]
fn store_brings_the_items_that_a_program_names() {
    let scratch = Scratch::new();
    let item = |letter: &str, rest: &str| format!("nix/store/{}-{rest}", letter.repeat(32));
    let library = scratch.cc(&item("a", "answer/lib/libanswer.so"), ANSWER, "-shared -fPIC");
    let folder = library.strip_suffix("/libanswer.so").unwrap();
    let flags = format!("-Wl,--no-as-needed -L{folder} -lanswer -Wl,-rpath,{folder}");
    let real = scratch.cc(&item("b", "tool/bin/tool"), OPENS, &flags);
    let font = item("c", "fonts/share/font");
    let text = format!("#!/bin/sh\nFONT={} exec {real} \"$@\"\n", scratch.at(&font));
    let wrapper = scratch.script(&item("d", "wrapped/bin/tool"), &text);
    let profile = scratch.link("profile/bin/tool", &wrapper);
    let seen = [&item("a", "answer/share/data")[..], &item("b", "tool/share/data"), &font];
    scratch.assert_sees("", &profile, &seen, &[&item("e", "application/settings")]);
}

#[test]
fn office_bundle_brings_its_data() {
    let scratch = Scratch::new();
    scratch.write("office/program/soffice.bin", "");
    let tool = scratch.cc("office/program/soffice", OPENS, "");
    let seen = ["office/program/sofficerc", "office/share/registry/main.xcd"];
    scratch.assert_sees("", &tool, &seen, &["office/licence.key"]);
}

#[test]
#[ignore = "needs util-linux and mount"]
fn opt_and_usr_local_show_tools_and_hide_the_rest() {
    let scratch = Scratch::new();
    let seen = ["/opt/tool/lib/plugin", "/opt/tool/share/data", "/usr/local/share/data"];
    let unseen = [
        "/opt/tool/etc/password",
        "/opt/app/.env",
        "/opt/app/lib/code",
        "/usr/local/etc/password",
        "/usr/local/src/code",
        "/usr/local/share/nginx/index.php",
    ];
    let paths = [&seen[..], &unseen].concat();
    paths.iter().for_each(|path| drop(scratch.write(&path[1..], "")));
    for tool in ["opt/tool/bin/tool", "opt/app/bin/tool", "usr/local/bin/tool"] {
        scratch.cc(tool, OPENS, "");
    }
    let opened = |tool: &str| {
        let mounts = "mount --bind opt /opt; mount --bind usr/local /usr/local";
        let script = format!("cp \"$PDFX\" pdfx; {mounts}; ./pdfx run {tool} {}", paths.join(" "));
        scratch.on_own_host(&script).ok()
    };
    assert_eq!(Vec::from_iter(opened("/opt/tool/bin/tool").lines()), seen);
    assert_eq!(opened("/opt/app/bin/tool"), "/usr/local/share/data\n");
    assert_eq!(opened("/usr/local/bin/tool"), "/usr/local/share/data\n");
}

#[test]
#[ignore = "needs python3-venv"]
fn script_in_a_real_venv_imports_its_packages() {
    let scratch = Scratch::new();
    let secret = scratch.write("app/settings.py", "");
    let make = "/usr/bin/python3 -m venv --without-pip app/venv &&
        cd app/venv/lib/python3*/site-packages && echo 'ANSWER = 42' > answer.py";
    scratch.host_sh(make).ok();
    let body = format!("import answer, os\nprint(answer.ANSWER, os.path.exists({secret:?}))\n");
    let folder = scratch.at("app/venv/bin");
    for line in [format!("#!{folder}/python"), "#!/usr/bin/env python3".into()] {
        let script = scratch.script("app/tool", &format!("{line}\n{body}"));
        let ran =
            scratch.pdfx("run", "").arg(script).env("PATH", format!("{folder}:/usr/bin")).ran();
        assert_eq!(ran.ok(), "42 False\n");
    }
}
