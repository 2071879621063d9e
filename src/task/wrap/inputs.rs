//! Which of a survey's files are copied into the job, and which are mounted.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::mirror::Shown;
use super::survey::{Found, Named, Survey, is_writable};
use super::{name_of, on_host};
use crate::error::Context;
use crate::planner::Blueprint;
use crate::workspace::{Name, Source};
use crate::{ErrorKind, Result};

/// From this size on, a mount is quicker than a copy.
const MIN_SHOWN_BYTES: u64 = 1 << 20;

impl Survey {
    fn files(&self) -> impl Iterator<Item = (&Path, &Named, &Metadata)> {
        self.named.iter().filter_map(|(path, named)| match &named.found {
            Found::File(file) if !self.is_added(path) => Some((path.as_path(), named, file)),
            _ => None,
        })
    }

    fn is_added(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.added.contains(above))
    }

    /// The large inputs that need no copy, since the tool will not or could not change them.
    pub fn showable(&self, blueprint: &Blueprint) -> Vec<Shown> {
        let is_readable =
            |file: &Metadata| !blueprint.ids().is_another_user() || file.mode() & 0o044 == 0o044;
        let files = self.files().filter(|(path, named, file)| {
            file.len() >= MIN_SHOWN_BYTES
                && is_readable(file)
                && file.mode() & 0o111 == 0
                && (named.is_read_only
                    || file.len() > blueprint.policy.max_input
                    || !is_writable(path))
        });
        let shown = |(path, _, file): (&Path, _, &Metadata)| Shown {
            path: path.into(),
            identity: (file.dev(), file.ino()),
            bytes: file.len(),
        };
        files.map(shown).collect()
    }

    pub fn sources<'a>(
        &'a self,
        shown: &'a [Shown],
    ) -> impl Iterator<Item = Result<(Name, Source<'static>)>> + 'a {
        let folders = self.folders.iter().filter(|folder| folder.parent().is_some());
        let folders = folders.map(|folder| Ok((name_of(folder)?, Source::Folder)));
        let links =
            self.links.iter().map(|(link, to)| Ok((name_of(link)?, Source::Link(to.clone()))));
        let copied = self.files().filter(|(path, ..)| !shown.iter().any(|it| it.path == *path));
        let copied = copied.map(|(path, _, file)| {
            Ok((name_of(path)?, Source::File(open(path)?, file.modified().ok())))
        });
        let tops = self.added.iter().filter(|it| !it.parent().is_some_and(|up| self.is_added(up)));
        let added = tops.flat_map(|path| name_of(path).map(|name| Source::walk(name, path, None)));
        let is_hidden = |(name, _): &(Name, _)| self.reach.hides(&on_host(name.as_path()));
        let added = added.flatten().filter(move |entry| !entry.as_ref().is_ok_and(is_hidden));
        folders.chain(links).chain(copied).chain(added)
    }
}

/// Opens a real path. A link that was put on its way since the check is not followed.
fn open(real: &Path) -> Result<File> {
    let how = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, real, how, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .map(File::from)
        .cannot_at(ErrorKind::Input, "read the input", real)
}
