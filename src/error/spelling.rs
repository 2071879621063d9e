//! Advice is written with the flags of `pdfx-exec`. A program that uses the library gets the
//! methods in their place.

use std::sync::atomic::{AtomicBool, Ordering};

static KEEPS_FLAGS: AtomicBool = AtomicBool::new(false);

/// Any other flag is the name of a builder method.
const IRREGULAR: &[(&str, &str)] = &[
    ("--input and --output", "Job::add_input and Job::read_output"),
    ("another name with --input-as", "another name"),
    ("--input", "Job::add_input_path"),
    ("--overwrite", "Replace::Always"),
    ("`pdfx-exec explain --dry-run`", "Command::dry_run"),
    ("--env LD_LIBRARY_PATH=FOLDER", "--env(\"LD_LIBRARY_PATH\", FOLDER)"),
    ("--user UID:GID", "--user(UID, GID)"),
    ("--landlock auto", "--landlock(LandlockMode::Auto)"),
    ("--landlock off", "--landlock(LandlockMode::Off)"),
    ("--proc auto", "--proc(ProcMode::Auto)"),
    ("--seccomp off", "--seccomp(false)"),
];

/// For `pdfx-exec`: advice names flags from now on, in this whole process.
pub fn keep_flags() {
    KEEPS_FLAGS.store(true, Ordering::Relaxed);
}

/// `advice` in the caller's terms. It must hold no text of a user's or a tool's.
pub fn for_caller(advice: String) -> String {
    if KEEPS_FLAGS.load(Ordering::Relaxed) { advice } else { with_methods(advice) }
}

fn with_methods(advice: String) -> String {
    let advice = IRREGULAR.iter().fold(advice, |text, (flag, method)| text.replace(flag, method));
    let (mut words, mut respelled) = (advice.split(' '), Vec::new());
    while let Some(word) = words.next() {
        respelled.push(match word.strip_prefix("--") {
            // The first is Docker's.
            Some("security-opt") | None => word.into(),
            Some("allow-syscall") => {
                format!("SandboxBuilder::allow_syscall({:?})", words.next().unwrap_or_default())
            }
            Some(flag) => format!("SandboxBuilder::{}", flag.replace('-', "_")),
        });
    }
    respelled.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_flags_become_methods_and_dockers_stay() {
        for (flags, methods) in [
            ("(raise it with --cpu-time)", "(raise it with SandboxBuilder::cpu_time)"),
            ("--allow-syscall bpf", "SandboxBuilder::allow_syscall(\"bpf\")"),
            ("--input, or --ro", "Job::add_input_path, or SandboxBuilder::ro"),
            ("--max-input", "SandboxBuilder::max_input"),
            (
                "use --proc auto, or (Docker: --security-opt a=b)",
                "use SandboxBuilder::proc(ProcMode::Auto), or (Docker: --security-opt a=b)",
            ),
        ] {
            assert_eq!(with_methods(flags.into()), methods);
        }
    }
}
