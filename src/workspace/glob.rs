//! Patterns for the names of files.
//!
//! Each part of a path is matched alone, so no name that a tool chooses makes a match slow.

use std::collections::BTreeSet;
use std::path::Path;

use glob::Pattern;

use super::name::MAX_BYTES;
use crate::planner::braces;

pub const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];

/// As in a shell, it matches a name that starts with a dot only if it spells that dot.
#[derive(Debug, Clone)]
pub struct Glob(Vec<Vec<Part>>);

#[derive(Debug, Clone)]
enum Part {
    Name(Pattern),
    /// `**`: any number of folders, or at the end, of any names.
    Deep,
}

impl Glob {
    /// `None` for a plain name. One that does not parse, such as `a[1.txt`, can only be meant as a name.
    pub fn parse(text: &Path) -> Option<Self> {
        let text = text.to_string_lossy();
        (text.contains(GLOB_CHARACTERS) && text.len() <= MAX_BYTES).then_some(())?;
        let parts = |text: Vec<u8>| {
            let text = String::from_utf8(text).ok()?;
            let mut parts: Vec<_> = text.split('/').map(Part::parse).collect::<Option<_>>()?;
            if let Some(Part::Deep) = parts.last() {
                parts.extend(Part::parse("*"));
            }
            Some(parts)
        };
        braces::expand(text.as_bytes())?.into_iter().map(parts).collect::<Option<_>>().map(Self)
    }

    pub fn matches(&self, name: &Path) -> bool {
        self.0.iter().any(|parts| places_after(parts, name).contains(&parts.len()))
    }

    pub fn may_match_below(&self, folder: &Path) -> bool {
        self.0.iter().any(|parts| places_after(parts, folder).iter().any(|at| *at < parts.len()))
    }
}

/// How many of `parts` can have been used up by `path`.
fn places_after(parts: &[Part], path: &Path) -> Vec<usize> {
    let past_deep = |at: usize| {
        at..=at + parts[at..].iter().take_while(|part| matches!(part, Part::Deep)).count()
    };
    path.iter().fold(Vec::from_iter(past_deep(0)), |places, name| {
        let name = name.to_string_lossy();
        let spells = |part: &Part| {
            matches!(part, Part::Name(it) if it.as_str().starts_with('.') && it.matches(&name))
        };
        if name.starts_with('.') && !parts.iter().any(spells) {
            return Vec::new();
        }
        let next = places.into_iter().filter_map(|at| match parts.get(at)? {
            Part::Deep => Some(at),
            Part::Name(pattern) => pattern.matches(&name).then_some(at + 1),
        });
        Vec::from_iter(BTreeSet::from_iter(next.flat_map(past_deep)))
    })
}

impl Part {
    /// `Pattern` lacks three of a shell's spellings: `\c`, `[^c]`, and `**` inside a name.
    fn parse(text: &str) -> Option<Self> {
        if text == "**" {
            return Some(Self::Deep);
        }
        let (mut spelled, mut rest) = (String::new(), text.chars());
        while let Some(next) = rest.next() {
            match next {
                '\\' => spelled += &Pattern::escape(&rest.next()?.to_string()),
                '^' if spelled.ends_with('[') => spelled.push('!'),
                '*' if spelled.ends_with('*') => {}
                _ => spelled.push(next),
            }
        }
        Pattern::new(&spelled).ok().map(Self::Name)
    }
}
