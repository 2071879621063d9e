//! The caller's variables, and the paths in them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound::{Included, Unbounded};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use super::{Caller, braces};
use crate::error::Result;
use crate::planner::environment::table::{self, Data, Syntax};
use crate::planner::view::{inside, matches};
use crate::planner::{Environment, HOME, WORK};

impl Caller<'_> {
    pub(super) fn variables(&mut self, environment: &mut Environment) -> Result<()> {
        let callers: BTreeMap<_, _> = std::env::vars_os().collect();
        for (names, syntax, data) in table::PATHS {
            for name in names.split_ascii_whitespace().map(OsStr::new) {
                // What the policy sets is meant for the job, so it is not respelled.
                if let Some(value) = environment.get(name) {
                    self.show_named(value, *syntax, data, None)?;
                } else if let Some(value) = callers.get(name) {
                    let here = std::env::current_dir().unwrap_or("/".into());
                    environment.inherit(name, self.show_named(value, *syntax, data, Some(&here))?);
                }
            }
        }
        for (name, folders, data) in table::NAMES {
            let Some(name) = environment.get(name).map(OsStr::as_bytes) else { continue };
            let name = OsStr::from_bytes(name.strip_prefix(b":").unwrap_or(name));
            for folder in environment.get(folders).into_iter().flat_map(std::env::split_paths) {
                self.show_word(&folder.join(name), Syntax::Path, data, None)?;
            }
        }
        for pattern in table::VALUES.iter().flat_map(|list| list.split_ascii_whitespace()) {
            let start = pattern.split_once('*').map_or(pattern, |(start, _)| start);
            let from_start = callers.range::<OsStr, _>((Included(OsStr::new(start)), Unbounded));
            from_start
                .take_while(|(name, _)| name.as_bytes().starts_with(start.as_bytes()))
                .filter(|(name, _)| matches(pattern, name.as_bytes()))
                .for_each(|(name, value)| environment.inherit(name, value.clone()));
        }
        let (name, place) = table::TEX_CACHE;
        if callers.contains_key(OsStr::new(name)) {
            environment.inherit(name.as_ref(), Path::new(HOME).join(place).into());
        }
        for (name, safe) in table::OPTIONS {
            let value = callers.get(OsStr::new(name)).map_or(&[][..], |value| value.as_bytes());
            let words = value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let words: Vec<_> = words.filter(|word| table::lists(safe, word)).collect();
            if !words.is_empty() {
                environment.inherit(name.as_ref(), OsString::from_vec(words.join(&b' ')));
            }
        }
        Ok(())
    }

    /// Shows the data that a variable names, and returns its value with the paths as the job has
    /// them. `here` is the folder that an inherited value is relative to.
    fn show_named(
        &mut self,
        value: &OsStr,
        syntax: Syntax,
        data: &'static Data,
        here: Option<&Path>,
    ) -> Result<OsString> {
        let (separators, mark): (&[u8], &[u8]) = match syntax {
            Syntax::Path => (b"", b""),
            Syntax::Tex => (b":;{},", b"!!"),
            Syntax::Addresses => (b" \t\n", b"file://"),
            _ => (b":", b""),
        };
        let flat = (syntax == Syntax::Tex).then(|| braces::flatten(value.as_bytes())).flatten();
        let mut respelled = Vec::new();
        for piece in flat
            .as_deref()
            .unwrap_or(value.as_bytes())
            .split_inclusive(|byte| separators.contains(byte))
        {
            let has_separator = piece.last().is_some_and(|byte| separators.contains(byte));
            let (word, separator) = piece.split_at(piece.len() - usize::from(has_separator));
            let marks = if word.starts_with(mark) { mark.len() } else { 0 };
            let path = Path::new(OsStr::from_bytes(&word[marks..]));
            let is_deep = word.ends_with(b"//") && data.names == table::TEX_INPUTS_DEEP.names;
            let data = if is_deep { &table::TEX_INPUTS_DEEP } else { data };
            respelled.extend(&word[..marks]);
            match self.show_word(path, syntax, data, here)? {
                // In a list, a relative folder may be meant to be the job's too.
                Some(moved) if separators.contains(&b':') && is_below_here(path) => {
                    respelled.extend(
                        [path.as_os_str(), moved.as_ref()].join(OsStr::new(":")).into_vec(),
                    );
                }
                Some(moved) => respelled.extend(moved.into_os_string().into_vec()),
                None => respelled.extend(&word[marks..]),
            }
            respelled.extend(separator);
        }
        Ok(OsString::from_vec(respelled))
    }

    /// Returns the path as the job has it, if it leads to data.
    fn show_word(
        &mut self,
        path: &Path,
        syntax: Syntax,
        data: &'static Data,
        here: Option<&Path>,
    ) -> Result<Option<PathBuf>> {
        let is_here = path.components().all(|part| part == Component::CurDir);
        let in_home = path.as_os_str().as_bytes().strip_prefix(b"~/").map(OsStr::from_bytes);
        let absolute = match (here, in_home.zip(self.home.folder())) {
            _ if path.as_os_str().is_empty() => return Ok(None),
            (None, _) if path.starts_with(WORK) || path.starts_with(HOME) => return Ok(None),
            _ if path.is_absolute() => path.into(),
            (Some(_), Some((rest, home))) if syntax == Syntax::Tex => home.join(rest),
            (Some(here), _) if syntax == Syntax::Path || syntax != Syntax::Name && !is_here => {
                here.join(path)
            }
            _ => return Ok(None),
        };
        let below = if let Syntax::ListAbove(name) = syntax { name } else { "" };
        let is_shown = self.show(&absolute.join(below), data)?.is_some();
        // Joined as text, as a `/` at the end can have a meaning.
        let moved = inside(&absolute);
        let end = if moved != absolute && absolute.as_os_str().as_bytes().ends_with(b"//") {
            "//"
        } else {
            ""
        };
        Ok(is_shown.then(|| [moved.as_os_str(), end.as_ref()].join(OsStr::new("")).into()))
    }
}

fn is_below_here(path: &Path) -> bool {
    path.is_relative() && !path.starts_with("~")
}
