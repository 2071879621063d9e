//! `explain` advises, and grants nothing.

use std::path::PathBuf;

use pdfx_sandbox::Policy;

use crate::build::{Build, OPENS};
use crate::support::{RunToEnd, Scratch};

#[test]
fn private_paths_are_reported_marked_and_not_granted() {
    let scratch = Scratch::new();
    let tool = scratch.cc("tool", OPENS, "");
    let app = tempfile::tempdir_in("/var/tmp").unwrap();
    let secret = app.path().join("se\"cret\n\u{1b}]");
    std::fs::write(&secret, "").unwrap();
    let mut command = scratch.pdfx("explain", "");
    let ran = command.arg(tool).arg(secret).args([&scratch.at("absent"), "/sys/kernel"]).ran();
    assert_eq!((ran.code, &ran.stdout[..]), (0, ""));
    for piece in [r#"se\"cret\u000A\u001B]",  # private"#, "# \"/sys/kernel\",  # dangerous"] {
        assert!(ran.stderr.contains(piece), "{}", ran.stderr);
    }
    assert!(!ran.stderr.contains("absent") && !ran.stderr.contains('\u{1b}'), "{}", ran.stderr);
    assert_eq!(Policy::from_toml(&ran.stderr).unwrap(), Policy::default());
}

#[test]
fn advice_keeps_what_was_granted_and_then_runs_dry() {
    let scratch = Scratch::new();
    let tool = scratch.cc("tool", OPENS, "");
    let explain = |options: &str| {
        let options = format!("--view minimal {options} -- {tool} /etc/os-release");
        scratch.pdfx("explain", &options).ran()
    };
    let data = scratch.folder("data");
    let first = explain("--ro data");
    assert_eq!(first.stdout, "");
    let advised = Policy::from_file(scratch.write("advice.toml", &first.stderr)).unwrap().ro;
    assert!(
        advised.contains(&data) && advised.contains(&PathBuf::from("/etc/os-release")),
        "{advised:?}"
    );
    let second = explain("--policy advice.toml");
    assert!(second.stderr.contains("not in the view: none"), "{}", second.stderr);
    assert_eq!(second.ok(), "/etc/os-release\n");
}

#[test]
fn dropped_variables_are_named_without_their_values() {
    let scratch = Scratch::new();
    let source = "#include <stdlib.h>\nint main(void) { return !getenv(\"OWN_MODE\"); }";
    let tool = scratch.cc("tool", source, "");
    let variables =
        ["OWN_MODE=canary", "PYTHONPATH=canary", "NODE_AUTH=canary", "UNRELATED=canary", "TZ=UTC"];
    let explain = |options| scratch.as_caller("explain", options, &variables).arg(&tool).ran();
    let report = explain("").fails(1, "\"NODE_AUTH\"  # private").stderr;
    assert!(report.contains("\"OWN_MODE\"\n") && report.contains("\"PYTHONPATH\"\n"), "{report}");
    assert!(["canary", "UNRELATED", "TZ"].iter().all(|it| !report.contains(it)), "{report}");
    let report = explain("--view minimal -e OWN_MODE").fails(0, "\"TZ\"").stderr;
    assert!(!report.contains("OWN_MODE") && !report.contains("canary"), "{report}");
}

#[test]
fn what_only_the_callers_home_has_is_named() {
    let scratch = Scratch::new();
    let tool = scratch.cc("tool", OPENS, "");
    let (settings, _) =
        (scratch.write("xdg/tool/settings", ""), scratch.write("me/.fonts/a.ttf", ""));
    let asked = [".config", ".config/tool/settings", ".fonts/a.ttf", ".absent"];
    let mut command = scratch.as_caller("explain", "", &["XDG_CONFIG_HOME=@/xdg"]);
    let ran = command.arg(tool).args(asked.map(|path| format!("/tmp/home/{path}"))).ran();
    let listed = ran.stderr.split_once("home-template):\n").unwrap().1;
    assert_eq!(
        listed.lines().take_while(|it| it.starts_with("#  ")).collect::<Vec<_>>(),
        [format!("#   {settings:?}")]
    );
}

#[test]
fn denied_syscalls_stay_denied_and_are_marked() {
    let scratch = Scratch::new();
    let source = "#define _GNU_SOURCE\n#include <sys/mman.h>\nint main(void) { return memfd_create(\"a\", 0) < 0 ? 7 : 0; }";
    let tool = scratch.cc("tool", source, "");
    scratch.pdfx("explain", "").arg(&tool).ran().fails(7, "# \"memfd_create\",  # dangerous");
    scratch.run("--allow-syscall memfd_create", &[&tool]).ok();
}

#[test]
#[ignore = "needs util-linux and mount"]
fn link_out_of_a_visible_folder_is_advised_by_its_end() {
    let scratch = Scratch::new();
    scratch.cc("tool", OPENS, "");
    scratch.write("local/lib/fonts/a", "");
    scratch.link("local/share/tool/font", "/usr/local/lib/fonts/a");
    scratch.write("state/shop/database", "");
    let ran = scratch.on_own_host(
        r#"cp "$PDFX" pdfx; mount --bind local /usr/local; mount --bind state /var/lib
        ./pdfx explain --view minimal --ro /usr/local/share/tool \
            ./tool /usr/local/share/tool/font /var/lib/shop/database 2>&1"#,
    );
    let advised = Policy::from_toml(&ran.ok()).unwrap().ro;
    assert_eq!(advised, ["/usr/local/share/tool", "/usr/local/lib/fonts"].map(PathBuf::from));
}
