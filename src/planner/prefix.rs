//! A tool's own files around its program: never the application or home folder that holds them.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::FileType;

use super::system_view::SETTINGS;
use super::view::{FileView, Route, if_present, list};

/// The parts of an installation. `etc` is not one: only its known [`SETTINGS`] are shown.
#[rustfmt::skip]
const INSTALLATION: &[&str] = &[
    "bin", "sbin", "lib", "lib64", "libexec", "share", "fonts", "var/cache/fontconfig", "pyvenv.cfg",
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
#[rustfmt::skip]
const BUNDLES: &[(&str, &[&str])] = &[
    ("soffice.bin", &[".", "../share", "../presets"]),
    ("icudtl.dat", &["."]),
    // .NET.
    ("host/fxr", &["host", "shared"]),
    // TeX Live and TinyTeX.
    ("../../texmf-dist/web2c", &[
        ".", "../../texmf-dist", "../../texmf-var", "../../texmf-config", "../../texmf-local",
        "../../texmf.cnf", "../../texmfcnf.lua", "../../tlpkg",
    ]),
];

/// Folders of an installation that hold its settings, state or other installations.
#[rustfmt::skip]
const NOT_SOFTWARE: &[&str] = &[
    "etc", "conf", "config", "ssl", "secrets", "var", "data", "log", "logs", "run", "tmp", "home",
    "envs", "pkgs", "conda-meta",
];
/// A wrapper is a few lines. What follows may be a packed program.
const WRAPPER_BYTES: u64 = 64 << 10;

const STORE_HASH_BYTES: usize = 32;
const MAX_SCANNED_BYTES: u64 = 64 << 20;

/// The folders and files that belong to the program at `path`, whose last component may be a link.
pub fn own_files(view: &FileView, path: &Path) -> io::Result<Vec<Route>> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Ok(Vec::new());
    };
    let routes =
        |paths: Vec<PathBuf>| paths.iter().filter_map(|path| view.find(path).transpose()).collect();
    if let Some(item) = store_item(path) {
        return routes([vec![item.into()], store_references(item, path)?].concat());
    }
    if let Some((_, parts)) =
        BUNDLES.iter().find(|(mark, _)| folder.join(mark).exists() && !is_private(folder))
    {
        return routes(parts.iter().map(|part| folder.join(part)).collect());
    }
    let Some(prefix) = prefix_of(folder) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    if is_bin_of_mixed_environment(folder) && prefix.join("pyvenv.cfg").exists() {
        // The rest of `bin` and `lib` may be the application's.
        for (part, name) in [("", "pyvenv.cfg"), ("lib", "python*"), ("lib64", "python*")] {
            found.extend(view.matching(&prefix.join(part), &[name])?);
        }
    } else if is_installation(prefix) {
        found.extend(view.matching(prefix, INSTALLATION)?);
        // A package that is no library keeps its files in a folder named for its program.
        for (name, _) in list(prefix)?.into_iter().filter(|(_, kind)| kind.is_dir()) {
            if view.find(folder.join(&name))?.is_some() {
                found.extend(software_folder(view, prefix, name.as_ref())?);
            }
        }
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

fn prefix_of(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("sbin"))
}

fn is_installation(prefix: &Path) -> bool {
    has_any(prefix, ENVIRONMENT_MARKS)
        || (prefix.parent() == Some("/opt".as_ref()) && !is_private(prefix))
}

/// Whether `folder` is the `bin` of an environment that was made to hold tools.
pub fn is_bin_of_environment(folder: &Path) -> bool {
    prefix_of(folder).is_some_and(|prefix| has_any(prefix, ENVIRONMENT_MARKS))
}

/// Whether `folder` is the `bin` of an environment that was made in an application's own folder.
pub fn is_bin_of_mixed_environment(folder: &Path) -> bool {
    is_bin_of_environment(folder)
        && prefix_of(folder).is_some_and(|it| has_any(it, APPLICATION_MARKS))
}

/// As [`is_bin_of_environment`], or of a tool under `/opt`.
pub fn is_bin_of_installation(folder: &Path) -> bool {
    prefix_of(folder).is_some_and(is_installation)
}

fn installation_of(program: &Path) -> Option<&Path> {
    prefix_of(program.parent()?).filter(|prefix| is_installation(prefix))
}

/// The known settings of the installation that holds `program`.
pub fn own_settings(view: &FileView, program: &Path) -> io::Result<Vec<Route>> {
    let Some(prefix) = installation_of(program) else { return Ok(Vec::new()) };
    let mut found = view.matching(&prefix.join("etc"), SETTINGS)?;
    found.retain(|route| !prefix.starts_with(&route.real));
    Ok(found)
}

/// The folder `name` of an installation, unless it or the installation is someone's own.
fn software_folder(view: &FileView, prefix: &Path, name: &Path) -> io::Result<Option<Route>> {
    let is_state = NOT_SOFTWARE.iter().any(|state| name.starts_with(state));
    if is_state || name.as_os_str().as_bytes().starts_with(b".") || is_private(prefix) {
        return Ok(None);
    }
    let is_own = |it: &Route| it.is_folder && it.real.starts_with(prefix) && !is_private(&it.real);
    Ok(view.find(prefix.join(name))?.filter(is_own))
}

/// The programs that a script names as `../NAME/program` or `PREFIX/NAME/program` in its
/// installation, and their folders.
pub fn wrapped(view: &FileView, script: &Path) -> io::Result<Vec<Route>> {
    let Some(prefix) = installation_of(script) else { return Ok(Vec::new()) };
    let mut text = Vec::new();
    fs::File::open(script)?.take(WRAPPER_BYTES).read_to_end(&mut text)?;
    // The prefix is spelled out, or is whatever a variable or a command gives.
    let is_prefix = |start: &[u8]| {
        start.ends_with(prefix.as_os_str().as_bytes())
            || [&b".."[..], b"}", b")", b"\""].iter().any(|end| start.ends_with(end))
            || start.iter().rfind(|it| !it.is_ascii_alphanumeric() && **it != b'_') == Some(&b'$')
    };
    let mut found = Vec::new();
    for slash in memchr::memchr_iter(b'/', &text).filter(|slash| is_prefix(&text[..*slash])) {
        let path = Path::new(path_at(&text[slash + 1..]));
        let Some(top) = path.iter().next().filter(|top| *top != "/" && *top != "..") else {
            continue;
        };
        let Some(named) = view.find(prefix.join(path))? else { continue };
        let is_program = named.is_file && is_code(&named.real);
        let holds_code = |(name, kind): (OsString, FileType)| match kind.is_dir() {
            true => name == "bin" || name == "program",
            false => is_code(&named.real.join(name)),
        };
        // A wrapper also names the folders of its logs and uploads.
        if is_program || list(&named.real)?.into_iter().any(holds_code) {
            found.extend(software_folder(view, prefix, top.as_ref())?);
        }
        found.extend((is_program && named.real.starts_with(prefix)).then_some(named));
    }
    Ok(found)
}

fn is_code(file: &Path) -> bool {
    file.extension().is_some_and(|end| ["jar", "py", "js", "pl"].iter().any(|code| end == *code))
        || file.metadata().is_ok_and(|found| found.mode() & 0o111 != 0)
}

/// The path that `text` starts with.
fn path_at(text: &[u8]) -> &OsStr {
    let is_end = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"/+-._".contains(byte);
    OsStr::from_bytes(text.split(is_end).next().unwrap_or_default())
}

/// The interpreter that a Python venv was made from, for a program in the venv.
pub fn venv_base(view: &FileView, path: &Path) -> io::Result<Option<PathBuf>> {
    let Some(prefix) = path.ancestors().nth(2) else { return Ok(None) };
    let Some(route) = view.find(prefix.join("pyvenv.cfg"))? else { return Ok(None) };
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
    // What cannot be listed may be anything.
    list(folder).map_or(true, |entries| {
        entries.is_empty() || is_private_with(folder, entries.iter().map(|(name, _)| &**name))
    })
}

/// Whether a folder with these entries is an application's or a person's.
pub fn is_private_with<'a>(folder: &Path, mut names: impl Iterator<Item = &'a OsStr>) -> bool {
    let callers =
        [crate::policy::callers_home(), std::env::current_dir().ok(), Some(std::env::temp_dir())];
    // `/`, `/srv` and the like belong to no tool, and `share` there is someone's files.
    let is_shared = folder.iter().count() <= 2 && folder != Path::new("/opt");
    is_shared
        || folder.parent() == Some("/home".as_ref())
        || names.any(|name| APPLICATION_MARKS.iter().any(|mark| name == *mark))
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
            .map(|start| path_at(&contents[start..]).into())
            .collect();
    paths.retain(|path| store_item(path).is_some() && !path.iter().any(|part| part == ".."));
    paths.extend(paths.clone().iter().filter_map(|path| store_item(path)).map(Into::into));
    paths.sort();
    paths.dedup();
    Ok(paths)
}
