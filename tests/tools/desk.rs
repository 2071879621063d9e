//! A folder of documents, in which a script runs with or without the sandbox.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::support::{PDFX_EXEC, Ran, RunToEnd, Scratch, chmod, fixture};

pub const MANUAL: &str = include_str!("../../docs/tools.md");
/// What the manual's `upload` is called here.
pub const UPLOAD: &str = "Grüße-請求書";

const DOCUMENTS: [(&str, &str); 14] = [
    ("upload.pdf", "mixed.pdf"),
    ("upload.ps", "page.ps"),
    ("upload.jpg", "photo.jpg"),
    ("upload.png", "scan.png"),
    ("upload.mp4", "clip.mp4"),
    ("upload.srt", "clip.srt"),
    ("upload.docx", "doc.docx"),
    ("upload.md", "doc.md"),
    ("upload.tex", "doc.tex"),
    ("upload.html", "page.html"),
    ("trusted.pdf", "mixed.pdf"),
    ("trusted.docx", "doc.docx"),
    ("count.py", "count.py"),
    ("count.js", "count.js"),
];

/// Takes the place of `pdfx-exec`, and runs what follows `--` directly.
const UNSANDBOXED: &str = "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done\nshift\nexec \"$@\"\n";

/// The first shell block under a heading of the manual.
pub fn recipe(heading: &str) -> &'static str {
    let (_, section) = MANUAL.split_once(&format!("# {heading}\n")).expect(heading);
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
}

pub struct Desk {
    scratch: Scratch,
    inputs: BTreeSet<String>,
}

impl Desk {
    /// Holds the documents that `script` reads.
    pub fn sandboxed(script: &str) -> Self {
        let desk = Self::with_inputs(script);
        symlink(PDFX_EXEC, desk.scratch.join("path/pdfx-exec")).unwrap();
        desk
    }

    pub fn unsandboxed(script: &str) -> Self {
        let desk = Self::with_inputs(script);
        chmod(desk.scratch.write("path/pdfx-exec", UNSANDBOXED), 0o755);
        desk
    }

    fn with_inputs(script: &str) -> Self {
        let (scratch, mut inputs) = (Scratch::new(), BTreeSet::new());
        for folder in ["path", "home", "desk"] {
            scratch.folder(folder);
        }
        for (name, source) in DOCUMENTS {
            if script.contains(&format!("-i {name}")) {
                let name = name.replace("upload", UPLOAD);
                fs::copy(fixture(source), scratch.join("desk").join(&name)).unwrap();
                inputs.insert(name);
            }
        }
        Self { scratch, inputs }
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.scratch.join("desk").join(name.replace("upload", UPLOAD))
    }

    /// Runs a script with the packaged tools, and nothing of the tester's environment.
    pub fn sh(&self, script: &str) -> Ran {
        self.scratch
            .command("/bin/sh")
            .args(["-ec", &script.replace("upload", UPLOAD)])
            .current_dir(self.join(""))
            .env_clear()
            .env("PATH", format!("{}:/usr/bin:/bin", self.scratch.join("path").display()))
            .env("HOME", self.scratch.join("home"))
            .env("TMPDIR", self.scratch.join("tmp"))
            .env("LANG", "C.UTF-8")
            // Java takes its home from the password file.
            .env(
                "JAVA_TOOL_OPTIONS",
                format!("-Duser.home={}", self.scratch.join("home").display()),
            )
            // Keeps tesseract from spinning against the other tests.
            .env("OMP_THREAD_LIMIT", "1")
            .ran()
    }

    pub fn outputs(&self) -> Vec<String> {
        let entries = fs::read_dir(self.join("")).unwrap().map(Result::unwrap);
        entries
            .filter(|entry| entry.path().is_file())
            .map(|entry| entry.file_name().into_string().unwrap())
            .filter(|name| !self.inputs.contains(name))
            .collect()
    }

    /// A file's bytes. A PDF holds a timestamp, so its render and text stand for it.
    pub fn contents(&self, name: &str) -> Vec<u8> {
        if name.ends_with(".pdf") {
            let script = format!("pdftoppm -gray -r 50 {name} | cksum; pdftotext {name} -");
            return self.sh(&script).ok().into();
        }
        fs::read(self.join(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.contents(name)).into()
    }

    pub fn leftovers(&self) -> Vec<PathBuf> {
        self.scratch.leftovers()
    }
}

/// Runs `script` both ways, compares every output, and returns the sandboxed side.
#[track_caller]
pub fn same_both_ways(script: &str) -> Desk {
    let (inside, outside) = (Desk::sandboxed(script), Desk::unsandboxed(script));
    outside.sh(script).ok();
    inside.sh(script).ok();
    let outputs = inside.outputs();
    assert!(!outputs.is_empty(), "no output from {script}");
    for name in &outputs {
        assert_same(&inside, &outside, name);
    }
    inside
}

#[track_caller]
pub fn assert_same(inside: &Desk, outside: &Desk, name: &str) {
    let (ours, theirs) = (inside.contents(name), outside.contents(name));
    let start = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(600)]).into_owned();
    assert!(!ours.is_empty(), "{name} is empty");
    assert!(ours == theirs, "{name} differs:\n{:?}\n{:?}", start(&ours), start(&theirs));
}
