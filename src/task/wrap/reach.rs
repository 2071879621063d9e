//! Which of the host's paths an argument may name, and where a path leads.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::WrapOptions;
use super::tables::{self, lists, lists_in_any_case, split_extension};
use crate::error::Context;
use crate::{ErrorKind, Policy, Result};

const MAX_LINKS: usize = 40;

fn is_under(table: &str, path: &Path) -> bool {
    table.split(' ').any(|folder| path.starts_with(folder))
}

pub fn is_system(path: &Path) -> bool {
    is_under(tables::SYSTEM, path) && !is_under(tables::NOT_SYSTEM, path)
}

/// Whether a path lies in a system folder in which no application can be installed.
pub fn is_only_system(path: &Path) -> bool {
    let holds = |above: &Path| lists(tables::HOLDS_APPLICATIONS, above.as_os_str().as_bytes());
    is_system(path) && !path.ancestors().skip(1).any(holds)
}

fn is_secret(path: &Path) -> bool {
    let is_secret_name = |name: &[u8]| {
        // The second holds other jobs' workspaces.
        let starts = |start: &[u8]| name.strip_prefix(start);
        lists(tables::SECRET_NAMES, name)
            || starts(b".env.").is_some()
            || starts(b"pdfx-sandbox-").is_some_and(|id| id.first().is_some_and(u8::is_ascii_digit))
    };
    let holds_key = || {
        let mut head = Vec::new();
        let read = |file: std::fs::File| file.take(1024).read_to_end(&mut head);
        path.is_file()
            && std::fs::File::open(path).and_then(read).is_ok()
            && memchr::memmem::find(&head, b"-----BEGIN").is_some()
    };
    let extension = split_extension(path.as_os_str().as_bytes()).1;
    path.iter().any(|name| is_secret_name(name.as_bytes()))
        || path.file_name().is_some_and(|name| lists(tables::SECRET_FILES, name.as_bytes()))
        || lists_in_any_case(tables::SECRET_TYPES, extension)
        || (extension.eq_ignore_ascii_case(b"key") && holds_key())
}

#[derive(Debug)]
pub struct Reach {
    under: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    /// Folders such as `/usr/share/app` that the application runs in, or that the user named.
    applications: Vec<PathBuf>,
}

impl Reach {
    pub fn new(options: &WrapOptions, directory: &Path) -> Result<Self> {
        let real = |folder: &PathBuf| {
            folder.canonicalize().cannot_at(ErrorKind::Usage, "use --files-under", folder)
        };
        let under = options.files_under.iter().map(real).collect::<Result<Vec<_>>>()?;
        let hidden = options.hidden.iter().flat_map(|path| Policy::expand_home(path));
        let own = under.iter().map(PathBuf::as_path).chain([directory]);
        Ok(Self {
            hidden: hidden.flat_map(|path| path.canonicalize()).collect(),
            applications: Vec::from_iter(
                own.filter(|it| is_system(it) && !is_only_system(it)).map(Into::into),
            ),
            under,
        })
    }

    pub fn is_system(&self, real: &Path) -> bool {
        is_system(real) && !self.applications.iter().any(|folder| real.starts_with(folder))
    }

    pub fn hides(&self, real: &Path) -> bool {
        self.hidden.iter().any(|hidden| real.starts_with(hidden))
    }

    /// Why a real path cannot be read or written for a tool.
    pub fn refusal(&self, real: &Path) -> Option<&'static str> {
        if self.is_system(real) {
            Some("it is in a system folder")
        } else if is_secret(real) {
            Some("its name is that of a secret")
        } else if self.hides(real) {
            Some("the policy hides it")
        } else if !self.under.is_empty()
            && !self.under.iter().any(|folder| real.starts_with(folder))
        {
            Some("it is outside --files-under")
        } else {
            None
        }
    }
}

/// The way to a path that need not exist.
#[derive(Debug)]
pub struct Way {
    /// The last real folder on the way.
    pub folder: PathBuf,
    /// The rest: a file's name, names that do not exist yet, or nothing for the folder itself.
    pub rest: PathBuf,
    pub file: Option<Metadata>,
    /// Each link that was followed, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The folders that `..` led out of.
    pub passed: Vec<PathBuf>,
}

impl Way {
    /// `None` if nothing can be at `path`. `from` is a real folder.
    pub fn find(from: &Path, path: &Path) -> Option<Self> {
        let reversed = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (folder, rest) = (from.into(), PathBuf::new());
        let mut way = Self { folder, rest, file: None, links: Vec::new(), passed: Vec::new() };
        let mut pending = reversed(path);
        while let Some(name) = pending.pop() {
            let next = way.folder.join(&name);
            match name.as_bytes() {
                b"." => {}
                b"/" => way.folder = next,
                b".." => {
                    way.passed.push(way.folder.clone());
                    way.folder.pop();
                }
                // Its links lead to whatever this process has open.
                _ if next == Path::new("/proc") => return None,
                _ => match next.symlink_metadata() {
                    Ok(found) if found.is_dir() => way.folder = next,
                    Ok(found) if found.is_symlink() && way.links.len() < MAX_LINKS => {
                        let target = next.read_link().ok()?;
                        pending.extend(reversed(&target));
                        way.links.push((next, target));
                    }
                    Ok(found) if pending.is_empty() && !found.is_symlink() => {
                        (way.rest, way.file) = (name.into(), Some(found));
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                        way.rest = [name].iter().chain(pending.iter().rev()).collect();
                        return way.rest.iter().all(|name| name != "..").then_some(way);
                    }
                    _ => return None,
                },
            }
        }
        Some(way)
    }

    pub fn is_folder(&self) -> bool {
        self.rest.as_os_str().is_empty()
    }

    pub fn real(&self) -> PathBuf {
        self.folder.iter().chain(&self.rest).collect()
    }
}
