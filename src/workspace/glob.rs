//! Patterns for the names of files.

use std::ffi::OsStr;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher, GlobSet};

pub const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];

/// As in a shell, it matches a name that starts with a dot only if it spells that dot.
#[derive(Debug, Clone)]
pub struct Glob {
    whole: GlobMatcher,
    /// The parts that start with a dot.
    dot_parts: GlobSet,
}

impl Glob {
    /// `None` for a plain name. One that does not parse, such as `a[1.txt`, can only be meant as a name.
    pub fn parse(text: &Path) -> Option<Self> {
        let text = text.to_str().filter(|text| text.contains(GLOB_CHARACTERS))?;
        let whole = GlobBuilder::new(text).literal_separator(true).build().ok()?;
        // `compile_matcher` would panic on a pattern that is too large.
        GlobSet::new([&whole]).ok()?;
        let dot_parts = text.split('/').filter(|part| part.starts_with('.'));
        let dot_parts = GlobSet::new(dot_parts.flat_map(globset::Glob::new)).unwrap_or_default();
        Some(Self { whole: whole.compile_matcher(), dot_parts })
    }

    pub fn has_dots(&self) -> bool {
        !self.dot_parts.is_empty()
    }

    pub fn matches(&self, name: &Path) -> bool {
        let is_spelled = |part: &OsStr| {
            !part.as_encoded_bytes().starts_with(b".") || self.dot_parts.is_match(part)
        };
        self.whole.is_match(name) && name.iter().all(is_spelled)
    }
}
