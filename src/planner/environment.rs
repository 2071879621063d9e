//! The tool's environment: five defaults, what it inherits, and what the user adds.

#[cfg(test)]
mod page;
pub mod table;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{HOME, WORK};
use crate::error::{Error, ErrorKind, Result};

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The variables beyond the defaults.
#[derive(Debug, Clone, Default)]
pub struct Environment {
    /// By the policy or the command. These win.
    set: BTreeMap<OsString, OsString>,
    /// From the caller, as the [`table`] allows.
    inherited: BTreeMap<OsString, OsString>,
}

impl Environment {
    /// Reads `NAME=VALUE`, or `NAME` for the caller's value if it has one.
    pub fn from_entries(entries: &[OsString]) -> Result<Self> {
        let mut environment = Self::default();
        for entry in entries {
            let mut parts = entry.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            let name = parts.next().unwrap_or_default();
            check_name(name)?;
            if let Some(value) = parts.next().map(OsString::from).or_else(|| std::env::var_os(name))
            {
                environment.set(name, &value)?;
            }
        }
        Ok(environment)
    }

    pub fn set(&mut self, name: &OsStr, value: &OsStr) -> Result<()> {
        check_name(name)?;
        if name == "LANG" {
            // The caller's `LC_ALL` would silently override it.
            self.inherited.retain(|name, _| !table::lists(table::LOCALE, name.as_bytes()));
        }
        self.set.insert(name.into(), value.into());
        Ok(())
    }

    /// Passes a variable of the caller's, unless the user has set it.
    pub fn inherit(&mut self, name: &OsStr, value: OsString) {
        let is_overridden = self.set.contains_key(OsStr::new("LANG"))
            && table::lists(table::LOCALE, name.as_bytes());
        // An empty `LANG` is no locale, so the default stays.
        if !(is_overridden || name == "LANG" && value.is_empty()) {
            self.inherited.insert(name.into(), value);
        }
    }

    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        let name = name.as_ref();
        self.set.get(name).or_else(|| self.inherited.get(name)).map(OsString::as_os_str)
    }

    /// Every variable as `NAME=VALUE`. `PATH` is `path_folders`, and then the default ones.
    pub fn entries(&self, path_folders: &[PathBuf], directory: Option<&OsStr>) -> Vec<OsString> {
        let mut folders: Vec<_> = path_folders.iter().map(|folder| folder.as_os_str()).collect();
        for default in DEFAULT_PATH.split(':').map(OsStr::new) {
            if !folders.contains(&default) {
                folders.push(default);
            }
        }
        let path = folders.join(OsStr::new(":"));
        let mut all: BTreeMap<&OsStr, &OsStr> = [
            ("PATH", path.as_os_str()),
            ("HOME", HOME.as_ref()),
            ("TMPDIR", "/tmp".as_ref()),
            ("PWD", directory.unwrap_or(WORK.as_ref())),
            ("LANG", "C.UTF-8".as_ref()),
        ]
        .map(|(name, value)| (name.as_ref(), value))
        .into();
        let chosen = self.inherited.iter().chain(&self.set);
        all.extend(chosen.map(|(name, value)| (name.as_os_str(), value.as_os_str())));
        all.into_iter().map(|(name, value)| [name, value].join(OsStr::new("="))).collect()
    }
}

fn check_name(name: &OsStr) -> Result<()> {
    if name.is_empty()
        || name.as_bytes().iter().any(|byte| matches!(byte, b'=' | 0) || byte.is_ascii_whitespace())
    {
        return Err(Error::new(
            ErrorKind::InvalidPolicy,
            format!("{name:?} is not a variable's name"),
        )
        .with_hint("write NAME=VALUE, with no space before the ="));
    }
    Ok(())
}
