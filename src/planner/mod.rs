//! From a [`Policy`](crate::Policy) to a plan. This reads the host and changes nothing.
#![allow(missing_docs, reason = "not part of the API")]

mod blueprint;
mod bpf;
pub mod cgroup;
mod describe;
pub mod elf;
mod environment;
pub mod filter;
mod home;
mod host_files;
mod host_mounts;
mod identity;
pub mod inherited;
pub mod landlock;
pub mod ld_cache;
pub mod libraries;
mod own_mounts;
mod prefix;
mod program;
mod rlimits;
pub mod shebang;
pub mod shim;
pub mod syscalls;
mod system_view;
mod view;

pub use crate::protocol::{Access, HOME, IdMap, Mount, MountKind, SCRATCH, WORK};
pub use blueprint::Blueprint;
pub use environment::Environment;
pub use filter::Watched;
pub use host_files::HostFiles;
pub use own_mounts::split_off_root;
pub use program::Program;
pub use rlimits::rlimits;
pub use view::{FileView, part_within};
