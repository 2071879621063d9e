//! What a request may ask for: a tighter policy, some variables, and certain programs.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde_json::{Map, Value};

use crate::task::{usage, visibility};
use crate::{Error, ErrorKind, Job, Policy, Result, View};

/// `base`, with `changes` in place of its own keys. `hide` adds to it. The result may be looser.
pub fn tightened(base: &Policy, changes: &Map<String, Value>) -> Result<Policy> {
    if changes.is_empty() {
        return Ok(base.clone());
    }
    let invalid = |problem: String| {
        Error::new(ErrorKind::InvalidPolicy, format!("bad policy in the request: {problem}"))
    };
    // Variables need not be UTF-8, so they do not pass through JSON.
    let mut merged = serde_json::to_value(Policy { env: Vec::new(), ..base.clone() })
        .map_err(|error| invalid(error.to_string()))?;
    for (key, value) in changes {
        Policy::check_key(key).map_err(invalid)?;
        if !value.is_null() {
            merged[key.replace('_', "-")] = value.clone();
        }
    }
    let mut policy: Policy =
        serde_path_to_error::deserialize(merged).map_err(|error| invalid(error.to_string()))?;
    if changes.get("env").is_none_or(Value::is_null) {
        policy.env.clone_from(&base.env);
    }
    policy.anchor(None);
    policy.hide.retain(|path| !base.hide.contains(path));
    policy.hide.splice(..0, base.hide.iter().cloned());
    Ok(policy)
}

/// Refuses a variable that decides which of the host's files are mounted.
pub fn check_variable(name: &OsStr) -> Result<()> {
    if name == "LD_LIBRARY_PATH" {
        return Err(
            usage("a request cannot set LD_LIBRARY_PATH").with_hint("pass it to serve with --env")
        );
    }
    Ok(())
}

/// The programs of `--allow-program`. With none, any may be asked for.
#[derive(Debug, Clone)]
pub struct Programs(pub Vec<OsString>);

impl Programs {
    /// The program to run for the name in a request. A base name stands for an allowed path, and a
    /// path on our `PATH` for an allowed name.
    pub fn choose<'a>(&'a self, asked: &'a OsStr) -> Result<&'a OsStr> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let is_on_path = |name| std::env::split_paths(&search).any(|at| at.join(name) == asked);
        if self.0.is_empty() || self.0.iter().any(|name| name == asked || is_on_path(name)) {
            return Ok(asked);
        }
        let by_base_name = self.0.iter().find(|path| Path::new(path).file_name() == Some(asked));
        by_base_name.map(OsString::as_os_str).ok_or_else(|| {
            let message = format!("the server does not allow the program {asked:?}");
            Error::new(ErrorKind::ProgramNotExecutable, message)
                .with_hint(format!("it allows {:?}; add others with --allow-program", self.0))
        })
    }

    /// Whether the operator chose the programs, and with them what is mounted for them.
    pub(super) fn are_listed(&self) -> bool {
        !self.0.is_empty()
    }

    pub(super) fn check_enough_for(&self, policy: &Policy) -> Result<()> {
        if policy.view == View::Minimal && !self.are_listed() {
            return Err(usage("the minimal view holds no program that a client could run")
                .with_hint("name each with --allow-program"));
        }
        Ok(())
    }
}

/// Refuses a program for which anything would be added to the job's view. Of a path outside the
/// view, nothing is read, and the error does not tell whether it exists.
pub fn check_in_view(job: &Job, program: &OsStr) -> Result<()> {
    let blueprint = job.blueprint()?;
    let files = &blueprint.files;
    let is_name = !program.as_encoded_bytes().contains(&b'/');
    if (is_name || visibility::shows(files, &Default::default(), program.as_ref()))
        && files.program(program, &files.environment)?.extra.is_empty()
    {
        return Ok(());
    }
    let message =
        format!("the program {program:?} is not in the server's view, or needs files that are not");
    Err(Error::new(ErrorKind::ProgramNotFound, message)
        .with_hint("install it beside the server, and name it there with --allow-program or --ro"))
}
