//! The clients of `pdfx-exec serve`.

use std::path::Path;

use crate::support::{PDFX_EXEC, RunToEnd, Scratch, fixture};

fn converts_good_files_and_reports_bad_ones(interpreter: &str, client: &str) {
    let scratch = Scratch::new();
    std::fs::copy(fixture("cjk.pdf"), scratch.join("-請求 書.pdf")).unwrap();
    scratch.write("broken.pdf", "not a PDF");
    let folder = Path::new(PDFX_EXEC).parent().unwrap().display();
    let run = |files: &[&str]| {
        scratch
            .command(interpreter)
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(client))
            .args(files)
            .env("PATH", format!("{folder}:/usr/bin:/bin"))
            .env("LC_ALL", "C.UTF-8")
            .ran()
    };
    let text = run(&["-請求 書.pdf"]).ok();
    assert!(text.contains("請求書"), "{text}");
    let ran = run(&["broken.pdf", "absent.pdf", "-請求 書.pdf"]);
    assert_eq!(ran.fails(1, "broken.pdf: Syntax").fails(1, "absent.pdf: cannot").stdout, text);
    assert!(scratch.leftovers().is_empty(), "{:?}", scratch.leftovers());
}

#[test]
#[ignore = "needs python3 and poppler-utils"]
fn python_client_works() {
    converts_good_files_and_reports_bad_ones("python3", "client.py");
}

#[test]
#[ignore = "needs php-cli and poppler-utils"]
fn php_client_works() {
    converts_good_files_and_reports_bad_ones("php", "client.php");
}
