//! The caller's variables and home: a tool's data comes in, and nothing around it does.

use crate::build::{Build, OPENS};
use crate::support::{RunToEnd, Scratch, chmod};

fn sh(scratch: &Scratch, options: &str, variables: &[&str], script: &str) -> String {
    let printed =
        scratch.as_caller("run", options, variables).args(["sh", "-c", script]).ran().ok();
    printed.replace(scratch.path().to_str().unwrap(), "@")
}

/// Makes the files, each holding its own name, and asserts which of them a job can read.
#[track_caller]
fn assert_reads(scratch: &Scratch, variables: &[&str], seen: &[&str], unseen: &[&str]) {
    let all = [seen, unseen].concat();
    let paths =
        all.iter().map(|name| scratch.write(name, format!("{name}\n")).display().to_string());
    let script = format!("cat {} 2>&-; true", Vec::from_iter(paths).join(" "));
    assert_eq!(Vec::from_iter(sh(scratch, "", variables, &script).lines()), seen);
}

#[test]
fn variables_that_steer_tools_are_passed_and_no_others() {
    let scratch = Scratch::new();
    let passed = [
        "LANG=de_DE.UTF-8",
        "LC_PAPER=C",
        "MAGICK_AREA_LIMIT=1",
        "OMP_THREAD_LIMIT=1",
        "SOURCE_DATE_EPOCH=1",
        "TZ=Asia/Tokyo",
        "VIPS_BLOCK_UNTRUSTED=",
        "openin_any=p",
    ];
    let dropped = [
        "LC_TOKEN=s",
        "MAGICK_KEY=s",
        "LD_PRELOAD=",
        "XDG_CONFIG_HOME=/s",
        "_JAVA_OPTIONS=-Dkey=s",
    ];
    let variables = [&passed[..], &dropped, &["GS_OPTIONS=-dSAFER -sPDFPassword=s"]].concat();
    let beyond_defaults = |options| {
        let printed = scratch.as_caller("run", options, &variables).arg("env").ran().ok();
        let is_default = |line: &&str| {
            ["HOME=", "PATH=", "PWD=", "TMPDIR="].iter().any(|it| line.starts_with(it))
        };
        Vec::from_iter(printed.lines().filter(|line| !is_default(line)).map(String::from))
    };
    assert_eq!(beyond_defaults(""), [&["GS_OPTIONS=-dSAFER"][..], &passed].concat());
    assert_eq!(beyond_defaults("--view minimal"), ["LANG=C.UTF-8"]);
}

#[test]
fn policy_wins_over_the_callers_locale_and_zone() {
    let scratch = Scratch::new();
    let script = "echo $LANG $LC_ALL $TZ";
    assert_eq!(sh(&scratch, "", &["LANG="], script), "C.UTF-8\n");
    let variables = ["LC_ALL=POSIX", "TZ=Asia/Tokyo"];
    assert_eq!(sh(&scratch, "", &variables, script), "C.UTF-8 POSIX Asia/Tokyo\n");
    assert_eq!(sh(&scratch, "-e LANG=C -e TZ=UTC", &variables, script), "C UTC\n");
}

#[test]
fn variable_that_names_an_application_shows_only_the_data() {
    let unseen =
        ["app/settings.py", "app/configs/database", "app/lib/code.rb", "app/uploads/a.pdf"];
    for (variable, data) in [
        ("TESSDATA_PREFIX=@/app", "app/deu.traineddata"),
        ("TESSDATA_PREFIX=@/app/", "app/tessdata/deu.traineddata"),
        ("GS_FONTPATH=/absent:@/app", "app/assets/fonts/Brand.TTF"),
        ("TESSDATA_PREFIX=@/app/tessdata", "app/tessdata/configs/own"),
        ("GS_LIB=@/app", "app/cidfmap"),
        ("MAGICK_CONFIGURE_PATH=@/app", "app/policy.xml"),
        ("MAGICK_HOME=@/app", "app/etc/ImageMagick-7/policy.xml"),
        ("FONTCONFIG_PATH=@/app", "app/fonts.conf"),
        ("XDG_DATA_DIRS=@/app:/usr/share", "app/fonts/a.otf"),
        ("TEXMFHOME={!!@/app,/absent}", "app/tex/latex/own/own.sty"),
        ("LOCPATH=@/app", "app/de_DE.UTF-8/LC_NUMERIC"),
        ("TZ=:@/app/zone", "app/zone"),
    ] {
        assert_reads(&Scratch::new(), &[variable], &[data], &unseen);
    }
}

#[test]
fn documents_come_only_from_a_folder_that_is_no_applications() {
    let variables = ["TEXINPUTS=.:@/styles//:"];
    let (style, logo) = ("styles/letter/own.cls", "styles/letter/logo.pdf");
    assert_reads(&Scratch::new(), &variables, &[style, logo], &["styles/key"]);
    assert_reads(&Scratch::new(), &variables, &[style], &[logo, "styles/.env"]);
}

#[test]
fn many_fonts_come_in_few_mounts_and_without_their_neighbours() {
    let scratch = Scratch::new();
    let fonts: Vec<_> = (0..200).map(|number| format!("fonts/{number}.ttf")).collect();
    let fonts: Vec<_> = fonts.iter().map(String::as_str).collect();
    let variables = ["GS_FONTPATH=@/fonts"];
    assert_reads(&scratch, &variables, &fonts, &["fonts/licence.key", "fonts/orders/a"]);
    assert_eq!(sh(&scratch, "", &variables, "grep -c $GS_FONTPATH /proc/self/mountinfo"), "3\n");
}

#[test]
fn relative_paths_of_the_callers_still_lead_to_the_data() {
    let scratch = Scratch::new();
    scratch.write("data/deu.traineddata", "model\n");
    scratch.write("me/styles/own.sty", "");
    scratch.write("styles/own.sty", "");
    let variables = ["TESSDATA_PREFIX=data", "TEXINPUTS=.:styles//:~/styles:"];
    let printed = sh(&scratch, "", &variables, "cat $TESSDATA_PREFIX/deu.*; echo $TEXINPUTS");
    assert_eq!(printed, "model\n.:styles//:@/styles//:@/me/styles:\n");
}

#[test]
fn data_that_the_policy_names_is_shown_too() {
    let scratch = Scratch::new();
    scratch.write("data/deu.traineddata", "model\n");
    assert_eq!(sh(&scratch, "-e TESSDATA_PREFIX=@/data", &[], "cat $TESSDATA_PREFIX/*"), "model\n");
}

#[test]
fn home_gives_its_fonts_and_settings_and_nothing_else() {
    let scratch = Scratch::new();
    let seen = [
        ".config/ImageMagick/policy.xml",
        ".config/fontconfig/conf.d/10-a.conf",
        ".fonts/a.ttf",
        ".local/share/fonts/deep/b.otf",
        ".local/share/pandoc/templates/default.html",
        ".texlive2022/texmf-config/web2c/updmap.cfg",
        "texmf/tex/latex/own.sty",
    ];
    let unseen = [
        ".ssh/id",
        ".config/gh/hosts.yml",
        ".local/share/keyrings/login",
        ".fonts/notes",
        "letter",
    ];
    for name in seen.iter().chain(&unseen) {
        scratch.write(format!("me/{name}"), "");
    }
    let list = |top: &str| format!("cd {top} && find -L . -type f | cut -c3- | LC_ALL=C sort");
    for top in ["$HOME", &scratch.at("me")] {
        assert_eq!(Vec::from_iter(sh(&scratch, "", &[], &list(top)).lines()), seen);
    }
    sh(&scratch, "", &[], "cd && mkdir .config/new .local/share/new && ! touch .fonts/a.ttf");
    assert_eq!(sh(&scratch, "--hide me", &[], "ls -A $HOME"), "");
    let tool = scratch.cc("tool", OPENS, "");
    let mut minimal = scratch.as_caller("run", "--view minimal", &[]);
    assert_eq!(minimal.args([&tool, "/tmp/home/.fonts", &scratch.at("me")]).ran().ok(), "");
}

#[test]
fn moved_folders_of_the_home_appear_in_the_usual_place() {
    let scratch = Scratch::new();
    scratch.write("data/fonts/a.ttf", "font\n");
    scratch.write("conf/ImageMagick/policy.xml", "policy\n");
    let variables = ["XDG_DATA_HOME=@/data", "XDG_CONFIG_HOME=@/conf"];
    let script = "cd && cat .local/share/fonts/* .config/ImageMagick/*";
    assert_eq!(sh(&scratch, "", &variables, script), "font\npolicy\n");
}

#[test]
fn home_template_wins_over_the_callers_home() {
    let scratch = Scratch::new();
    for name in [
        "me/.fonts/a.ttf",
        "me/.config/ImageMagick/policy.xml",
        "template/.fonts/b.ttf",
        "template/.config/own",
    ] {
        scratch.write(name, "");
    }
    let printed = sh(&scratch, "--home-template template", &[], "cd && echo .fonts/* .config/*");
    assert_eq!(printed, ".fonts/b.ttf .config/ImageMagick .config/own\n");
}

#[test]
fn links_lead_to_data_and_not_to_secrets() {
    let scratch = Scratch::new();
    scratch.link("me/.fonts/brand.ttf", "../../app/Brand-1.ttf");
    scratch.link("me/.fonts/key.ttf", "../.ssh/id");
    scratch.link("me/.fonts/all", "..");
    scratch.link("me/.pandoc/templates", "..");
    let unseen = ["me/.ssh/id", "me/letter", "app/secret"];
    assert_reads(&scratch, &[], &["app/Brand-1.ttf"], &unseen);
    assert_eq!(sh(&scratch, "", &[], "cat ~/.fonts/brand.ttf"), "app/Brand-1.ttf\n");
}

#[test]
fn data_that_only_the_caller_can_read_still_arrives() {
    let scratch = Scratch::new();
    chmod(scratch.write("me/.config/ImageMagick/policy.xml", "policy\n"), 0o600);
    scratch.write("me/.fonts/a.ttf", "font\n");
    for folder in ["me", "me/.config", "me/.fonts"] {
        chmod(scratch.join(folder), 0o700);
    }
    assert_eq!(sh(&scratch, "", &[], "cd && cat .config/*/* .fonts/*"), "policy\nfont\n");
}

#[test]
fn fonts_that_settings_name_come_too() {
    let scratch = Scratch::new();
    let settings = format!(
        "<!DOCTYPE fontconfig SYSTEM 'fonts.dtd'><fontconfig><!-- <dir>{0}/old</dir> -->
        <dir>{0}/app</dir><dir prefix='relative'>../near</dir><include>more.conf</include></fontconfig>",
        scratch.path().display()
    );
    scratch.write("conf/own.conf", settings);
    scratch.write("conf/more.conf", "<fontconfig><dir>~/type</dir></fontconfig>");
    scratch.write("me/.magick/type.xml", format!("<type glyphs=\"{}\"/>", scratch.at("far/d.ttf")));
    let seen = ["app/a.ttf", "near/b.ttf", "me/type/c.ttf", "far/d.ttf"];
    let unseen = ["old/a.ttf", "app/secret", "conf/database.conf", "far/e.ttf"];
    assert_reads(&scratch, &["FONTCONFIG_FILE=@/conf/own.conf"], &seen, &unseen);
    assert_reads(&scratch, &["FONTCONFIG_PATH=@/conf", "FONTCONFIG_FILE=own.conf"], &seen, &unseen);
}

#[test]
fn variable_cannot_show_a_workspace_or_the_callers_stdin() {
    let scratch = Scratch::new();
    scratch.link("job/data", &scratch.at("outside"));
    scratch.workspace("job");
    let outside = scratch.write("outside/a.traineddata", "secret\n");
    let variables = ["TESSDATA_PREFIX=@/job/data", "TZ=/dev/stdin"];
    let mut command = scratch.as_caller("run", "-w job", &variables);
    command.arg("cat").arg(&outside).stdin(std::fs::File::open(&outside).unwrap());
    command.ran().fails(1, "No such file");
}

#[test]
fn large_folder_of_data_keeps_its_dot_files_out_and_its_links_whole() {
    let scratch = Scratch::new();
    (0..2100).for_each(|number| _ = scratch.write(format!("me/texmf/tex/latex/{number}.sty"), ""));
    scratch.link("me/texmf/tex/latex/linked", &scratch.at("package"));
    let seen = ["me/texmf/tex/latex/own/own.sty", "package/linked.sty"];
    assert_reads(&scratch, &[], &seen, &["me/texmf/tex/latex/own/.netrc"]);
}

#[test]
fn clone_in_a_tools_folder_comes_whole_and_its_links_do_not_leave_it() {
    let scratch = Scratch::new();
    scratch.link("me/texmf/tex/own/id", &scratch.at("me/.ssh/id"));
    scratch.link("me/texmf/tex/own/all", &scratch.at("me/documents"));
    scratch.link("me/.pandoc/filters/own.lua", &scratch.at("me/.ssh/id"));
    let seen = ["me/.pandoc/templates/default.html5", "me/texmf/tex/own/logo.pdf"];
    let unseen = [
        "me/.pandoc/templates/.git/config",
        "me/texmf/tex/own/.git/config",
        "me/texmf/tex/app/manage.py",
        "me/.ssh/id",
        "me/documents/letter",
    ];
    assert_reads(&scratch, &[], &seen, &unseen);
}

#[test]
fn lists_are_split_as_their_tools_split_them() {
    let scratch = Scratch::new();
    let variables = ["TEXINPUTS=@/styles/{a,b/{c,d}};", "XML_CATALOG_FILES=@/a.xml file://@/b.xml"];
    let seen = ["styles/a/a.sty", "styles/b/d/d.sty", "a.xml", "b.xml"];
    assert_reads(&scratch, &variables, &seen, &["styles/contract.pdf"]);
    let printed = sh(&scratch, "", &variables, "echo $TEXINPUTS $XML_CATALOG_FILES");
    assert_eq!(printed, "@/styles/a:@/styles/b/c:@/styles/b/d: @/a.xml file://@/b.xml\n");
}

#[test]
fn link_in_a_subfolder_is_followed_where_the_folder_is_shown_already() {
    let scratch = Scratch::new();
    scratch.write("brand/a.ttf", "font\n");
    scratch.link("fonts/truetype/brand", &scratch.at("brand"));
    let script = "cat $GS_FONTPATH/truetype/brand/a.ttf";
    assert_eq!(sh(&scratch, "--ro fonts", &["GS_FONTPATH=@/fonts"], script), "font\n");
}
