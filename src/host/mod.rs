//! Why a step failed on this host, and what to fix.

mod apparmor;
mod diagnose;
pub mod facts;
pub mod probe;

pub use diagnose::{diagnose, lost};
