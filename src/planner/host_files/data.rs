//! Shows a tool's data in a folder, and nothing else that the folder holds.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::FileType;

use crate::error::{Error, ErrorKind, Result};
use crate::planner::environment::table::{Data, Mentions};
use crate::planner::prefix;
use crate::planner::view::{Entry, FileView, Route, if_present, list, matches};

const MAX_ENTRIES: usize = 100_000;
/// For a folder that is data as a whole, such as a tree of TeX Live.
const MAX_WHOLE_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 32;
/// In a folder that is shown already, links are looked for this far down, as in `fonts/truetype`. All
/// that packages install would take too long.
const SHOWN_DEPTH: usize = 1;
const MAX_COPIED_BYTES: u64 = 64 << 20;
/// Past this many mounts, it is cheaper to show a folder and hide the few other files in it.
const MANY_MOUNTS: usize = 32;

/// The part of a path of [`Data`] that is still unmatched. An empty one matches everything.
#[derive(Clone, Copy)]
struct Pattern {
    rest: &'static str,
    is_doubtful: bool,
}

/// What a folder holds.
#[derive(Default)]
struct Contents {
    data: Vec<(PathBuf, Entry)>,
    others: Vec<(PathBuf, Entry)>,
    /// Whether a mount of the whole folder would be unreadable, or show what comes there later.
    must_mount_singly: bool,
}

pub struct Finder<'a> {
    pub view: &'a mut FileView,
    /// The data files of the last search, by real path.
    pub files: Vec<PathBuf>,
    /// Its folders that hold data, by real path.
    pub folders: Vec<PathBuf>,
    /// A root caller's tool is another user, who can read only what everyone can.
    is_root: bool,
    searched: BTreeSet<PathBuf>,
    clones: Vec<PathBuf>,
    entries: usize,
    copied: u64,
}

impl<'a> Finder<'a> {
    pub fn new(view: &'a mut FileView) -> Self {
        Self {
            view,
            files: Vec::new(),
            folders: Vec::new(),
            is_root: rustix::process::geteuid().is_root(),
            searched: BTreeSet::new(),
            clones: Vec::new(),
            entries: 0,
            copied: 0,
        }
    }

    /// Shows a file, or the data in a folder. Returns whether the job can now reach it.
    pub fn show(&mut self, route: &Route, data: &Data) -> Result<bool> {
        (self.files, self.folders, self.entries) = (Vec::new(), Vec::new(), 0);
        self.searched.clear();
        let mut patterns = patterns(data);
        if !data.deep {
            patterns.extend(step(&patterns, data, route.real.file_name().unwrap_or_default()).1);
        }
        self.show_at(route, data, &patterns, 0).map_err(|error| {
            let message = format!("cannot show the tools' data in {:?}: {error}", route.real);
            Error::new(ErrorKind::Setup, message).with_hint(
                "name the folder in `ro` to show all of it, or in `hide` to leave it out",
            )
        })
    }

    fn show_at(
        &mut self,
        route: &Route,
        data: &Data,
        patterns: &[Pattern],
        depth: usize,
    ) -> io::Result<bool> {
        let paths = || route.via.iter().map(|(path, _)| path).chain([&route.real]);
        let is_kernels = |path: &PathBuf| {
            ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top))
                && !path.starts_with("/dev/shm")
        };
        if paths().any(is_kernels) || self.view.conceals(&route.real) {
            return Ok(false);
        }
        let is_searched_enough = depth > SHOWN_DEPTH && self.view.covers(&route.real);
        if route.is_file {
            let entry = self.file(&route.real)?;
            self.view.extend(entry);
        } else if route.is_folder && !is_searched_enough && self.searched.insert(route.real.clone())
        {
            let contents = self.classify(route, data, patterns, depth)?;
            let is_cheaper_whole = contents.data.len() > MANY_MOUNTS.max(contents.others.len());
            if is_cheaper_whole && !contents.must_mount_singly {
                self.view.extend([(route.real.clone(), Entry::Shown)]);
                self.view.extend(contents.others);
            } else {
                self.view.extend(contents.data);
            }
        }
        let is_there = self.view.covers(&route.real) || self.view.leads_through(&route.real);
        if is_there {
            self.view.show_way(route);
        }
        Ok(is_there)
    }

    /// A file that the tool's user could not read is copied, so that it is not silently lost.
    fn file(&mut self, real: &Path) -> io::Result<Option<(PathBuf, Entry)>> {
        self.files.push(real.into());
        if self.view.covers(real) {
            return Ok(None);
        }
        let Some(size) = self.size_if_closed(real, 0o004)? else {
            return Ok(Some((real.into(), Entry::Shown)));
        };
        self.copied += size;
        if self.copied > MAX_COPIED_BYTES {
            let limit = MAX_COPIED_BYTES >> 20;
            return Err(io::Error::other(format!(
                "over {limit} MiB of it can be read only by its owner; `chmod -R a+rX` opens it"
            )));
        }
        Ok(if_present(fs::read(real))?.map(|bytes| (real.into(), Entry::Copy(bytes.into()))))
    }

    fn size_if_closed(&self, real: &Path, wanted: u32) -> io::Result<Option<u64>> {
        let found = if self.is_root { if_present(real.metadata())? } else { None };
        Ok(found.filter(|found| found.mode() & wanted != wanted).map(|found| found.len()))
    }

    fn classify(
        &mut self,
        folder: &Route,
        data: &Data,
        patterns: &[Pattern],
        depth: usize,
    ) -> io::Result<Contents> {
        let is_whole = |patterns: &[Pattern]| patterns.iter().any(|it| it.rest.is_empty());
        let entries = list(&folder.real)?;
        self.entries += entries.len();
        let is_shown = self.view.covers(&folder.real);
        // People clone templates and packages into a tool's folder. A link may lead to any project.
        let names = entries.iter().map(|(name, _)| &**name);
        let is_clone = is_whole(patterns)
            && !self.searched.contains(&folder.real)
            && names.clone().any(|name| name == ".git");
        self.clones.extend(is_clone.then(|| folder.real.clone()));
        let marks = names.filter(|name| !is_clone || *name != ".git");
        let is_private = !is_shown && prefix::is_private_with(&folder.real, marks);
        let mut patterns = patterns.to_vec();
        if is_private {
            if is_whole(&patterns) {
                patterns = self::patterns(data);
            }
            patterns.retain(|pattern| !pattern.is_doubtful);
        }
        let is_closed = !is_shown && self.size_if_closed(&folder.real, 0o005)?.is_some();
        let mut contents = Contents { must_mount_singly: is_closed, ..Contents::default() };
        let most = if is_whole(&patterns) { MAX_WHOLE_ENTRIES } else { MAX_ENTRIES };
        if self.entries > most && !is_shown || depth > MAX_DEPTH {
            let limits = format!("it has over {most} entries or {MAX_DEPTH} levels");
            return Err(io::Error::other(limits));
        }
        // In a folder that is shown already, only links and files that name others lead to something new.
        let matters = |kind: &FileType| match kind {
            FileType::Directory => depth < SHOWN_DEPTH,
            FileType::RegularFile => data.mentions != Mentions::Nothing,
            _ => true,
        };
        for (name, kind) in entries.into_iter().filter(|(_, kind)| !is_shown || matters(kind)) {
            let path = folder.real.join(&name);
            let (is_data, below) = step(&patterns, data, &name);
            if kind.is_symlink() {
                let target = match is_data || !below.is_empty() {
                    true => self.view.find_listed(folder, &name, kind)?,
                    false => None,
                };
                // A link's name says nothing about a file of another kind at its end. And a clone's
                // links are a stranger's, so they may not leave it.
                let leaves = |target: &Route, clone: &PathBuf| {
                    path.starts_with(clone) && !target.real.starts_with(clone)
                };
                let fits = |target: &Route| match target.is_folder {
                    _ if self.clones.iter().any(|clone| leaves(target, clone)) => false,
                    true => !below.is_empty(),
                    false => is_data && is_same_kind(&path, &target.real),
                };
                if let Some(target) = target.filter(fits)
                    && self.show_at(&target, data, &below, depth + 1)?
                {
                    contents.data.extend(target.via.into_iter().filter(|(link, _)| *link == path));
                }
            } else if self.view.hides(&path) {
                // Its entry in the view keeps it hidden.
                contents.must_mount_singly |= is_private;
            } else if kind.is_file() && is_data {
                let entry = self.file(&path)?;
                contents.must_mount_singly |= matches!(entry, Some((_, Entry::Copy(_))));
                contents.data.extend(entry);
            } else if kind.is_dir() && !below.is_empty() {
                let inner = Route { real: path, ..folder.clone() };
                let inner = self.classify(&inner, data, &below, depth + 1)?;
                contents.data.extend(inner.data);
                contents.others.extend(inner.others);
                contents.must_mount_singly |= inner.must_mount_singly;
            } else {
                contents.others.push((path, Entry::Hidden { folder: kind.is_dir() }));
            }
        }
        if is_shown {
            return Ok(Contents::default());
        }
        // A folder such as `/fonts` looks like an application's, until it turns out to be all data.
        let is_all_data = contents.others.is_empty() && contents.data.len() > MANY_MOUNTS;
        contents.must_mount_singly |= is_private && !is_all_data;
        if !contents.data.is_empty() && contents.others.is_empty() && !contents.must_mount_singly {
            contents.data = vec![(folder.real.clone(), Entry::Shown)];
        }
        if !contents.data.is_empty() {
            self.folders.push(folder.real.clone());
        }
        Ok(contents)
    }
}

fn patterns(data: &Data) -> Vec<Pattern> {
    let lists = data.names.iter().map(|list| (*list, false)).chain([(data.doubtful, true)]);
    let words = |(list, is_doubtful): (&'static str, bool)| {
        list.split_ascii_whitespace().map(move |rest| Pattern { rest, is_doubtful })
    };
    lists.flat_map(words).collect()
}

/// Whether a file called `name` is data, and the patterns for the inside of a folder called so.
fn step(patterns: &[Pattern], data: &Data, name: &OsStr) -> (bool, Vec<Pattern>) {
    let (name, lower) = (name.as_bytes(), name.as_bytes().to_ascii_lowercase());
    let is_plain = !name.starts_with(b".") && name != b"node_modules";
    // A Mac leaves these beside every file, and hiding each would take a mount.
    let is_litter = name.starts_with(b"._") || name == b".DS_Store";
    let fits = |pattern| matches(pattern, name) || matches(pattern, &lower);
    let (mut is_data, mut below) = (false, Vec::new());
    for pattern in patterns {
        let is_everything = pattern.rest.is_empty();
        match pattern.rest.split_once('/') {
            Some((first, rest)) if fits(first) => below.push(Pattern { rest, ..*pattern }),
            Some(_) => {}
            None => {
                is_data |= if is_everything { is_plain || is_litter } else { fits(pattern.rest) };
                below.extend((is_plain && (is_everything || data.deep)).then_some(*pattern));
            }
        }
    }
    (is_data, below)
}

fn is_same_kind(link: &Path, target: &Path) -> bool {
    let kind = |path: &Path| path.extension().or(path.file_name()).map(OsStr::to_ascii_lowercase);
    kind(link) == kind(target)
}
