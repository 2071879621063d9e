//! The programs that `shim` writes.

use crate::harness::Served;
use crate::site::*;
use crate::support::Scratch;

#[test]
fn shim_is_quiet_and_keeps_streams_and_status() {
    for way in SANDBOXED {
        let ran = Site::new(way).sh(
            r#"pdfx-exec shim ../shims sh; pdfx-exec shim ../more sh; PATH=$D/../shims:$D/../more:$PATH
            echo in | sh -c 'cat; uname -n; echo "$@"; echo err >&2; exit 9' sh -- --help"#,
        );
        assert_eq!(
            (ran.code, &*ran.stdout, &*ran.stderr),
            (9, "in\nsandbox\n-- --help\n", "err\n")
        );
    }
}

#[test]
fn shim_uses_the_server_when_one_is_named() {
    let script = "pdfx-exec shim . true; PDFX_SOCKET=none ./true";
    Site::new(Way::Alone).sh(script).fails(125, "cannot reach the server");
}

#[test]
fn server_with_shims_on_its_path_runs_the_tool() {
    let start = "$PDFX shim s uname; PATH=$PWD/s:$PATH exec $PDFX serve --socket socket";
    let server = Served::by(Scratch::new(), start);
    assert_eq!(server.host_sh("PDFX_SOCKET=socket s/uname -n").ok(), "sandbox\n");
}

#[test]
fn shim_keeps_its_options_in_any_folder() {
    let site = Site::new(Way::Alone);
    let made = r#"mkdir in; echo a > in/a; echo b > b
        pdfx-exec shim --files-under in -e "A=it's \"x\"" --overwrite --loopback ../shims cat /usr/bin/printenv"#;
    site.sh(made).ok();
    assert_eq!(
        site.sh("cd in; ../../shims/cat a; sh ../../shims/printenv A").ok(),
        "a\nit's \"x\"\n"
    );
    site.sh("../shims/cat b").fails(1, "outside --files-under");
}

#[test]
fn shim_works_from_a_path_that_no_first_line_can_hold() {
    let script = r#"mkdir "it's here"; cp -L ../path/pdfx-exec "it's here"
        "./it's here/pdfx-exec" shim shims uname; shims/uname -n"#;
    assert_eq!(Site::new(Way::Alone).sh(script).ok(), "sandbox\n");
}

#[test]
fn shim_never_runs_itself_or_replaces_a_program() {
    let site = Site::new(Way::Alone);
    site.sh("pdfx-exec shim s absent; PATH=$D/s:$PATH absent").fails(127, "only as a shim");
    let under_run = "pdfx-exec shim s uname; PATH=$D/s:$PATH pdfx-exec run -- uname -n";
    assert_eq!(site.sh(under_run).ok(), "sandbox\n");
    site.sh("pdfx-exec shim s s/absent").fails(125, "is a shim");
    site.sh("echo mine > s/cat; pdfx-exec shim s cat").fails(125, "is no shim");
    site.sh("pdfx-exec shim -w . s true").fails(125, "--workspace");
}
