//! A scratch folder whose shell scripts call either our links or the real programs.

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::*;

/// Enough of a root for the host's programs, whether or not its `/usr` is merged.
pub const SYSTEM: &str =
    "--ro-bind /usr /usr --ro-bind /bin /bin --ro-bind /lib /lib --ro-bind-try /lib64 /lib64";
/// What ours always does. Without the last two, the real one would leave root its privileges.
pub const ALWAYS: &str = "--unshare-pid --unshare-user --cap-drop ALL";

pub struct Host {
    pub scratch: Scratch,
}

impl Host {
    pub fn ours() -> Self {
        Self::with_links(PDFX_EXEC, PDFX_EXEC)
    }

    pub fn theirs() -> Self {
        let host = Self::with_links("/usr/bin/bwrap", "/usr/bin/prlimit");
        host.sh("$BWRAP --version").ok();
        host
    }

    fn with_links(bwrap: &str, prlimit: &str) -> Self {
        let scratch = Scratch::new();
        let links = scratch.folder("links");
        symlink(bwrap, links.join("bwrap")).unwrap();
        symlink(prlimit, links.join("prlimit")).unwrap();
        Self { scratch }
    }

    /// A script that has `$BWRAP`, `$PRLIMIT`, and `$JAIL`: `$BWRAP` with the least useful flags.
    pub fn command(&self, script: &str) -> Command {
        let bwrap = self.scratch.join("links/bwrap");
        let mut command = self.scratch.command("sh");
        command.args(["-c", script]).env_clear().env("PATH", "/usr/bin:/bin");
        command.env("JAIL", format!("{} {ALWAYS} {SYSTEM}", bwrap.display()));
        command.env("BWRAP", bwrap).env("PRLIMIT", self.scratch.join("links/prlimit"));
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.command(script).ran()
    }

    /// Asserts that each script succeeds and prints these words, however they are spaced.
    #[track_caller]
    pub fn prints(&self, cases: &[(&str, &str)]) {
        for (script, expected) in cases {
            let ran = self.sh(script);
            let words = Vec::from_iter(ran.stdout.split_whitespace()).join(" ");
            assert_eq!((ran.code, words.as_str()), (0, *expected), "{script}\n{}", ran.stderr);
        }
    }

    /// Writes a compiled filter that fails one syscall with `EPERM`.
    pub fn write_filter(&self, name: &str, syscall: libc::c_long) {
        let program = [
            (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, syscall as u32),
            (libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            (libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let encode = |(code, if_false, k): (u32, u8, u32)| {
            [&(code as u16).to_ne_bytes()[..], &[0, if_false], &k.to_ne_bytes()].concat()
        };
        self.scratch.write(name, program.map(encode).concat());
    }
}
