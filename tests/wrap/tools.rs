//! Real tools, with the host's paths.

#[path = "../tools/fonts.rs"]
mod fonts;

use std::collections::BTreeSet;

use crate::harness::Served;
use crate::site::*;

const MANUAL: &str = include_str!("../../docs/tools.md");
const DOCUMENTS: &str = "pdf:mixed.pdf ps:page.ps jpg:photo.jpg png:scan.png mp4:clip.mp4 \
    srt:clip.srt docx:doc.docx md:doc.md tex:doc.tex html:page.html";

/// The headings whose commands have a test of their own below.
const OTHERS: [&str; 7] = [
    "Python",
    "A PDF's password",
    "A tenant's own fonts",
    "Chromium",
    "A LibreOffice profile",
    "A PDFBox font index",
    "Finding what a tool lacks",
];

fn recipe(heading: &str) -> &'static str {
    let section = MANUAL.split_once(&format!("# {heading}\n")).expect(heading).1;
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
}

/// A recipe with `wrap $OPTIONS` in place of `run` and its options, and absolute inputs.
fn with_host_paths(recipe: &str) -> String {
    let mut script = String::from("mkdir -p in; cp $F/count.* .\n");
    for (extension, source) in DOCUMENTS.split(' ').map(|pair| pair.split_once(':').unwrap()) {
        if recipe.contains(&format!("-i upload.{extension}")) {
            script += &format!("cp $F/{source} in/upload.{extension}\n");
        }
    }
    let mut parts = recipe.split("pdfx-exec run");
    script += parts.next().unwrap();
    for command in parts.map(|part| part.split_once(" -- ").unwrap().1) {
        script += &format!("wrap $OPTIONS -- {}", command.replace("upload.", "$D/in/upload."));
    }
    script
}

macro_rules! recipes {
    ($(#[$needs:meta] $test:ident: $heading:literal $($after:literal)?;)*) => {
        const PLAIN: &[&str] = &[$($heading),*];
        $(
        #[test]
        #[$needs]
        fn $test() {
            same_all_ways(&(with_host_paths(recipe($heading)) $(+ $after)?));
        }
        )*
    };
}

recipes! {
    #[ignore = "needs poppler-utils"] pdftotext_recipe: "pdftotext";
    #[ignore = "needs poppler-utils"] pdftoppm_recipe: "pdftoppm";
    #[ignore = "needs poppler-utils"] pdfinfo_recipe: "pdfinfo";
    #[ignore = "needs ghostscript"] gs_recipe: "gs";
    #[ignore = "needs qpdf"] qpdf_recipe: "qpdf";
    #[ignore = "needs mupdf-tools"] mutool_recipe: "mutool";
    #[ignore = "needs imagemagick"] convert_recipe: "convert";
    #[ignore = "needs libvips-tools"] vips_recipe: "vips";
    #[ignore = "needs tesseract-ocr"] tesseract_recipe: "tesseract";
    #[ignore = "needs ffmpeg"] ffmpeg_recipe: "ffmpeg";
    #[ignore = "needs libimage-exiftool-perl"] exiftool_recipe: "exiftool" "sed -i s,$D,, tags.json";
    #[ignore = "needs pandoc"] pandoc_recipe: "pandoc";
    #[ignore = "needs libreoffice-writer"] soffice_recipe: "soffice";
    #[ignore = "needs ocrmypdf"] ocrmypdf_recipe: "ocrmypdf";
    #[ignore = "needs libpdfbox2-java"] pdfbox_recipe: "PDFBox";
    #[ignore = "needs texlive-latex-base"] pdflatex_recipe: "pdflatex" "rm upload.log";
    #[ignore = "needs nodejs"] node_recipe: "node";
}

#[test]
fn every_command_of_the_manual_has_a_test() {
    let sections = MANUAL.split("\n#").filter(|section| section.contains("```sh\n"));
    let headings = sections.map(|it| it.lines().next().unwrap().trim_start_matches(['#', ' ']));
    assert_eq!(BTreeSet::from_iter(headings), BTreeSet::from_iter([PLAIN, &OTHERS].concat()));
}

/// What `script` prints. The server has `server_options`, in which `$D` is the site's folder.
#[track_caller]
fn printed(way: Way, server_options: &str, script: &str) -> String {
    let mut site = Site::new(if way == Way::Served { Way::Alone } else { way });
    let desk = site.desk().display().to_string();
    site.server = (way == Way::Served).then(|| Served::new(&server_options.replace("$D", &desk)));
    site.sh(script).ok().replace(&desk, "$D")
}

/// As [`same_all_ways`], for a recipe whose `options` only the server's operator may give.
#[track_caller]
fn same_with(options: &str, script: &str) -> String {
    let wanted = printed(Way::Unsandboxed, "", script);
    assert_eq!(printed(Way::Alone, "", &format!("OPTIONS='{options}'\n{script}")), wanted);
    assert_eq!(printed(Way::Served, options, script), wanted);
    wanted
}

/// Runs a recipe up to its last `run`. Returns where it did, and the rest with host paths.
fn prepared(heading: &str) -> (Site, String) {
    let recipe = recipe(heading);
    let (preparation, last) = recipe.split_at(recipe.rfind("pdfx-exec run").unwrap());
    let site = Site::new(Way::Alone);
    site.sh(&format!("cp $F/mixed.pdf trusted.pdf; cp $F/doc.docx trusted.docx\n{preparation}"))
        .ok();
    (site, with_host_paths(last))
}

/// Prints what stands for the PDF that a script made, which holds a timestamp.
const SHOW_PDF: &str = "pdftotext *.pdf -; pdftoppm -gray -r 50 *.pdf | cksum";

#[test]
#[ignore = "needs python3-venv"]
fn python_recipe() {
    let script = with_host_paths(recipe("Python")) + "cat counts.txt";
    let [wanted, alone, served] = [Way::Unsandboxed, Way::Alone, Way::Served]
        .map(|way| printed(way, "--allow-program $D/venv/bin/python", &script));
    assert!(wanted.contains("True"), "{wanted}");
    assert_eq!([&alone, &served], [&wanted; 2]);
}

#[test]
#[ignore = "needs qpdf and poppler-utils"]
fn password_recipe() {
    // No name is looked for in a shell's code, so the paths are its arguments.
    let script = with_host_paths(recipe("A PDF's password"))
        .replace("/tmp/open.pdf", "$TMPDIR/open.pdf")
        .replace("locked.pdf", "$0")
        .replace("locked.txt'", "$1' $D/locked.pdf $D/locked.txt");
    same_all_ways(&format!(
        "PASSWORD=sesame; qpdf --encrypt sesame owner 256 -- $F/mixed.pdf locked.pdf
        {script}grep 請求書 locked.txt"
    ));
}

#[test]
#[ignore = "needs poppler-utils, fontconfig and fonts-liberation"]
fn fonts_recipe() {
    let render = with_host_paths(recipe("A tenant's own fonts"))
        .replace("wrap ", &(fonts::tenant_with("in/upload.pdf") + "wrap "));
    let page = |way, first: &str| printed(way, "", &format!("{first}\n{render}cksum page-1.png"));
    let wanted = page(Way::Unsandboxed, "export XDG_DATA_HOME=$D/tenant");
    let fallback = page(Way::Unsandboxed, "");
    assert_ne!(wanted, fallback);
    for way in SANDBOXED {
        assert_eq!(page(way, r#"OPTIONS="-e XDG_DATA_HOME=$D/tenant -i tenant/fonts""#), wanted);
        assert_eq!(page(way, r#"OPTIONS="-e XDG_DATA_HOME=$D/tenant""#), fallback);
    }
}

#[test]
#[ignore = "needs chromium and poppler-utils"]
fn chromium_recipe() {
    let (site, script) = prepared("Chromium");
    // These keep the unsandboxed browser from calling its vendor and the host's bus.
    let script = script.replace("--headless", "--headless --host-resolver-rules='MAP * ~NOTFOUND'");
    let no_bus = "export DBUS_SYSTEM_BUS_ADDRESS=disabled: DBUS_SESSION_BUS_ADDRESS=disabled:";
    let options = format!("--policy {}/chromium.toml", site.desk().display());
    assert!(same_with(&options, &format!("{no_bus}\n{script}{SHOW_PDF}")).contains("請求書"));
}

#[test]
#[ignore = "needs libreoffice-writer and poppler-utils"]
fn office_template_recipe() {
    let (site, script) = prepared("A LibreOffice profile");
    let options = format!("--home-template {}/office-home", site.desk().display());
    assert!(same_with(&options, &(script + SHOW_PDF)).contains("請求書"));
}

#[test]
#[ignore = "needs libpdfbox2-java"]
fn pdfbox_template_recipe() {
    let (site, script) = prepared("A PDFBox font index");
    let variables = recipe("A PDFBox font index").split_once("mkdir").unwrap().0;
    let script = script.replace("$OPTIONS", "$OPTIONS -e CLASSPATH");
    let options = format!("--home-template {}/pdfbox-home", site.desk().display());
    same_with(&options, &format!("{variables}{script}cksum page1.png page2.png"));
}

#[test]
#[ignore = "needs poppler-utils"]
fn minimal_view_recipe() {
    let (site, script) = prepared("Finding what a tool lacks");
    let options = format!("--view minimal --policy {}/paths.toml", site.desk().display());
    let script = script + "cksum page-1.png page-2.png";
    let wanted = printed(Way::Unsandboxed, "", &script);
    assert_eq!(printed(Way::Alone, "", &format!("OPTIONS='{options}'\n{script}")), wanted);
    assert_eq!(printed(Way::Served, &(options + " --allow-program pdftoppm"), &script), wanted);
}

#[test]
#[ignore = "needs imagemagick, libimage-exiftool-perl, ghostscript and libvips-tools"]
fn image_tools_spell_paths_in_their_own_ways() {
    same_all_ways(
        r#"mkdir in out; convert $F/photo.jpg -resize 40x40 in/a.jpg; cp in/a.jpg in/b.jpg; cp $F/mixed.pdf in
        printf -- '-sOutputFile=out/listed.pgm\r\n"in/mixed.pdf"\r\n' > list.txt; echo hi > text.txt
        wrap -- convert 'jpg:in/a.jpg[0]' "ppm:$D/out/prefixed"
        wrap -- convert in/a.jpg ppm:- | cksum
        wrap -- gs -q -dBATCH -dNOPAUSE -sDEVICE=pgmraw -r10 @list.txt
        for round in 1 2; do wrap -- convert in/a.jpg in/b.jpg out/page.bmp; done
        wrap -- convert 'in/*.jpg' -append out/glob.ppm
        wrap -- mogrify -resize 50% in/a.jpg
        wrap -- mogrify -format bmp -path out in/a.jpg in/b.jpg
        wrap -- exiftool -q -Artist=one in/b.jpg; wrap -- exiftool -q '-Artist<=text.txt' in/b.jpg
        wrap -- exiftool -q -overwrite_original -Artist=two $D/in/a.jpg
        wrap -- gs -q -dBATCH -dNOPAUSE -sDEVICE=pgmraw -r10 -sOutputFile=$D/out/page-%03d.pgm -fin/mixed.pdf
        wrap -- gs -q -dNODISPLAY --permit-file-read=in/ -c '(in/mixed.pdf) (r) file runpdfbegin pdfpagecount = quit'
        wrap -- vipsthumbnail in/a.jpg -s 10; wrap -- vips copy in/a.jpg 'out/q.jpg[Q=20]'"#,
    );
}

#[test]
#[ignore = "needs qpdf and poppler-utils"]
fn pdf_tools_replace_what_they_imply() {
    same_all_ways(
        r#"sed s/startxref/startxxxx/ $F/invoice.pdf > damaged.pdf; cp $F/mixed.pdf in.pdf
        wrap -- qpdf --replace-input --deterministic-id damaged.pdf || echo $?
        qpdf --check damaged.pdf > /dev/null; rm damaged.pdf.*
        for round in 1 2; do
            wrap -- qpdf --split-pages in.pdf page.pdf
            wrap -- pdftotext in.pdf
            wrap -- pdftocairo -png -r 10 in.pdf
        done"#,
    );
}

#[test]
#[ignore = "needs ffmpeg"]
fn ffmpeg_spells_paths_in_its_own_ways() {
    same_all_ways(
        r#"mkdir in out; cp $F/clip.mp4 in; cp $F/clip.srt 'in/a b.srt'; echo "file 'clip.mp4'" > in/list.txt
        f() { wrap -- ffmpeg -nostdin -v error "$@"; }
        f -i file:in/clip.mp4 -vf "[in]scale=64:-2,subtitles=filename='$D/in/a b.srt':alpha=0[out]" -frames:v 2 out/%02d.png
        f -i out/%02d.png -f md5 -
        f -f concat -i in/list.txt -c copy -f hls out/stream.m3u8"#,
    );
}

#[test]
#[ignore = "needs libimage-exiftool-perl"]
fn exiftool_loses_no_sidecar_and_keeps_its_backups_private() {
    same_all_ways(
        "cp $F/photo.jpg upload.tmp; chmod 600 upload.tmp; wrap -- exiftool -q -Artist=one upload.tmp
        stat -c %a upload.tmp upload.tmp_original
        for round in 1 2; do wrap -- exiftool -q -Artist '-w!' txt upload.tmp; done",
    );
    let site = Site::new(Way::Alone);
    site.sh("cp $F/photo.jpg .; exiftool -q -XMP:Title=kept photo.xmp; echo kept > photo.txt").ok();
    let before = site.tree();
    for line in ["-XMP:Rating=5 -srcfile %d%f.xmp", "-w+ txt"] {
        site.sh(&format!("wrap -- exiftool {line} photo.jpg")).fails(123, "was not replaced");
    }
    assert!(site.tree() == before);
}

#[test]
#[ignore = "needs qpdf, mupdf-tools and poppler-utils"]
fn outputs_of_an_earlier_run_are_no_inputs() {
    same_all_ways(
        "head -c 2M /dev/zero > out.pdf; cp $F/mixed.pdf in.pdf
        wrap -- qpdf --empty out.pdf --pages in.pdf --
        for round in 1 2; do wrap -- mutool convert -O resolution=10 -o page.png in.pdf; done",
    );
}
