//! What a policy takes from the host: variables, the view, and what each program adds to it.

mod caller;
mod data;
mod home;
mod mentions;
mod service;
mod sockets;
mod withheld;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::environment::DEFAULT_PATH;
use super::program::Search;
use super::view::{Entry, FileView, if_present, inside};
use super::{Environment, HOME, IdMap, Mount, MountKind, Program, host_mounts, program};
use crate::error::{Context, ErrorKind, Result};
use crate::lock;
use crate::policy::{Policy, View};

/// A program's name, the caller's `PATH`, and the job's `LD_LIBRARY_PATH`.
type ProgramKey = [OsString; 3];

#[derive(Debug, Clone)]
struct KnownProgram {
    path: PathBuf,
    identity: [i64; 3],
    program: Arc<Program>,
}

#[derive(Debug)]
pub struct HostFiles {
    pub environment: Environment,
    kind: View,
    view: FileView,
    home_links: caller::HomeLinks,
    /// The caller's executable, unless the policy names it.
    service: Option<PathBuf>,
    sockets_are_guarded: bool,
    programs: Mutex<BTreeMap<ProgramKey, KnownProgram>>,
}

impl HostFiles {
    /// `workspaces` are the real paths of the folders that hold jobs.
    pub fn read(
        policy: &Policy,
        workspaces: &[PathBuf],
        sockets_are_guarded: bool,
    ) -> Result<Self> {
        let mut environment = Environment::from_entries(&policy.env)?;
        let mut view = FileView::default();
        workspaces.iter().for_each(|folder| view.distrust(folder.clone()));
        let settings = host_mounts::show_tables(&mut view, policy)
            .cannot(ErrorKind::Setup, "read the host's system folders")?;
        let mut added = host_mounts::apply_policy(&mut view, policy)?;
        workspaces.iter().for_each(|folder| view.hide(folder, true));
        let service = service::executable().filter(|it| !added.contains(it) && !view.hides(it));

        let mut home_links = caller::HomeLinks::new();
        if policy.view == View::System {
            let before = (!sockets_are_guarded).then(|| view.clone());
            home_links = caller::add_callers_data(&mut view, &mut environment, &settings)?;
            if let Some(before) = before {
                added.extend(shown(view.effective()).filter(|path| !before.covers(path)));
            }
        }
        if let Some(template) = &policy.home_template {
            home_links.retain(|path, _| !is_taken(template, path));
        }
        if !sockets_are_guarded {
            let mut found = sockets::bound(&view).cannot(ErrorKind::Setup, "list the sockets")?;
            for path in added {
                let below = sockets::below(&view, &path);
                found.extend(below.cannot_at(ErrorKind::InvalidPolicy, "search", &path)?);
            }
            found.iter().for_each(|socket| view.hide(socket, false));
        }
        if let Some(service) = &service
            && view.covers(service)
            && !service::is_shared(&view, service)
        {
            view.hide(service, false);
        }
        Ok(Self {
            environment,
            kind: policy.view,
            view,
            home_links,
            service,
            sockets_are_guarded,
            programs: Mutex::default(),
        })
    }

    pub fn program(&self, name: &OsStr, environment: &Environment) -> Result<Arc<Program>> {
        let identity =
            |file: &Metadata| [file.ino().cast_signed(), file.ctime(), file.ctime_nsec()];
        let callers_path = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
        let library_path = environment.get("LD_LIBRARY_PATH").unwrap_or_default();
        let is_path = name.as_encoded_bytes().contains(&b'/');
        let absolute = is_path.then(|| std::path::absolute(name).ok()).flatten();
        let key =
            [absolute.map_or(name.into(), Into::into), callers_path.clone(), library_path.into()];
        let known = lock(&self.programs).get(&key).cloned();
        if let Some(known) = known
            && known.path.metadata().is_ok_and(|file| identity(&file) == known.identity)
        {
            return Ok(known.program);
        }
        let (path, file) = program::locate(name)?;
        let search = Search {
            view: &self.view,
            kind: self.kind,
            library_path,
            path: self.environment.get("PATH").unwrap_or(&callers_path),
            service: self.service.as_deref(),
        };
        let resolved = program::resolve(search, &path, (!is_path).then_some(name));
        // The host's files may have changed by the time that another program is named.
        self.view.forget_routes();
        let mut program = resolved?;
        self.hide_in_extra(&mut program).cannot_at(
            ErrorKind::ProgramNotExecutable,
            "read the folders around",
            &path,
        )?;
        let program = Arc::new(program);
        let known = KnownProgram { path, identity: identity(&file), program: program.clone() };
        lock(&self.programs).insert(key, known);
        Ok(program)
    }

    /// What is hidden in the view is hidden in the program's own folders too.
    fn hide_in_extra(&self, program: &mut Program) -> io::Result<()> {
        let mut folders =
            Vec::from_iter(shown(program.extra.iter().map(|(it, entry)| (&**it, entry))));
        folders.sort();
        folders.dedup_by(|below, above| below.starts_with(above));
        let mut found = Vec::from_iter(self.service.clone().filter(|service| {
            folders.iter().any(|folder| service.starts_with(folder))
                && !program.executables.contains(&inside(service))
                && !service::is_shared(&self.view, service)
        }));
        for folder in folders.iter().filter(|_| !self.sockets_are_guarded) {
            found.extend(sockets::below(&self.view, folder)?);
        }
        program.extra.extend(found.into_iter().map(|path| (path, Entry::Hidden { folder: false })));
        Ok(())
    }

    /// Whether a sandbox that was built for no program in particular can run this one.
    pub fn suits_any_sandbox(&self, program: &Program) -> bool {
        program.extra.is_empty() && self.kind == View::System
    }

    pub fn view_for(&self, program: &Program) -> Cow<'_, FileView> {
        let mut view = Cow::Borrowed(&self.view);
        if !program.extra.is_empty() {
            view.to_mut().extend(program.extra.iter().cloned());
        }
        view
    }

    /// The steps that follow the job's own mounts, and leave the root read-only.
    pub fn mounts(&self, program: &Program, ids: &IdMap) -> Vec<Mount> {
        let link = |(path, real): (&PathBuf, &PathBuf)| {
            let (path, target) = (Path::new(HOME).join(path), inside(real));
            // The caller's home can be the same path as the job's.
            (path != target).then(|| Mount::new(path, MountKind::Symlink { target: target.into() }))
        };
        let mut mounts = Vec::from_iter(self.home_links.iter().filter_map(link));
        mounts.extend(host_mounts::from_host(&self.view_for(program), ids));
        mounts
    }

    /// Those of `paths` that exist on the host and that `view` does not reach, each with
    /// its real path. One that leads to something visible counts only if it was `listed`.
    pub fn unreachable<'a>(
        own: &[Mount],
        view: &FileView,
        paths: impl Iterator<Item = (&'a Path, bool)>,
    ) -> Vec<(PathBuf, PathBuf)> {
        // A path of the host's can be shown below the job's own `/tmp`.
        let is_own = |path: &Path| {
            ["/etc/passwd", "/etc/group"].iter().any(|own| Path::new(own).starts_with(path))
                || own.iter().any(|own| {
                    (path.starts_with(&own.path) && own.path != "/tmp")
                        || Path::new(&own.path).starts_with(path)
                })
        };
        paths
            .filter_map(|(path, listed)| {
                let route = if_present(view.route(path)).ok()??;
                let is_skeleton = view.leads_through(&route.real) && !listed;
                let is_reachable = view.missing(&route).is_empty() && !view.hides(&route.real);
                let has_detour = path.iter().any(|part| part == "..");
                let asked = if has_detour { route.real.clone() } else { path.into() };
                (!is_own(path) && !is_skeleton && !is_reachable).then_some((asked, route.real))
            })
            .collect()
    }
}

fn shown<'a>(
    entries: impl Iterator<Item = (&'a Path, &'a Entry)>,
) -> impl Iterator<Item = PathBuf> {
    entries.filter(|(_, entry)| **entry == Entry::Shown).map(|(path, _)| path.into())
}

/// Whether a home template has `path`, or something other than a folder on the way to it.
fn is_taken(template: &Path, path: &Path) -> bool {
    path.ancestors().filter(|part| !part.as_os_str().is_empty()).any(|part| {
        template.join(part).symlink_metadata().is_ok_and(|found| part == path || !found.is_dir())
    })
}
