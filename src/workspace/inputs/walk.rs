//! Turns an input's path into the folders, links and opened files that it stands for.

use std::fs::Metadata;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Source;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::workspace::Name;
use crate::workspace::store::is_shared_folder;

const KIND: ErrorKind = ErrorKind::Input;
const ACTION: &str = "read the input";

struct Walk {
    top: PathBuf,
    /// The device and inode of a folder to leave out.
    skipped: Option<(u64, u64)>,
    pending: Vec<(Name, PathBuf)>,
}

impl Source<'static> {
    /// Each folder comes before what it holds, and each file is opened only when its turn comes.
    /// `skipped` is the device and inode of the workspace, which must not be copied into itself.
    pub fn walk(
        name: Name,
        path: &Path,
        skipped: Option<(u64, u64)>,
    ) -> impl Iterator<Item = Result<(Name, Self)>> + use<> {
        let mut walk = Walk { top: path.into(), skipped, pending: vec![(name, path.into())] };
        std::iter::from_fn(move || walk.next().transpose())
    }
}

impl Walk {
    fn next(&mut self) -> Result<Option<(Name, Source<'static>)>> {
        while let Some((name, path)) = self.pending.pop() {
            let is_top = path == self.top;
            let metadata = if is_top { path.metadata() } else { path.symlink_metadata() };
            let metadata = metadata.cannot_at(KIND, ACTION, &path)?;
            let source = if metadata.is_dir() {
                if self.holds_jobs(&path, &metadata) {
                    continue;
                }
                for entry in path.read_dir().cannot_at(KIND, ACTION, &path)? {
                    let entry = entry.cannot_at(KIND, ACTION, &path)?;
                    let below = Name::new(&name.as_path().join(entry.file_name()), KIND)?;
                    self.pending.push((below, entry.path()));
                }
                Source::Folder
            } else if metadata.is_symlink() {
                Source::Link(path.read_link().cannot_at(KIND, ACTION, &path)?)
            } else if metadata.is_file() || is_top {
                // A pipe that is named directly, such as /dev/stdin, is read to its end. Opening
                // one must not wait for a writer.
                let flags = libc::O_NOCTTY
                    | if metadata.is_file() { 0 } else { libc::O_NONBLOCK }
                    | if is_top { 0 } else { libc::O_NOFOLLOW };
                let file = std::fs::File::options().read(true).custom_flags(flags).open(&path);
                let modified = metadata.modified().ok().filter(|_| metadata.is_file());
                Source::File(file.cannot_at(KIND, ACTION, &path)?, modified)
            } else {
                let message = format!("the input {path:?} is not a file, folder or link");
                return Err(Error::new(KIND, message));
            };
            return Ok(Some((name, source)));
        }
        Ok(None)
    }

    /// Whether a folder is the workspace itself, or the home of all private ones.
    fn holds_jobs(&self, path: &Path, folder: &Metadata) -> bool {
        self.skipped == Some((folder.dev(), folder.ino()))
            || (is_shared_folder(path) && folder.mode() & 0o777 == 0o700)
    }
}
