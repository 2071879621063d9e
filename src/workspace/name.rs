//! Names inside a workspace, and reaching them without following a link.
#![allow(missing_docs, reason = "not part of the API")]

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use crate::error::{Error, ErrorKind, Result};
use crate::planner::WORK;
use crate::tree::FOLDER;

/// The longest name, in bytes: the kernel's limit for a path.
pub const MAX_BYTES: usize = 4096;

/// What tools add to the name of a file that they keep when they edit it in place.
const BACKUP_SUFFIXES: [&str; 5] = ["_original", "~", ".bak", ".orig", ".~qpdf-orig"];

/// The file that `path` is a backup of, by its name.
pub fn original_of(path: &Path) -> Option<&Path> {
    let strip = |suffix: &&str| path.as_os_str().as_bytes().strip_suffix(suffix.as_bytes());
    BACKUP_SUFFIXES.iter().find_map(strip).map(|original| OsStr::from_bytes(original).as_ref())
}

/// A relative path of plain components.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(PathBuf);

impl Name {
    /// Accepts `a/b`, `./a/b` and `/work/a/b`. `kind` is the kind of error for anything else.
    pub fn new(given: &Path, kind: ErrorKind) -> Result<Self> {
        let refuse = |why| {
            Err(Error::new(kind, format!("{given:?} is not a name inside the workspace: {why}")))
        };
        if given.as_os_str().len() > MAX_BYTES {
            return Err(Error::new(
                kind,
                format!("a name inside the workspace is longer than {MAX_BYTES} bytes"),
            ));
        }
        let mut name = PathBuf::new();
        for component in given.strip_prefix(WORK).unwrap_or(given).components() {
            match component {
                Component::Normal(part) if part.as_bytes().contains(&0) => {
                    return refuse("it holds a NUL byte");
                }
                Component::Normal(part) => name.push(part),
                Component::CurDir => {}
                Component::ParentDir => return refuse("it holds `..`"),
                Component::RootDir | Component::Prefix(_) => {
                    return refuse("it is an absolute path outside /work");
                }
            }
        }
        if name.as_os_str().is_empty() { refuse("it is empty") } else { Ok(Self(name)) }
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// The path that the tool sees. It cannot be taken for an option.
    pub fn inside(&self) -> PathBuf {
        Path::new(WORK).join(&self.0)
    }

    pub(super) fn last(&self) -> &OsStr {
        self.0.file_name().unwrap_or_default()
    }

    /// Opens the folder that holds this name under `root`. `missing` may create a folder on the way.
    pub(super) fn open_parent(
        &self,
        root: BorrowedFd<'_>,
        mut missing: impl FnMut(BorrowedFd<'_>, &OsStr) -> Result<OwnedFd, Errno>,
    ) -> Result<OwnedFd, Errno> {
        let mut folder = rustix::io::fcntl_dupfd_cloexec(root, 0)?;
        for part in self.0.parent().into_iter().flatten() {
            folder = match fs::openat(&folder, part, FOLDER | OFlags::PATH, Mode::empty()) {
                Err(Errno::NOENT) => missing(folder.as_fd(), part)?,
                opened => opened?,
            };
        }
        Ok(folder)
    }
}
