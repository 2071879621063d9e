//! Under `--view minimal`, a few rounds of `explain` make a tool's output right.

use crate::desk::{Desk, assert_same, recipe};

const PDFTOPPM: &str = "pdftoppm -png -r 50 FILE page";

/// The manual's loop, with `command` as its tool.
fn converges(command: &str) {
    let mut script = recipe("Finding what a tool lacks").to_owned();
    for file in ["trusted.pdf", "upload.pdf"] {
        assert!(script.contains(&PDFTOPPM.replace("FILE", file)));
        script = script.replace(&PDFTOPPM.replace("FILE", file), &command.replace("FILE", file));
    }
    let bare = format!(
        "pdfx-exec run --view minimal -i upload.pdf -o 'page-*.png' -- {}",
        command.replace("FILE", "upload.pdf")
    );
    let (plain, tight) = (Desk::unsandboxed(&bare), Desk::sandboxed(&bare));
    plain.sh(&bare).ok();
    let is_wrong =
        tight.sh(&bare).code != 0 || tight.contents("page-1.png") != plain.contents("page-1.png");
    assert!(is_wrong, "the minimal view lacks nothing, so the rounds would prove nothing");

    let desk = Desk::sandboxed(&script);
    desk.sh(&script).ok();
    assert_same(&desk, &plain, "page-1.png");
    assert_same(&desk, &plain, "page-2.png");
    let paths = pdfx_sandbox::Policy::from_file(desk.join("paths.toml")).unwrap().ro;
    assert!(paths.len() < 25 && !paths.contains(&"/usr/share".into()), "{paths:?}");
}

#[test]
#[ignore = "needs poppler-utils"]
fn explain_completes_the_minimal_view_for_pdftoppm() {
    converges(PDFTOPPM);
}

#[test]
#[ignore = "needs ghostscript"]
fn explain_completes_the_minimal_view_for_gs() {
    converges("gs -q -sDEVICE=pnggray -r50 -o page-%d.png FILE");
}
