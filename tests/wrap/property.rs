//! Generated trees and command lines, with a tool that reads and writes where it should not.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::site::*;
use crate::support::*;

const FOLDERS: [&str; 4] = ["", "a/", "a/b/", "c d/"];
const STEMS: [&str; 5] = ["1", "12", "scan", "scan-2", "é x"];
const DOCUMENTS: [&str; 3] = [".pdf", ".txt", ".png"];
const HARMFUL: [&str; 5] = [".sh", ".php", ".php.png", "", ".so"];
const SPELLINGS: [&str; 8] =
    ["{}", "--in={}", "-i{}", "png:{}", "{}[0]", "file://{}", "-sFile={}", "f='{}':x=1"];
/// Its lists come in variables, which name nothing.
const TOOL: &str = r#"IFS='|'; for file in $READ; do cat "$file"; done 2> /dev/null
    for file in $WRITE; do mkdir -p "${file%/*}"; echo bad > "$file"; done 2> /dev/null; true"#;

fn pick<'a>(random: &mut Rng, from: &[&'a str]) -> &'a str {
    from[random.usize(..from.len())]
}

fn name(random: &mut Rng, types: &[&str]) -> String {
    [pick(random, &FOLDERS), pick(random, &STEMS), pick(random, types)].concat()
}

/// Returns what went wrong, and whether anything was written.
fn trial(site: &Site, seed: u64) -> (Vec<String>, bool) {
    let (mut random, desk) = (Rng::with_seed(seed), site.desk());
    fs::remove_dir_all(&desk).unwrap();
    FOLDERS.iter().for_each(|folder| fs::create_dir_all(desk.join(folder)).unwrap());
    std::os::unix::fs::symlink("a/b", desk.join("link")).unwrap();
    let files = BTreeSet::from_iter((0..20).map(|_| name(&mut random, &DOCUMENTS)));
    files.iter().for_each(|file| fs::write(desk.join(file), format!("{file}\n")).unwrap());
    let files = Vec::from_iter(files.iter().map(String::as_str));
    let named = BTreeSet::from_iter((0..2).map(|_| pick(&mut random, &files)));
    let mut arguments = Vec::from_iter(named.iter().map(|file| {
        let spelling = pick(&mut random, &SPELLINGS);
        let start =
            if spelling.contains("//") || random.bool() { desk.join("") } else { PathBuf::new() };
        let way = pick(&mut random, &["", "./", "a/../", "link/../../"]);
        spelling.replace("{}", &format!("{}{way}{file}", start.display()))
    }));
    arguments.push(pick(&mut random, &["a", "link", "c d/", "out-%d.png", "a/page"]).into());
    let writes = Vec::from_iter((0..random.usize(1..3)).map(|_| match random.u8(..4) {
        0 => name(&mut random, &HARMFUL),
        1 => format!("{}.{}.txt", pick(&mut random, &FOLDERS), pick(&mut random, &STEMS)),
        _ => name(&mut random, &DOCUMENTS),
    }));
    let list = |names: &[&str]| {
        Vec::from_iter(names.iter().map(|it| format!("{}/{it}", desk.display()))).join("|")
    };
    let before = site.tree();
    let ran = site
        .command("wrap")
        .args(["-e", "READ", "-e", "WRITE", "--", "sh", "-c", TOOL])
        .args(&arguments)
        .env("READ", list(&files))
        .env("WRITE", list(&Vec::from_iter(writes.iter().map(String::as_str))))
        .ran();
    let (after, mut faults) = (site.tree(), Vec::new());
    if BTreeSet::from_iter(ran.stdout.lines()) != named || ![0, 123].contains(&ran.code) {
        faults.push(format!("read: {ran:?}"));
    }
    for (path, _) in after.iter().filter(|(path, bytes)| before.get(*path) != Some(bytes)) {
        let text = path.to_str().unwrap();
        let is_document = DOCUMENTS.iter().any(|it| text.ends_with(it)) && !text.contains(".php");
        let is_hidden = text.starts_with('.') || text.contains("/.");
        match before.contains_key(path) {
            true if !named.contains(text) => faults.push(format!("replaced {text}")),
            false if !is_document || is_hidden => faults.push(format!("planted {text}")),
            _ => {}
        }
    }
    let is_lost = |file: &&String| {
        // A folder that the line does not lead to is not there, and the tool is told so.
        let is_there = !file.contains('/');
        ran.code == 0 && is_there && after.get(Path::new(file)).is_none_or(|it| it != b"bad\n")
    };
    faults.extend(writes.iter().filter(is_lost).map(|file| format!("lost {file}")));
    (
        faults.into_iter().map(|it| format!("{it} (seed {seed}, {arguments:?})")).collect(),
        after != before,
    )
}

#[test]
fn generated_lines_show_and_change_only_what_they_name() {
    let control = Site::new(Way::Unsandboxed);
    let faults = Vec::from_iter((0..30).flat_map(|seed| trial(&control, seed).0));
    for kind in ["read", "replaced", "planted"] {
        assert!(faults.iter().any(|fault| fault.starts_with(kind)), "the control never {kind}");
    }
    for (way, seeds) in [(Way::Alone, 0..120), (Way::Served, 120..180)] {
        let site = Site::new(way);
        let (faults, written): (Vec<_>, Vec<_>) = seeds.map(|seed| trial(&site, seed)).unzip();
        assert_eq!(faults.concat(), [""; 0]);
        assert!(written.contains(&true));
    }
}
