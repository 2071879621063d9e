//! Finds a program's libraries as the loader will, by reading files and running nothing.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::{self, Elf};
use super::ld_cache;
use super::view::{FileView, Route, if_present};

const ARCH: &str = std::env::consts::ARCH;
/// Names that musl's loader serves itself.
const PART_OF_MUSL: [&str; 7] =
    ["libc.", "libm.", "libpthread.", "librt.", "libdl.", "libutil.", "libxnet."];
/// Where distributions keep libraries, which need only each other.
const PACKAGED: [&str; 4] = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"];

pub enum Search {
    /// The libraries, and the loader's index.
    Found(Vec<Route>),
    Missing {
        library: OsString,
        wanted_by: PathBuf,
    },
}

struct Loaded {
    elf: Elf,
    path: PathBuf,
    /// The `DT_RPATH` folders of the files that led to this one.
    inherited: Vec<PathBuf>,
}

pub fn search(
    view: &FileView,
    program: &Path,
    elf: Elf,
    library_path: &OsStr,
) -> io::Result<Search> {
    let loader =
        elf.interpreter.as_deref().and_then(Path::file_name).unwrap_or_default().to_owned();
    let is_musl = loader.as_bytes().starts_with(b"ld-musl-");
    let index_path =
        if is_musl { format!("/etc/ld-musl-{ARCH}.path") } else { ld_cache::PATH.into() };
    let mut found = Vec::from_iter(if_present(view.route(index_path.as_ref()))?);
    let index = if_present(fs::read(&index_path))?.unwrap_or_default();
    let defaults = default_folders(is_musl, &index);
    let from_environment = folders(library_path, program);

    let mut settled = BTreeSet::from([loader]);
    let mut pending = VecDeque::from([Loaded { elf, path: program.into(), inherited: Vec::new() }]);
    while let Some(Loaded { elf, path, inherited }) = pending.pop_front() {
        let own = |list: &Option<OsString>| folders(list.as_deref().unwrap_or_default(), &path);
        // glibc ignores every `DT_RPATH` for a file with a `DT_RUNPATH`. musl treats both alike.
        let has_runpath = elf.runpath.is_some() && !is_musl;
        let passed_on = if has_runpath {
            inherited
        } else {
            [own(&elf.runpath), own(&elf.rpath), inherited].concat()
        };
        let first = match has_runpath {
            true => [from_environment.clone(), own(&elf.runpath)].concat(),
            false if is_musl => [from_environment.clone(), passed_on.clone()].concat(),
            false => [passed_on.clone(), from_environment.clone()].concat(),
        };
        for name in &elf.needed {
            let built_in = is_musl
                && PART_OF_MUSL.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
            if built_in || !settled.insert(name.clone()) {
                continue;
            }
            let mut hits = Vec::new();
            if name.as_bytes().contains(&b'/') {
                hits.extend(first_library(view, folders(name, &path))?);
            } else {
                hits.extend(first_library(view, first.iter().map(|folder| folder.join(name)))?);
                if hits.is_empty() {
                    for listed in ld_cache::lookup(&index, name) {
                        hits.extend(first_library(view, [listed.into()])?);
                    }
                }
                if hits.is_empty() {
                    hits.extend(first_library(
                        view,
                        defaults.iter().map(|folder| folder.join(name)),
                    )?);
                }
            }
            if hits.is_empty() {
                return Ok(Search::Missing { library: name.clone(), wanted_by: path });
            }
            for (path, route, elf) in hits {
                if let Some(elf) = elf {
                    settled.extend(elf.soname.clone());
                    pending.push_back(Loaded { elf, path, inherited: passed_on.clone() });
                }
                found.push(route);
            }
        }
    }
    Ok(Search::Found(found))
}

/// The first of `paths` that the loader would take. One whose needs are in the view is not read.
fn first_library(
    view: &FileView,
    paths: impl IntoIterator<Item = PathBuf>,
) -> io::Result<Option<(PathBuf, Route, Option<Elf>)>> {
    for path in paths.into_iter().filter(|path| path.is_absolute() && path.is_file()) {
        let Some(route) = if_present(view.route(&path))? else { continue };
        let home = PACKAGED.iter().map(Path::new).find(|home| route.real.starts_with(home));
        if home.is_some_and(|home| view.covers(home)) && view.covers(&route.real) {
            return Ok(Some((path, route, None)));
        }
        let file = if_present(File::open(&route.real))?;
        if let Some(elf) = file.and_then(|file| elf::parse(&object::ReadCache::new(file))) {
            return Ok(Some((path, route, Some(elf))));
        }
    }
    Ok(None)
}

fn default_folders(is_musl: bool, index: &[u8]) -> Vec<PathBuf> {
    match (is_musl, index) {
        (true, []) => ["/lib", "/usr/local/lib", "/usr/lib"].map(Into::into).into(),
        (true, list) => list
            .split(|byte| b":\n".contains(byte))
            .map(|path| OsStr::from_bytes(path).into())
            .collect(),
        (false, _) => {
            let multiarch =
                ["/lib", "/usr/lib"].map(|lib| format!("{lib}/{ARCH}-linux-gnu").into());
            multiarch
                .into_iter()
                .chain(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(Into::into))
                .collect()
        }
    }
}

/// Splits a search path of the file `owner`, and expands `$ORIGIN`.
fn folders(list: &OsStr, owner: &Path) -> Vec<PathBuf> {
    let origin = owner.parent().unwrap_or(owner).as_os_str().as_bytes();
    let expand = |folder: &[u8]| {
        let rest = folder.strip_prefix(b"$ORIGIN").or(folder.strip_prefix(b"${ORIGIN}"));
        OsStr::from_bytes(&rest.map_or(folder.to_vec(), |rest| [origin, rest].concat())).into()
    };
    list.as_bytes()
        .split(|byte| *byte == b':')
        .filter(|folder| !folder.is_empty())
        .map(expand)
        .collect()
}
