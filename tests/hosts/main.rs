//! Restricted hosts, imitated with namespaces and seccomp filters of the test's own. On each, a
//! job either finishes with every promise kept or is refused by name.

#[path = "../support/mod.rs"]
mod support;

mod check;
mod failing_calls;
mod filter;
mod host;
mod refused;
mod running;
