//! Applies the [`table`] to this caller: its variables, the data that they name, and its home.

mod braces;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::data::Finder;
use super::home::CallersHome;
use super::mentions;
use crate::error::{Context, ErrorKind, Result};
use crate::planner::environment::table::{self, Data, Mentions};
use crate::planner::system_view::SETTINGS_FOLDERS;
use crate::planner::view::{FileView, Route, list};
use crate::planner::{Environment, HOME};

const FONT_CACHE: &str = ".cache/fontconfig";
/// fontconfig reads this older place too, so the usual one can stay writable.
const OLD_FONT_CACHE: &str = ".fontconfig";
const SYSTEM_FONT_CACHE: &str = "/var/cache/fontconfig";

/// Links for the job's home: a path in it, and the host's path that it stands for.
pub type HomeLinks = BTreeMap<PathBuf, PathBuf>;

struct Caller<'a> {
    finder: Finder<'a>,
    home: CallersHome,
    links: HomeLinks,
    /// Font folders of the home, as the job's home and the caller's have them.
    font_folders: Vec<(PathBuf, PathBuf)>,
    done: BTreeSet<(PathBuf, &'static Data)>,
    read: BTreeSet<PathBuf>,
}

/// Adds the caller's data to the view, and its variables. `settings` are the shown folders of
/// the host's own settings.
pub fn add_callers_data(
    view: &mut FileView,
    environment: &mut Environment,
    settings: &[Route],
) -> Result<HomeLinks> {
    let mut caller = Caller {
        finder: Finder::new(view),
        home: CallersHome::current(),
        links: HomeLinks::new(),
        font_folders: Vec::new(),
        done: BTreeSet::new(),
        read: BTreeSet::new(),
    };
    caller.variables(environment)?;
    for (path, data) in reading(caller.home.listed(caller.finder.view))? {
        caller.show_in_home(&path, data)?;
    }
    settings.iter().try_for_each(|folder| caller.host_settings(folder))?;
    caller.font_cache()?;
    Ok(caller.links)
}

fn reading<T>(result: io::Result<T>) -> Result<T> {
    result.cannot(ErrorKind::Setup, "read the tools' fonts and settings")
}

impl Caller<'_> {
    /// Shows the data at an absolute path, and what it mentions. Returns its real path.
    fn show(&mut self, path: &Path, data: &'static Data) -> Result<Option<PathBuf>> {
        let Some(route) = reading(self.finder.view.find(path))? else { return Ok(None) };
        let view = &self.finder.view;
        if !self.done.insert((path.into(), data)) {
            let is_there = view.covers(&route.real) || view.leads_through(&route.real);
            return Ok(is_there.then_some(route.real));
        }
        let is_hosts = |top| route.real.starts_with(top) && route.real.ends_with("conf.d");
        if view.covers(&route.real) && SETTINGS_FOLDERS.into_iter().any(is_hosts) {
            return self.host_font_rules(&route).map(|()| Some(route.real));
        }
        let is_there = self.finder.show(&route, data)?;
        let files =
            if data.mentions == Mentions::Nothing { Vec::new() } else { self.finder.files.clone() };
        for file in files {
            if self.read.insert(file.clone()) {
                for (path, data) in reading(mentions::read(&file, &data.mentions))? {
                    match path.is_absolute() {
                        true => drop(self.show(&path, data)?),
                        false => self.show_in_home(&path, data)?,
                    }
                }
            }
        }
        Ok(is_there.then_some(route.real))
    }

    fn show_in_home(&mut self, path: &Path, data: &'static Data) -> Result<()> {
        let Some(theirs) = self.home.on_host(path) else { return Ok(()) };
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_plain || path.as_os_str().is_empty() || self.links.contains_key(path) {
            return Ok(());
        }
        let Some(real) = self.show(&theirs, data)? else { return Ok(()) };
        if *data == table::FONTS {
            for below in self.finder.folders.iter().filter_map(|it| it.strip_prefix(&real).ok()) {
                let [ours, theirs] = [&Path::new(HOME).join(path), &theirs]
                    .map(|top| top.components().chain(below.components()).collect());
                self.font_folders.push((ours, theirs));
            }
        }
        if !path.ancestors().any(|above| self.links.contains_key(above)) {
            self.links.retain(|link, _| !link.starts_with(path));
            self.links.insert(path.into(), real);
        }
        Ok(())
    }

    /// The host's settings can name fonts elsewhere, or be links to an application's.
    fn host_settings(&mut self, folder: &Route) -> Result<()> {
        let (names, data) = match folder.real.file_name().unwrap_or_default().as_bytes() {
            b"fonts" => (["fonts.conf", "local.conf"], &table::FONT_SETTINGS),
            name if !name.starts_with(b"ImageMagick") => return Ok(()),
            _ if self.finder.view.covers(&folder.real) => {
                (["policy.xml", "type.xml"], &table::MAGICK)
            }
            _ => {
                self.finder.view.show_way(folder);
                return self.show(&folder.real, &table::MAGICK).map(drop);
            }
        };
        names.iter().try_for_each(|name| self.show(&folder.real.join(name), data).map(drop))
    }

    /// Packages link dozens of rules here. Only those numbered below 10 are meant to name folders.
    fn host_font_rules(&mut self, folder: &Route) -> Result<()> {
        for (name, kind) in reading(list(&folder.real))? {
            let bytes = name.as_bytes();
            if bytes.ends_with(b".conf") && (kind.is_file() || bytes.starts_with(b"0")) {
                self.show(&folder.real.join(name), &table::FONT_SETTINGS)?;
            }
        }
        Ok(())
    }

    /// Without the caller's cache, every job would scan the fonts again.
    fn font_cache(&mut self) -> Result<()> {
        let mut caches = vec![PathBuf::from(SYSTEM_FONT_CACHE)];
        if let Some(theirs) = self.home.on_host(FONT_CACHE.as_ref())
            && let Some(real) = self.show(&theirs, &table::FONT_CACHE)?
        {
            self.links.insert(OLD_FONT_CACHE.into(), real.clone());
            caches.push(real);
        }
        if self.font_folders.is_empty() {
            return Ok(());
        }
        // A cache file is named for the MD5 of its folder's path, which differs in the job's home.
        let digest =
            |folder: &PathBuf| format!("{:x}", md5::compute(folder.as_os_str().as_bytes()));
        let renamed: BTreeMap<_, _> =
            self.font_folders.iter().map(|(ours, theirs)| (digest(theirs), digest(ours))).collect();
        for cache in caches {
            for (name, _) in reading(list(&cache))? {
                if let Some((theirs, rest)) = name.to_str().and_then(|name| name.split_once('-'))
                    && let Some(ours) = renamed.get(theirs)
                {
                    let link = Path::new(FONT_CACHE).join(format!("{ours}-{rest}"));
                    self.links.insert(link, cache.join(&name));
                }
            }
        }
        Ok(())
    }
}
