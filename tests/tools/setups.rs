//! Real tools under a caller's own locale, fonts and settings give what they give unsandboxed.

use crate::desk::{Desk, same_both_ways};
use crate::fonts::own_font;

/// `command` writes the file `out`. Asserts that `setup` changes it, and does so in the sandbox too.
#[track_caller]
fn steers(setup: &str, command: &str) -> String {
    let plain = Desk::unsandboxed(command);
    plain.sh(&format!("{command} || true")).ok();
    let desk = same_both_ways(&format!("{setup}\n{command}"));
    assert!(desk.contents("out") != plain.contents("out"), "this changes nothing: {setup}");
    desk.text("out")
}

const MATCH_FONT: &str = "pdfx-exec run -- fc-match 'Zyberation Mono' family > out";
const MAKE_PNG: &str = "pdfx-exec run -- sh -c 'convert xc:red png:/dev/null 2>&-; echo $?' > out";

#[test]
#[ignore = "needs libreoffice-calc"]
fn spreadsheet_follows_the_callers_locale() {
    let command = r#"mkdir -p in; printf '"=2469/2"\n' > in/sum.csv
        pdfx-exec run -i in -- sh -c 'soffice --headless --convert-to csv --outdir made in/sum.csv >&2
            cat made/sum.csv' > out"#;
    let desk = same_both_ways(&format!("export LANG=de_DE.UTF-8\n{command}"));
    assert!(desk.text("out").contains("1234,5"), "{}", desk.text("out"));
}

#[test]
#[ignore = "needs locales"]
fn locale_that_only_locpath_has_is_used() {
    let setup = "mkdir ../locales; localedef -i de_DE -f ISO-8859-1 ../locales/de_DE
        export LOCPATH=$PWD/../locales LC_NUMERIC=de_DE";
    assert_eq!(steers(setup, "pdfx-exec run -- /usr/bin/printf %.1f 1 > out"), "1,0");
}

#[test]
#[ignore = "needs poppler-utils, ghostscript and tzdata"]
fn dates_follow_the_callers_time_zone() {
    let command = "mkdir -p in; echo '[/CreationDate (D:20200101000000Z) /DOCINFO pdfmark' |
            gs -q -sDEVICE=pdfwrite -o in/a.pdf -
        pdfx-exec run -i in -- pdfinfo in/a.pdf | grep Creation > out";
    assert!(steers("export TZ=Asia/Tokyo", command).contains("JST"));
    let own_zone = "cp /usr/share/zoneinfo/Asia/Tokyo ../Own; export TZDIR=$PWD/.. TZ=Own";
    assert!(steers(own_zone, command).contains("JST"));
}

#[test]
#[ignore = "needs ghostscript"]
fn paper_size_is_the_callers() {
    let command = "pdfx-exec run -- gs -q -dBATCH -sDEVICE=pbmraw -o /dev/null \
        -c 'currentpagedevice /PageSize get ==' > out";
    steers("export PAPERSIZE=a5", command);
    steers("export GS_OPTIONS=-sPAPERSIZE=a3", command);
}

#[test]
#[ignore = "needs tesseract-ocr"]
fn tesseract_finds_a_language_in_the_applications_folder() {
    let setup = "mkdir ../app; echo s > ../app/.env; export TESSDATA_PREFIX=$PWD/../app
        cp /usr/share/tesseract-ocr/*/tessdata/eng.traineddata ../app/own.traineddata";
    let command = "pdfx-exec run -i upload.png -- tesseract upload.png - -l own > out";
    assert!(steers(setup, command).contains("4711"));
}

#[test]
#[ignore = "needs fontconfig and fonts-liberation"]
fn callers_fonts_are_found_wherever_fontconfig_finds_them() {
    let settings = r#"echo "<fontconfig><dir>$PWD/../app</dir></fontconfig>""#;
    for (folder, more) in [
        ("~/.local/share/fonts", String::new()),
        ("~/.fonts/deep", "chmod -R go= ~".into()),
        ("../data/fonts", "export XDG_DATA_HOME=$PWD/../data".into()),
        (
            "../app",
            format!("mkdir -p ~/.config/fontconfig; {settings} > ~/.config/fontconfig/fonts.conf"),
        ),
        ("../app", format!("{settings} > ../app/fonts.conf; export FONTCONFIG_PATH=$PWD/../app")),
    ] {
        assert_eq!(
            steers(&format!("{}\n{more}", own_font(folder)), MATCH_FONT),
            "Zyberation Mono\n"
        );
    }
}

#[test]
#[ignore = "needs fontconfig and fonts-liberation"]
fn callers_font_cache_saves_a_job_the_scan() {
    let scans = "pdfx-exec run -e FC_DEBUG=128 -- fc-match 'Zyberation Mono' | grep -c 'Scanning file.*own.ttf'";
    let settings =
        "<fontconfig><dir>~/.fonts</dir><cachedir prefix='xdg'>fontconfig</cachedir></fontconfig>";
    let script = format!(
        "{}; echo \"{settings}\" > ~/own.conf; export FONTCONFIG_FILE=~/own.conf
        {scans}; fc-cache; {scans} || true; {MATCH_FONT}; cat out",
        own_font("~/.fonts/deep")
    );
    assert_eq!(Desk::sandboxed(&script).sh(&script).ok(), "1\n0\nZyberation Mono\n");
}

#[test]
#[ignore = "needs imagemagick"]
fn callers_imagemagick_policy_stays_in_force() {
    let policy =
        r#"echo '<policymap><policy domain="coder" rights="none" pattern="PNG"/></policymap>'"#;
    for (folder, more) in
        [("~/.config/ImageMagick", ""), ("../app", "export MAGICK_CONFIGURE_PATH=$PWD/../app")]
    {
        let setup = format!("umask 077; mkdir -p {folder}; {policy} > {folder}/policy.xml; {more}");
        assert_eq!(steers(&setup, MAKE_PNG), "1\n");
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn x265_gives_the_same_bytes() {
    same_both_ways(
        "pdfx-exec run -o out.hevc -- ffmpeg -nostdin -v error -f lavfi -i testsrc=d=0.4 -c:v libx265 out.hevc",
    );
}

#[test]
#[ignore = "needs texlive-latex-base and pandoc"]
fn typesetters_find_the_callers_styles_and_templates() {
    let find = "pdfx-exec run -- sh -c 'cat $(kpsewhich own.sty) /dev/null' > out";
    steers("mkdir -p ~/texmf/tex/latex; echo own > ~/texmf/tex/latex/own.sty", find);
    steers("mkdir -p ../app/a; echo own > ../app/a/own.sty; export TEXINPUTS=../app//:", find);
    let for_one = "mkdir ../app; echo own > ../app/own.sty; export TEXINPUTS_pdflatex=$PWD/../app:";
    steers(for_one, &find.replace("kpsewhich", "kpsewhich -progname pdflatex"));
    steers("export buf_size=400001", "pdfx-exec run -- kpsewhich -var-value buf_size > out");
    let map = "mkdir -p ../var/fonts/map/pdftex; echo own > ../var/fonts/map/pdftex/own.map";
    steers(&format!("{map}; export TEXMFVAR=$PWD/../var"), &find.replace(".sty", ".map"));
    let setup = "folder=~/.local/share/pandoc/templates; mkdir -p $folder; echo own > $folder/default.html5";
    steers(setup, "pdfx-exec run -i upload.md -- pandoc -s -t html5 upload.md > out");
}

#[test]
#[ignore = "needs python3 and graphviz"]
fn python_finds_libraries_and_a_child_finds_dot() {
    let desk = same_both_ways(
        r#"pdfx-exec run -- python3 -c 'import ctypes.util as u; print(u.find_library("z"))' > library
        echo 'digraph { a }' | pdfx-exec run -- sh -c 'dot -Tplain' > graph"#,
    );
    assert_eq!(desk.text("library"), "libz.so.1\n");
}

#[test]
#[ignore = "needs libimage-exiftool-perl"]
fn exiftool_reads_the_settings_in_a_folder_of_its_own() {
    let setup = "mkdir ../app; export EXIFTOOL_HOME=$PWD/../app
        echo '%Image::ExifTool::UserDefined::Shortcuts = (Own => [q(MIMEType)]);' > ../app/.ExifTool_config";
    let command = "pdfx-exec run -i upload.jpg -- exiftool -Own upload.jpg > out";
    assert!(steers(setup, command).contains("image/jpeg"));
}
