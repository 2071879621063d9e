//! A piped `core_pattern`, which ignores a core limit of 0.

use std::fs;

use super::{CALLERS, run_as, scratch_for};
use crate::support::{Scratch, chmod, eventually};

const PATTERN: &str = "/proc/sys/kernel/core_pattern";
const PIPE_LIMIT: &str = "/proc/sys/kernel/core_pipe_limit";
/// The secret is put together in the heap, because a dump's notes quote the command line.
const CRASH: &str = "a=SECRET; b=$a-OF-$a; kill -SEGV $$";
const SECRET: &[u8] = b"SECRET-OF-SECRET";

/// A crash handler like apport or systemd-coredump, which keeps what it is given.
struct Handler(Scratch);

impl Handler {
    fn install() -> Self {
        let scratch = scratch_for(0);
        let folder = scratch.path().display();
        let script = format!("#!/bin/sh\ncat >{folder}/part && mv {folder}/part {folder}/dump\n");
        chmod(scratch.write("handler", script), 0o755);
        fs::write(PATTERN, format!("|{folder}/handler")).unwrap();
        // The crashing process now waits for the handler, so a missing dump is not a late one.
        fs::write(PIPE_LIMIT, "4").unwrap();
        Self(scratch)
    }

    fn take_dump(&self) -> Vec<u8> {
        eventually("the handler stores a dump", || self.0.join("dump").exists());
        let dump = fs::read(self.0.join("dump")).unwrap();
        fs::remove_file(self.0.join("dump")).unwrap();
        dump
    }

    fn was_called(&self) -> bool {
        self.0.join("part").exists() || self.0.join("dump").exists()
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        fs::write(PATTERN, "core").unwrap();
        fs::write(PIPE_LIMIT, "0").unwrap();
    }
}

fn holds_secret(dump: &[u8]) -> bool {
    memchr::memmem::find(dump, SECRET).is_some()
}

#[test]
#[ignore = "needs the test VM"]
fn an_unsandboxed_crash_hands_its_memory_to_the_handler() {
    let handler = Handler::install();
    assert_eq!(handler.0.host_sh(&format!("ulimit -c 0; {CRASH}")).code, 139);
    assert!(holds_secret(&handler.take_dump()));
}

#[test]
#[ignore = "needs the test VM"]
fn a_crashing_tool_never_reaches_the_handler() {
    let handler = Handler::install();
    for uid in CALLERS {
        for script in [CRASH.into(), format!("ulimit -c 0; {CRASH}")] {
            let ran = run_as(&scratch_for(uid), uid, "ulimit -c unlimited", "", &script);
            assert_eq!(ran.code, 139, "{ran:#?}");
            assert!(!handler.was_called(), "{script}");
        }
    }
}

#[test]
#[ignore = "needs the test VM"]
fn under_a_hard_core_limit_of_zero_the_handler_gets_no_memory() {
    let handler = Handler::install();
    let script = format!("echo 0x1ff >/proc/self/coredump_filter; {CRASH}");
    for uid in CALLERS {
        let ran = run_as(&scratch_for(uid), uid, "ulimit -c 0", "", &script);
        assert_eq!(ran.code, 139, "{ran:#?}");
        assert!(!holds_secret(&handler.take_dump()));
    }
}
