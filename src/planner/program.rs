//! Finds a program, and all that it needs beyond the view.

mod children;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use super::environment::DEFAULT_PATH;
use super::libraries::{self, Search as Libraries};
use super::shebang::{HEAD_BYTES, Shebang};
use super::view::{Entry, FileView, Route, if_present, inside};
use super::{WORK, elf, host_mounts, prefix};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::View;

/// A program, ready to be run in a view.
#[derive(Debug, Default)]
pub struct Program {
    /// The file to execute, as the sandbox sees it.
    pub path: PathBuf,
    /// What comes before the user's arguments, if not just the name that the user gave.
    pub leading_arguments: Option<Vec<OsString>>,
    /// What the view lacks.
    pub extra: Vec<(PathBuf, Entry)>,
    /// The program, its interpreters and their loader, as the sandbox sees them.
    pub executables: BTreeSet<PathBuf>,
    /// The tool's `PATH`, before the default folders.
    pub path_folders: Vec<PathBuf>,
}

/// Looks `name` up as a shell would, on the caller's `PATH`. A shim would start a second sandbox, so
/// the search passes over it.
pub fn locate(name: &OsStr) -> Result<(PathBuf, Metadata)> {
    locate_on(&std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()), name)
}

fn locate_on(search: &OsStr, name: &OsStr) -> Result<(PathBuf, Metadata)> {
    let is_path = name.as_bytes().contains(&b'/');
    let search = if is_path { "".as_ref() } else { search };
    let may_execute = |path: &Path, file: &Metadata| {
        file.mode() & 0o111 != 0
            && accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS) != Err(Errno::ACCESS)
    };
    let (mut unusable, mut has_shim) = (None, false);
    for candidate in std::env::split_paths(search).map(|folder| folder.join(name)) {
        match candidate.metadata() {
            Ok(file) if file.is_file() && !is_path && super::shim::is_shim(&candidate) => {
                has_shim = true
            }
            Ok(file) if file.is_file() && may_execute(&candidate, &file) => {
                let absolute = std::path::absolute(&candidate);
                return Ok((
                    absolute.cannot_at(ErrorKind::ProgramNotFound, "find", candidate)?,
                    file,
                ));
            }
            Ok(file) if file.is_file() => {
                unusable =
                    Some((candidate, "it has no execute permission, or its mount has noexec"))
            }
            Ok(_) if is_path => unusable = Some((candidate, "it is not a regular file")),
            Err(error) if is_path && error.kind() == io::ErrorKind::PermissionDenied => {
                unusable = Some((candidate, "a folder above it is closed to this user"));
            }
            _ => {}
        }
    }
    Err(match unusable {
        Some((path, why)) => not_executable(&path, why),
        None if has_shim => Error::new(ErrorKind::ProgramNotFound, format!("the program {name:?} is on PATH only as a shim"))
            .with_hint("install it, or give `pdfx-exec shim` its full path"),
        None if is_path => Error::new(ErrorKind::ProgramNotFound, format!("the program {name:?} does not exist")),
        None => Error::new(ErrorKind::ProgramNotFound, format!("the program {name:?} is not on PATH"))
            .with_hint("install it or give its full path; no shell is involved, so each argument is a word of its own"),
    })
}

fn not_executable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ProgramNotExecutable, format!("cannot execute {path:?}: {why}"))
}

/// Where a program's needs are looked for.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub view: &'a FileView,
    pub kind: View,
    pub library_path: &'a OsStr,
    /// The `PATH` that the program would have unsandboxed.
    pub path: &'a OsStr,
    /// The caller's executable, which is hidden unless it is to be run.
    pub service: Option<&'a Path>,
}

/// `name` is what the user called the program, if that was no path.
pub fn resolve(search: Search<'_>, path: &Path, name: Option<&OsStr>) -> Result<Program> {
    let Search { view, kind, .. } = search;
    let program = Program { path: inside(path), ..Program::default() };
    let mut resolver = Resolver { view, search, program, seen: BTreeSet::new() };
    let line = resolver.add(path, None)?;
    let is_in_view = resolver.program.extra.is_empty();
    if kind == View::System {
        let added = resolver.add_children(path, line.is_some());
        added.cannot(ErrorKind::Setup, "read the folders on PATH")?;
    }
    if is_in_view {
        resolver.program.leading_arguments = name.map(|name| vec![name.into()]);
    }
    // The kernel would look for an interpreter under `/work` in the job's folder.
    if let Some(line) = line.filter(|line| line.interpreter.starts_with(WORK)) {
        let interpreter = inside(&line.interpreter);
        let words = [Some(interpreter.clone().into()), line.argument, Some(inside(path).into())];
        resolver.program.leading_arguments = Some(words.into_iter().flatten().collect());
        resolver.program.path = interpreter;
    }
    Ok(resolver.program)
}

struct Resolver<'a> {
    view: &'a FileView,
    search: Search<'a>,
    program: Program,
    seen: BTreeSet<PathBuf>,
}

impl Resolver<'_> {
    /// Adds a file that will be executed. Returns its `#!` line if it is a script.
    fn add(&mut self, path: &Path, interpreter_of: Option<&Path>) -> Result<Option<Shebang>> {
        if !self.seen.insert(path.into()) {
            return Ok(None);
        }
        let route = self.route(path, interpreter_of)?;
        self.need(&route);
        if self.view.hides(&route.real) {
            self.program.extra.push((route.real.clone(), Entry::Shown));
        }
        self.program.executables.insert(inside(&route.real));
        if self.search.kind == View::System {
            self.add_surroundings(&route)?;
        }
        let kind = ErrorKind::ProgramNotExecutable;
        // A file can be executable without being readable. It then gets nothing more.
        let Some(file) = if_present(File::open(&route.real)).cannot_at(kind, "read", path)? else {
            return Ok(None);
        };
        let mut head = Vec::with_capacity(HEAD_BYTES);
        (&file).take(HEAD_BYTES as u64).read_to_end(&mut head).cannot_at(kind, "read", path)?;
        if head.starts_with(elf::MAGIC) {
            return self.add_binary(&route.real, file).map(|()| None);
        }
        let line = Shebang::parse(&head).ok_or_else(|| {
            match head.starts_with("\u{feff}#!".as_bytes()) {
                true => not_executable(path, "a byte-order mark comes before its #! line"),
                false => not_executable(path, "it is no ELF file and has no #! line"),
            }
        })?;
        self.add(&line.interpreter, Some(path))?;
        if let Some(name) = line.env_program() {
            let found = locate_on(self.search.path, name).or_else(|_| locate(name));
            let (found, _) = found.map_err(|_| missing_interpreter(path, name.as_ref()))?;
            self.add(&found, Some(path))?;
            self.put_on_path(found.parent().unwrap_or(&found));
        }
        if self.search.kind == View::System && !self.view.covers(&route.real) {
            self.add_wrapped(&route.real)?;
        }
        Ok(Some(line))
    }

    fn route(&self, path: &Path, interpreter_of: Option<&Path>) -> Result<Route> {
        let in_workspace = || {
            not_executable(path, "it is in the workspace, where nothing may be executed").with_hint(
                "keep the program outside the workspace, or name its interpreter: sh script.sh",
            )
        };
        if path.is_relative() {
            return Err(in_workspace());
        }
        match (self.view.route(path), interpreter_of) {
            (Ok(route), _)
                if self.view.hides(&route.real) && self.search.service != Some(&route.real) =>
            {
                Err(not_executable(path, "the policy hides it"))
            }
            (Ok(route), _) if !route.is_file => {
                Err(not_executable(path, "it is not a regular file"))
            }
            (Err(error), _) if error.raw_os_error() == Some(libc::EXDEV) => Err(in_workspace()),
            (Err(error), Some(user)) if error.kind() == io::ErrorKind::NotFound => {
                Err(missing_interpreter(user, path))
            }
            (other, _) => other.cannot_at(ErrorKind::ProgramNotExecutable, "execute", path),
        }
    }

    fn need(&mut self, route: &Route) {
        self.program.extra.extend(self.view.missing(route));
    }

    fn put_on_path(&mut self, folder: &Path) {
        let folder = inside(folder);
        let is_default = std::env::split_paths(DEFAULT_PATH).any(|default| default == folder);
        if !is_default && !self.program.path_folders.contains(&folder) {
            self.program.path_folders.push(folder);
        }
    }

    fn add_binary(&mut self, real: &Path, file: File) -> Result<()> {
        let elf = elf::read(file).ok_or_else(|| {
            not_executable(
                real,
                format_args!("it is not a 64-bit {} program", std::env::consts::ARCH),
            )
        })?;
        let Some(loader) = &elf.interpreter else { return Ok(()) };
        let loader = self.route(loader, Some(real))?;
        self.need(&loader);
        self.program.executables.insert(inside(&loader.real));
        let search = libraries::search(self.view, real, elf, self.search.library_path);
        match search.cannot_at(ErrorKind::ProgramNotExecutable, "find the libraries of", real)? {
            Libraries::Missing { library, wanted_by } => Err(not_executable(
                real,
                format_args!("the library {library:?}, which {wanted_by:?} needs, is missing"),
            )
            .with_hint("install it, or pass its folder with --env LD_LIBRARY_PATH=FOLDER")),
            Libraries::Found(routes) => {
                for route in routes.iter().chain([&loader]) {
                    self.need(route);
                    let item = prefix::store_item(&route.real)
                        .filter(|_| self.search.kind == View::System);
                    self.program.extra.extend(item.map(|item| (item.into(), Entry::Shown)));
                }
                Ok(())
            }
        }
    }

    /// Adds the prefix of the program, and of each link to it: a venv's `python` is such a link.
    fn add_surroundings(&mut self, route: &Route) -> Result<()> {
        let view = self.view;
        let paths = route.via.iter().map(|(path, _)| path).chain([&route.real]);
        let is_program = |path: &&PathBuf| view.route(path).is_ok_and(|found| found.is_file);
        for path in paths.filter(|path| !view.covers(path) && !view.hides(path)).filter(is_program)
        {
            let (kind, action) = (ErrorKind::ProgramNotExecutable, "read the folders around");
            for part in prefix::own_files(self.view, path).cannot_at(kind, action, path)? {
                self.need(&part);
                let secrets = host_mounts::secrets_in(view, &part).cannot_at(kind, action, path)?;
                self.program.extra.extend(secrets);
                if path.parent() == Some(&part.real) {
                    self.put_on_path(&part.real);
                } else if prefix::store_item(&part.real).is_some()
                    && locate(part.real.as_ref()).is_ok()
                {
                    // What a wrapper names may be no program at all. If it is one, it needs its own.
                    let _ = self.add(&part.real, None);
                }
            }
            for part in prefix::own_settings(view, path).cannot_at(kind, action, path)? {
                let entries = host_mounts::setting(view, &part).cannot_at(kind, action, path)?;
                self.program.extra.extend(entries);
            }
            if let Some(base) = prefix::venv_base(self.view, path).cannot_at(kind, action, path)?
                && base.is_file()
            {
                self.add(&base, Some(path))?;
            }
        }
        Ok(())
    }

    /// Adds what a wrapper script starts in other folders of its installation.
    fn add_wrapped(&mut self, script: &Path) -> Result<()> {
        let kind = ErrorKind::ProgramNotExecutable;
        for part in prefix::wrapped(self.view, script).cannot_at(kind, "read", script)? {
            match part.is_folder {
                true => self.need(&part),
                // A jar is no program of its own, and is shown all the same.
                false => drop(self.add(&part.real, None)),
            }
        }
        Ok(())
    }
}

fn missing_interpreter(program: &Path, interpreter: &Path) -> Error {
    let error = not_executable(program, format_args!("its interpreter {interpreter:?} is missing"));
    match interpreter.as_os_str().as_bytes() {
        [.., b'\r'] => {
            error.with_hint("the script has Windows line ends, and the kernel needs Unix ones")
        }
        _ => error,
    }
}
