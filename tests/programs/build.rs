//! Makes small programs, and hosts with other layouts.

use std::path::Path;
use std::process::Command;

use crate::support::{PDFX_EXEC, Ran, RunToEnd, Scratch, chmod, is_root};

pub const HELLO: &str = "#include <stdio.h>\nint main(void) { puts(\"hello\"); }";
pub const CALLS_ANSWER: &str =
    "#include <stdio.h>\nint answer(void);\nint main(void) { printf(\"%d\\n\", answer()); }";
pub const ANSWER: &str = "int answer(void) { return 42; }";
/// Prints those of its arguments that it can open.
pub const OPENS: &str = "#include <stdio.h>
int main(int count, char **paths) {
    for (int i = 1; i < count; i++) if (fopen(paths[i], \"r\")) puts(paths[i]);
}";
pub const VIEWS: [&str; 2] = ["--view system", "--view minimal"];

pub trait Build {
    /// The absolute path of `name`, as text.
    fn at(&self, name: &str) -> String;
    /// Compiles C. `flags` are shell words, and relative to the scratch folder.
    fn cc(&self, name: &str, source: &str, flags: &str) -> String;
    fn script(&self, name: &str, text: &str) -> String;
    fn link(&self, name: &str, target: &str) -> String;
    /// Asserts which files an [`OPENS`] program can open. It first makes those that are missing.
    fn assert_sees(&self, options: &str, program: &str, seen: &[&str], unseen: &[&str]);
    /// `pdfx-exec SUBCOMMAND OPTIONS --` for a caller that has only `variables`, and `me` as its
    /// home. An `@` in them stands for the scratch folder.
    fn as_caller(&self, subcommand: &str, options: &str, variables: &[&str]) -> Command;
    /// Runs a script in mount and network namespaces of its own, where `$PDFX` is `pdfx-exec`.
    fn on_own_host(&self, script: &str) -> Ran;
}

impl Build for Scratch {
    fn at(&self, name: &str) -> String {
        self.join(name).to_str().unwrap().into()
    }

    fn cc(&self, name: &str, source: &str, flags: &str) -> String {
        self.write("source.c", source);
        self.folder(Path::new(name).parent().unwrap());
        self.host_sh(&format!("cc -o '{name}' source.c {flags}")).ok();
        self.at(name)
    }

    fn script(&self, name: &str, text: &str) -> String {
        // Copied by another process: a file that any fork of this one holds open cannot be executed.
        self.write("script.txt", text);
        self.folder(Path::new(name).parent().unwrap());
        self.command("cp").args(["script.txt", name]).ran().ok();
        chmod(self.join(name), 0o755);
        self.at(name)
    }

    fn link(&self, name: &str, target: &str) -> String {
        self.folder(Path::new(name).parent().unwrap());
        std::os::unix::fs::symlink(target, self.join(name)).unwrap();
        self.at(name)
    }

    #[track_caller]
    fn assert_sees(&self, options: &str, program: &str, seen: &[&str], unseen: &[&str]) {
        let paths: Vec<_> = seen.iter().chain(unseen).map(|name| self.at(name)).collect();
        for path in paths.iter().filter(|path| !Path::new(path).exists()) {
            self.write(path, "data");
        }
        let opened = self.pdfx("run", options).args(["--", program]).args(&paths).ran().ok();
        assert_eq!(Vec::from_iter(opened.lines()), paths[..seen.len()]);
    }

    fn as_caller(&self, subcommand: &str, options: &str, variables: &[&str]) -> Command {
        let here = |text: &str| text.replace('@', self.path().to_str().unwrap());
        let mut command = self.pdfx(subcommand, &here(options));
        command.arg("--").env_clear();
        for variable in ["TMPDIR=@/tmp", "HOME=@/me", "PATH=/usr/bin:/bin"].iter().chain(variables)
        {
            let (name, value) = variable.split_once('=').unwrap();
            command.env(name, here(value));
        }
        command
    }

    fn on_own_host(&self, script: &str) -> Ran {
        self.command("unshare")
            .args([if is_root() { "-mn" } else { "-rmn" }, "sh", "-ec", script])
            .env("PDFX", PDFX_EXEC)
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .ran()
    }
}
