//! The tool's environment: five defaults, and what the user adds.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{HOME, WORK};
use crate::error::{Error, ErrorKind, Result};

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The variables that the user set.
#[derive(Debug, Clone, Default)]
pub struct Environment(BTreeMap<OsString, OsString>);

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
        self.0.insert(name.into(), value.into());
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Every variable as `NAME=VALUE`. `own_folders` go in front of the default `PATH`.
    pub fn entries(&self, own_folders: &[PathBuf], directory: Option<&OsStr>) -> Vec<OsString> {
        let mut folders: Vec<_> = own_folders.iter().map(|folder| folder.as_os_str()).collect();
        folders.push(DEFAULT_PATH.as_ref());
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
        all.extend(self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())));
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
