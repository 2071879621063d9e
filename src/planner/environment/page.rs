//! `SECURITY.md` lists what the tables list, no more and no less.

use std::collections::{BTreeMap, BTreeSet};

use super::table::{self, Data};
use crate::planner::system_view as system;

const PAGE: &str = include_str!("../../../SECURITY.md");

type Words = BTreeSet<String>;

fn words(lists: impl IntoIterator<Item = impl AsRef<str>>) -> Words {
    let split = |list: &str| Vec::from_iter(list.split_ascii_whitespace().map(String::from));
    lists.into_iter().flat_map(|list| split(list.as_ref())).collect()
}

fn quoted(cell: &str) -> Words {
    words(cell.split('`').skip(1).step_by(2))
}

/// The cells of each row of the table under a heading.
fn rows(heading: &str) -> Vec<Vec<&'static str>> {
    let section = PAGE.split_once(&format!("### {heading}\n")).expect(heading).1;
    let lines = section.lines().skip_while(|line| !line.starts_with('|'));
    let table = lines.take_while(|line| line.starts_with('|')).skip(2);
    table.map(|line| line.split('|').skip(1).map(str::trim).collect()).collect()
}

#[track_caller]
fn assert_same(what: &str, page: &Words, code: &Words) {
    let (extra, missing) = (page - code, code - page);
    assert!(page == code, "{what}: SECURITY.md lacks {missing:?}, and wrongly lists {extra:?}");
}

/// The table under `heading` has a row for each list, in this order.
#[track_caller]
fn assert_lists(heading: &str, lists: &[Words]) {
    let rows = rows(heading);
    assert_eq!(rows.len(), lists.len(), "{heading}");
    rows.iter().zip(lists).for_each(|(row, list)| assert_same(row[0], &quoted(row[1]), list));
}

fn below(folders: &[(&str, &[&str])]) -> Words {
    let paths = folders.iter().flat_map(|(top, names)| {
        names.iter().map(|name| format!("{}/{name}", top.trim_end_matches('/')))
    });
    paths.collect()
}

#[test]
fn security_page_lists_the_systems_files() {
    let in_settings = system::HIDDEN_IN_SETTINGS.iter().map(|(top, name)| format!("{top}/{name}"));
    assert_lists(
        "The system's files",
        &[
            below(system::SOFTWARE),
            words(system::SETTINGS_FOLDERS),
            words(system::SETTINGS),
            words(system::STATE.iter().chain(system::HARDWARE)),
            below(system::HIDDEN),
            words(in_settings),
            words(system::NETWORK),
        ],
    );
}

#[test]
fn security_page_lists_the_callers_variables() {
    let mut lists = vec![words(table::VALUES), words(table::MOVED.iter().map(|(name, _)| name))];
    for same in table::OPTIONS.chunk_by(|one, next| one.1 == next.1) {
        lists.push(words(same.iter().flat_map(|(name, kept)| [name, kept])));
    }
    assert_lists("The caller's variables", &lists);
}

#[test]
fn security_page_lists_the_callers_data() {
    let mut code: BTreeMap<String, &Data> =
        [("~/.cache/fontconfig".into(), &table::FONT_CACHE)].into();
    for (names, _, data) in table::PATHS {
        code.extend(words([names]).into_iter().map(|name| (name, *data)));
    }
    for (paths, data) in table::HOME_PATHS {
        code.extend(words([paths]).iter().map(|path| (format!("~/{path}"), *data)));
    }
    let rows = rows("The caller's data");
    let sources = rows.iter().flat_map(|row| quoted(row[0])).collect();
    assert_same("variables and paths", &sources, &code.keys().cloned().collect());
    for row in rows {
        let files = row[1].replace("Font files", &format!("`{}`", table::FONT_FILES));
        let (always, doubtful) = files.split_once("Outside an application").unwrap_or((&files, ""));
        for source in quoted(row[0]) {
            let data = code[&source];
            assert_same(&source, &quoted(always), &words(data.names));
            assert_same(&source, &quoted(doubtful), &words([data.doubtful]));
            assert_eq!(files.contains("at any depth"), data.deep, "{source}");
        }
    }
}

#[test]
fn security_page_lists_the_programs_on_the_path() {
    let source = include_str!("../program/children.rs");
    let list = |name: &str| {
        let text = source.split_once(&format!("const {name}: &str = \"")).expect(name).1;
        text.split('"').next().unwrap().replace('\\', "")
    };
    let lists = [words([list("TOOLS")]), words(["INTERPRETERS", "PACKAGES"].map(list))];
    assert_lists("Programs on the caller's PATH", &lists);
}
