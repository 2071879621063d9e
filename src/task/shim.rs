//! Tells shims from the tools that they stand in for.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::usage;
use crate::error::Context;
use crate::{Error, ErrorKind, Result};

/// A shim's second line. A job's `PATH` also skips scripts that name this program.
pub const MARK: &[u8] = b"\n# A shim, written by pdfx-exec.";

pub fn is_shim(path: &Path) -> bool {
    let mut head = Vec::with_capacity(256);
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let _ = file.and_then(|file| file.take(256).read_to_end(&mut head));
    head.starts_with(b"#!") && memchr::memmem::find(&head, MARK).is_some()
}

pub fn absolute(path: &OsStr) -> Result<PathBuf> {
    std::path::absolute(path).cannot_at(ErrorKind::Usage, "find", Path::new(path))
}

pub fn is_path(program: &OsStr) -> bool {
    program.as_bytes().contains(&b'/')
}

/// What to run for `program`, so that it is never a shim.
pub fn real_program(program: &OsStr) -> Result<OsString> {
    if is_path(program) {
        return match is_shim(program.as_ref()) {
            true => Err(usage(format!("{program:?} is a shim")).with_hint("name the tool itself")),
            false => Ok(absolute(program)?.into()),
        };
    }
    // PHP-FPM and others start programs with no PATH.
    let search = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    let mut found = std::env::split_paths(&search).map(|it| it.join(program)).filter(is_program);
    if !found.next().is_some_and(|first| is_shim(&first)) {
        return Ok(program.into());
    }
    let real = found.find(|path| !is_shim(path)).ok_or_else(|| {
        Error::new(
            ErrorKind::ProgramNotFound,
            format!("the program {program:?} is on PATH only as a shim"),
        )
        .with_hint("install it, or give `pdfx-exec shim` its full path")
    })?;
    Ok(absolute(real.as_os_str())?.into())
}
