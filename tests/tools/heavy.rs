//! LibreOffice, PDFBox and Chromium: tools with many processes, and a home folder to fill.

use std::fs;

use crate::desk::{Desk, assert_same, recipe};
use crate::support::{eventually, processes_with};

#[test]
#[ignore = "needs libreoffice-writer"]
fn eight_libreoffice_conversions_run_at_once() {
    let script = recipe("soffice");
    let desks: Vec<_> = (0..8).map(|_| Desk::sandboxed(script)).collect();
    std::thread::scope(|scope| {
        for desk in &desks {
            scope.spawn(|| desk.sh(script).ok());
        }
    });
    assert!(desks[0].text("upload.pdf").contains("請求書"));
    desks.iter().for_each(|desk| assert_same(desk, &desks[0], "upload.pdf"));
}

#[test]
#[ignore = "needs libreoffice-writer"]
fn timed_out_libreoffice_leaves_no_process() {
    // With no document it waits for ever. Its profile's name marks each of its processes.
    let marker = format!("profile-{}", fastrand::u64(..));
    let script = format!(
        "pdfx-exec run --timeout 8s -- soffice --headless -env:UserInstallation=file:///tmp/{marker}"
    );
    let desk = Desk::sandboxed(&script);
    let is_office = |id: &i32| {
        fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|name| name == "soffice.bin\n")
    };
    std::thread::scope(|scope| {
        scope.spawn(|| desk.sh(&script).fails(124, "time limit"));
        eventually("LibreOffice starts", || processes_with(&marker).iter().any(is_office));
    });
    assert_eq!(processes_with(&marker), [0; 0]);
    assert!(desk.leftovers().is_empty(), "{:?}", desk.leftovers());
}

#[test]
#[ignore = "needs chromium"]
fn chromium_prints_a_local_page() {
    let script = recipe("Chromium").trim_end();
    let desk = Desk::sandboxed(script);
    desk.sh(&script.replace("--policy", "--report report.json --policy")).ok();
    let text = desk.text("out.pdf");
    assert!(
        text.contains("Grüße") && text.contains("請求書") && text.contains("Invoice 4711"),
        "{text}"
    );
    let report: serde_json::Value = serde_json::from_str(&desk.text("report.json")).unwrap();
    assert_eq!(report["protections"]["network"], false);
    assert_eq!(report["protections"]["seccomp"], true);
    desk.sh("pdfx-exec run --policy chromium.toml -- unshare --user true")
        .fails(1, "not permitted");
}

#[test]
#[ignore = "needs libreoffice-writer"]
fn libreoffice_runs_from_a_home_template() {
    let script = recipe("A LibreOffice profile");
    let desk = Desk::sandboxed(script);
    desk.sh(script).ok();
    assert!(desk.join("office-home/.config/libreoffice").is_dir());
    let plain = Desk::unsandboxed(recipe("soffice"));
    plain.sh(recipe("soffice")).ok();
    assert_same(&desk, &plain, "upload.pdf");
}

#[test]
#[ignore = "needs libpdfbox2-java"]
fn pdfbox_takes_its_font_index_from_a_home_template() {
    let script = recipe("A PDFBox font index");
    let desk = Desk::sandboxed(script);
    let ran = desk.sh(script);
    assert_eq!(ran.stderr.matches("Building on-disk font cache").count(), 1, "{ran:#?}");
    ran.ok();
    assert!(desk.join("pdfbox-home/.pdfbox.cache").is_file() && desk.join("page2.png").is_file());
}
