//! Whether this host can run the sandbox, and what to fix if not.

mod check;
mod diagnose;
mod facts;
mod probe;

pub use check::{Check, HostReport};
pub use diagnose::{diagnose, lost};
pub use probe::probe;
