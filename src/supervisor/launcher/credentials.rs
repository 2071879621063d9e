//! Keeps the launcher from holding privileges that the service has given up.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::process::{self, Gid, Uid};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

/// The service's own view of its privileges. When they change, it starts a new launcher.
#[derive(Debug)]
pub struct Credentials {
    ids: ([Uid; 2], [Gid; 2], Vec<Gid>),
    pub capabilities: CapabilitySet,
}

impl Credentials {
    pub fn current() -> Self {
        let (uids, gids) =
            ([process::getuid(), process::geteuid()], [process::getgid(), process::getegid()]);
        Self {
            ids: (uids, gids, process::getgroups().unwrap_or_default()),
            capabilities: capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.permitted),
        }
    }

    /// Capabilities belong to threads, so the least that any calling thread has had is what counts.
    pub fn are_still_held(&self) -> bool {
        let now = Self::current();
        self.ids == now.ids && now.capabilities.contains(self.capabilities)
    }
}

/// The launcher's view, which does not take the service's word.
pub struct ServiceStatus {
    file: File,
    at_start: Vec<String>,
}

impl ServiceStatus {
    /// Also drops what this process regained by its exec, as uid 0 does.
    pub fn follow(file: File, services: CapabilitySet) -> io::Result<Self> {
        let at_start = privilege_lines(&file)?;
        let mut own = capabilities(None)?;
        own.permitted &= services;
        own.effective &= services;
        set_capabilities(None, own)?;
        Ok(Self { file, at_start })
    }

    pub fn is_unchanged(&self) -> bool {
        privilege_lines(&self.file).is_ok_and(|lines| lines == self.at_start)
    }
}

fn privilege_lines(status: &File) -> io::Result<Vec<String>> {
    let mut bytes = vec![0; 4096];
    // One read from the start, as forks share the file's offset. Many groups make it long.
    let length = loop {
        match status.read_at(&mut bytes, 0)? {
            length if length < bytes.len() => break length,
            length => bytes.resize(length * 4, 0),
        }
    };
    let text = String::from_utf8_lossy(&bytes[..length]);
    let matters = |line: &&str| {
        ["Uid:", "Gid:", "Groups:", "CapPrm:"].iter().any(|key| line.starts_with(key))
    };
    Ok(text.lines().filter(matters).map(Into::into).collect())
}
