//! A tool's own files around its program: never the application or home folder that holds them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::system_view::SETTINGS;
use super::view::{FileView, Route, if_present};

/// The parts of an installation. `etc` is not one: only its known [`SETTINGS`] are shown.
#[rustfmt::skip]
const INSTALLATION: &[&str] = &[
    "bin", "lib", "lib64", "libexec", "share", "fonts", "var/cache/fontconfig", "pyvenv.cfg",
    // Java runtimes.
    "conf/security", "conf/logging.properties", "conf/net.properties", "release",
];

/// Files that mark a folder as an environment made to hold tools.
const ENVIRONMENT_MARKS: &[&str] = &["pyvenv.cfg", "conda-meta", "lib/jvm.cfg"];

/// Files that mark a folder as an application's or a person's.
#[rustfmt::skip]
const APPLICATION_MARKS: &[&str] = &[
    ".git", ".env", ".ssh", ".bashrc", ".profile", "Cargo.toml", "Gemfile", "composer.json", "go.mod",
    "manage.py", "mix.exs", "package.json", "pom.xml", "pyproject.toml", "requirements.txt",
];

/// Vendors' bundles: a file beside the program, and what belongs to it from there.
const BUNDLES: &[(&str, &[&str])] =
    &[("soffice.bin", &[".", "../share", "../presets"]), ("icudtl.dat", &["."])];

const STORE_HASH_BYTES: usize = 32;
const MAX_SCANNED_BYTES: u64 = 64 << 20;

/// The folders and files that belong to the program at `path`, whose last component may be a link.
pub fn own_files(view: &FileView, path: &Path) -> io::Result<Vec<Route>> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Ok(Vec::new());
    };
    let routes = |paths: Vec<PathBuf>| {
        paths.iter().filter_map(|path| if_present(view.route(path)).transpose()).collect()
    };
    if let Some(item) = store_item(path) {
        return routes([vec![item.into()], store_references(item, path)?].concat());
    }
    if let Some((_, parts)) =
        BUNDLES.iter().find(|(mark, _)| folder.join(mark).exists() && !is_private(folder))
    {
        return routes(parts.iter().map(|part| folder.join(part)).collect());
    }
    let Some(prefix) =
        folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("sbin"))
    else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    if has_any(prefix, ENVIRONMENT_MARKS)
        || (prefix.parent() == Some("/opt".as_ref()) && !is_private(prefix))
    {
        found.extend(view.matching(prefix, INSTALLATION)?);
        found.extend(view.matching(&prefix.join("etc"), SETTINGS)?);
    } else if !is_private(prefix) && !prefix.ends_with(".local") {
        // `lib` could be an application's source, so only the part named for the tool is shown.
        found.extend(view.matching(prefix, &["share", "libexec"])?);
        let family = name.to_string_lossy();
        let family = family.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let is_version =
            |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii_digit() || b".-".contains(byte));
        for lib in ["lib", "lib64"] {
            let named = view.matching(&prefix.join(lib), &[&format!("{family}*")])?;
            found.extend(named.into_iter().filter(|route| {
                let name = route.real.file_name().unwrap_or_default().as_bytes();
                name.strip_prefix(family.as_bytes()).is_some_and(is_version)
            }));
        }
    }
    // A link such as `share -> ..` must not bring in what is around the tool.
    found.retain(|route| !prefix.starts_with(&route.real));
    Ok(found)
}

/// The interpreter that a Python venv was made from, for a program in the venv.
pub fn venv_base(view: &FileView, path: &Path) -> io::Result<Option<PathBuf>> {
    let Some(prefix) = path.ancestors().nth(2) else { return Ok(None) };
    let Some(route) = if_present(view.route(&prefix.join("pyvenv.cfg")))? else { return Ok(None) };
    let settings = if_present(fs::read_to_string(route.real))?.unwrap_or_default();
    let home = settings
        .lines()
        .filter_map(|line| line.split_once('='))
        .find(|(key, _)| key.trim() == "home");
    Ok(home
        .map(|(_, folder)| Path::new(folder.trim()).join("python3"))
        .filter(|base| base.is_absolute()))
}

fn has_any(folder: &Path, marks: &[&str]) -> bool {
    marks.iter().any(|mark| folder.join(mark).exists())
}

fn is_private(folder: &Path) -> bool {
    let callers = [std::env::home_dir(), std::env::current_dir().ok(), Some(std::env::temp_dir())];
    // `/`, `/srv` and the like belong to no tool, and `share` there is someone's files.
    let is_shared = folder.iter().count() <= 2 && folder != Path::new("/opt");
    is_shared
        || folder.parent() == Some("/home".as_ref())
        || has_any(folder, APPLICATION_MARKS)
        || callers.into_iter().flatten().any(|path| path == folder)
}

fn is_store_name(name: &[u8]) -> bool {
    let is_hash =
        |hash: &[u8]| hash.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    name.get(STORE_HASH_BYTES) == Some(&b'-') && is_hash(&name[..STORE_HASH_BYTES])
}

/// The `.../store/HASH-name` that holds `path`, as in Nix and Guix.
pub fn store_item(path: &Path) -> Option<&Path> {
    path.ancestors().find(|item| {
        item.parent().is_some_and(|store| store.ends_with("store"))
            && item.file_name().is_some_and(|name| is_store_name(name.as_bytes()))
    })
}

/// The paths in the same store that `program` spells out, which is how a store links its packages.
pub fn store_references(item: &Path, program: &Path) -> io::Result<Vec<PathBuf>> {
    let store = item.parent().unwrap_or(item).join("");
    let is_small =
        program.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SCANNED_BYTES);
    let contents =
        if is_small { if_present(fs::read(program))?.unwrap_or_default() } else { Vec::new() };
    let mut paths: Vec<PathBuf> =
        memchr::memmem::find_iter(&contents, store.as_os_str().as_bytes())
            .filter_map(|start| {
                contents[start..]
                    .split(|byte| !byte.is_ascii_alphanumeric() && !b"/+-._".contains(byte))
                    .next()
            })
            .map(|path| OsStr::from_bytes(path).into())
            .collect();
    paths.retain(|path| store_item(path).is_some() && !path.iter().any(|part| part == ".."));
    paths.extend(paths.clone().iter().filter_map(|path| store_item(path)).map(Into::into));
    paths.sort();
    paths.dedup();
    Ok(paths)
}
