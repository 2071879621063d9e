//! From a policy to its view, and from a view to the ordered mounts of a job.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::system_view::{HIDDEN, HIDDEN_IN_JAVA_SETTINGS, NETWORK};
use super::system_view::{SETTINGS, SOFTWARE, STATE};
use super::view::{Entry, FileView, Route, complete, if_present, inside};
use super::{Access, HOME, HostFiles, IdMap, Mount, MountKind, SCRATCH, WORK};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::{Policy, View};

/// `workspaces` are the real paths of the folders that hold jobs.
pub fn view(
    policy: &Policy,
    workspaces: &[PathBuf],
    sockets_are_guarded: bool,
) -> Result<FileView> {
    let mut view = FileView::default();
    workspaces.iter().for_each(|folder| view.distrust(folder.clone()));
    show_tables(&mut view, policy).cannot(ErrorKind::Setup, "read the host's system folders")?;

    let mut hidden = Vec::new();
    for path in &policy.hide {
        let route =
            if_present(view.route(path)).cannot_at(ErrorKind::InvalidPolicy, "hide", path)?;
        hidden.extend(route);
    }
    hidden.iter().for_each(|route| view.hide(&route.real, route.is_folder));
    for path in &policy.ro {
        let route = added_route(&view, path)?;
        view.show(&route);
        // Landlock's rule for the job's own `/tmp` also covers what is mounted below it.
        if !sockets_are_guarded || SCRATCH.iter().any(|own| route.real.starts_with(own)) {
            hide_sockets(&mut view, &route).cannot_at(ErrorKind::InvalidPolicy, "search", path)?;
        }
    }
    // Again, because `--hide` wins over `--ro` on the same path.
    view.extend(
        hidden.into_iter().map(|route| (route.real, Entry::Hidden { folder: route.is_folder })),
    );
    workspaces.iter().for_each(|folder| view.hide(folder, true));
    Ok(view)
}

fn show_tables(view: &mut FileView, policy: &Policy) -> io::Result<()> {
    let mut listed: Vec<&str> = Vec::new();
    if policy.view == View::System {
        listed.extend(SOFTWARE.iter().chain(STATE));
        for route in view.matching(Path::new("/etc"), SETTINGS)? {
            view.show(&route);
            if route.real.as_os_str().as_encoded_bytes().starts_with(b"/etc/java-") {
                let secrets = if_present(view.route_from(route, HIDDEN_IN_JAVA_SETTINGS.as_ref()))?;
                secrets.inspect(|route| view.hide(&route.real, route.is_folder));
            }
        }
    }
    if policy.network {
        listed.extend(NETWORK);
    }
    for path in listed {
        if_present(view.route(path.as_ref()))?.inspect(|route| view.show(route));
    }
    for path in HIDDEN.iter().map(Path::new).filter(|path| path.exists()) {
        if_present(view.route(path))?.inspect(|route| view.hide(&route.real, route.is_folder));
    }
    Ok(())
}

impl HostFiles {
    /// Whether `path` is one of the folders or files of settings and state in the `system` view.
    pub fn is_listed(path: &Path) -> bool {
        match path.strip_prefix("/etc") {
            Ok(name) => {
                let name = name.as_os_str();
                SETTINGS.iter().any(|pattern| complete(pattern, name) == Some(name))
            }
            Err(_) => STATE.iter().any(|listed| path == Path::new(listed)),
        }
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

/// A read-only mount does not close sockets or FIFOs, so where Landlock cannot, they are covered.
fn hide_sockets(view: &mut FileView, route: &Route) -> io::Result<()> {
    let mut pending = vec![(route.real.clone(), route.real.metadata()?.file_type())];
    while let Some((path, kind)) = pending.pop() {
        if kind.is_socket() || kind.is_fifo() {
            view.hide(&path, false);
        } else if kind.is_dir() && !view.hides(&path) {
            for entry in if_present(path.read_dir())?.into_iter().flatten() {
                let entry = entry?;
                pending.extend(if_present(entry.file_type())?.map(|kind| (entry.path(), kind)));
            }
        }
    }
    Ok(())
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
