//! Tells the caller what came of a task: on stderr, and in the file of `--report`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pdfx_sandbox::task::{Done, Ending, ReportFile};

use crate::{say, usage};

/// Says on stderr what the tool's own output and exit status do not.
pub fn tell(done: &Done) {
    if let Some(ran) = &done.outcome {
        if ran.facts.stderr_truncated {
            say(
                "the rest of the tool's stderr was dropped (raise the limit with --max-stderr)",
                None,
            );
        }
        // A shell is silent about these two as well.
        let is_plain = matches!(ran.ending, Ending::Exited(_) | Ending::Signaled(libc::SIGPIPE));
        if !is_plain || ran.hint().is_some() {
            say(ran, ran.hint());
        }
    }
    if let Some(files) = &done.discarded {
        say(
            format_args!("the tool's files were discarded: {files}"),
            Some("name those to keep with -o"),
        );
    }
    done.error.iter().for_each(|error| say(error, error.hint()));
}

/// A caller that reads the report must not find an old one after a command line that we refused.
pub fn write_usage_error(error: &clap::Error) {
    let arguments: Vec<_> = std::env::args_os().collect();
    // Without the `--`, our options cannot be told from the tool's.
    let ours = arguments
        .iter()
        .position(|argument| argument == "--")
        .map_or(&[][..], |end| &arguments[..end]);
    let value_of = |names: &[&str]| {
        let separate = ours
            .windows(2)
            .find(|pair| names.iter().any(|name| pair[0] == *name))
            .map(|pair| pair[1].as_bytes());
        let joined = || {
            ours.iter().find_map(|argument| {
                argument.as_bytes().strip_prefix(format!("{}=", names[0]).as_bytes())
            })
        };
        separate.or_else(joined).map(|value| Path::new(std::ffi::OsStr::from_bytes(value)))
    };
    // With --resume the report is a journal, which a typing error must not cost.
    let is_resumed = ours.iter().any(|argument| argument == "--resume");
    if let Some(path) = value_of(&["--report"]).filter(|_| error.use_stderr() && !is_resumed) {
        let text = error.render().to_string();
        let message = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        let done = Done::from(usage(message).with_hint("see `pdfx-exec help`"));
        let _ = ReportFile::create(path, value_of(&["--workspace", "-w"]))
            .and_then(|file| file.write(&done.report()));
    }
}
