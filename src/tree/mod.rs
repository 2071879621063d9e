//! Walking, counting and removing a tree that a hostile tool made.

#![allow(missing_docs, reason = "not part of the API")]

mod remove;
mod tally;
mod walk;

use rustix::io::Errno;

pub use remove::remove_tree;
pub use tally::tally;
pub use walk::*;

/// A name that no tool or other user can have guessed.
pub fn random_name() -> Result<String, Errno> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::INSECURE)?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}
