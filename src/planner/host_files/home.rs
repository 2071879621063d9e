//! Where the caller keeps what a tool looks for in its home.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::planner::environment::table::{self, Data};
use crate::planner::view::{FileView, list, matches};

#[derive(Debug)]
pub struct CallersHome {
    /// Paths in the home and where they are, each before those above it.
    places: Vec<(&'static str, PathBuf)>,
}

impl CallersHome {
    pub fn current() -> Self {
        let place = |(variable, path): &(&str, &'static str)| {
            let folder = PathBuf::from(std::env::var_os(variable)?);
            folder.is_absolute().then_some((*path, folder))
        };
        Self {
            places: table::MOVED.iter().rev().chain([&("HOME", "")]).filter_map(place).collect(),
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        self.places.last().filter(|(path, _)| path.is_empty()).map(|(_, folder)| &**folder)
    }

    /// The caller's own path for one that is relative to a home.
    pub fn on_host(&self, path: &Path) -> Option<PathBuf> {
        self.places.iter().find_map(|(start, folder)| {
            Some(folder.components().chain(path.strip_prefix(start).ok()?.components()).collect())
        })
    }

    /// The paths of the table that this home may have. One listing rules out most of them.
    pub fn listed(&self, view: &FileView) -> io::Result<Vec<(PathBuf, &'static Data)>> {
        let folder = self.folder().map(|folder| view.find(folder)).transpose()?.flatten();
        let names = folder.map(|folder| list(&folder.real)).transpose()?.unwrap_or_default();
        let mut found = Vec::new();
        for (paths, data) in table::HOME_PATHS {
            for path in paths.split_ascii_whitespace().map(Path::new) {
                let is_moved =
                    |(start, _): &(&str, _)| !start.is_empty() && path.starts_with(start);
                if self.places.iter().any(is_moved) {
                    found.push((path.into(), *data));
                    continue;
                }
                let first = path.iter().next().and_then(|first| first.to_str()).unwrap_or_default();
                for (name, _) in names.iter().filter(|(name, _)| matches(first, name.as_bytes())) {
                    let rest = path.iter().skip(1);
                    found.push(([&**name].into_iter().chain(rest).collect(), *data));
                }
            }
        }
        Ok(found)
    }
}
