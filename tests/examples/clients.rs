//! The Node example, and the command of the Kubernetes Job. `scripts/check-clients` tests the
//! Python and PHP packages.

use std::path::Path;
use std::process::Command;

use crate::support::{PDFX_EXEC, RunToEnd, Scratch, fixture};

fn with_pdfx_on_path(scratch: &Scratch, program: &str) -> Command {
    let folder = Path::new(PDFX_EXEC).parent().unwrap().display();
    let mut command = scratch.command(program);
    command.env("PATH", format!("{folder}:/usr/local/bin:/usr/bin:/bin")).env("LC_ALL", "C.UTF-8");
    command
}

#[test]
#[ignore = "needs Node.js 26 and poppler-utils"]
fn node_client_converts_good_files_and_reports_bad_ones() {
    let scratch = Scratch::new();
    std::fs::copy(fixture("cjk.pdf"), scratch.join("-請求 書.pdf")).unwrap();
    scratch.write("broken.pdf", "not a PDF");
    let client = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/client.mjs");
    let run = |files: &[&str]| with_pdfx_on_path(&scratch, "node").arg(client).args(files).ran();
    let text = run(&["-請求 書.pdf"]).ok();
    assert!(text.contains("請求書"), "{text}");
    let ran = run(&["broken.pdf", "absent.pdf", "-請求 書.pdf"]);
    assert_eq!(ran.fails(1, "broken.pdf: \"Syntax").fails(1, "absent.pdf: cannot").stdout, text);
    assert!(scratch.leftovers().is_empty(), "{:?}", scratch.leftovers());
}

#[test]
#[ignore = "needs poppler-utils"]
fn pods_of_the_indexed_job_convert_each_document_once() {
    let manifest = include_str!("../../deploy/kubernetes/batch-job.yaml");
    let between = |start, end| manifest.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let (script, shards) = (between("- |\n", "securityContext"), between("value: \"", "\""));
    assert_eq!(between("completions: ", "\n"), shards);

    let scratch = Scratch::new();
    let pdf = std::fs::read(fixture("invoice.pdf")).unwrap();
    (0..24).for_each(|n| drop(scratch.write(format!("archive/{}/{}.pdf", n % 3, n / 3), &pdf)));
    // The first pod runs twice, as it does when its node is lost.
    for index in (0..shards.parse().unwrap()).chain([0]) {
        let variables = [("JOB_COMPLETION_INDEX", index.to_string()), ("SHARDS", shards.into())];
        with_pdfx_on_path(&scratch, "sh").args(["-ec", script]).envs(variables).ran().ok();
    }
    let counts = scratch.host_sh("cat reports/* | wc -l; grep -rl 'Invoice 4711' text | wc -l");
    assert_eq!(counts.ok(), "24\n24\n");
}
