//! Patterns for the names of files.

use std::ffi::OsStr;
use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use regex_automata::meta::Regex;

pub const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];

/// As in a shell, it matches a name that starts with a dot only if it spells that dot.
#[derive(Debug, Clone)]
pub struct Glob {
    whole: Regex,
    /// The parts, and the choices in braces, that start with a dot.
    dot_parts: GlobSet,
    most_folders: usize,
}

impl Glob {
    /// `None` for a plain name. One that does not parse, such as `a[1.txt`, can only be meant as a name.
    pub fn parse(text: &Path) -> Option<Self> {
        let text = Some(text.to_string_lossy()).filter(|text| text.contains(GLOB_CHARACTERS))?;
        let whole = GlobBuilder::new(&text).literal_separator(true).build().ok()?;
        let choices =
            text.split(['{', ',']).skip(1).filter_map(|rest| rest.split(['}', '/']).next());
        let parts =
            text.split('/').map(String::from).chain(choices.map(|start| format!("{start}*")));
        let dot_parts =
            parts.filter(|part| part.starts_with('.')).flat_map(|part| globset::Glob::new(&part));
        Some(Self {
            whole: Regex::new(&by_character(whole.regex())?).ok()?,
            dot_parts: GlobSet::new(dot_parts).unwrap_or_default(),
            most_folders: if text.contains("**") { usize::MAX } else { text.matches('/').count() },
        })
    }

    pub fn matches(&self, name: &Path) -> bool {
        self.whole.is_match(&*name.to_string_lossy()) && self.spells_dots_of(name)
    }

    pub fn may_match_below(&self, folder: &Path) -> bool {
        folder.iter().count() <= self.most_folders && self.spells_dots_of(folder)
    }

    fn spells_dots_of(&self, name: &Path) -> bool {
        let is_spelled = |part: &OsStr| {
            !part.as_encoded_bytes().starts_with(b".") || self.dot_parts.is_match(part)
        };
        name.iter().all(is_spelled)
    }
}

/// `globset` makes an expression for bytes, in which `?` would match half of an `é`.
fn by_character(for_bytes: &str) -> Option<String> {
    let (mut rest, mut text) = (for_bytes.trim_start_matches("(?-u)"), b"(?s)".to_vec());
    while let Some((plain, escaped)) = rest.split_once('\\') {
        text.extend(plain.as_bytes());
        let (escape, after) =
            escaped.split_at_checked(if escaped.starts_with('x') { 3 } else { 1 })?;
        match escape.strip_prefix('x') {
            Some(hex) => text.push(u8::from_str_radix(hex, 16).ok()?),
            None => text.extend([b"\\", escape.as_bytes()].concat()),
        }
        rest = after;
    }
    Some(String::from_utf8(text).ok()? + rest)
}
