//! Two commands on one workspace: pdftoppm renders a scan, and tesseract reads the pages.
//!
//! ```sh
//! cargo run --example ocr -- scan.pdf
//! ```

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pdfx_sandbox::Sandbox;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pdf = std::env::args_os().nth(1).ok_or("usage: ocr FILE.pdf")?;
    let sandbox = Sandbox::builder().build()?;
    let text = recognise(&sandbox, pdf.as_ref()).map_err(|error| error.to_string())?;
    Ok(std::io::stdout().write_all(&text)?)
}

/// The text of every page. The images never leave the workspace.
pub fn recognise(sandbox: &Sandbox, pdf: &Path) -> pdfx_sandbox::Result<Vec<u8>> {
    let mut job = sandbox.job()?;
    let input = job.add_input_path("scan.pdf", pdf)?;
    let mut render = job.command("pdftoppm");
    render.args(["-gray", "-r", "200"]).arg(input).arg("page").run()?.ensure_success()?;

    // pdftoppm pads the page numbers, so the names sort in page order.
    let mut pages: Vec<_> = job.list_outputs()?.into_iter().map(|file| file.name).collect();
    pages.retain(|name| name.extension().is_some_and(|extension| extension == "pgm"));
    pages.sort();
    let lines: Vec<_> = pages.iter().map(|name| name.as_os_str().as_bytes()).collect();
    let list = job.add_input("pages.txt", lines.join(&b'\n'))?;

    let mut read = job.command("tesseract");
    read.arg(list).arg("text").env("OMP_THREAD_LIMIT", "1").run()?.ensure_success()?;
    job.read_output("text.txt")
}
