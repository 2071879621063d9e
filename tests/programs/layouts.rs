//! A program anywhere runs, with its links, interpreter and libraries.

use crate::build::{ANSWER, Build, CALLS_ANSWER, HELLO, OPENS, VIEWS};
use crate::support::{RunToEnd, Scratch, chmod};

const SHARED: &str = "-shared -fPIC";

#[track_caller]
fn prints_in_both_views(scratch: &Scratch, program: &str, expected: &str) {
    for view in VIEWS {
        assert_eq!(scratch.run(view, &[program]).ok(), expected, "{view}");
    }
}

#[test]
fn static_and_dynamic_binaries_run_from_anywhere() {
    let scratch = Scratch::new();
    for (name, flags) in [("static", "-static"), ("pie", "-static-pie"), ("Grüße dir/a b", "")] {
        prints_in_both_views(&scratch, &scratch.cc(name, HELLO, flags), "hello\n");
    }
    prints_in_both_views(&scratch, "./static", "hello\n");
}

#[test]
fn chain_of_links_is_followed_and_its_folders_stay_unseen() {
    let scratch = Scratch::new();
    scratch.cc("releases/7/tool", OPENS, "");
    scratch.link("current", "releases/7");
    scratch.folder("links/detour");
    scratch.link("links/second", "detour/../../current/tool");
    let first = scratch.link("first", &scratch.at("links/second"));
    for view in VIEWS {
        let unseen = ["links/secret", "links/detour/secret", "releases/7/secret"];
        scratch.assert_sees(view, &first, &["current/tool"], &unseen);
    }
}

#[test]
fn program_keeps_the_name_that_it_was_called_by() {
    let scratch = Scratch::new();
    scratch.cc("multi", "#include <stdio.h>\nint main(int n, char **a) { puts(a[0]); }", "");
    let alias = scratch.link("alias", "multi");
    prints_in_both_views(&scratch, &alias, &format!("{alias}\n"));
}

#[test]
fn scripts_bring_their_interpreters() {
    let scratch = Scratch::new();
    prints_in_both_views(&scratch, &scratch.script("plain", "#!/bin/sh -e\necho hi"), "hi\n");
    prints_in_both_views(&scratch, &scratch.script("env", "#!/usr/bin/env sh\necho hi"), "hi\n");
    let inner = scratch.script("inner", &format!("#!{}\n", scratch.cc("own/lang", HELLO, "")));
    prints_in_both_views(&scratch, &scratch.script("outer", &format!("#!{inner}\n")), "hello\n");
}

#[test]
fn env_finds_an_interpreter_on_the_callers_path() {
    let scratch = Scratch::new();
    scratch.cc("own/lang", HELLO, "");
    for line in [
        "#!/usr/bin/env lang\n",
        "#!/usr/bin/env -S -u NAME lang\n",
        "#!/usr/bin/env -S A=1 lang --flag\n",
    ] {
        let script = scratch.script("script", line);
        for view in VIEWS {
            let mut command = scratch.pdfx("run", view);
            command.arg(&script).env("PATH", format!("{}:/usr/bin:/bin", scratch.at("own")));
            assert_eq!(command.ran().ok(), "hello\n");
        }
    }
}

#[test]
fn origin_libraries_come_without_their_neighbours() {
    for tags in ["--enable-new-dtags", "--disable-new-dtags"] {
        let scratch = Scratch::new();
        scratch.cc("app/deep/libanswer.so", ANSWER, SHARED);
        let middle = "int answer(void); int middle(void) { return answer(); }";
        let flags = format!("{SHARED} -Lapp/deep -lanswer -Wl,{tags},-rpath,'${{ORIGIN}}/../deep'");
        scratch.cc("app/libs/libmiddle.so.1.0", middle, &flags);
        scratch.link("app/libs/libmiddle.so", "libmiddle.so.1.0");
        let flags = format!(
            "-Wl,--no-as-needed -Lapp/libs -lmiddle -Wl,-rpath-link,app/deep,{tags},-rpath,'$ORIGIN/libs'"
        );
        scratch.cc("app/tool", OPENS, &flags);
        let tool = scratch.link("tool", "app/tool");
        for view in VIEWS {
            let unseen = ["app/secret", "app/libs/secret", "app/deep/libother.so"];
            scratch.assert_sees(view, &tool, &["app/deep/libanswer.so"], &unseen);
        }
    }
}

#[test]
fn library_in_an_added_folder_still_brings_what_it_needs() {
    let scratch = Scratch::new();
    scratch.cc("far/libfar.so", "int far(void) { return 42; }", SHARED);
    let flags = format!("{SHARED} -Lfar -lfar -Wl,-rpath,{}", scratch.at("far"));
    scratch.cc("near/libanswer.so", "int far(void); int answer(void) { return far(); }", &flags);
    let tool = scratch.cc("tool", CALLS_ANSWER, "-Lnear -lanswer -Wl,-rpath,'$ORIGIN/near'");
    for view in VIEWS {
        assert_eq!(scratch.run(&format!("{view} --ro near"), &[&tool]).ok(), "42\n");
    }
}

#[test]
fn missing_library_is_named_and_a_library_path_finds_it() {
    let scratch = Scratch::new();
    scratch.cc("libs/libanswer.so", ANSWER, SHARED);
    let tool = scratch.cc("tool", CALLS_ANSWER, "-Llibs -lanswer");
    for view in VIEWS {
        scratch.run(view, &[&tool]).fails(126, "the library \"libanswer.so\"");
        let options = format!("{view} -e LD_LIBRARY_PATH={}", scratch.at("libs"));
        assert_eq!(scratch.run(&options, &[&tool]).ok(), "42\n");
    }
}

#[test]
fn library_path_with_lib_or_platform_is_expanded() {
    let scratch = Scratch::new();
    let library = scratch.cc("libanswer.so", ANSWER, SHARED);
    let arch = std::env::consts::ARCH;
    for folder in [&format!("lib/{arch}-linux-gnu"), "lib64", "lib", arch, "haswell"] {
        std::fs::copy(&library, scratch.folder(format!("vendor/{folder}")).join("libanswer.so"))
            .unwrap();
    }
    let plain = scratch.cc("plain", CALLS_ANSWER, "-L. -lanswer");
    for token in ["$LIB", "${PLATFORM}"] {
        let flags = format!("-L. -lanswer -Wl,-rpath,'$ORIGIN/vendor/{token}'");
        let tool = scratch.cc("tool", CALLS_ANSWER, &flags);
        assert_eq!(scratch.command(&tool).ran().ok(), "42\n");
        prints_in_both_views(&scratch, &tool, "42\n");
        let options = format!("-e LD_LIBRARY_PATH={}/{token}", scratch.at("vendor"));
        assert_eq!(scratch.run(&options, &[&plain]).ok(), "42\n");
    }
}

#[test]
fn missing_interpreter_is_named() {
    let scratch = Scratch::new();
    let binary = scratch.cc("binary", HELLO, "-Wl,--dynamic-linker,/lib/ld-absent.so.1");
    scratch.run("", &[&binary]).fails(126, "interpreter \"/lib/ld-absent.so.1\" is missing");
    for (text, message) in [
        ("#!/usr/bin/absent\n", "interpreter \"/usr/bin/absent\" is missing"),
        ("#!/usr/bin/env absent-lang\n", "interpreter \"absent-lang\" is missing"),
        ("#!/bin/sh\r\necho hi\r\n", "Windows line ends"),
        ("echo hi\n", "no #! line"),
    ] {
        scratch.run("", &[&scratch.script("script", text)]).fails(126, message);
    }
}

#[test]
fn what_cannot_be_executed_says_why() {
    let scratch = Scratch::new();
    scratch.run("", &["absent-program"]).fails(127, "not on PATH");
    scratch.run("", &[&scratch.link("loop", "loop")]).fails(127, "does not exist");
    scratch.run("", &[&scratch.at("tmp")]).fails(126, "not a regular file");
    scratch.run("", &[&scratch.script("cut", "\x7fELF\x02\x01\x01")]).fails(126, "not a 64-bit");
    let own_interpreter = scratch.script("self", &format!("#!{}\n", scratch.at("self")));
    scratch.run("", &[&own_interpreter]).fails(126, "self");
    chmod(scratch.write("data", "#!/bin/sh\n"), 0o644);
    scratch.run("", &["./data"]).fails(126, "no execute permission");
}

#[test]
fn planning_runs_no_code_of_the_program() {
    let scratch = Scratch::new();
    let mark = scratch.at("tmp/ran");
    let source = format!(
        "#include <stdio.h>\n__attribute__((constructor)) void mark(void) {{ fopen({mark:?}, \"w\"); }}\n{ANSWER}"
    );
    scratch.cc("libanswer.so", &source, SHARED);
    let tool = scratch.cc("tool", CALLS_ANSWER, "-L. -lanswer -Wl,-rpath,'$ORIGIN'");
    prints_in_both_views(&scratch, &tool, "42\n");
    assert!(scratch.leftovers().iter().all(|path| !path.ends_with("ran")));
    scratch.command(&tool).ran().ok();
    assert!(scratch.join("tmp/ran").exists());
}

#[test]
#[ignore = "needs musl-tools"]
fn musl_programs_run_without_a_loader_cache() {
    let scratch = Scratch::new();
    scratch.write("answer.c", ANSWER);
    scratch.write("tool.c", CALLS_ANSWER);
    let build = "mkdir libs && musl-gcc -shared -fPIC -o libs/libanswer.so answer.c &&
        musl-gcc -o tool tool.c -Llibs -lanswer -Wl,-rpath,'$ORIGIN/libs'";
    scratch.host_sh(build).ok();
    prints_in_both_views(&scratch, "./tool", "42\n");
}

#[test]
#[ignore = "needs util-linux and mount"]
fn library_that_only_the_loader_cache_knows_is_found() {
    let scratch = Scratch::new();
    scratch.cc("vendor/libanswer.so.1", ANSWER, &format!("{SHARED} -Wl,-soname,libanswer.so.1"));
    scratch.cc("tool", CALLS_ANSWER, "vendor/libanswer.so.1");
    let ran = scratch.on_own_host(
        r#"mount -t tmpfs tmpfs /var/cache
        ldconfig -X -C cache "$PWD/vendor"
        mount --bind cache /etc/ld.so.cache
        for view in system minimal; do "$PDFX" run --view $view ./tool; done"#,
    );
    assert_eq!(ran.ok(), "42\n42\n");
}

#[test]
#[ignore = "needs util-linux and mount"]
fn split_usr_is_shown_as_it_is() {
    let scratch = Scratch::new();
    scratch.cc("root/usr/bin/hello", HELLO, "");
    scratch.write("root/usr/share/data", "data\n");
    scratch.script("root/usr/bin/script", "#!/bin/sh\necho script");
    let ran = scratch.on_own_host(
        r#"mount --bind root root && cd root
        mkdir bin etc tmp old && chmod 1777 tmp
        cp /bin/sh /bin/cat bin && cp "$PDFX" pdfx-exec
        for folder in lib lib64 dev proc; do
            if [ -e /$folder ]; then mkdir $folder && mount --rbind /$folder/ $folder; fi
        done
        pivot_root . old && cd / && export TMPDIR=/tmp
        /pdfx-exec run sh -c '[ ! -L /bin ] && [ ! -L /lib ] && hello && cat /usr/share/data'
        /pdfx-exec run --view minimal script"#,
    );
    assert_eq!(ran.ok(), "hello\ndata\nscript\n");
}
