//! The examples work. The Rust ones are compiled in, so that no stale build of them is tested.

#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/ocr.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod ocr;
#[cfg(feature = "tokio")]
#[path = "../../examples/service.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod service;

mod clients;
#[cfg(feature = "tokio")]
mod uploads;

use support::{Scratch, fixture};

#[test]
#[ignore = "needs poppler-utils and tesseract-ocr"]
fn two_step_job_reads_every_page_of_a_scan() {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().build().unwrap();
    let text = String::from_utf8(ocr::recognise(&sandbox, &fixture("scan.pdf")).unwrap()).unwrap();
    assert_eq!(
        text.split('\x0c').filter(|page| page.contains("Invoice 4711")).count(),
        2,
        "{text}"
    );
    let error = ocr::recognise(&sandbox, &fixture("doc.md")).unwrap_err();
    assert_eq!(error.kind(), pdfx_sandbox::ErrorKind::ToolFailed);
}
