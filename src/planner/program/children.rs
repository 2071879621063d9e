//! The programs that a tool starts, found in the order of the caller's `PATH`.
//!
//! A folder on `PATH` can be an application's, so one outside the view is not shown for being there.
//! Only the known tools in it come, and only for a program that starts others.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Resolver, locate};
use crate::planner::environment::table::lists;
use crate::planner::prefix;
use crate::planner::view::{Route, inside, list};

/// Programs that run whatever they are told to: shells, launchers and interpreters.
const RUNS_ANYTHING: &str = "sh bash dash ash zsh ksh busybox env timeout nice ionice nohup setsid \
    stdbuf taskset time xargs find make parallel flock xvfb-run";
const INTERPRETERS: &str = "python python2* python3* node nodejs java perl ruby php Rscript";
/// Packaged binaries that hand work to other tools.
const DELEGATES: &str = "convert* magick* mogrify* identify* montage* compare* composite* gm pandoc \
    *tex *latex dvi* xdvipdfmx groff inkscape gimp* dot unoconv";
/// The tools that those start.
const TOOLS: &str = "pdftotext pdftoppm pdftocairo pdftops pdftohtml pdfinfo pdfimages pdffonts \
    pdfunite pdfseparate pdfdetach pdfsig pdftk qpdf mutool gs ps2pdf* tesseract unpaper pngquant \
    jbig2 convert magick identify mogrify gm vips vipsthumbnail ffmpeg ffprobe exiftool cwebp dwebp \
    cjpeg djpeg jpegtran optipng dcraw potrace rsvg-convert inkscape dot neato gnuplot pandoc \
    pandoc-crossref typst tectonic latex pdflatex xelatex lualatex bibtex biber kpsewhich dvips \
    dvisvgm soffice libreoffice wkhtmltopdf wkhtmltoimage chromium google-chrome fc-list fc-match";
/// Tools that come as packages of a runtime, and so share a folder with the application's code.
const PACKAGES: &str = "ocrmypdf weasyprint img2pdf unoconv unoconvert pdf2txt.py";
/// Links in `/usr/bin` that vendors' packages point into `/opt`.
const VENDORS_LINKS: [&str; 3] = ["java", "libreoffice", "google-chrome"];

/// What a program may start.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Starts {
    Nothing,
    Tools,
    Anything,
}

impl Resolver<'_> {
    /// Puts the caller's `PATH` in front of the program's own folders, as far as the job has it.
    pub(super) fn add_children(&mut self, program: &Path, is_script: bool) -> io::Result<()> {
        let name = program.file_name().unwrap_or_default().as_bytes();
        let real = self.view.route(program)?.real;
        let is_packaged = self.view.covers(&real) && !real.starts_with("/usr/local");
        let starts = match is_script {
            _ if lists(RUNS_ANYTHING, name) || lists(INTERPRETERS, name) => Starts::Anything,
            true if !is_packaged => Starts::Anything,
            false if is_packaged && !lists(DELEGATES, name) => Starts::Nothing,
            _ => Starts::Tools,
        };
        let (own, mut path) = (self.program.path_folders.clone(), Vec::new());
        let mut searched = BTreeSet::new();
        // A version manager's shims need the manager, and the home that holds it.
        let is_usable = |folder: &PathBuf| folder.is_absolute() && !folder.ends_with("shims");
        for folder in std::env::split_paths(self.search.path).filter(is_usable) {
            let is_own = own.contains(&inside(&folder));
            if starts == Starts::Nothing {
                path.extend((is_own || self.view.has(&folder)).then(|| inside(&folder)));
                continue;
            }
            let Some(route) = self.view.find(&folder)?.filter(|it| it.is_folder) else { continue };
            let is_shown = self.view.has(&route.real);
            if !self.view.conceals(&route.real) && searched.insert(route.real.clone()) {
                self.add_tools(&route, starts)?;
            }
            let has_tools = self.program.extra.iter().any(|(path, _)| {
                path.parent() == Some(&route.real) || route.real.starts_with(path)
            });
            if is_shown || has_tools || is_own {
                let way = self.view.missing(&route).into_iter();
                self.program.extra.extend(way.filter(|(path, _)| *path != route.real));
                path.push(inside(&folder));
            }
        }
        let mut listed = BTreeSet::new();
        let all = path.into_iter().chain(own);
        self.program.path_folders = all.filter(|folder| listed.insert(folder.clone())).collect();
        Ok(())
    }

    fn add_tools(&mut self, folder: &Route, starts: Starts) -> io::Result<()> {
        let is_shown = self.view.has(&folder.real);
        let is_wanted = |name: &OsStr| {
            let more: &[&str] =
                if starts == Starts::Anything { &[INTERPRETERS, PACKAGES] } else { &[] };
            more.iter().chain([&TOOLS]).any(|list| lists(list, name.as_bytes()))
        };
        let names: Vec<_> = match folder.real.to_str() {
            // These are too large to list for every job.
            Some("/usr/bin") => VENDORS_LINKS.map(Into::into).into(),
            Some("/usr/sbin" | "/bin" | "/sbin") => Vec::new(),
            _ => {
                // Where the folder is shown, only a link can lead to something that is not.
                let entries = list(&folder.real)?.into_iter();
                entries
                    .filter(|(_, kind)| !is_shown || kind.is_symlink())
                    .map(|(name, _)| name)
                    .collect()
            }
        };
        let takes_all = starts == Starts::Anything;
        let is_environment = !is_shown && prefix::is_bin_of_environment(&folder.real);
        if is_environment && prefix::is_bin_of_mixed_environment(&folder.real) {
            return Ok(());
        }
        let mut has_environment = false;
        for name in names {
            let is_known = is_wanted(&name);
            if !(is_known || takes_all && (is_shown || is_environment && !has_environment)) {
                continue;
            }
            let path = folder.real.join(name);
            let Some(tool) = self.view.find(&path)?.filter(|tool| tool.is_file) else { continue };
            if self.view.missing(&tool).is_empty() || self.view.conceals(&tool.real) {
                continue;
            }
            let is_installed = || tool.real.parent().is_some_and(prefix::is_bin_of_installation);
            let head = head(&tool.real);
            // An environment holds its programs' libraries, but a wrapper can lead elsewhere.
            let is_there = has_environment && !head.starts_with(b"#!");
            // A shim would start a second sandbox inside the job.
            let is_shim =
                head.starts_with(b"#!") && memchr::memmem::find(&head, b"pdfx-exec").is_some();
            if is_there || is_shim || is_shown && !is_known && !is_installed() {
                continue;
            }
            // One that cannot run here cannot run unsandboxed either, and the job may never need it.
            if locate(path.as_ref()).is_ok() && self.add(&path, None).is_ok() {
                has_environment = is_environment;
            }
        }
        Ok(())
    }
}

fn head(file: &Path) -> Vec<u8> {
    let mut head = Vec::with_capacity(1024);
    let _ = File::open(file).and_then(|file| file.take(1024).read_to_end(&mut head));
    head
}
