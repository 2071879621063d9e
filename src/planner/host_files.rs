//! What a policy takes from the host: variables, the view, and what each program adds to it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::view::{FileView, if_present};
use super::{Environment, IdMap, Mount, Program, host_mounts, program};
use crate::error::Result;
use crate::lock;
use crate::policy::{Policy, View};

/// A program's path, the identity of its file, and the job's `LD_LIBRARY_PATH`.
type ProgramKey = (OsString, [i64; 3], OsString);

#[derive(Debug)]
pub struct HostFiles {
    pub environment: Environment,
    kind: View,
    view: FileView,
    programs: Mutex<BTreeMap<ProgramKey, Arc<Program>>>,
}

impl HostFiles {
    /// `workspaces` are the real paths of the folders that hold jobs.
    pub fn read(
        policy: &Policy,
        workspaces: &[PathBuf],
        sockets_are_guarded: bool,
    ) -> Result<Self> {
        Ok(Self {
            environment: Environment::from_entries(&policy.env)?,
            kind: policy.view,
            view: host_mounts::view(policy, workspaces, sockets_are_guarded)?,
            programs: Mutex::default(),
        })
    }

    pub fn program(&self, name: &OsStr, environment: &Environment) -> Result<Arc<Program>> {
        let (path, file) = program::locate(name)?;
        let library_path = environment.get("LD_LIBRARY_PATH").unwrap_or_default();
        let key = (
            path.clone().into(),
            [file.ino().cast_signed(), file.ctime(), file.ctime_nsec()],
            library_path.into(),
        );
        if let Some(known) = lock(&self.programs).get(&key) {
            return Ok(known.clone());
        }
        let program = Arc::new(program::resolve(&self.view, self.kind, &path, library_path)?);
        lock(&self.programs).insert(key, program.clone());
        Ok(program)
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
        host_mounts::from_host(&self.view_for(program), ids)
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
