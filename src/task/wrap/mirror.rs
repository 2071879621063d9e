//! The job's side of `wrap`: shows the workspace's folders at the host's paths.
//!
//! A server takes a [`Mirror`] from its clients, so nothing in one may show a file of the host.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::reach::{is_only_system, is_system};
use super::{name_of, on_host};
use crate::job::Layout;
use crate::protocol::{Access, HOME, Mount, MountKind, Plan, SCRATCH, WORK};
use crate::task::wire::{Rest, Text};
use crate::task::{Done, usage};
use crate::{Command, Job, Outcome, Result};

/// Where the whole workspace is, for folders such as `/` that cannot be private at their own path.
const ELSEWHERE: &str = "/private";
/// Folders that the job's software is found through.
const SHARED: [&str; 3] = ["/", "/usr", "/usr/local"];
const MAX_MOUNTS: usize = 256;
const MAX_PATHS: usize = 100_000;

/// All paths are absolute and real on the caller's host.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    pub directory: Text,
    pub folders: Vec<Text>,
    /// Files and links that must be at their path even if their folder cannot.
    pub absolute: Vec<Text>,
}

/// A large input that is mounted read-only. Only a local caller can give one.
#[derive(Debug, Clone)]
pub struct Shown {
    pub path: PathBuf,
    pub identity: (u64, u64),
    pub bytes: u64,
}

/// What is new or changed in the workspace, by name.
#[derive(Debug, Default)]
pub struct Left {
    pub files: Vec<Text>,
    pub rest: Rest,
}

#[derive(Debug)]
struct Mirrored {
    folders: Vec<PathBuf>,
    absolute: Vec<PathBuf>,
    links: Vec<PathBuf>,
    shown: Vec<Shown>,
    needs_elsewhere: bool,
    /// The paths of the finished plan. Those in a private folder are not the tool's work.
    planned: OnceLock<BTreeSet<PathBuf>>,
}

fn checked(path: &Text) -> Result<PathBuf> {
    let path = path.as_path();
    if path == Path::new("/") { Ok(path.into()) } else { Ok(on_host(name_of(path)?.as_path())) }
}

fn below(top: &str, path: &Path) -> PathBuf {
    Path::new(top).iter().chain(path.iter().skip(1)).collect()
}

fn is_shared(folder: &Path) -> bool {
    SHARED.iter().any(|shared| folder == Path::new(shared)) || is_only_system(folder)
}

/// Puts [`ELSEWHERE`] in front of each mention of `path` in an argument.
fn redirect(word: OsString, path: &Path) -> OsString {
    let (mut word, path) = (word.into_vec(), path.as_os_str().as_bytes());
    for at in Vec::from_iter(memchr::memmem::rfind_iter(&word, path)) {
        let slashes = word[..at].iter().rev().take_while(|byte| **byte == b'/').count();
        let starts = matches!(
            word[..at - slashes],
            [] | [b'-', _] | [.., b'=' | b':' | b',' | b'@' | b'(' | b'\'']
        );
        if starts && word.get(at + path.len()).is_none_or(|next| b"/[:,;)'".contains(next)) {
            word.splice(at..at, ELSEWHERE.bytes());
        }
    }
    OsString::from_vec(word)
}

impl Mirror {
    /// Runs the command in a job that holds its inputs. `run` connects its streams.
    pub fn run(
        &self,
        job: &Job,
        words: &[OsString],
        shown: &[Shown],
        done: &mut Done,
        run: impl FnOnce(&mut Command) -> Result<Outcome>,
    ) -> Result<Left> {
        if self.folders.len() + self.absolute.len() > MAX_PATHS {
            return Err(usage(format!("the command line names more than {MAX_PATHS} paths")));
        }
        let (before, blueprint) = (job.snapshot()?, job.blueprint()?);
        let (name, arguments) = words.split_first().ok_or_else(|| usage("the command is empty"))?;
        let program = blueprint.files.program(name, &blueprint.files.environment)?;
        let view = blueprint.files.view_for(&program);
        let is_in_view = |path: &Path| view.covers(path) && !path.starts_with(WORK);
        let directory = checked(&self.directory)?;
        let absolute = self.absolute.iter().map(checked).collect::<Result<Vec<_>>>()?;
        let moved = Vec::from_iter(absolute.iter().filter(|path| {
            let kind = path.strip_prefix("/").ok().and_then(|name| Some(before.get(name)?.kind));
            let is_applications = is_system(path) && path.starts_with(&directory);
            let is_new = kind.is_none() && !shown.iter().any(|it| it.path == **path);
            let cannot_stay = path.parent().is_some_and(is_shared)
                || (is_in_view(path) && (is_new || is_applications));
            cannot_stay && !is_only_system(path) && kind != Some(FileType::Symlink)
        }));
        let mut command = job.command(name);
        command.args(
            arguments
                .iter()
                .map(|word| moved.iter().fold(word.clone(), |word, path| redirect(word, path))),
        );
        let starts_elsewhere = is_shared(&directory) || is_in_view(&directory);
        let needs_elsewhere = starts_elsewhere || !moved.is_empty();
        let links = before.iter().filter(|(_, entry)| entry.kind == FileType::Symlink);
        let layout = Arc::new(Mirrored {
            folders: self.folders.iter().map(checked).collect::<Result<_>>()?,
            absolute,
            links: links.map(|(name, _)| on_host(name)).collect(),
            shown: shown.into(),
            needs_elsewhere,
            planned: OnceLock::new(),
        });
        command.current_dir(if starts_elsewhere {
            below(ELSEWHERE, &directory)
        } else {
            directory
        });
        command.layout = Some(layout.clone());
        let mut left = Left::default();
        if done.outcome.insert(run(&mut command)?.into()).code().is_none() {
            return Ok(left);
        }
        for (name, entry) in job.snapshot()? {
            let is_planned = layout.planned.get().is_some_and(|all| all.contains(&on_host(&name)));
            match entry.kind {
                _ if is_planned || before.get(&name) == Some(&entry) => {}
                FileType::RegularFile => left.files.push(Text::new(name)),
                FileType::Directory => left.rest.folders.push(Text::new(name)),
                _ => left.rest.others.push(Text::new(name)),
            }
        }
        Ok(left)
    }
}

fn path_of(mount: &Mount) -> &Path {
    mount.path.as_ref()
}

/// The place in `mounts` of the last filesystem that is mounted at or above `path`.
fn holder(mounts: &[Mount], path: &Path) -> Option<usize> {
    mounts.iter().rposition(|mount| {
        use MountKind::{Bind, Rebind, Tmpfs};
        matches!(mount.kind, Bind { .. } | Rebind { .. } | Tmpfs { .. })
            && path.starts_with(path_of(mount))
    })
}

fn held_by<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a MountKind> {
    holder(mounts, path).map(|at| &mounts[at].kind)
}

fn is_free(mounts: &[Mount], path: &Path) -> bool {
    !mounts.iter().any(|mount| path_of(mount).starts_with(path))
}

/// Mounts the workspace's copy of `folder` at `path`, and lets the tool do there as in `/work`.
fn rebind(plan: &mut Plan, at: usize, folder: &Path, path: &Path) {
    let source = below(WORK, folder).into();
    plan.mounts.insert(at, Mount::new(path, MountKind::Rebind { source }));
    if let Some(rules) = &mut plan.landlock {
        let own = rules.grants.iter().filter(|(granted, _)| granted == WORK);
        let grants = Vec::from_iter(own.map(|(_, grant)| (path.into(), *grant)));
        rules.grants.extend(grants);
    }
}

/// Makes `folder` private, with one mount as far above it as hides nothing. Few mounts let the tool
/// rename between its folders.
fn make_private(plan: &mut Plan, folder: &Path) {
    let mounts = &mut plan.mounts;
    let is_settled =
        matches!(held_by(mounts, folder), Some(MountKind::Bind { .. } | MountKind::Rebind { .. }));
    if is_settled || is_shared(folder) {
        return;
    }
    let free = folder.ancestors().take_while(|above| !is_shared(above) && is_free(mounts, above));
    let top = free.last().unwrap_or(folder);
    let at = holder(mounts, top);
    if let Some(replaced) = at.filter(|at| path_of(&mounts[*at]) == top) {
        plan.scratch.retain(|scratch| scratch != top);
        if top == Path::new(SCRATCH[0]) {
            // The home stays in memory.
            mounts[replaced].path = HOME.into();
            if let MountKind::Tmpfs { mode, .. } = &mut mounts[replaced].kind {
                *mode = 0o700;
            }
            plan.scratch.insert(0, HOME.into());
            return rebind(plan, replaced, top, top);
        }
        mounts.retain(|mount| mount.kind != MountKind::Seal || path_of(mount) != top);
    }
    // The view's mounts below it come later, and so stay visible. The first mount is the workspace.
    rebind(plan, at.unwrap_or(0) + 1, top, top);
}

impl Layout for Mirrored {
    fn shown_bytes(&self) -> u64 {
        self.shown.iter().map(|file| file.bytes).fold(0, u64::saturating_add)
    }

    fn apply(&self, plan: &mut Plan) -> Result<()> {
        let (seal, usual) = (plan.mounts.pop(), plan.mounts.len());
        let check_size = |plan: &Plan| match plan.mounts.len() - usual.min(plan.mounts.len()) {
            ..=MAX_MOUNTS => Ok(()),
            _ => Err(usage(format!("the command line's paths need more than {MAX_MOUNTS} mounts"))),
        };
        let is_in_work = |path: &Path| path.starts_with(WORK);
        for folder in self.folders.iter().filter(|folder| !is_in_work(folder)) {
            make_private(plan, folder);
            check_size(plan)?;
        }
        let mut needs_elsewhere = self.needs_elsewhere;
        for path in self.absolute.iter().filter(|path| !is_in_work(path) && !is_system(path)) {
            if path.parent().is_some_and(is_shared) && is_free(&plan.mounts, path) {
                let target = below(ELSEWHERE, path).into();
                plan.mounts.push(Mount::new(path, MountKind::Symlink { target }));
                needs_elsewhere = true;
                check_size(plan)?;
            }
        }
        if needs_elsewhere {
            rebind(plan, plan.mounts.len(), "/".as_ref(), ELSEWHERE.as_ref());
        }
        // Last, because it covers the source of the others.
        if self.folders.iter().any(|folder| is_in_work(folder)) {
            rebind(plan, plan.mounts.len(), WORK.as_ref(), WORK.as_ref());
        }
        let mut planned = BTreeSet::new();
        for Shown { path, identity, .. } in &self.shown {
            let is_private = matches!(held_by(&plan.mounts, path), Some(MountKind::Rebind { .. }));
            let places =
                [is_private.then(|| path.clone()), needs_elsewhere.then(|| below(ELSEWHERE, path))];
            let (source, identity) = (path.into(), *identity);
            let kind = MountKind::BindSame { source, access: Access::ReadOnly, identity };
            plan.mounts
                .extend(places.iter().flatten().map(|place| Mount::new(place, kind.clone())));
            planned.insert(path.clone());
        }
        plan.mounts.extend(seal);
        // A link must not lead a mount that hides something away from its place.
        let leads_away = |link: &&PathBuf| {
            plan.mounts
                .iter()
                .any(|mount| path_of(mount).parent().is_some_and(|up| up.starts_with(link)))
        };
        if let Some(link) = self.links.iter().find(leads_away) {
            return Err(usage(format!("{link:?} is a link here, and a folder in the job's view")));
        }
        let is_in_private = |mount: &&Mount| {
            let above = path_of(mount).parent().and_then(|folder| held_by(&plan.mounts, folder));
            matches!(above, Some(MountKind::Rebind { .. }))
        };
        planned.extend(plan.mounts.iter().filter(is_in_private).map(|mount| path_of(mount).into()));
        let _ = self.planned.set(planned);
        Ok(())
    }
}
