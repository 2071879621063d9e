//! Each recipe of the manual, and tools that the view was not written for, under default options.

use crate::ahead::same_ahead_as_cold;
use crate::desk::{Desk, MANUAL, recipe, same_both_ways};
use crate::fonts::{own_font, tenant_with};
use crate::support::fixture;

const PASSWORD: &str = "A PDF's password";
const TENANT_FONTS: &str = "A tenant's own fonts";

/// Each line is a test: its heading in the manual, an output, and a piece that the output holds.
macro_rules! recipes {
    ($(#[$needs:meta] $test:ident: $heading:literal, $output:literal, $piece:literal;)*) => {
        const TESTED: &[&str] = &[$($heading),*];
        $(
            #[test]
            #[$needs]
            fn $test() {
                let text = same_both_ways(recipe($heading)).text($output);
                assert!(text.contains($piece), "{text}");
                same_ahead_as_cold("", $heading);
            }
        )*
    };
}

recipes! {
    #[ignore = "needs poppler-utils"] pdftotext_is_the_same: "pdftotext", "upload.txt", "請求書";
    #[ignore = "needs poppler-utils"] pdftoppm_is_the_same: "pdftoppm", "page-2.png", "PNG";
    #[ignore = "needs poppler-utils"] pdfinfo_is_the_same: "pdfinfo", "info.txt", "Pages:";
    #[ignore = "needs ghostscript"] gs_is_the_same: "gs", "out.pdf", "Invoice 4711";
    #[ignore = "needs qpdf"] qpdf_is_the_same: "qpdf", "out.pdf", "請求書";
    #[ignore = "needs mupdf-tools"] mutool_is_the_same: "mutool", "page-2.png", "PNG";
    #[ignore = "needs imagemagick"] convert_is_the_same: "convert", "policy.txt", "/etc/ImageMagick";
    #[ignore = "needs libvips-tools"] vips_is_the_same: "vips", "out.png", "PNG";
    #[ignore = "needs tesseract-ocr"] tesseract_is_the_same: "tesseract", "out.txt", "Invoice 4711";
    #[ignore = "needs ffmpeg"] ffmpeg_is_the_same: "ffmpeg", "out.png", "PNG";
    #[ignore = "needs libimage-exiftool-perl"] exiftool_is_the_same: "exiftool", "tags.json", "image/jpeg";
    #[ignore = "needs pandoc"] pandoc_is_the_same: "pandoc", "out.html", "請求書";
    #[ignore = "needs libreoffice-writer"] soffice_is_the_same: "soffice", "upload.pdf", "請求書";
    #[ignore = "needs ocrmypdf"] ocrmypdf_is_the_same: "ocrmypdf", "out.pdf", "4711";
    #[ignore = "needs libpdfbox2-java"] pdfbox_is_the_same: "PDFBox", "page2.png", "PNG";
    #[ignore = "needs texlive-latex-base"] pdflatex_is_the_same: "pdflatex", "upload.pdf", "Invoice 4711";
    #[ignore = "needs python3-venv"] python_venv_is_the_same: "Python", "counts.txt", "document', None) True";
    #[ignore = "needs nodejs"] node_is_the_same: "node", "counts.txt", "請求書";
}

#[test]
fn every_recipe_has_a_test() {
    let section = MANUAL.split("\n## ").find(|section| section.starts_with("Recipes")).unwrap();
    let headings: Vec<_> = section.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert_eq!(headings, [TESTED, &[PASSWORD, TENANT_FONTS]].concat());
}

#[test]
#[ignore = "needs poppler-utils, ghostscript, groff-base, file, fontconfig and texlive-latex-base"]
fn tools_without_a_recipe_are_the_same() {
    same_both_ways(
        r#"pdfx-exec run -i upload.pdf -o cairo.svg -- pdftocairo -svg -l 1 upload.pdf cairo.svg
        pdfx-exec run -i upload.pdf -- pdffonts -subst upload.pdf > fonts.txt
        pdfx-exec run -i upload.ps -o wrapped.pdf -- ps2pdf upload.ps wrapped.pdf
        pdfx-exec run -i upload.docx -- file --mime upload.docx > type.txt
        pdfx-exec run -- fc-match serif:lang=ja file > font.txt
        printf '.TH A 1\n.SH NAME\nfox\n' | pdfx-exec run -- groff -man -Tps | grep -v Date > man.ps
        pdfx-exec run -i upload.tex -o dvi.pdf -- sh -ec \
            'latex -interaction=batchmode -jobname=a upload.tex; dvips -q a.dvi; ps2pdf a.ps dvi.pdf'
        pdfx-exec run -- date -d @0 > date.txt
        echo b a | pdfx-exec run -- awk '{ print $2, $1 }' > awk.txt"#,
    );
}

#[test]
#[ignore = "needs qpdf and poppler-utils"]
fn password_on_stdin_opens_a_locked_pdf() {
    let lock = format!(
        r#"PASSWORD='open sesame'; lock() {{ qpdf --encrypt "$PASSWORD" owner 256 -- "$@"; }}
        lock {:?} locked.pdf; lock {:?} other.pdf"#,
        fixture("mixed.pdf"),
        fixture("invoice.pdf"),
    );
    same_ahead_as_cold(&lock, PASSWORD);
    let script = format!("{lock}\n{}", recipe(PASSWORD));
    // Unsandboxed, the job's `/tmp` would be the host's.
    let script = script.replace("/tmp/open.pdf", "$TMPDIR/open.pdf") + "rm locked.pdf other.pdf";
    assert!(same_both_ways(&script).text("locked.txt").contains("請求書"));
}

#[test]
#[ignore = "needs poppler-utils, fontconfig and fonts-liberation"]
fn tenants_fonts_reach_only_the_jobs_that_are_given_them() {
    let script = recipe(TENANT_FONTS);
    same_ahead_as_cold(&own_font("tenant/fonts"), TENANT_FONTS);
    let page = |desk: fn(&str) -> Desk, command: &str| {
        let desk = desk("");
        desk.sh(&format!("{}{command}", tenant_with("upload.pdf"))).ok();
        desk.contents("page-1.png")
    };
    let wanted = page(Desk::unsandboxed, &format!("export XDG_DATA_HOME=$PWD/tenant\n{script}"));
    let given = "-i tenant/fonts -e XDG_DATA_HOME=/work";
    let with = |options| page(Desk::sandboxed, &script.replace(given, options));
    assert!(with(given) == wanted);
    assert!(with("--ro tenant/fonts -e XDG_DATA_HOME=$PWD/tenant") == wanted);
    assert!(with("") != wanted);
}
