//! Real tools, with the host's paths.

use crate::harness::Served;
use crate::site::*;

const MANUAL: &str = include_str!("../../docs/tools.md");
const DOCUMENTS: &str = "pdf:mixed.pdf ps:page.ps jpg:photo.jpg png:scan.png mp4:clip.mp4 \
    srt:clip.srt docx:doc.docx md:doc.md tex:doc.tex html:page.html";

/// A recipe of the manual, with `wrap` in place of `run` and its options, and absolute inputs.
fn with_host_paths(heading: &str) -> String {
    let section = MANUAL.split_once(&format!("# {heading}\n")).expect(heading).1;
    let recipe = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let mut script = String::from("mkdir in; cp $F/count.* .\n");
    for (extension, source) in DOCUMENTS.split(' ').map(|pair| pair.split_once(':').unwrap()) {
        if recipe.contains(&format!("-i upload.{extension}")) {
            script += &format!("cp $F/{source} in/upload.{extension}\n");
        }
    }
    let mut parts = recipe.split("pdfx-exec run");
    script += parts.next().unwrap();
    for command in parts.map(|part| part.split_once(" -- ").unwrap().1) {
        script += &format!("wrap -- {}", command.replace("upload.", "$D/in/upload."));
    }
    script
}

macro_rules! recipes {
    ($(#[$needs:meta] $test:ident: $heading:literal $($after:literal)?;)*) => {$(
        #[test]
        #[$needs]
        fn $test() {
            same_all_ways(&(with_host_paths($heading) $(+ $after)?));
        }
    )*};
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
#[ignore = "needs python3-venv"]
fn python_recipe() {
    let script = with_host_paths("Python") + "cat counts.txt";
    let printed = [Way::Unsandboxed, Way::Alone, Way::Served].map(|way| {
        let mut site = Site::new(way);
        let allowed = format!("--allow-program {}/venv/bin/python", site.desk().display());
        site.server = site.server.take().map(|_| Served::new(&allowed));
        site.sh(&script).ok()
    });
    assert!(
        printed[0].contains("True") && printed.iter().all(|it| *it == printed[0]),
        "{printed:?}"
    );
}

#[test]
#[ignore = "needs qpdf and poppler-utils"]
fn password_and_fonts_recipes() {
    same_all_ways(
        r#"qpdf --encrypt sesame owner 256 -- $F/mixed.pdf locked.pdf
        echo sesame | wrap -- sh -ec 't=$(mktemp); qpdf --password-file=- --decrypt "$0" $t; pdftotext $t "$1"; rm $t' $D/locked.pdf $D/locked.txt
        mkdir -p tenant/fonts; echo font > tenant/fonts/a.ttf
        XDG_DATA_HOME=$D/tenant wrap -i tenant/fonts -e XDG_DATA_HOME -- sh -c 'cat $XDG_DATA_HOME/fonts/*'"#,
    );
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
