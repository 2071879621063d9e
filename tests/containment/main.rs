//! What a tool cannot reach. Each test has a control: the same probe succeeds without the protection.

#[path = "../support/mod.rs"]
mod support;

mod allowances;
mod faults;
mod filesystem;
mod lifetime;
mod secrets;
mod streams;
mod syscalls;

/// With these, only the namespaces, the mounts and the dropped privileges stand.
const BARE: &str = "--seccomp off --landlock off";
