//! Follows paths on the host as the kernel would, and remembers what it met on the way.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use rustix::fs::{FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;

use super::{Entry, FileView};
use crate::lock;

const MAX_LINKS: usize = 40;
/// A listing takes four syscalls, and time for each entry. Past these, lookups by name are quicker.
const FEW_NAMES: usize = 6;
const LARGE_FOLDER_BYTES: u64 = 8 << 10;

/// How a path leads to a file.
#[derive(Debug, Clone)]
pub struct Route {
    pub real: PathBuf,
    pub is_folder: bool,
    /// Whether it is a regular file.
    pub is_file: bool,
    /// The links and passages on the way.
    pub via: Vec<(PathBuf, Entry)>,
}

#[derive(Debug, Clone)]
enum Node {
    Missing,
    Link(PathBuf),
    /// With its size, or 0 if only a listing gave it.
    Other(FileType, u64),
}

/// What real paths turned out to be. Most routes share their first few folders.
#[derive(Debug, Default)]
pub struct Nodes(Mutex<BTreeMap<OsString, Node>>);

impl Clone for Nodes {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Nodes {
    /// `listed` is the path's type, if a listing of its folder gave it.
    fn get(&self, path: &Path, listed: Option<FileType>) -> io::Result<Node> {
        if let Some(known) = lock(&self.0).get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let stat =
            || fs::symlink_metadata(path).map(|it| (FileType::from_raw_mode(it.mode()), it.len()));
        let node = match listed.map_or_else(stat, |kind| Ok((kind, 0))) {
            Ok((FileType::Symlink, _)) => Node::Link(fs::read_link(path)?),
            Ok((kind, size)) => Node::Other(kind, size),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Node::Missing,
            Err(error) => return Err(error),
        };
        lock(&self.0).insert(path.into(), node.clone());
        Ok(node)
    }
}

impl FileView {
    /// Makes later routes look at the host again.
    pub fn forget_routes(&self) {
        lock(&self.nodes.0).clear();
    }

    /// Follows an absolute path. `EXDEV` means that it enters a workspace.
    pub fn route(&self, path: &Path) -> io::Result<Route> {
        let start = Route { real: "/".into(), is_folder: true, is_file: false, via: Vec::new() };
        self.route_from(start, path)
    }

    /// As [`route`](Self::route), for a path that may be absent.
    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Option<Route>> {
        if_present(self.route(path.as_ref()))
    }

    /// As [`find`](Self::find), for an entry that a listing of `folder` gave.
    pub fn find_listed(
        &self,
        folder: &Route,
        name: &OsStr,
        kind: FileType,
    ) -> io::Result<Option<Route>> {
        if_present(self.nodes.get(&folder.real.join(name), Some(kind)))?;
        if_present(self.route_from(folder.clone(), name.as_ref()))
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
                    let real = route.real.as_os_str();
                    if self.untrusted.iter().any(|folder| folder.as_os_str() == real) {
                        return Err(Errno::XDEV.into());
                    }
                    match self.nodes.get(&route.real, None)? {
                        Node::Missing => return Err(Errno::NOENT.into()),
                        Node::Other(kind, _) => {
                            (route.is_folder, route.is_file) = (kind.is_dir(), kind.is_file());
                        }
                        Node::Link(_) if *links == MAX_LINKS => return Err(Errno::LOOP.into()),
                        Node::Link(target) => {
                            *links += 1;
                            route.via.push((route.real.clone(), Entry::Link(target.clone())));
                            route.real.pop();
                            self.follow(route, &target, links)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Routes to those of `names` that exist in `folder`. A name's first component
    /// may hold a `*`, after its first letter.
    pub fn matching(&self, folder: &Path, names: &[&str]) -> io::Result<Vec<Route>> {
        let Some(base) = self.find(folder)? else { return Ok(Vec::new()) };
        let is_large = || {
            let node = lock(&self.nodes.0).get(base.real.as_os_str()).cloned();
            matches!(node, Some(Node::Other(_, size)) if size > LARGE_FOLDER_BYTES)
        };
        if !names.iter().any(|name| name.contains('*')) && (names.len() <= FEW_NAMES || is_large())
        {
            let find =
                |name: &&str| if_present(self.route_from(base.clone(), name.as_ref())).transpose();
            return names.iter().filter_map(find).collect();
        }
        // By first letter, as `/etc` has hundreds of entries and is searched for dozens of names.
        let mut by_letter = vec![Vec::new(); 256];
        for name in names {
            let letter = name.bytes().next().unwrap_or_default();
            by_letter[usize::from(letter)].push(name.split_once('/').unwrap_or((name, "")));
        }
        let mut routes = Vec::new();
        for (found, kind) in list(&base.real)? {
            let names = by_letter[usize::from(found.as_bytes()[0])].iter();
            for (_, rest) in names.filter(|(first, _)| matches(first, found.as_bytes())) {
                if let Some(first) = self.find_listed(&base, &found, kind)? {
                    routes.extend(if_present(self.route_from(first, rest.as_ref()))?);
                }
            }
        }
        Ok(routes)
    }
}

/// A folder's entries. One that is absent has none.
pub fn list(folder: &Path) -> io::Result<Vec<(OsString, FileType)>> {
    list_some(folder, usize::MAX)
}

/// As [`list`], but it stops after `most` entries.
pub fn list_some(folder: &Path, most: usize) -> io::Result<Vec<(OsString, FileType)>> {
    let how = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let opened = if_present(rustix::fs::open(folder, how, Mode::empty()).map_err(Into::into))?;
    let Some(opened) = opened else { return Ok(Vec::new()) };
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    // The kernel's work grows with the buffer. This much holds an entry with the longest name.
    let room = most.saturating_mul(512).min(buffer.len());
    let (mut reader, mut entries) = (RawDir::new(&opened, &mut buffer[..room]), Vec::new());
    while entries.len() < most
        && let Some(entry) = reader.next()
    {
        // A folder that is removed meanwhile reads as missing.
        let Some(entry) = if_present(entry.map_err(Into::into))? else { break };
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => None,
            FileType::Unknown => if_present(fs::symlink_metadata(folder.join(name)))?
                .map(|found| FileType::from_raw_mode(found.mode())),
            kind => Some(kind),
        };
        entries.extend(kind.map(|kind| (name.into(), kind)));
    }
    Ok(entries)
}

/// Whether `name` fits `pattern`, in which one `*` stands for any text.
pub fn matches(pattern: &str, name: &[u8]) -> bool {
    match pattern.split_once('*') {
        None => pattern.as_bytes() == name,
        Some((start, end)) => {
            name.strip_prefix(start.as_bytes()).is_some_and(|rest| rest.ends_with(end.as_bytes()))
        }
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
