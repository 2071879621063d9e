//! Finds the inputs: the named paths, the list, and what their folders hold.

use std::ffi::{CStr, OsStr};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pdfx_sandbox::task::Context;
use pdfx_sandbox::{Error, ErrorKind, Result};
use rustix::fs::{Dir, FileType, Mode, OFlags};

use super::list::List;
use super::tally::Skip;
use super::{Args, draft, journal};

pub enum Found {
    /// It may be missing or unreadable, which shows when it is run.
    File(PathBuf),
    Skipped(Skip),
    Unlistable(PathBuf, Error),
}

pub type Visit<'a> = dyn FnMut(Found) -> Result<()> + 'a;

pub struct Source {
    each: Vec<PathBuf>,
    list: Option<List>,
    recursive: bool,
    follow_links: bool,
    output_dir: Option<PathBuf>,
    /// The report and its old copy, with no link in their paths.
    reports: Vec<PathBuf>,
}

impl Source {
    pub fn new(args: &Args, has_outputs: bool) -> Result<Self> {
        let reports = args.files.report.iter().flat_map(|path| [path.clone(), journal::old(path)]);
        Ok(Self {
            each: args.each.clone(),
            list: args.from.as_deref().map(|path| List::open(path, args.null)).transpose()?,
            recursive: args.recursive,
            follow_links: args.follow_links,
            output_dir: has_outputs.then(|| args.files.output_dir()),
            reports: reports.filter_map(|path| path.canonicalize().ok()).collect(),
        })
    }

    /// Whether the inputs can be gone through quickly, and more than once.
    pub fn is_bounded(&self) -> bool {
        !self.has_list() && !self.recursive
    }

    pub fn has_list(&self) -> bool {
        self.list.is_some()
    }

    pub fn visit_all(&mut self, visit: &mut Visit) -> Result<()> {
        for path in &self.each {
            self.visit_named(path, true, visit)?;
        }
        while let Some(path) = self.list.as_mut().map_or(Ok(None), List::next_path)? {
            self.visit_named(&path, false, visit)?;
        }
        Ok(())
    }

    /// A pipe on the command line is meant. One in a list would only hang a worker.
    fn visit_named(&self, path: &Path, may_be_pipe: bool, visit: &mut Visit) -> Result<()> {
        match path.metadata() {
            Ok(folder) if folder.is_dir() => {
                let root = path.canonicalize().unwrap_or_else(|_| path.into());
                self.walk(path, &root, &mut vec![identity(&folder)], visit)
            }
            Ok(other) if !other.is_file() && !may_be_pipe => visit(Found::Skipped(Skip::Special)),
            _ => visit(Found::File(path.into())),
        }
    }

    /// The depth is bounded by the kernel's limit for a path.
    fn walk(
        &self,
        folder: &Path,
        root: &Path,
        ancestors: &mut Vec<(u64, u64)>,
        visit: &mut Visit,
    ) -> Result<()> {
        let listing = match Listing::read(folder).cannot_at(ErrorKind::Input, "list", folder) {
            Ok(listing) => listing,
            Err(error) => return visit(Found::Unlistable(folder.into(), error)),
        };
        for (name, kind) in listing.entries() {
            if name.as_bytes().starts_with(draft::PREFIX.as_bytes()) {
                continue;
            }
            let path = folder.join(name);
            match self.classify(&path, kind, root, ancestors) {
                Entry::File => visit(Found::File(path))?,
                Entry::Skipped(why) => visit(Found::Skipped(why))?,
                Entry::Folder(identity) => {
                    ancestors.push(identity);
                    self.walk(&path, root, ancestors, visit)?;
                    ancestors.pop();
                }
            }
        }
        Ok(())
    }

    fn classify(&self, path: &Path, kind: FileType, root: &Path, above: &[(u64, u64)]) -> Entry {
        let is_report = |report: &PathBuf| {
            report.file_name() == path.file_name()
                && path.canonicalize().is_ok_and(|real| real == *report)
        };
        if super::plan::name(path).as_bytes().starts_with(b".") {
            return Entry::Skipped(Skip::Hidden);
        } else if self.reports.iter().any(is_report) {
            return Entry::Skipped(Skip::Own);
        } else if kind == FileType::RegularFile {
            return Entry::File;
        }
        // Some filesystems do not say what an entry is.
        let is_link = kind == FileType::Symlink || (kind == FileType::Unknown && path.is_symlink());
        let target = match path.metadata() {
            Ok(target) => target,
            Err(_) if is_link => return Entry::Skipped(Skip::BrokenLink),
            Err(_) => return Entry::File,
        };
        // Whoever filled the folder may have planted a link to one of the caller's secrets.
        let is_plain = |below: &Path| below.iter().all(|name| !name.as_bytes().starts_with(b"."));
        let stays_inside = || {
            target.is_file()
                && path.canonicalize().is_ok_and(|real| real.strip_prefix(root).is_ok_and(is_plain))
        };
        let output_dir = || self.output_dir.as_ref().and_then(|folder| fs::metadata(folder).ok());
        Entry::Skipped(match identity(&target) {
            _ if is_link && !self.follow_links && !stays_inside() => Skip::Link,
            _ if target.is_file() => return Entry::File,
            _ if !target.is_dir() => Skip::Special,
            this if output_dir().is_some_and(|folder| identity(&folder) == this) => Skip::Own,
            _ if !self.recursive => Skip::Folder,
            this if above.contains(&this) => Skip::BrokenLink,
            this => return Entry::Folder(this),
        })
    }
}

enum Entry {
    File,
    Folder((u64, u64)),
    Skipped(Skip),
}

pub fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// However the two are spelled.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().as_ref().map(identity);
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// A folder's entries, sorted. Their names share one buffer, since there may be a million.
struct Listing {
    names: Vec<u8>,
    entries: Vec<(usize, FileType)>,
}

impl Listing {
    fn read(folder: &Path) -> io::Result<Self> {
        let (mut names, mut entries) = (Vec::new(), Vec::new());
        let how = OFlags::DIRECTORY | OFlags::CLOEXEC;
        for entry in Dir::new(rustix::fs::open(folder, how, Mode::empty())?)? {
            let entry = entry?;
            if ![c".", c".."].contains(&entry.file_name()) {
                entries.push((names.len(), entry.file_type()));
                names.extend(entry.file_name().to_bytes_with_nul());
            }
        }
        // The NUL after each name sorts it before any longer one.
        entries.sort_unstable_by_key(|(start, _)| &names[*start..]);
        Ok(Self { names, entries })
    }

    fn entries(&self) -> impl Iterator<Item = (&OsStr, FileType)> {
        self.entries.iter().map(|(start, kind)| {
            let name = CStr::from_bytes_until_nul(&self.names[*start..]).unwrap_or_default();
            (OsStr::from_bytes(name.to_bytes()), *kind)
        })
    }
}
