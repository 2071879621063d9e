//! A tree in which a script runs: unsandboxed, alone, or through a server.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::Served;
use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Unsandboxed,
    Alone,
    Served,
}

pub const SANDBOXED: [Way; 2] = [Way::Alone, Way::Served];

/// Each file's bytes, or each link's target.
pub type Tree = BTreeMap<PathBuf, Vec<u8>>;

/// Scripts start in `$D`. `wrap OPTIONS -- COMMAND` runs a command in this site's way.
pub struct Site {
    pub scratch: Scratch,
    pub server: Option<Served>,
}

impl Site {
    pub fn new(way: Way) -> Self {
        Self::under(way, "/var/tmp")
    }

    pub fn under(way: Way, folder: &str) -> Self {
        let scratch = Scratch::under(folder);
        scratch.folder("desk");
        let body = match way {
            Way::Unsandboxed => "while [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"",
            _ => "exec pdfx-exec wrap \"$@\"",
        };
        chmod(scratch.write("path/wrap", format!("#!/bin/sh\n{body}\n")), 0o755);
        symlink(PDFX_EXEC, scratch.join("path/pdfx-exec")).unwrap();
        Self { scratch, server: (way == Way::Served).then(|| Served::new("")) }
    }

    pub fn desk(&self) -> PathBuf {
        self.scratch.join("desk")
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.scratch.command(program);
        command
            .current_dir(self.desk())
            .env_clear()
            .env("PATH", format!("{}:/usr/bin:/bin", self.scratch.join("path").display()))
            .env("HOME", self.scratch.folder("home"))
            .env("TMPDIR", self.scratch.join("tmp"))
            .env("LANG", "C.UTF-8")
            .env("OMP_THREAD_LIMIT", "1")
            .env("D", self.desk())
            .env("F", fixture(""))
            .envs(self.server.iter().map(|server| ("PDFX_SOCKET", server.join("socket"))));
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.command("/bin/sh").args(["-ec", script]).ran()
    }

    pub fn tree(&self) -> Tree {
        tree(&self.desk())
    }
}

pub fn tree(top: &Path) -> Tree {
    let (mut found, mut pending) = (Tree::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(top).unwrap().into();
        if let Ok(target) = path.read_link() {
            let target = target.strip_prefix(top).unwrap_or(&target);
            found.insert(name, target.as_os_str().as_encoded_bytes().into());
        } else if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            found.insert(name, fs::read(&path).unwrap());
        }
    }
    found
}

/// Runs `script` all three ways in `folder`. Each must print the same and leave the same files.
#[track_caller]
pub fn same_all_ways_under(folder: &str, script: &str) {
    let outcome = |way| {
        let site = Site::under(way, folder);
        let printed = site.sh(script).ok().replace(site.desk().to_str().unwrap(), "$D");
        let mut tree = site.tree();
        // A PDF holds a timestamp, so its render stands for it.
        for (name, bytes) in tree.iter_mut().filter(|(_, bytes)| bytes.starts_with(b"%PDF")) {
            let mut render = site.command("pdftoppm");
            *bytes = render
                .args(["-gray", "-r", "20"])
                .arg(site.desk().join(name))
                .output()
                .unwrap()
                .stdout;
        }
        (printed, tree)
    };
    let (printed, files) = outcome(Way::Unsandboxed);
    assert!(!printed.is_empty() || !files.is_empty(), "nothing came of {script}");
    for way in SANDBOXED {
        let (ours, our_files) = outcome(way);
        assert_eq!(ours, printed, "{way:?}");
        assert_eq!(Vec::from_iter(our_files.keys()), Vec::from_iter(files.keys()), "{way:?}");
        for (name, bytes) in &files {
            assert!(our_files[name] == *bytes, "{way:?}: {name:?} differs");
        }
    }
}

#[track_caller]
pub fn same_all_ways(script: &str) {
    same_all_ways_under("/var/tmp", script);
}
