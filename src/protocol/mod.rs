//! Every type that crosses a process, and the channel that carries them.
//!
//! Every socket here is close-on-exec, so no code of the tool ever holds one.
#![allow(missing_docs, reason = "not part of the API")]

mod channel;
mod failure;
pub mod filter;
mod limits;
mod messages;
mod plan;
mod wait;

pub use channel::{Channel, decode};
pub use failure::{During, Failure, Step};
pub use filter::{Filter, Handler, Instruction};
pub use limits::*;
pub use messages::*;
pub use plan::*;
pub use wait::{
    AFTER_RESULT, NEVER, is_ready, now, readable, retry_under_load, timespec, unless_hung_up,
    wait_for,
};

const DIGEST: u32 = digest(concat!(
    include_str!("channel.rs"),
    include_str!("failure.rs"),
    include_str!("filter.rs"),
    include_str!("limits.rs"),
    include_str!("messages.rs"),
    include_str!("plan.rs"),
));

const fn digest(source: &str) -> u32 {
    let (mut hash, mut rest) = (0u32, source.as_bytes());
    while let [byte, after @ ..] = rest {
        (hash, rest) = (hash.wrapping_mul(31).wrapping_add(*byte as u32), after);
    }
    hash
}

/// The release, and a digest of the messages: two builds of one release may differ in them.
pub fn version() -> String {
    format!("{}+{DIGEST:08x}", env!("CARGO_PKG_VERSION"))
}
