//! Decides what becomes of each thing that the tool left.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::claim::{Claim, bytes, is_temporary};
use super::mirror::Left;
use super::on_host;
use super::survey::{Found, Survey, is_writable};
use super::tables::{self, lists_in_any_case, split_extension};
use super::words::Role;
use crate::error::Context;
use crate::workspace::{Empty, Name};
use crate::{Delivered, Delivery, Error, ErrorKind, Replace, Result, Wanted};

pub struct Judge<'a> {
    pub survey: &'a Survey,
    pub overwrite: bool,
    /// The tool's exit status does not mean success.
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
            let is_claimed = self.survey.claim(&path) >= Some(Claim::Follows);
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
        let claim = self.survey.claim(path);
        let is_given = asked.is_some() || claim == Some(Claim::Named);
        let is_scratch = match claim {
            _ if is_given || claim >= Some(Claim::Follows) => false,
            _ if self.is_in_profile(path) => true,
            // Where the line names `/tmp` itself, only documents directly in it are outputs.
            Some(_)
                if path.parent().is_some_and(is_temporary) && self.survey.has_safe_name(path) =>
            {
                false
            }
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
            Some(_)
                if !is_given
                    && lists_in_any_case(
                        tables::OBEYED,
                        bytes(path.file_name().unwrap_or_default()),
                    ) =>
            {
                Err(refuse_unless_asked(path, "other programs obey a file of that name"))
            }
            Some(_) if !is_given && !self.survey.has_safe_name(path) => Err(refuse_unless_asked(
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
        let by_name =
            if claim < Claim::Implied { "give its exact name to --deliver, " } else { "" };
        Err(Error::new(ErrorKind::OutputExists, message)
            .with_hint(format!("remove it first, {by_name}or pass --overwrite")))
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
