//! Who the tool is, on the host and in its namespace.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::{getegid, geteuid};

use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::{Policy, User};
use crate::protocol::IdMap;

const NOBODY: u32 = 65534;

fn caller() -> User {
    User { uid: geteuid().as_raw(), gid: getegid().as_raw() }
}

impl IdMap {
    fn of(user: User) -> Self {
        Self::same(user.uid, user.gid)
    }

    /// The tool's ids on the host, if they are not the caller's own.
    pub(crate) fn other_user(&self) -> Option<User> {
        self.is_another_user().then_some(User { uid: self.uid.outside, gid: self.gid.outside })
    }

    pub fn choose(policy: &Policy) -> Result<Self> {
        let caller = caller();
        let spare_uid = if caller.uid == 0 { spare_id("/proc/self/uid_map")? } else { None };
        let Some(spare_uid) = spare_uid else {
            return match policy.user {
                Some(user) if user != caller => Err(Error::new(
                    ErrorKind::InvalidPolicy,
                    format!("cannot run the tool as {user}: only root can choose its user"),
                )
                .with_hint(format!("leave out --user, and the tool runs as {caller}"))),
                _ => Ok(Self::of(caller)),
            };
        };
        if let Some(user) = policy.user {
            return Ok(Self::of(user));
        }
        let spare_gid = spare_id("/proc/self/gid_map")?.unwrap_or(caller.gid);
        let Some(folder) = &policy.workspace else {
            return Ok(Self::of(User { uid: spare_uid, gid: spare_gid }));
        };
        let owner =
            fs::metadata(folder).cannot_at(ErrorKind::Workspace, "open the workspace", folder)?;
        Ok(Self::of(User {
            uid: if owner.uid() == 0 { spare_uid } else { owner.uid() },
            gid: if owner.gid() == 0 { spare_gid } else { owner.gid() },
        }))
    }
}

/// `nobody` if the caller's namespace has it, else its highest id. `None` if it has only 0.
fn spare_id(map_file: &str) -> Result<Option<u32>> {
    let map = fs::read_to_string(map_file)
        .cannot_at(ErrorKind::UnsupportedHost, "read", map_file)
        .map_err(|error| {
            error.with_hint("the sandbox needs /proc, and a kernel with user namespaces")
        })?;
    let ranges: Vec<_> = map
        .lines()
        .filter_map(|line| {
            let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
            let (first, count) = (numbers.next()??, numbers.nth(1)??);
            Some(first..first.saturating_add(count))
        })
        .collect();
    if ranges.iter().any(|range| range.contains(&NOBODY)) {
        return Ok(Some(NOBODY));
    }
    Ok(ranges.into_iter().filter_map(Iterator::last).max().filter(|id| *id != 0))
}
