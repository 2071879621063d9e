//! Finds the arguments that name a file of the caller's which the job cannot see.
//!
//! The job's side lists what it lacks, and the caller's side keeps what it has. So a server never
//! tells a client which of its own files exist.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::wire::Text;
use crate::planner::{HOME, HostFiles, Program, WORK};
use crate::{ErrorKind, Job, Result, Wanted};

const MAX_ARGUMENTS: usize = 256;
/// A job has its own.
const OWN_TREES: [&str; 4] = [WORK, HOME, "/dev", "/proc"];
const OWN_PATHS: [&str; 5] = ["/", "/tmp", "/etc", "/etc/passwd", "/etc/group"];

/// Whether `path` leads to a file of the host that is in the view of `program`.
pub fn shows(files: &HostFiles, program: &Program, path: &Path) -> bool {
    let view = files.view_for(program);
    path.is_absolute()
        && view
            .route(path)
            .is_ok_and(|route| view.missing(&route).is_empty() && !view.hides(&route.real))
}

/// The arguments, or their parts after `=`, that lead nowhere in `job` if they are paths.
pub fn lacking(job: &Job, command: &[OsString], outputs: &[Wanted]) -> Result<Vec<Text>> {
    let Some((program, arguments)) = command.split_first() else { return Ok(Vec::new()) };
    let blueprint = job.blueprint()?;
    let files = &blueprint.files;
    let program = files.program(program, &files.environment)?;
    let lacks = |path: &&Path| {
        if path.is_absolute() {
            let is_own = OWN_TREES.iter().any(|own| path.starts_with(own))
                || OWN_PATHS.iter().any(|own| *path == Path::new(own));
            return !is_own && !shows(files, &program, path);
        }
        let is_missing =
            || job.open_output(path).is_err_and(|error| error.kind() == ErrorKind::OutputMissing);
        let name = path.strip_prefix(".").unwrap_or(path);
        path.starts_with("..")
            || (!outputs.iter().any(|output| output.matches(name)) && is_missing())
    };
    let paths = arguments.iter().take(MAX_ARGUMENTS).flat_map(|argument| {
        let value = argument.as_bytes().splitn(2, |byte| *byte == b'=').nth(1);
        [argument.as_os_str()].into_iter().chain(value.map(OsStr::from_bytes)).map(Path::new)
    });
    Ok(paths.filter(lacks).map(Text::new).collect())
}

/// A hint about the first of `lacking` that is a path here.
pub fn hint(lacking: &[Text]) -> Option<String> {
    // A bare word such as `text` is too often a folder's name by chance.
    let is_here = |path: &&Path| {
        path.is_file() || (path.as_os_str().as_bytes().contains(&b'/') && path.is_dir())
    };
    let path = lacking.iter().map(Text::as_path).find(is_here)?;
    let name = path.file_name().unwrap_or_default();
    Some(format!(
        "{path:?} is on the host, where the job cannot see it; copy it in with -i, and give the tool {name:?}"
    ))
}
