//! `cargo bench --all-features [-- SECTION...]`. With no section, it runs `launch` and `sustained`.
//!
//! Contenders take turns within one run, so that they meet the same noise. Started as root, it
//! first becomes an unprivileged user.

mod ahead;
mod budgets;
mod chart;
mod contenders;
mod launch;
mod measure;
mod server;
mod wide;
mod wrap;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

type Section = fn(&Bench);

const SECTIONS: &[(&str, Section)] = &[
    ("launch", launch::latency),
    ("sustained", launch::sustained),
    ("drift", launch::drift),
    ("heavy-caller", launch::heavy_caller),
    ("bwrap", launch::bwrap_front_end),
    ("server", server::latency),
    ("server-data", server::data),
    ("ahead", ahead::latency),
    ("ahead-cost", ahead::cost),
    ("wrap", wrap::latency),
    ("tools", wide::tools),
    ("data", wide::data),
    ("scale", wide::scale),
    ("watchdog", budgets::cost),
    ("overshoot", budgets::overshoot),
    ("removal", budgets::removal),
];
const UNPRIVILEGED: u32 = 65534;

/// A folder that the benchmark's user owns, which is also the current one.
pub struct Bench {
    pub folder: PathBuf,
    pub pdfx_exec: PathBuf,
}

impl Bench {
    /// A command with its arguments split at spaces. `pdfx-exec` is the one that was just built.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let program = words.next().unwrap();
        let mut command =
            Command::new(if program == "pdfx-exec" { &self.pdfx_exec } else { Path::new(program) });
        command.args(words).stdin(std::process::Stdio::null());
        command
    }

    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.command("sh -ec");
        command.arg(script).env("PDFX", &self.pdfx_exec);
        command
    }
}

fn main() {
    let mut wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if wanted.is_empty() {
        wanted = vec!["launch".into(), "sustained".into()];
    }
    let section = |name: &String| {
        SECTIONS
            .iter()
            .find(|(known, _)| known == name)
            .unwrap_or_else(|| panic!("no section {name:?}"))
            .1
    };
    let sections: Vec<_> = wanted.iter().map(section).collect();
    if let Some(folder) = std::env::var_os("PDFX_BENCH_FOLDER").map(PathBuf::from) {
        let bench = Bench { pdfx_exec: folder.join("pdfx-exec"), folder };
        return sections.iter().for_each(|section| section(&bench));
    }

    // The sections run from a copy, as the build folder may be closed to their user.
    let folder = tempfile::Builder::new().prefix("pdfx-bench-").tempdir().unwrap();
    let (here, source) = (folder.path(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let pdfx_exec = std::env::var_os("PDFX_EXEC").unwrap_or(env!("CARGO_BIN_EXE_pdfx-exec").into());
    fs::copy(pdfx_exec, here.join("pdfx-exec")).unwrap();
    fs::copy(std::env::current_exe().unwrap(), here.join("bench")).unwrap();
    for file in [
        "fixtures/invoice.pdf",
        "fixtures/photo.jpg",
        "fixtures/clip.mp4",
        "fixtures/scan.png",
        "fixtures/doc.docx",
        "support/probe.c",
        "support/hoards.h",
    ]
    .map(|name| source.join("tests").join(name))
    {
        fs::copy(&file, here.join(file.file_name().unwrap())).unwrap();
    }
    let mut inner = Command::new(here.join("bench"));
    // Cargo's library path would slow the loader down for every dynamic program.
    inner
        .args(&wanted)
        .current_dir(here)
        .env("PDFX_BENCH_FOLDER", here)
        .env("HOME", here)
        .env_remove("LD_LIBRARY_PATH");
    fs::set_permissions(here, fs::Permissions::from_mode(0o755)).unwrap();
    if rustix::process::geteuid().is_root() {
        use std::os::unix::process::CommandExt;
        std::os::unix::fs::chown(here, Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
        inner.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
    }
    assert!(inner.status().unwrap().success());
    let chart = Path::new(env!("CARGO_TARGET_TMPDIR")).join(chart::FILE);
    if fs::copy(here.join(chart::FILE), &chart).is_ok() {
        println!("\nThe chart is in {}", chart.display());
    }
}
