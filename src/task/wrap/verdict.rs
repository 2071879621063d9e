//! Decides what becomes of each thing that the tool left.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::mirror::Left;
use super::on_host;
use super::survey::{Asked, Found, Named, Survey, is_writable};
use super::tables::{self, lists_in_any_case, split_extension};
use super::words::Role;
use crate::error::Context;
use crate::planner::{HOME, SCRATCH};
use crate::workspace::{Empty, Name};
use crate::{Delivered, Delivery, Error, ErrorKind, Replace, Result, Wanted};

/// How far the line accounts for a file. Each allows more than those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// It is in a folder that the line names.
    Inside,
    /// Its name starts as one on the line does.
    Follows,
    /// The line implies its name, so it may replace a file.
    Implied,
    /// The line gives its name and its type.
    Named,
}

pub struct Judge<'a> {
    pub survey: &'a Survey,
    pub overwrite: bool,
    /// The tool's exit status was not 0.
    pub failed: bool,
}

/// What is to be delivered.
#[derive(Default)]
pub struct Accepted {
    files: Vec<Name>,
    replacing: Vec<Wanted>,
    folders: Vec<PathBuf>,
}

impl Accepted {
    pub fn deliver<E: From<Error>>(
        self,
        open: impl FnMut(&Name) -> Result<File, E>,
        arrived: impl FnMut(Delivered),
    ) -> Result<(), E> {
        let delivery =
            Delivery { outputs: self.replacing, folder: "/".into(), replace: Replace::Named };
        delivery.copy(self.files, None, Empty::Fill, open, arrived)?;
        for folder in self.folders {
            std::fs::create_dir_all(&folder).cannot_at(ErrorKind::Delivery, "make", &folder)?;
        }
        Ok(())
    }
}

fn bytes(path: &(impl AsRef<OsStr> + ?Sized)) -> &[u8] {
    path.as_ref().as_bytes()
}

fn refuse(path: &Path, why: &str) -> Error {
    Error::new(
        ErrorKind::OutputUnsafe,
        format!("the tool left {path:?}, but {why}, so nothing was delivered"),
    )
}

fn refuse_unless_asked(path: &Path, why: &str) -> Error {
    let name = path.file_name().unwrap_or_default();
    refuse(path, why).with_hint(format!("if you want it, pass --deliver {name:?}, or a pattern"))
}

impl Judge<'_> {
    pub fn accept(&self, left: Left) -> Result<Accepted> {
        let mut accepted = Accepted::default();
        for other in &left.rest.others {
            let path = on_host(other.as_path());
            let is_claimed = self.claim(&path) >= Some(Claim::Follows);
            if !self.is_in_profile(&path) && (is_claimed || !self.is_scratch(&path)) {
                return Err(refuse(&path, "it is a link or a special file")
                    .with_hint("only plain files are delivered, even with --deliver"));
            }
        }
        for name in &left.files {
            let name = Name::new(name.as_path(), ErrorKind::OutputUnsafe)?;
            let path = on_host(name.as_path());
            let Some(claim) = self.judge(&path)? else { continue };
            if let Ok(old) = path.symlink_metadata() {
                // ExifTool keeps the first backup, which it did not see here.
                if claim < Claim::Named && bytes(&path).ends_with(b"_original") {
                    continue;
                }
                self.check_may_replace(&path, &old, claim)?;
                accepted.replacing.push(Wanted::literal(name.as_path())?);
            }
            accepted.files.push(name);
        }
        let folders = left.rest.folders.iter().map(|folder| on_host(folder.as_path()));
        accepted.folders.extend(folders.filter(|folder| {
            self.survey.named.get(folder).is_some_and(|named| named.role == Role::Operand)
                && self.survey.reach.refusal(folder).is_none()
        }));
        Ok(accepted)
    }

    /// `None` for scratch.
    fn judge(&self, path: &Path) -> Result<Option<Claim>> {
        let asked = self.survey.asked.iter().filter_map(|asked| asked.claim(path)).max();
        let claim = self.claim(path);
        let is_given = asked.is_some() || claim == Some(Claim::Named);
        let is_scratch = match claim {
            _ if is_given => false,
            Some(Claim::Follows | Claim::Implied) => false,
            _ if self.is_in_profile(path) => true,
            // Where the line names `/tmp` itself, only documents directly in it are outputs.
            Some(_) if path.parent().is_some_and(is_temporary) && self.has_safe_name(path) => false,
            _ => self.is_scratch(path),
        };
        if is_scratch {
            return Ok(None);
        }
        if let Some(why) = self.survey.reach.refusal(path) {
            return Err(
                refuse(path, why).with_hint("--deliver cannot allow that: name another path")
            );
        }
        match claim.max(asked) {
            None => Err(refuse_unless_asked(path, "the command line does not imply that name")),
            Some(_) if !is_given && !self.has_safe_name(path) => Err(refuse_unless_asked(
                path,
                "it is no document, image, media or text file by its name",
            )),
            claim => Ok(claim),
        }
    }

    fn check_may_replace(&self, path: &Path, old: &std::fs::Metadata, claim: Claim) -> Result<()> {
        let is_empty = old.is_file() && old.len() == 0;
        let is_code = lists_in_any_case(tables::CODE, split_extension(bytes(path)).1);
        let found = self.survey.named.get(path).map(|named| &named.found);
        let why = match claim {
            _ if matches!(found, Some(Found::Withheld)) || !(old.is_file() || old.is_symlink()) => {
                return Err(refuse(path, "the tool may not change what is there"));
            }
            _ if self.overwrite => return Ok(()),
            Claim::Inside | Claim::Follows => "the command line does not imply that name",
            _ if old.is_file() && !is_writable(path) => "it is read-only",
            _ if is_empty => return Ok(()),
            _ if is_code => "it is a script or program",
            _ if self.failed => "the tool failed",
            _ => return Ok(()),
        };
        let message = format!("{path:?} exists, and was not replaced: {why}");
        Err(Error::new(ErrorKind::OutputExists, message)
            .with_hint("remove it first, give its exact name to --deliver, or pass --overwrite"))
    }

    fn claim(&self, path: &Path) -> Option<Claim> {
        let exact = self.survey.named.get(path).map(|named| match named.found {
            Found::Nothing if named.role == Role::Piece => Claim::Follows,
            _ => Claim::Named,
        });
        if exact == Some(Claim::Named) {
            return exact;
        }
        let claims = self.survey.named.iter().filter(|(_, named)| named.role != Role::Scratch);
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
            let is_named_folder = |folder: &Path| {
                self.survey.named.get(folder).is_some_and(|it| it.role != Role::Scratch)
            };
            let folders = path.ancestors().skip(1).filter(|folder| {
                *folder == named.folder
                    || *folder == self.survey.directory
                    || is_named_folder(folder)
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
            return (is_sure || matches!(named.found, Found::Folder)).then_some(Claim::Inside);
        }
        let (given, (stem, extension)) = (bytes(&named.rest), split_extension(name));
        let (given_stem, given_extension) = split_extension(given);
        // `out` stands for `out.txt` and `out-1.png`, and `out.png` for `out-1.png`.
        let is_implied = match lists_in_any_case(tables::TYPES, given_extension) {
            false => is_numbered(given, stem),
            true => {
                lists_in_any_case(tables::IMAGEMAGICK, &self.survey.tool)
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
        let is_asked_for = self.survey.types.contains(&extension.to_ascii_lowercase());
        // `scan-2.pdf` beside `scan.pdf` is more likely another upload than a page.
        let is_page = extension != own && is_numbered(input_stem, stem);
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
    fn has_safe_name(&self, path: &Path) -> bool {
        let is_known = |folder: &&Path| {
            self.survey.named.contains_key(*folder)
                || self.survey.folders.iter().any(|it| it.starts_with(folder))
        };
        let known = path.ancestors().skip(1).find(is_known).unwrap_or("/".as_ref());
        let chosen = path.strip_prefix(known).unwrap_or(path);
        let mut name = bytes(path.file_name().unwrap_or_default());
        // What the line gave is not the tool's choice, as in `.tmp123.txt` for `.tmp123`.
        let stems = self.survey.named.values().map(|named| split_extension(bytes(&named.rest)).0);
        let given = stems.filter(|stem| starts_as(stem, bytes(chosen))).map(<[u8]>::len).max();
        let own = &bytes(chosen)[given.unwrap_or(0)..];
        let is_hidden =
            (given.is_none() && own.starts_with(b".")) || own.windows(2).any(|it| it == b"/.");
        if let Some(edited) =
            tables::BACKUP_SUFFIXES.split(' ').find_map(|it| name.strip_suffix(it.as_bytes()))
        {
            let edited_path = path.with_file_name(OsStr::from_bytes(edited));
            if let Some(Named { found: Found::File(_) | Found::Link, .. }) =
                self.survey.named.get(&edited_path)
            {
                name = edited;
                if split_extension(name).1.is_empty() {
                    return true;
                }
            }
        }
        let mut extensions = own.split(|byte| *byte == b'.').skip(1);
        lists_in_any_case(tables::TYPES, split_extension(name).1)
            && !is_hidden
            && !lists_in_any_case(tables::OBEYED, name)
            && !extensions.any(|extension| lists_in_any_case(tables::CODE, extension))
            && !own.iter().any(u8::is_ascii_control)
    }

    fn is_in_profile(&self, path: &Path) -> bool {
        let mut named = path.ancestors().filter_map(|folder| self.survey.named.get(folder));
        named.any(|named| named.role == Role::Scratch)
    }

    /// Whether a path is in `/tmp`, and in no folder there that the line leads to.
    fn is_scratch(&self, path: &Path) -> bool {
        let is_callers = |folder: &Path| {
            self.survey.folders.contains(folder)
                || self.survey.named.get(folder).is_some_and(|named| named.role > Role::Piece)
        };
        let mut folders = path.ancestors().skip(1);
        folders.find(|folder| is_temporary(folder) || is_callers(folder)).is_some_and(is_temporary)
    }
}

fn is_temporary(folder: &Path) -> bool {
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

impl Asked {
    /// As for `run`, a pattern replaces no file, and matches a dot file only if it spells the dot.
    fn claim(&self, path: &Path) -> Option<Claim> {
        let name = match &self.folder {
            Some(folder) => path.strip_prefix(folder).ok()?,
            None => path.file_name()?.as_ref(),
        };
        if name == self.text {
            return Some(Claim::Named);
        }
        let has_dot = |path: &Path| path.iter().any(|part| bytes(part).starts_with(b"."));
        let matches = self.glob.as_ref()?.is_match(name);
        (matches && (!has_dot(name) || has_dot(&self.text))).then_some(Claim::Follows)
    }
}
