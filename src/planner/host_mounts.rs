//! From a policy to its view, and from a view to the ordered mounts of a job.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::environment::table::lists;
use super::system_view::{HARDWARE, HIDDEN, HIDDEN_IN_SETTINGS, NETWORK, R_LIBRARY_LINES};
use super::system_view::{R_SITE_VARIABLES, SETTINGS, SETTINGS_FOLDERS, SOFTWARE, STATE, STOCK};
use super::view::{Entry, FileView, Route, if_present, inside, list, list_some, matches};
use super::{Access, HOME, HostFiles, IdMap, Mount, MountKind, SCRATCH, WORK};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::{Policy, View};

/// Up to this size, a copy of a settings file is quicker than a mount.
const MAX_COPIED_BYTES: u64 = 8 << 10;
/// Settings files that are nearly always larger.
const LARGE_SETTINGS: [&str; 2] = ["ld.so.cache", "mime.types"];
const OFTEN_EMPTY: [&str; 4] =
    ["/usr/lib64", "/usr/local/lib64", "/usr/local/libexec", "/usr/local/sbin"];
const OWN_HOSTS: &[u8] = b"127.0.0.1 localhost\n::1 localhost\n127.0.0.1 sandbox\n";

/// Shows what the tables list. Returns the folders of settings among it.
pub fn show_tables(view: &mut FileView, policy: &Policy) -> io::Result<Vec<Route>> {
    let (mut listed, mut settings) = (Vec::<&str>::new(), Vec::new());
    if policy.view == View::System {
        listed.extend(STATE.iter().chain(HARDWARE));
        for (top, names) in SOFTWARE {
            for route in view.matching(top.as_ref(), names)? {
                show_software(view, &route)?;
            }
        }
        for top in SETTINGS_FOLDERS {
            for route in view.matching(top.as_ref(), SETTINGS)? {
                if !has_closed_policy(&route) {
                    view.extend(setting(view, &route)?);
                }
                settings.extend(route.is_folder.then_some(route));
            }
        }
    }
    let mut hosts = Vec::new();
    if policy.network {
        listed.extend(NETWORK);
        hosts = if_present(fs::read("/etc/hosts"))?.unwrap_or_default();
        hosts.push(b'\n');
    } else {
        // Older C libraries would ask DNS first.
        view.extend([("/etc/nsswitch.conf".into(), Entry::Copy(b"hosts: files\n"[..].into()))]);
    }
    hosts.extend(OWN_HOSTS);
    view.extend([("/etc/hosts".into(), Entry::Copy(hosts.into()))]);
    for path in listed {
        view.find(path)?.inspect(|route| view.show(route));
    }
    Ok(settings)
}

/// Whether a root caller's tool, which is another user, could not read ImageMagick's security
/// policy here, and would run without it. The files of such a folder are taken one by one later.
fn has_closed_policy(folder: &Route) -> bool {
    let lacks = |path: &Path, bits| path.metadata().is_ok_and(|found| found.mode() & bits != bits);
    matches("ImageMagick*", folder.real.file_name().unwrap_or_default().as_bytes())
        && rustix::process::geteuid().is_root()
        && (lacks(&folder.real, 0o001) || lacks(&folder.real.join("policy.xml"), 0o004))
}

/// The entries that hide what [`HIDDEN`] lists in a folder of software.
pub fn secrets_in(view: &FileView, folder: &Route) -> io::Result<Vec<(PathBuf, Entry)>> {
    let name = folder.real.file_name().unwrap_or_default().as_bytes();
    let mut found = Vec::new();
    for (_, names) in HIDDEN.iter().filter(|(folder, _)| name == folder.as_bytes()) {
        for route in view.matching(&folder.real, names)? {
            found.extend(hidden_unless_stock(route)?);
        }
    }
    Ok(found)
}

/// Hiding a folder costs a mount, and some mostly hold only what the distribution put there.
fn hidden_unless_stock(route: Route) -> io::Result<Option<(PathBuf, Entry)>> {
    if let Some((_, stock)) = STOCK.iter().find(|(name, _)| route.real.ends_with(name))
        && route.is_folder
        && list(&route.real)?
            .iter()
            .all(|(name, kind)| kind.is_symlink() || lists(stock, name.as_bytes()))
    {
        return Ok(None);
    }
    Ok(Some(hidden(route)))
}

/// The names of a folder's entries, if it has at most one and that is a link.
fn at_most_one_link(folder: &Path) -> io::Result<Option<Vec<OsString>>> {
    let entries = list_some(folder, 2)?;
    let is_bare = entries.len() < 2 && entries.iter().all(|(_, kind)| kind.is_symlink());
    Ok(is_bare.then(|| entries.into_iter().map(|(name, _)| name).collect()))
}

/// Shows a folder of software. One that is all but empty is made anew, which saves a mount.
fn show_software(view: &mut FileView, route: &Route) -> io::Result<()> {
    let is_new = !view.has(&route.real);
    view.show_way(route);
    if !is_new {
        return Ok(());
    }
    if OFTEN_EMPTY.iter().any(|folder| route.real == Path::new(folder))
        && let Some(names) = at_most_one_link(&route.real)?
    {
        view.extend([(route.real.clone(), Entry::Passage)]);
        for link in names.into_iter().map(|name| route.real.join(name)) {
            view.extend([(link.clone(), Entry::Link(fs::read_link(link)?))]);
        }
        return Ok(());
    }
    view.show(route);
    view.extend(secrets_in(view, route)?);
    Ok(())
}

fn hidden(route: Route) -> (PathBuf, Entry) {
    (route.real, Entry::Hidden { folder: route.is_folder })
}

/// The entries for a file or folder of [`SETTINGS`], without the secrets in it.
pub fn setting(view: &FileView, route: &Route) -> io::Result<Vec<(PathBuf, Entry)>> {
    let name = route.real.file_name().unwrap_or_default();
    let mut entries = view.missing(route);
    if route.real.ends_with(R_SITE_VARIABLES) {
        let text = if_present(fs::read(&route.real))?.unwrap_or_default();
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        let kept = lines.filter(|line| line.trim_ascii_start().starts_with(R_LIBRARY_LINES));
        entries.push((route.real.clone(), Entry::Copy(kept.flatten().copied().collect())));
    } else if route.is_file
        && !LARGE_SETTINGS.iter().any(|large| name == *large)
        && let Some((_, entry @ Entry::Shown)) = entries.last_mut()
        && let Some(contents) = small_public_file(&route.real)?
    {
        *entry = Entry::Copy(contents.into());
    }
    for (_, secret) in HIDDEN_IN_SETTINGS.iter().filter(|(it, _)| matches(it, name.as_bytes())) {
        if let Some(secret) = if_present(view.route_from(route.clone(), secret.as_ref()))? {
            entries.extend(hidden_unless_stock(secret)?);
        }
    }
    Ok(entries)
}

fn small_public_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(mut file) = if_present(File::open(path))? else { return Ok(None) };
    let found = file.metadata()?;
    if found.len() > MAX_COPIED_BYTES || found.mode() & 0o004 == 0 {
        return Ok(None);
    }
    let mut contents = vec![0; found.len() as usize];
    Ok(if_present(file.read_exact(&mut contents))?.map(|()| contents))
}

/// Applies `hide` and `ro`. Returns the real paths that `ro` adds.
pub fn apply_policy(view: &mut FileView, policy: &Policy) -> Result<Vec<PathBuf>> {
    let mut to_hide = Vec::new();
    for path in &policy.hide {
        to_hide.extend(hidden_route(view, &with_home(path, "hide")?)?);
    }
    to_hide.iter().for_each(|route| view.hide(&route.real, route.is_folder));
    let mut added = Vec::new();
    for path in &policy.ro {
        let route = added_route(view, &with_home(path, "show")?)?;
        view.show(&route);
        added.push(route.real);
    }
    // Again, because `--hide` wins over `--ro` on the same path.
    view.extend(to_hide.into_iter().map(hidden));
    Ok(added)
}

/// A path that does not exist hides nothing, so one that was surely meant otherwise is refused.
fn hidden_route(view: &FileView, path: &Path) -> Result<Option<Route>> {
    let refuse =
        |why| Err(Error::new(ErrorKind::InvalidPolicy, format!("cannot hide {path:?}: {why}")));
    let is_pattern_or_list = |missing: &Path| {
        let name = missing.file_name().unwrap_or_default().to_string_lossy();
        name.contains('*')
            || name.split_once(',').is_some_and(|(first, _)| missing.with_file_name(first).exists())
    };
    match view.find(path).cannot_at(ErrorKind::InvalidPolicy, "hide", path)? {
        _ if path.as_os_str().is_empty() => refuse("the path is empty"),
        None if path.ancestors().take_while(|part| !part.exists()).any(is_pattern_or_list) => {
            refuse("it does not exist, and hide takes no pattern or list")
        }
        found => Ok(found),
    }
}

/// Expands the `~` of `--hide=~/secret`, which no shell does, and refuses a `$NAME`. Either has been
/// joined to a folder by now.
fn with_home(path: &Path, action: &str) -> Result<PathBuf> {
    let is_unexpanded = |part: &&Path| {
        let name = part.file_name().unwrap_or_default().as_bytes();
        matches!(name, [b'~' | b'$', ..]) && !part.exists()
    };
    let Some(start) = path.ancestors().filter(is_unexpanded).last() else { return Ok(path.into()) };
    let typed = path.strip_prefix(start.parent().unwrap_or(start)).unwrap_or(path);
    Policy::expand_home(typed).map_err(|why| {
        Error::new(ErrorKind::InvalidPolicy, format!("cannot {action} {typed:?}: {why}"))
    })
}

impl HostFiles {
    /// Whether `path` is one of the folders or files of settings and state in the `system` view.
    pub fn is_listed(path: &Path) -> bool {
        let is_setting = |name: &Path| {
            let fits = |pattern: &&str| matches(pattern, name.as_os_str().as_bytes());
            let depth = name.iter().count();
            SETTINGS.iter().filter(|pattern| pattern.split('/').count() == depth).any(fits)
        };
        SETTINGS_FOLDERS.iter().any(|top| path.strip_prefix(top).is_ok_and(is_setting))
            || STATE.iter().chain(HARDWARE).any(|listed| path == Path::new(listed))
    }
}

fn added_route(view: &FileView, path: &Path) -> Result<Route> {
    let refuse =
        |why: &str| Error::new(ErrorKind::InvalidPolicy, format!("cannot show {path:?}: {why}"));
    if path.as_os_str().is_empty() {
        return Err(refuse("the path is empty"));
    }
    let route = match view.route(path) {
        Err(error) if error.raw_os_error() == Some(libc::EXDEV) => {
            return Err(refuse("it is in a workspace, which the tool can change"));
        }
        other => other.cannot_at(ErrorKind::InvalidPolicy, "show", path)?,
    };
    if path.starts_with(WORK) {
        return Err(refuse("inside, /work is the job's own folder").with_hint(
            "pass it with --input, or make a symlink to it outside /work and give that to --ro",
        ));
    }
    let own =
        ["/", "/dev", HOME].into_iter().chain(SCRATCH).any(|own| route.real == Path::new(own));
    if own || route.real.starts_with("/proc") {
        return Err(refuse("the job has its own")
            .with_hint("name the folders or files below it that the tool needs"));
    }
    Ok(route)
}

/// The host's parts of the root, and the steps that leave it read-only.
pub fn from_host(view: &FileView, ids: &IdMap) -> Vec<Mount> {
    let (uid, gid) = (ids.uid.inside, ids.gid.inside);
    let text = |path, text: String| {
        Mount::new(path, MountKind::File { mode: 0o644, contents: text.into() })
    };
    let mut seals = Vec::new();
    let mut mounts = vec![
        text("/etc/passwd", format!("sandbox:x:{uid}:{gid}::{HOME}:/bin/sh\n")),
        text("/etc/group", format!("sandbox:x:{gid}:\n")),
    ];
    for (path, entry) in view.effective() {
        let kind = match entry {
            Entry::Shown => {
                MountKind::Bind { source: path.into(), access: Access::ReadOnly, optional: false }
            }
            Entry::Copy(contents) => MountKind::File { mode: 0o644, contents: contents.to_vec() },
            Entry::Link(target) => MountKind::Symlink { target: inside(target).into() },
            Entry::Passage => MountKind::Directory { mode: 0o755 },
            Entry::Hidden { folder: false } => MountKind::Blank,
            Entry::Hidden { folder: true } => {
                seals.push(Mount::new(inside(path), MountKind::Seal));
                MountKind::Tmpfs { mode: 0o755, bytes: None, inodes: None, executable: false }
            }
        };
        mounts.push(Mount::new(inside(path), kind));
    }
    mounts.extend(seals);
    mounts.push(Mount::new("/", MountKind::Seal));
    mounts
}
