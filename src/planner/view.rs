//! Which of the host's paths the tool sees.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;

use super::WORK;

const MAX_LINKS: usize = 40;
/// The host's own `/work` cannot keep its name inside, so it appears under this folder.
const RELOCATED: &str = "/host";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    Shown,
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
}

/// How a path leads to a file.
#[derive(Debug, Clone)]
pub struct Route {
    pub real: PathBuf,
    pub is_folder: bool,
    /// The links and passages on the way.
    pub via: Vec<(PathBuf, Entry)>,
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

    /// Follows an absolute path as the kernel would. `EXDEV` means that it enters a workspace.
    pub fn route(&self, path: &Path) -> io::Result<Route> {
        let start = Route { real: "/".into(), is_folder: true, via: Vec::new() };
        self.route_from(start, path)
    }

    /// As [`route`](Self::route), for a path relative to one that was followed already.
    pub fn route_from(&self, mut route: Route, path: &Path) -> io::Result<Route> {
        self.follow(&mut route, path, &mut 0).map(|()| route)
    }

    fn follow(&self, route: &mut Route, path: &Path, links: &mut usize) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => route.real = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::ParentDir if !route.is_folder => return Err(Errno::NOTDIR.into()),
                Component::ParentDir => {
                    route.via.push((route.real.clone(), Entry::Passage));
                    route.real.pop();
                }
                Component::Normal(name) => {
                    route.real.push(name);
                    if self
                        .untrusted
                        .iter()
                        .any(|folder| folder.as_os_str() == route.real.as_os_str())
                    {
                        return Err(Errno::XDEV.into());
                    }
                    let kind = fs::symlink_metadata(&route.real)?.file_type();
                    route.is_folder = kind.is_dir() || kind.is_symlink();
                    if kind.is_symlink() {
                        *links += 1;
                        if *links > MAX_LINKS {
                            return Err(Errno::LOOP.into());
                        }
                        let target = fs::read_link(&route.real)?;
                        route.via.push((route.real.clone(), Entry::Link(target.clone())));
                        route.real.pop();
                        self.follow(route, &target, links)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn nearest<'a>(&self, mut paths: impl Iterator<Item = &'a Path>) -> Option<&Entry> {
        let decides = |entry: &&Entry| matches!(entry, Entry::Shown | Entry::Hidden { .. });
        paths.find_map(|path| self.entries.get(path.as_os_str()).filter(decides))
    }

    /// Whether a real path is in the view.
    pub fn covers(&self, real: &Path) -> bool {
        self.nearest(real.ancestors()) == Some(&Entry::Shown)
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

    /// Routes to those of `names` that exist in `folder`, which is read once. A name may end in
    /// `*`, or go on into a subfolder.
    pub fn matching(&self, folder: &Path, names: &[&str]) -> io::Result<Vec<Route>> {
        let Some(base) = if_present(self.route(folder))? else { return Ok(Vec::new()) };
        let Some(entries) = if_present(fs::read_dir(&base.real))? else { return Ok(Vec::new()) };
        let mut routes = Vec::new();
        for entry in entries {
            let found = entry?.file_name();
            for name in names.iter().filter_map(|pattern| complete(pattern, &found)) {
                routes.extend(if_present(self.route_from(base.clone(), Path::new(name)))?);
            }
        }
        Ok(routes)
    }
}

/// The name that `pattern` gives to the folder entry `found`, if it matches.
pub fn complete<'a>(pattern: &'a str, found: &'a OsStr) -> Option<&'a OsStr> {
    match (pattern.strip_suffix('*'), pattern.as_bytes().strip_prefix(found.as_bytes())) {
        (Some(start), _) => found.as_bytes().starts_with(start.as_bytes()).then_some(found),
        (None, Some([] | [b'/', ..])) => Some(pattern.as_ref()),
        _ => None,
    }
}

/// Treats a path that is missing, closed to the caller or in a workspace as absent. Any other error
/// stays one, because a view with a hole in it gives wrong output.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use libc::{EACCES, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, EXDEV};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => match error.raw_os_error() {
            Some(ENOENT | ENOTDIR | EACCES | ELOOP | EXDEV | ENAMETOOLONG) | None => Ok(None),
            Some(_) => Err(error),
        },
    }
}
