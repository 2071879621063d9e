//! Which names follow from a command line.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::survey::{Found, Named, Survey};
use super::tables::{self, lists, lists_in_any_case, split_extension};
use super::words::Role;
use crate::planner::{HOME, SCRATCH};
use crate::workspace::{Glob, original_of};

/// How far the line accounts for a file. Each allows more than those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// It is in a folder that the line names.
    Inside,
    /// Its name starts as one on the line does.
    Follows,
    /// The line implies its name, so it may replace a file.
    Implied,
    /// The line gives its name and its type.
    Named,
}

/// A pattern of `--deliver`.
#[derive(Debug)]
pub struct Asked {
    /// Without one, the pattern is for a file's name in any folder.
    pub folder: Option<PathBuf>,
    pub text: PathBuf,
    pub glob: Option<Glob>,
}

impl Asked {
    /// As for `run`, a pattern replaces no file.
    pub fn claim(&self, path: &Path) -> Option<Claim> {
        let name = match &self.folder {
            Some(folder) => path.strip_prefix(folder).ok()?,
            None => path.file_name()?.as_ref(),
        };
        if name == self.text {
            return Some(Claim::Named);
        }
        self.glob.as_ref()?.matches(name).then_some(Claim::Follows)
    }
}

impl Survey {
    pub fn claim(&self, path: &Path) -> Option<Claim> {
        let exact = self.named.get(path).map(|named| match named.found {
            Found::Nothing if named.role == Role::Piece => Claim::Follows,
            _ => Claim::Named,
        });
        if exact == Some(Claim::Named) {
            return exact;
        }
        let claims = self.named.iter().filter(|(_, named)| named.role != Role::Scratch);
        claims.filter_map(|(real, named)| self.claim_by(real, named, path)).max().max(exact)
    }

    fn claim_by(&self, real: &Path, named: &Named, path: &Path) -> Option<Claim> {
        let is_input = match &named.found {
            Found::File(file) => file.len() > 0,
            Found::Link => true,
            Found::Withheld => return None,
            Found::Nothing | Found::Folder => false,
        };
        if is_input {
            // A quick way out, for lines with thousands of inputs.
            memchr::memmem::find(bytes(path), split_extension(bytes(&named.rest)).0)?;
            let is_named_folder =
                |folder: &Path| self.named.get(folder).is_some_and(|it| it.role != Role::Scratch);
            let folders = path.ancestors().skip(1).filter(|folder| {
                *folder == named.folder || *folder == self.directory || is_named_folder(folder)
            });
            let names = folders.flat_map(|folder| path.strip_prefix(folder));
            return names
                .filter_map(|name| self.follows_input(bytes(&named.rest), bytes(name)))
                .max();
        }
        let name = bytes(path.strip_prefix(&named.folder).ok()?);
        let is_sure = named.role > Role::Piece;
        if let Some(pattern) = named.pattern.as_ref().filter(|pattern| pattern.matches(name)) {
            return Some(if pattern.is_numbered() && is_sure {
                Claim::Named
            } else {
                Claim::Follows
            });
        }
        if path.starts_with(real) {
            // A lone `/` is mostly text, and must not open every folder.
            let is_near = real.parent().is_some() || path.parent() == Some(real);
            let is_folder = is_sure || matches!(named.found, Found::Folder);
            return (is_near && is_folder).then_some(Claim::Inside);
        }
        let (given, (stem, extension)) = (bytes(&named.rest), split_extension(name));
        let (given_stem, given_extension) = split_extension(given);
        // `out` stands for `out.txt` and `out-1.png`, and `out.png` for `out-1.png`.
        let is_implied = match lists_in_any_case(tables::TYPES, given_extension) {
            false => is_numbered(given, stem),
            true => {
                lists(tables::NUMBERS_PAGES, &self.tool)
                    && extension == given_extension
                    && is_numbered(given_stem, stem)
            }
        };
        if is_implied && named.role == Role::Operand && !matches!(named.found, Found::Folder) {
            return Some(Claim::Implied);
        }
        let is_prefix = starts_as(without_type(given), name);
        (is_sure && is_prefix && !is_temporary(real)).then_some(Claim::Follows)
    }

    fn follows_input(&self, input: &[u8], name: &[u8]) -> Option<Claim> {
        let ((input_stem, own), (stem, extension)) =
            (split_extension(input), split_extension(name));
        let is_asked_for = self.types.contains(&extension.to_ascii_lowercase());
        // `scan-2.pdf` beside `scan.pdf` is more likely another upload than a page.
        let is_page = extension != own && is_numbered(&[input_stem, b"-"].concat(), stem);
        if is_asked_for && (stem == input_stem || is_page) {
            return Some(Claim::Implied);
        }
        // vipsthumbnail puts `tn_` in front, and pdftohtml an `s` behind.
        let follows = starts_as(input_stem, name.strip_prefix(b"tn_").unwrap_or_default())
            || starts_as(without_type(input), name)
            || (starts_as(input_stem, name) && without_type(name) != name)
            || name.strip_prefix(input_stem) == Some(b"s.html");
        follows.then_some(Claim::Follows)
    }

    /// Whether all that the tool chose of a path is harmless.
    pub fn has_safe_name(&self, path: &Path) -> bool {
        let is_known = |folder: &&Path| {
            self.named.contains_key(*folder) || self.folders.iter().any(|it| it.starts_with(folder))
        };
        let known = path.ancestors().skip(1).find(is_known).unwrap_or("/".as_ref());
        let chosen = path.strip_prefix(known).unwrap_or(path);
        let name = bytes(path.file_name().unwrap_or_default());
        // What the line gave is not the tool's choice, as in `.tmp123.txt` for `.tmp123`.
        let stems = self.named.values().map(|named| split_extension(bytes(&named.rest)).0);
        let given = stems.filter(|stem| starts_as(stem, bytes(chosen))).map(<[u8]>::len).max();
        let own = &bytes(chosen)[given.unwrap_or(0)..];
        let is_hidden =
            (given.is_none() && own.starts_with(b".")) || own.windows(2).any(|it| it == b"/.");
        let is_input = |edited: &&Path| {
            matches!(
                self.named.get(*edited),
                Some(Named { found: Found::File(_) | Found::Link, .. })
            )
        };
        if let Some(edited) = original_of(path).filter(is_input) {
            // A web server may show `a.php.bak` as text.
            return !lists_in_any_case(tables::CODE, split_extension(bytes(edited)).1);
        }
        let mut extensions = own.split(|byte| *byte == b'.').skip(1);
        lists_in_any_case(tables::TYPES, split_extension(name).1)
            && !is_hidden
            && !lists_in_any_case(tables::OBEYED, name)
            && !extensions.any(|extension| lists_in_any_case(tables::CODE, extension))
            && !own.iter().any(u8::is_ascii_control)
    }
}

pub fn bytes(path: &(impl AsRef<OsStr> + ?Sized)) -> &[u8] {
    path.as_ref().as_bytes()
}

pub fn is_temporary(folder: &Path) -> bool {
    SCRATCH.iter().chain([&HOME]).any(|own| folder == Path::new(own))
}

/// Only a known extension is taken off: `tmp.Xa9` has none, and is no kin of other temporary files.
fn without_type(name: &[u8]) -> &[u8] {
    let (stem, extension) = split_extension(name);
    if lists_in_any_case(tables::TYPES, extension) { stem } else { name }
}

/// Whether `name` goes on from `start` with a new word. `123.pdf` does not go on from `12`.
fn starts_as(start: &[u8], name: &[u8]) -> bool {
    match (start.last(), name.strip_prefix(start).and_then(<[u8]>::first)) {
        (Some(last), Some(next)) => {
            !last.is_ascii_alphanumeric()
                || !next.is_ascii_alphanumeric()
                || (next.is_ascii_digit() && !last.is_ascii_digit())
        }
        _ => false,
    }
}

/// Whether `stem` is `start`, alone or with page numbers.
fn is_numbered(start: &[u8], stem: &[u8]) -> bool {
    let is_numbering = |byte: &u8| byte.is_ascii_digit() || b"-_".contains(byte);
    stem == start || (starts_as(start, stem) && stem[start.len()..].iter().all(is_numbering))
}

pub fn types_asked_for(tool: &[u8], arguments: &[OsString]) -> BTreeSet<Vec<u8>> {
    // It adds to a file that is there, or refuses to write, unless it is told `-w!`.
    let is_forced = |word: &OsString| bytes(word).starts_with(b"-w!") || word == "-textout!";
    if tool == b"exiftool" && !arguments.iter().any(is_forced) {
        return BTreeSet::new();
    }
    let is_file = |word: &&OsString| *word == "-" || without_type(bytes(word)) != bytes(word);
    let has_output = arguments.iter().filter(is_file).count() > 1;
    let defaults =
        tables::DEFAULT_TYPES.iter().filter(|(tools, _)| !has_output && lists(tools, tool));
    let defaults = defaults.flat_map(|(_, types)| types.split(' ')).map(str::as_bytes);
    let words = arguments.iter().filter_map(|word| {
        let value = word.as_bytes().split(|byte| *byte == b':').next()?;
        let value = value.rsplit(|byte| *byte == b'=').next()?;
        Some(match value {
            b"-jpeg" => b"jpg",
            b"-tiff" => b"tif",
            other => other.strip_prefix(b"-").unwrap_or(other),
        })
    });
    words.chain(defaults).map(<[u8]>::to_ascii_lowercase).collect()
}
