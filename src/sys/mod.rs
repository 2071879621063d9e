//! The only `unsafe` in the crate: thin wrappers for calls that no dependency covers safely.
#![allow(unsafe_code)]

pub mod descriptors;
pub mod entry;
pub mod mount;
pub mod net;
pub mod process;
#[cfg(feature = "tokio")]
pub mod reactor;
pub mod seccomp;
pub mod stat;

use rustix::io::Errno;

fn check(result: impl Into<i64>) -> Result<i64, Errno> {
    match result.into() {
        -1 => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
        value => Ok(value),
    }
}
