//! For `explain`: the paths that a tool asks for.

use super::paths::{self, LOOKS_UP};
use crate::protocol::Trace;
use crate::sys::seccomp::Notification;

/// The tool chooses what is traced, so the trace is bounded.
const MAX_PATHS: usize = 20_000;

pub fn record(trace: &mut Trace, call: &Notification) {
    if trace.paths.len() < MAX_PATHS
        && let Some(path) = paths::named(call, LOOKS_UP).flatten().next()
    {
        if i64::from(call.number) == libc::SYS_openat
            && call.arguments[2] as i32 & (libc::O_DIRECTORY | libc::O_PATH) == libc::O_DIRECTORY
        {
            trace.listed.insert(path.clone().into());
        }
        trace.paths.insert(path.into());
    }
}
