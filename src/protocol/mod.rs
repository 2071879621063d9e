//! How the caller, launcher, supervisor, init and tool talk to each other.
//!
//! Every socket here is close-on-exec, so no code of the tool ever holds one.
#![allow(missing_docs, reason = "public only through `internal`")]

mod channel;
mod failure;
mod limits;
mod messages;
mod wait;

pub use channel::{Channel, decode};
pub use failure::{During, Failure, Step};
pub use limits::{Limit, Limits};
pub use messages::*;
pub use wait::{is_ready, now, readable, timespec, wait_for};
