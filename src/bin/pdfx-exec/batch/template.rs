//! `{}` and `{stem}` in arguments and in the names of outputs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use pdfx_sandbox::task::WORK;
use pdfx_sandbox::{Result, Wanted};

const GLOB_CHARACTERS: &[u8] = b"*?[{";

/// `name` is the input's name in the workspace.
pub fn argument(template: &OsStr, name: &OsStr) -> OsString {
    let stem = stem(name);
    // At the start of an argument, a name such as `-v`, `@list` or `pdf:x` would not be a path.
    let is_plain = stem.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric)
        && !stem.as_bytes().contains(&b':');
    let filled = fill(template.as_bytes(), Path::new(WORK).join(name).as_os_str(), stem);
    match !is_plain && template.as_bytes().starts_with(b"{stem}") {
        true => Path::new(WORK).join(filled).into(),
        false => filled,
    }
}

/// One `--output` or `--optional-output`.
pub struct Output {
    /// Relative to the workspace.
    template: PathBuf,
    is_pattern: bool,
    pub is_optional: bool,
}

impl Output {
    pub fn new(template: &Wanted) -> Self {
        let text = template.as_path().as_os_str().as_bytes();
        let unmarked = fill(text, "".as_ref(), "".as_ref());
        Self {
            template: template.as_path().into(),
            is_pattern: unmarked.as_bytes().iter().any(|byte| GLOB_CHARACTERS.contains(byte)),
            is_optional: template.is_optional(),
        }
    }

    pub fn text(&self) -> &[u8] {
        self.template.as_os_str().as_bytes()
    }

    pub fn is_pattern(&self) -> bool {
        self.is_pattern
    }

    pub fn is_same_for_all(&self) -> bool {
        self.name("a".as_ref()) == self.name("b".as_ref())
    }

    /// The name or pattern, with the input's name in it byte for byte.
    pub fn name(&self, input: &OsStr) -> PathBuf {
        fill(self.text(), input, stem(input)).into()
    }

    /// What comes before the first wildcard.
    pub fn start(&self, input: &OsStr) -> OsString {
        let start = self.text().split(|byte| b"*?".contains(byte)).next().unwrap_or_default();
        fill(start, input, stem(input))
    }

    pub fn wanted(&self, input: &OsStr) -> Result<Wanted> {
        let wanted = match self.is_pattern {
            true => Wanted::parse(fill(self.text(), &escape(input), &escape(stem(input)))),
            false => Wanted::literal(self.name(input)),
        }?;
        Ok(if self.is_optional { wanted.optional() } else { wanted })
    }
}

fn stem(name: &OsStr) -> &OsStr {
    Path::new(name).file_stem().unwrap_or_default()
}

fn escape(name: &OsStr) -> OsString {
    globset::escape(&name.to_string_lossy()).replace('\\', "\\\\").into()
}

/// In one pass, so that a file's name is never read as a template.
fn fill(mut rest: &[u8], path: &OsStr, stem: &OsStr) -> OsString {
    let mut filled = Vec::new();
    while !rest.is_empty() {
        let marks = [(&b"{}"[..], path), (b"{stem}", stem)];
        let (text, after) = marks
            .iter()
            .find_map(|(mark, text)| Some((text.as_bytes(), rest.strip_prefix(*mark)?)))
            .unwrap_or(rest.split_at(1));
        filled.extend(text);
        rest = after;
    }
    OsString::from_vec(filled)
}
