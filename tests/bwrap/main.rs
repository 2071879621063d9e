//! The `bwrap` and `prlimit` front ends. Most tests run twice: on ours, and on the real programs.

#[path = "../support/mod.rs"]
mod support;

/// Makes two tests of each function: what ours is held to, the real programs must do too.
macro_rules! on_both {
    ($($(#[ignore = $needs:literal])? fn $name:ident($host:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn check($host: &Host) $body

            #[test]
            $(#[ignore = $needs])?
            fn ours() {
                check(&Host::ours());
            }

            #[test]
            #[ignore = "needs bubblewrap 0.12.0"]
            fn theirs() {
                check(&Host::theirs());
            }
        }
    )*};
}

mod callers;
mod descriptors;
mod differential;
mod errors;
mod generate;
mod host;
mod leaks;
mod options;
mod prlimit;
