//! The manual points only at what exists.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

#[test]
fn security_page_names_only_tests_that_exist() {
    let root = Path::new(ROOT);
    let sources = ["tests", "src"].into_iter().flat_map(|folder| files(&root.join(folder), "rs"));
    let sources: String = sources.map(|path| fs::read_to_string(path).unwrap()).collect();
    let page = fs::read_to_string(root.join("SECURITY.md")).unwrap();
    let quoted = page.split('`').skip(1).step_by(2);
    let names: Vec<_> =
        quoted.filter(|text| text.matches('_').count() > 2 && !text.contains(' ')).collect();
    assert!(names.len() > 100);
    for name in names {
        let is_defined = |next| sources.contains(&format!("fn {name}{next}"));
        assert!(is_defined('(') || is_defined('<'), "{name}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_heading() {
    let root = Path::new(ROOT);
    let mut pages = files(&root.join("docs"), "md");
    pages.extend(["README.md", "SECURITY.md"].map(|name| root.join(name)));
    for page in pages {
        for link in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{page:?}: {link}");
            let is_heading = |line: &str| {
                let words = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                line.starts_with('#') && words.replace(['.', ',', '`', '\''], "") == anchor
            };
            let has_heading = || fs::read_to_string(&target).unwrap().lines().any(is_heading);
            assert!(anchor.is_empty() || has_heading(), "{page:?}: {link}");
        }
    }
}
