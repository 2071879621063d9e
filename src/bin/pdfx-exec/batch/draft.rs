//! A job's outputs arrive in a hidden folder, and get their names once it is known how the job went.
//!
//! The folder is named after the input and stays until the job's line is written. So the next run
//! of an input that was interrupted finds what the last one left.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pdfx_sandbox::task::{Context, OldFile};
use pdfx_sandbox::{Delivered, Error, ErrorKind, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::digest;
use super::plan::Plan;
use super::source::is_same_file;

pub const PREFIX: &str = ".pdfx-batch-";

pub struct Draft<'a> {
    plan: &'a Plan,
    input: &'a Path,
    target: PathBuf,
    pub folder: PathBuf,
}

impl<'a> Draft<'a> {
    pub fn new(plan: &'a Plan, input: &'a Path) -> Self {
        let (target, absolute) = (plan.folder(input), plan.absolute(input));
        let id = digest::stable([absolute.as_os_str().as_bytes(), plan.recipe.outputs.as_bytes()]);
        Self { plan, input, folder: target.join(format!("{PREFIX}{id:016x}")), target }
    }

    pub fn was_interrupted(&self) -> bool {
        self.folder.exists()
    }

    /// What cannot be removed makes the next delivery fail, with its own message.
    pub fn clear(&self) {
        if fs::remove_dir(&self.folder).is_err_and(|e| e.kind() != io::ErrorKind::NotFound) {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }

    /// Call this when the job is on record.
    pub fn finish(&self, succeeded: bool) {
        self.clear();
        if succeeded && self.has_patterns() {
            let _ = fs::remove_file(self.names_file());
        }
    }

    /// Gives a failed job's files names that nobody takes for finished ones.
    pub fn place_partial(&self, files: &mut [Delivered]) -> Result<()> {
        for file in files {
            let output = self.target.join(&file.name);
            // After a failed edit in place, the next run would take the copy for an input.
            if is_same_file(&output, self.input) {
                continue;
            }
            let path = output.with_added_extension("partial");
            let old = self.prepare(&path)?;
            let rights = OldFile::at(&output).ok();
            move_to(file, path, old.is_some(), old.or(rights))?;
        }
        Ok(())
    }

    /// Checks every name before it takes the first. `earlier` outputs of this input are replaced,
    /// or else removed: a document that got shorter must not keep its last page.
    pub fn place(&self, files: &mut [Delivered], earlier: &[PathBuf]) -> Result<()> {
        let own = earlier.iter().cloned().chain(self.noted_paths());
        let mut own: BTreeSet<_> = own.filter_map(|path| self.name_of(&path)).collect();
        let mut moves = Vec::new();
        for file in &*files {
            let path = self.target.join(&file.name);
            let old = self.prepare(&path)?;
            let may_replace = self.plan.overwrite
                || own.contains(&file.name)
                || self.plan.literal_paths(self.input).any(|named| named == path);
            if old.is_some() && !may_replace {
                return Err(exists(&path));
            }
            moves.push((path, old));
        }
        own.extend(files.iter().map(|file| file.name.clone()));
        if self.has_patterns() && !files.is_empty() {
            self.note_names(&own)?;
        }
        for (file, (path, old)) in files.iter_mut().zip(moves) {
            move_to(file, path, old.is_some(), old)?;
            own.remove(&file.name);
        }
        let stale = own.iter().map(|name| self.target.join(name));
        for path in stale.filter(|path| !is_same_file(path, self.input)) {
            let _ = fs::remove_file(path);
        }
        Ok(())
    }

    fn has_patterns(&self) -> bool {
        self.plan.outputs.iter().any(|output| output.is_pattern())
    }

    /// The name of a path in the target folder. No other is ours, whatever a report says.
    fn name_of(&self, path: &Path) -> Option<PathBuf> {
        Some(self.plan.absolute(path).strip_prefix(self.plan.absolute(&self.target)).ok()?.into())
    }

    fn names_file(&self) -> PathBuf {
        self.folder.with_added_extension("names")
    }

    /// A pattern replaces no file, unless this note shows that an interrupted run made it.
    fn note_names(&self, names: &BTreeSet<PathBuf>) -> Result<()> {
        let bytes = names.iter().flat_map(|name| name.as_os_str().as_bytes().iter().chain(b"\0"));
        let (text, path) = (Vec::from_iter(bytes.copied()), self.names_file());
        let file = File::options().append(true).create(true).open(&path);
        let written = file.and_then(|mut file| file.write_all(&text));
        written.cannot_at(ErrorKind::Delivery, "write", &path)
    }

    fn noted_paths(&self) -> Vec<PathBuf> {
        let text = self.has_patterns().then(|| fs::read(self.names_file()).ok()).flatten();
        let entries = text.iter().flat_map(|text| text.split_inclusive(|byte| *byte == 0));
        let names = entries.filter_map(|entry| entry.strip_suffix(b"\0"));
        names.map(|name| self.target.join(OsStr::from_bytes(name))).collect()
    }

    /// Makes the folders for `path`, and returns what is there. The tool chose these names, so no
    /// link is followed.
    fn prepare(&self, path: &Path) -> Result<Option<OldFile>> {
        let look = || {
            let mut folder = self.target.clone();
            let below = path.strip_prefix(&self.target).ok().and_then(Path::parent);
            for part in below.into_iter().flatten() {
                folder.push(part);
                let made = fs::create_dir(&folder);
                if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    return Err(made.err().unwrap_or(Errno::NOTDIR.into()));
                }
            }
            match OldFile::at(path) {
                Err(Errno::NOENT) => Ok(None),
                Ok(old) if !old.is_replaceable() => Err(io::Error::other(OldFile::NOT_REPLACEABLE)),
                other => Ok(Some(other?)),
            }
        };
        look().cannot_at(ErrorKind::Delivery, "deliver", path)
    }
}

fn move_to(
    file: &mut Delivered,
    path: PathBuf,
    replaces: bool,
    rights: Option<OldFile>,
) -> Result<()> {
    let give = |old: OldFile| io::Result::Ok(old.pass_rights_to(&File::open(&file.path)?)?);
    rights.map_or(Ok(()), give).cannot_at(ErrorKind::Delivery, "deliver", &path)?;
    let moved = match replaces {
        true => fs::rename(&file.path, &path),
        false => match renameat_with(CWD, &file.path, CWD, &path, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => return Err(exists(&path)),
            // NFS lacks the flag. The name was free a moment ago.
            Err(Errno::INVAL) => fs::rename(&file.path, &path),
            other => other.map_err(Into::into),
        },
    };
    moved.cannot_at(ErrorKind::Delivery, "deliver", &path)?;
    file.path = path;
    Ok(())
}

fn exists(path: &Path) -> Error {
    Error::new(ErrorKind::OutputExists, format!("{path:?} exists, and was not replaced"))
        .with_hint("pass --overwrite: without it, a pattern replaces only what --resume knows of")
}
