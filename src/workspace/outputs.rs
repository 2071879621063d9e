//! Finds and opens what the tool made.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Statx};
use rustix::io::Errno;

use super::glob::{GLOB_CHARACTERS, Glob};
use super::{Name, Stamp, Workspace};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::tree::{self, Next, file_type};

/// Outputs are listed from at most this many folders deep.
const MAX_DEPTH: usize = 64;

/// A plain file in the workspace. The tool chose its name, so treat that as untrusted text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputFile {
    /// The path from the top of the workspace.
    pub name: PathBuf,
    /// Its length.
    pub bytes: u64,
}

/// A declared output: a literal name, or a glob pattern.
#[derive(Debug, Clone)]
pub struct Wanted {
    pub(super) name: Name,
    pub(super) pattern: Option<Glob>,
    is_optional: bool,
}

impl Wanted {
    /// A name with `*`, `?`, `[` or `{` in it is a pattern. It also stands for a file of just that name.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self> {
        let wanted = Self::literal(text)?;
        Ok(Self { pattern: Glob::parse(wanted.as_path()), ..wanted })
    }

    /// Just this name, whatever characters it holds.
    pub fn literal(name: impl AsRef<OsStr>) -> Result<Self> {
        let name = Name::new(name.as_ref().as_ref(), ErrorKind::Usage)?;
        Ok(Self { name, pattern: None, is_optional: false })
    }

    /// Lets it match nothing. What it does match is checked as usual.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Whether it may match nothing.
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// The name or pattern, relative to the workspace.
    pub fn as_path(&self) -> &Path {
        self.name.as_path()
    }

    /// Whether it can stand for other names than its own.
    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// Whether it stands for an output of this name. As in a shell, a pattern matches a name that
    /// starts with a dot only if it spells that dot.
    pub fn matches(&self, name: &Path) -> bool {
        name == self.as_path() || self.pattern.as_ref().is_some_and(|glob| glob.matches(name))
    }

    /// The folder that holds all that it stands for, relative to the workspace. It may be empty.
    pub fn folder(&self) -> PathBuf {
        let is_plain =
            |part: &&OsStr| !self.is_pattern() || !part.to_string_lossy().contains(GLOB_CHARACTERS);
        self.as_path().parent().into_iter().flatten().take_while(is_plain).collect()
    }
}

fn check_depth(entry: &tree::Entry<'_>) -> Result<(), Errno> {
    let length: usize = entry.parents.iter().map(|name| name.count_bytes() + 1).sum();
    let fits = entry.parents.len() <= MAX_DEPTH
        && length + entry.name.count_bytes() <= super::name::MAX_BYTES;
    if fits { Ok(()) } else { Err(Errno::NAMETOOLONG) }
}

/// Every entry of a workspace, by name.
#[cfg(feature = "cli")]
pub type Snapshot = std::collections::BTreeMap<PathBuf, Seen>;

/// Two are equal if nothing has changed the entry. What a folder holds does not count.
#[cfg(feature = "cli")]
#[derive(Debug, PartialEq, Eq)]
pub struct Seen {
    pub kind: FileType,
    stamp: Option<(u64, Stamp)>,
}

impl Workspace {
    #[cfg(feature = "cli")]
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut all = Snapshot::new();
        tree::visit_all(self.folder.as_fd(), |entry| {
            check_depth(entry)?;
            let stat = entry.stat()?;
            let kind = file_type(&stat);
            let stamp = (!kind.is_dir()).then(|| (stat.stx_ino, Stamp::of(&stat)));
            all.insert(entry.path(), Seen { kind, stamp });
            Ok(if kind.is_dir() { Next::Enter } else { Next::Continue })
        })
        .cannot(
            ErrorKind::OutputUnsafe,
            format_args!("list the job's files (up to {MAX_DEPTH} folders deep)"),
        )
        .map(|()| all)
    }

    pub fn open_output(&self, name: &Name) -> Result<File> {
        let path = name.as_path();
        let unsafe_because =
            |why: &str| Error::new(ErrorKind::OutputUnsafe, format!("the output {path:?} {why}"));
        let open = || {
            let parent = name.open_parent(self.folder.as_fd(), |_, _| Err(Errno::NOENT))?;
            let kind = FileType::from_raw_mode(
                fs::statat(&parent, name.last(), AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
            );
            if kind != FileType::RegularFile {
                return Ok(Err(kind));
            }
            // The flags and the second look hold even if a kept folder is changed from outside.
            let how = OFlags::RDONLY
                | OFlags::NOFOLLOW
                | OFlags::NONBLOCK
                | OFlags::NOCTTY
                | OFlags::CLOEXEC;
            let file = fs::openat(&parent, name.last(), how, Mode::empty())?;
            let kind = FileType::from_raw_mode(fs::fstat(&file)?.st_mode);
            Ok(if kind == FileType::RegularFile { Ok(File::from(file)) } else { Err(kind) })
        };
        match open() {
            Ok(Ok(file)) => Ok(file),
            Ok(Err(FileType::Symlink)) | Err(Errno::LOOP) => Err(unsafe_because("is a symlink")),
            Ok(Err(FileType::Directory)) => Err(unsafe_because("is a folder")
                .with_hint(format!("name the files in it with a pattern: {:?}", path.join("**")))),
            Ok(Err(_)) => Err(unsafe_because("is not a regular file")),
            Err(Errno::NOTDIR) => Err(unsafe_because("lies under a symlink or a file")),
            Err(Errno::NOENT) => Err(Error::new(
                ErrorKind::OutputMissing,
                format!("the tool did not produce {path:?}"),
            )),
            Err(errno) => Err(errno).cannot_at(ErrorKind::OutputUnsafe, "open the output", path),
        }
    }

    pub fn read_output(&self, name: &Name, max_bytes: u64) -> Result<Vec<u8>> {
        let (file, path) = (self.open_output(name)?, name.as_path());
        let length =
            file.metadata().cannot_at(ErrorKind::OutputUnsafe, "read the output", path)?.len();
        let mut bytes = Vec::new();
        if length > max_bytes || bytes.try_reserve_exact(length as usize).is_err() {
            let message = format!(
                "the output {path:?} has {length} bytes, and at most {max_bytes} are read into memory"
            );
            return Err(Error::new(ErrorKind::OutputTooLarge, message)
                .with_hint("stream it with open_output"));
        }
        file.take(length).read_to_end(&mut bytes).cannot_at(
            ErrorKind::OutputUnsafe,
            "read the output",
            path,
        )?;
        Ok(bytes)
    }

    /// The plain files that are new or changed, without dot files, sorted by name.
    pub fn list_outputs(&self) -> Result<Vec<OutputFile>> {
        let changes = self.changes(|entry, _| !entry.name.to_bytes().starts_with(b"."))?;
        Ok(changes.into_iter().filter(|(_, kind)| kind.is_file()).map(|(file, _)| file).collect())
    }

    /// Every entry that is wanted, and new or changed, but for folders. Only wanted folders are entered.
    fn changes(
        &self,
        is_wanted: impl Fn(&tree::Entry<'_>, FileType) -> bool,
    ) -> Result<Vec<(OutputFile, FileType)>> {
        let mut found = Vec::new();
        let is_unchanged = |stat: &Statx| self.inputs.get(&stat.stx_ino) == Some(&Stamp::of(stat));
        tree::visit_all(self.folder.as_fd(), |entry| {
            let stat = entry.stat()?;
            if !is_wanted(entry, file_type(&stat)) {
                return Ok(Next::Continue);
            }
            check_depth(entry)?;
            match file_type(&stat) {
                FileType::Directory => return Ok(Next::Enter),
                _ if is_unchanged(&stat) => {}
                kind => found.push((OutputFile { name: entry.path(), bytes: stat.stx_size }, kind)),
            }
            Ok(Next::Continue)
        })
        .cannot(
            ErrorKind::OutputUnsafe,
            format_args!("list the outputs (up to {MAX_DEPTH} folders deep)"),
        )?;
        found.sort_by(|one, other| one.0.name.as_os_str().cmp(other.0.name.as_os_str()));
        Ok(found)
    }

    /// The names that `wanted` stands for. Each is a plain file.
    pub fn select(&self, wanted: &[Wanted]) -> Result<Vec<Name>> {
        let patterns = Vec::from_iter(wanted.iter().flat_map(|wanted| &wanted.pattern));
        let is_wanted = |entry: &tree::Entry<'_>, kind: FileType| {
            let test = if kind.is_dir() { Glob::may_match_below } else { Glob::matches };
            patterns.iter().any(|pattern| test(pattern, &entry.path()))
        };
        let changes = if patterns.is_empty() { Vec::new() } else { self.changes(is_wanted)? };
        let mut names = BTreeSet::new();
        for Wanted { name, pattern, is_optional } in wanted {
            let is_hit =
                |file: &Path| pattern.as_ref().is_some_and(|pattern| pattern.matches(file));
            let hits = Vec::from_iter(changes.iter().filter(|(file, _)| is_hit(&file.name)));
            match self.open_output(name) {
                Ok(_) => _ = names.insert(name.clone()),
                Err(_) if pattern.is_some() && hits.is_empty() && !is_optional => {
                    let message =
                        format!("the tool produced nothing that matches {:?}", name.as_path());
                    return Err(Error::new(ErrorKind::OutputMissing, message));
                }
                Err(_) if pattern.is_some() => {}
                Err(error) if *is_optional && error.kind() == ErrorKind::OutputMissing => {}
                Err(error) => return Err(error),
            }
            for (file, _) in hits {
                let name = Name::new(&file.name, ErrorKind::OutputUnsafe)?;
                self.open_output(&name)?;
                names.insert(name);
            }
        }
        Ok(Vec::from_iter(names))
    }
}
