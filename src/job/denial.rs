//! What the sandbox refused, in words.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use crate::error::for_caller;
use crate::policy::Policy;
use crate::protocol::Denied;

/// Something that the tool tried and the sandbox refused. Most tools do without much of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Denial {
    /// What it was. The sandbox chose these words, not the tool.
    pub what: String,
    /// How often it happened.
    pub count: u64,
    /// The option that allows it, if there is one.
    pub hint: Option<String>,
}

impl Denial {
    /// The likeliest causes of a failure come first: many tools try a socket and do without.
    pub(super) fn list(denied: &BTreeMap<Denied, u64>, policy: &Policy) -> Vec<Self> {
        let mut kinds = Vec::from_iter(denied);
        kinds.sort_by_key(|(kind, _)| match kind {
            Denied::Execution | Denied::Rationed(_) => 0,
            Denied::Socket(_) => 1,
            Denied::Call(_) => 2,
        });
        let mut list = Vec::<Self>::new();
        for new in kinds.into_iter().filter_map(|(kind, count)| Self::new(*kind, *count, policy)) {
            match list.iter_mut().find(|known| known.what == new.what) {
                Some(known) => known.count += new.count,
                None => list.push(new),
            }
        }
        list
    }

    fn new(denied: Denied, count: u64, policy: &Policy) -> Option<Self> {
        let name = |number: u32| Sysno::new(number as usize).map_or("unknown", |call| call.name());
        let (what, hint) = match denied {
            Denied::Socket(libc::AF_INET | libc::AF_INET6)
                if !policy.network && !policy.loopback =>
            {
                (
                    "a network socket".into(),
                    Some("--loopback for the job's own, or --network for the host's".into()),
                )
            }
            Denied::Socket(libc::AF_NETLINK) if !policy.network && !policy.loopback => {
                ("listing network interfaces (a netlink socket)".into(), Some("--loopback".into()))
            }
            Denied::Socket(family) => (format!("a socket of address family {family}"), None),
            Denied::Execution if policy.allow_exec => return None,
            Denied::Execution => {
                ("executing a file in /tmp or /work".into(), Some("--allow-exec".into()))
            }
            Denied::Rationed(number) if i64::from(number) == libc::SYS_fallocate => {
                ("fallocate beyond the disk budget".into(), Some("--disk".into()))
            }
            Denied::Rationed(number) => (
                format!("more calls of {}", name(number)),
                Some(format!("--allow-syscall {}", name(number))),
            ),
            Denied::Call(number) => (
                format!("the syscall {}", name(number)),
                Some(format!("--allow-syscall {}", name(number))),
            ),
        };
        Some(Self { what, count, hint: hint.map(for_caller) })
    }
}
