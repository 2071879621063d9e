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

/// What the loader may put for `$LIB` and `$PLATFORM`. It depends on its build and on the processor.
#[cfg(target_arch = "x86_64")]
const TOKENS: [(&str, &[&str]); 2] = [
    ("LIB", &["lib/x86_64-linux-gnu", "lib64", "lib"]),
    ("PLATFORM", &["x86_64", "haswell", "xeon_phi"]),
];
#[cfg(not(target_arch = "x86_64"))]
const TOKENS: [(&str, &[&str]); 2] =
    [("LIB", &["lib/aarch64-linux-gnu", "lib64", "lib"]), ("PLATFORM", &["aarch64"])];

/// The paths that one entry of a search path may stand for. The loader takes one of them.
type Choice = Vec<PathBuf>;
type Hit = (PathBuf, Route, Option<Elf>);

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
    inherited: Vec<Choice>,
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
    let defaults: Vec<_> =
        default_folders(is_musl, &index).into_iter().map(|it| vec![it]).collect();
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
            let is_path = name.as_bytes().contains(&b'/');
            let mut take = |choices: &[Choice], name: Option<&OsString>| {
                take_first(view, choices, name, &mut hits)
            };
            if is_path {
                take(&folders(name, &path), None)?;
            } else if !take(&first, Some(name))? {
                let listed: Choice =
                    ld_cache::lookup(&index, name).into_iter().map(Into::into).collect();
                take(&[listed], None)?;
                if hits.is_empty() {
                    take_first(view, &defaults, Some(name), &mut hits)?;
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

/// Adds each file that the loader may take, up to one that it surely would. Returns whether there
/// was such a one.
fn take_first(
    view: &FileView,
    choices: &[Choice],
    name: Option<&OsString>,
    hits: &mut Vec<Hit>,
) -> io::Result<bool> {
    for choice in choices {
        let before = hits.len();
        for path in choice.iter().filter(|path| path.is_absolute()) {
            hits.extend(library(view, name.map_or(path.clone(), |name| path.join(name)))?);
        }
        if !choice.is_empty() && hits.len() - before == choice.len() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A library whose needs are in the view is not read.
fn library(view: &FileView, path: PathBuf) -> io::Result<Option<Hit>> {
    let Some(route) = view.find(&path)?.filter(|route| route.is_file) else { return Ok(None) };
    let home = PACKAGED.iter().map(Path::new).find(|home| route.real.starts_with(home));
    if home.is_some_and(|home| view.covers(home)) && view.covers(&route.real) {
        return Ok(Some((path, route, None)));
    }
    let elf = if_present(File::open(&route.real))?.and_then(elf::read);
    Ok(elf.map(|elf| (path, route, Some(elf))))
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

/// Splits a search path of the file `owner`, and expands `$ORIGIN` and the [`TOKENS`].
fn folders(list: &OsStr, owner: &Path) -> Vec<Choice> {
    let origin = owner.parent().unwrap_or(owner).as_os_str().as_bytes();
    let expand = |folder: &[u8]| {
        let mut spellings = BTreeSet::from([folder.to_vec()]);
        for (token, values) in TOKENS {
            let with_each =
                |text: Vec<u8>| values.iter().map(move |it| replace(&text, token, it.as_bytes()));
            spellings = spellings.into_iter().flat_map(with_each).collect();
        }
        let path = |text: Vec<u8>| OsStr::from_bytes(&replace(&text, "ORIGIN", origin)).into();
        spellings.into_iter().map(path).collect()
    };
    list.as_bytes()
        .split(|byte| *byte == b':')
        .filter(|folder| !folder.is_empty())
        .map(expand)
        .collect()
}

/// Puts `value` for each `$TOKEN` and `${TOKEN}`.
fn replace(text: &[u8], token: &str, value: &[u8]) -> Vec<u8> {
    let mut pieces = text.split(|byte| *byte == b'$');
    let mut replaced = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let is_word_end = |rest: &&[u8]| !matches!(rest, [next, ..] if next.is_ascii_alphanumeric() || *next == b'_');
        let bare = piece.strip_prefix(token.as_bytes()).filter(is_word_end);
        match bare.or_else(|| piece.strip_prefix(format!("{{{token}}}").as_bytes())) {
            Some(rest) => replaced.extend([value, rest].concat()),
            None => replaced.extend([b"$", piece].concat()),
        }
    }
    replaced
}
