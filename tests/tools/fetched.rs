//! Runtimes that Debian does not package. `scripts/check-runtimes` fetches them and runs these tests.

use crate::desk::{Desk, same_both_ways};
use crate::runtimes::is_refused_without;
use crate::support::fixture;

/// `script`, with the fetched programs in `$R`.
fn with_runtimes(script: &str) -> String {
    let folder = std::env::var("PDFX_RUNTIMES").expect("scripts/check-runtimes runs this test");
    format!("R='{folder}'\n{script}")
}

#[test]
#[ignore = "needs scripts/check-runtimes"]
fn dotnet_watches_a_folder() {
    let script = with_runtimes(
        r#"cp -r "$R/watch" .
        pdfx-exec run -i watch -- "$R/dotnet/dotnet" watch/watch.dll > out"#,
    );
    assert_eq!(same_both_ways(&script).text("out"), "new\n");
}

#[test]
#[ignore = "needs scripts/check-runtimes"]
fn pyinstaller_bundle_runs_with_allow_exec() {
    let script = with_runtimes(
        r#"pdfx-exec run $OPTIONS -i upload.pdf -- "$R/bundle/bundled" upload.pdf > out"#,
    );
    is_refused_without("--allow-exec", &Desk::sandboxed(&script), &script);
    let desk = same_both_ways(&format!("OPTIONS=--allow-exec\n{script}"));
    assert_eq!(desk.sh("sha256sum upload.pdf | cut -d ' ' -f 1").ok(), desk.text("out"));
}

#[test]
#[ignore = "needs scripts/check-runtimes"]
fn puppeteer_launches_its_browser_with_loopback() {
    let script = with_runtimes(&format!(
        r#"mkdir -p in; cp {:?} in
        export NODE_PATH="$R/node_modules" DBUS_SYSTEM_BUS_ADDRESS=disabled: DBUS_SESSION_BUS_ADDRESS=disabled:
        pdfx-exec run $OPTIONS --ro "$NODE_PATH" -e NODE_PATH -i in -i upload.html -o out.pdf -- \
            "$R/node" in/print.cjs upload.html"#,
        fixture("print.cjs")
    ));
    is_refused_without("--loopback", &Desk::sandboxed(&script), &script);
    let text = same_both_ways(&format!("OPTIONS=--loopback\n{script}")).text("out.pdf");
    assert!(text.contains("請求書") && text.contains("Invoice 4711"), "{text}");
}
