//! Which of the host's paths the tool sees.

mod route;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use route::{Route, if_present, list, list_some, matches};

use super::WORK;

/// The host's own `/work` cannot keep its name inside, so it appears under this folder.
const RELOCATED: &str = "/host";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    Shown,
    /// A file with these contents, which costs less than a mount and which any user can read.
    Copy(Arc<[u8]>),
    Hidden {
        folder: bool,
    },
    Link(PathBuf),
    /// An empty folder, through which a path with `..` passes.
    Passage,
}

/// Entries by their real path on the host. The nearest `Shown` or `Hidden` above a path decides.
#[derive(Debug, Clone, Default)]
pub struct FileView {
    entries: BTreeMap<OsString, Entry>,
    /// Folders that tools can write. Nothing in them may decide what is mounted.
    untrusted: Vec<PathBuf>,
    nodes: route::Nodes,
}

/// Where a path of the host appears in the sandbox.
pub fn inside(path: &Path) -> PathBuf {
    match path.strip_prefix("/") {
        Ok(relative) if path.starts_with(WORK) => Path::new(RELOCATED).join(relative),
        _ => path.into(),
    }
}

/// If the absolute `path` enters the real folder `workspace`, the rest of it from there. No link
/// inside the workspace is followed to find out.
pub fn part_within(workspace: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let view = FileView { untrusted: vec![workspace.into()], ..FileView::default() };
    let enters = |start: &&Path| {
        view.route(start).is_err_and(|error| error.raw_os_error() == Some(libc::EXDEV))
    };
    match path.ancestors().take_while(enters).last() {
        None => Ok(None),
        Some(start) if start.canonicalize()? == workspace => {
            Ok(path.strip_prefix(start).ok().map(Into::into))
        }
        Some(_) => Err(io::Error::other(
            "a link leads into the workspace, where the tool could redirect it",
        )),
    }
}

impl FileView {
    pub fn distrust(&mut self, folder: PathBuf) {
        self.untrusted.push(folder);
    }

    fn nearest<'a>(&self, mut paths: impl Iterator<Item = &'a Path>) -> Option<&Entry> {
        let decides = |entry: &&Entry| !matches!(entry, Entry::Link(_) | Entry::Passage);
        paths.find_map(|path| self.entries.get(path.as_os_str()).filter(decides))
    }

    /// Whether a real path is in the view.
    pub fn covers(&self, real: &Path) -> bool {
        matches!(self.nearest(real.ancestors()), Some(Entry::Shown | Entry::Copy(_)))
    }

    /// Whether a real path is hidden, by name or with a folder above it.
    pub fn conceals(&self, real: &Path) -> bool {
        matches!(self.nearest(real.ancestors()), Some(Entry::Hidden { .. }))
    }

    /// Whether a path is in the view as it is spelled, as far as that is known without the host.
    pub fn has(&self, path: &Path) -> bool {
        self.covers(path) || self.entries.contains_key(path.as_os_str()) && !self.hides(path)
    }

    /// Whether this very path was hidden by name.
    pub fn hides(&self, real: &Path) -> bool {
        matches!(self.entries.get(real.as_os_str()), Some(Entry::Hidden { .. }))
    }

    /// Whether a real folder exists inside only because something below it is shown.
    pub fn leads_through(&self, real: &Path) -> bool {
        let below = real.join("").into_os_string();
        let next = self.entries.range::<OsString, _>(&below..).next();
        next.is_some_and(|(path, _)| path.as_bytes().starts_with(below.as_bytes()))
    }

    /// The entries that this view lacks for `route` to work inside.
    pub fn missing(&self, route: &Route) -> Vec<(PathBuf, Entry)> {
        let end = (route.real.clone(), Entry::Shown);
        let lacks = |(path, entry): &(PathBuf, Entry)| match entry {
            Entry::Shown => !self.covers(path) && !self.hides(path),
            _ => {
                !self.covers(path)
                    && !self.entries.contains_key(path.as_os_str())
                    && !self.leads_through(path)
            }
        };
        route.via.iter().cloned().chain([end]).filter(lacks).collect()
    }

    pub fn extend(&mut self, entries: impl IntoIterator<Item = (PathBuf, Entry)>) {
        for (path, entry) in entries {
            // A folder that is shown or hidden can be passed through as it is.
            if entry != Entry::Passage || !self.entries.contains_key(path.as_os_str()) {
                self.entries.insert(path.into(), entry);
            }
        }
    }

    /// Shows what `route` leads to, even if it was hidden, with the links on the way.
    pub fn show(&mut self, route: &Route) {
        self.entries.remove(route.real.as_os_str());
        self.extend(self.missing(route));
    }

    /// Adds the links on the way of `route`, and not what it leads to.
    pub fn show_way(&mut self, route: &Route) {
        let way = self.missing(route).into_iter();
        self.extend(way.filter(|(_, entry)| *entry != Entry::Shown));
    }

    /// Hides a real path and all that was shown below it.
    pub fn hide(&mut self, real: &Path, folder: bool) {
        if self.leads_through(real) {
            self.entries.retain(|path, _| !Path::new(path).starts_with(real));
        }
        self.entries.insert(real.into(), Entry::Hidden { folder });
    }

    /// The entries that need an action, each after those above it.
    pub fn effective(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.entries.iter().map(|(path, entry)| (Path::new(path), entry)).filter(|(path, entry)| {
            let under_shown = self.nearest(path.ancestors().skip(1)) == Some(&Entry::Shown);
            under_shown == matches!(entry, Entry::Hidden { .. })
        })
    }
}
