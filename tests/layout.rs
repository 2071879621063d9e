//! The source's folders follow trust, and the version check covers every message.

use std::fs;
use std::path::{Path, PathBuf};

/// Each imports only from those before it.
const ORDER: [&str; 15] = [
    "sys",
    "protocol",
    "error",
    "jail",
    "tree",
    "supervisor",
    "policy",
    "planner",
    "workspace",
    "host",
    "job",
    "tokio",
    "task",
    "internal",
    "testing",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The first name of each path that starts with `crate::`, outside comments. A type stands for `job`,
/// through whose re-exports it comes.
fn imports(text: &str) -> Vec<&str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let names = paths.flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => Vec::from_iter(list.split(", ")),
        None => vec![rest],
    });
    let first = names.filter_map(|path| path.split(|c: char| !c.is_alphanumeric()).next());
    first.map(|name| if name.starts_with(char::is_uppercase) { "job" } else { name }).collect()
}

#[test]
fn imports_run_one_way() {
    assert_eq!(
        imports("use crate::{host, Job};\n// crate::sys\ncrate::tree::walk()"),
        ["host", "job", "tree"]
    );
    let rank = |name: &str| ORDER.iter().position(|known| *known == name.replace("explain", "job"));
    for path in sources(&src()) {
        let top = Path::new(path.strip_prefix(src()).unwrap().iter().next().unwrap());
        let own = top.file_stem().unwrap().to_str().unwrap();
        if ["bin", "lib"].contains(&own) {
            continue;
        }
        let own = rank(own).unwrap_or_else(|| panic!("{path:?} has no place in the order"));
        for import in imports(&fs::read_to_string(&path).unwrap()) {
            assert!(rank(import).is_none_or(|rank| rank <= own), "{path:?} imports {import}");
        }
    }
}

#[test]
fn version_check_covers_every_type_that_is_sent() {
    let digest = fs::read_to_string(src().join("protocol/mod.rs")).unwrap();
    for folder in ["protocol", "jail", "supervisor", "tree"] {
        for path in sources(&src().join(folder)) {
            let is_sent = fs::read_to_string(&path).unwrap().contains("Serialize");
            let covered = format!("include_str!({:?})", path.file_name().unwrap());
            assert!(!is_sent || (folder == "protocol" && digest.contains(&covered)), "{path:?}");
        }
    }
}
