//! `pdfx-exec prlimit`: sets resource limits from util-linux's command line, and becomes the command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::bwrap::{Text, reason};

const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Copy)]
enum Meaning {
    Limit(Resource, &'static str),
    Help,
    Version,
    /// It shapes a table, and none is printed before a command.
    Layout,
    Refused,
}

const OPTIONS: [(&str, Option<char>, Meaning); 23] = [
    ("as", Some('v'), Meaning::Limit(Resource::As, "address space, in bytes")),
    ("core", Some('c'), Meaning::Limit(Resource::Core, "core dump, in bytes")),
    ("cpu", Some('t'), Meaning::Limit(Resource::Cpu, "CPU time, in seconds")),
    ("data", Some('d'), Meaning::Limit(Resource::Data, "private writable memory, in bytes")),
    ("fsize", Some('f'), Meaning::Limit(Resource::Fsize, "one file, in bytes")),
    ("locks", Some('x'), Meaning::Limit(Resource::Locks, "file locks")),
    ("memlock", Some('l'), Meaning::Limit(Resource::Memlock, "locked memory, in bytes")),
    ("msgqueue", Some('q'), Meaning::Limit(Resource::Msgqueue, "message queues, in bytes")),
    ("nice", Some('e'), Meaning::Limit(Resource::Nice, "20 minus the lowest nice value")),
    ("nofile", Some('n'), Meaning::Limit(Resource::Nofile, "open files")),
    ("nproc", Some('u'), Meaning::Limit(Resource::Nproc, "the user's processes")),
    ("rss", Some('m'), Meaning::Limit(Resource::Rss, "resident memory, in bytes")),
    ("rtprio", Some('r'), Meaning::Limit(Resource::Rtprio, "real-time priority")),
    ("rttime", Some('y'), Meaning::Limit(Resource::Rttime, "real-time slice, in microseconds")),
    ("sigpending", Some('i'), Meaning::Limit(Resource::Sigpending, "queued signals")),
    ("stack", Some('s'), Meaning::Limit(Resource::Stack, "stack, in bytes")),
    ("help", Some('h'), Meaning::Help),
    ("version", Some('V'), Meaning::Version),
    ("noheadings", None, Meaning::Layout),
    ("raw", None, Meaning::Layout),
    ("verbose", None, Meaning::Layout),
    ("output", Some('o'), Meaning::Refused),
    ("pid", Some('p'), Meaning::Refused),
];

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("unrecognized option '{}'", Text(.0))]
    Unknown(OsString),
    #[error("option '{}' is ambiguous", Text(.0))]
    Ambiguous(OsString),
    #[error(
        "--{0} is not supported by pdfx-exec: it only sets limits for a command that it starts"
    )]
    Refused(&'static str),
    #[error("--{0} needs a value, as in --{0}=SOFT:HARD: pdfx-exec does not show limits")]
    NoValue(&'static str),
    #[error("no command given: pdfx-exec does not show limits")]
    NoCommand,
    #[error("failed to parse {} limit", .0.to_uppercase())]
    Value(&'static str),
    #[error("the soft limit {} cannot exceed the hard limit", .0.to_uppercase())]
    SoftAboveHard(&'static str),
    #[error("failed to set the {} resource limit: {}", .0.to_uppercase(), reason(.1))]
    Set(&'static str, io::Error),
    #[error("failed to execute {}: {}", Text(.0), reason(.1))]
    Execute(OsString, io::Error),
    #[error("write error: {}", reason(.0))]
    Write(io::Error),
}

pub fn main(arguments: Vec<OsString>) -> u8 {
    let Err(error) = run(arguments) else { return 0 };
    let _ = io::stderr().write_all(format!("prlimit: {error}\n").as_bytes());
    match error {
        Error::Execute(_, cause) if cause.kind() == io::ErrorKind::NotFound => 127,
        Error::Execute(..) => 126,
        _ => 1,
    }
}

fn run(arguments: Vec<OsString>) -> Result<(), Error> {
    let print = |text: String| io::stdout().write_all(text.as_bytes()).map_err(Error::Write);
    let mut words = arguments.into_iter().peekable();
    let mut limits = Vec::new();
    while let Some(word) = words.next_if(|word| word.len() > 1 && word.as_bytes().starts_with(b"-"))
    {
        if word == "--" {
            break;
        }
        match option(&word)? {
            (name, Meaning::Limit(resource, _), value) => {
                let value = value.ok_or(Error::NoValue(name))?;
                limits.push((name, resource, limit(name, value, getrlimit(resource))?));
            }
            (_, Meaning::Help, _) => return print(help()),
            (_, Meaning::Version, _) => {
                return print(format!("prlimit from pdfx-exec {}\n", env!("CARGO_PKG_VERSION")));
            }
            (_, Meaning::Layout, _) => {}
            (name, Meaning::Refused, _) => return Err(Error::Refused(name)),
        }
    }
    let program = words.next().ok_or(Error::NoCommand)?;
    // Built first, because a memory limit may leave no room for it.
    let mut command = Command::new(&program);
    command.args(words);
    for (name, resource, limit) in limits {
        setrlimit(resource, limit).map_err(|errno| Error::Set(name, errno.into()))?;
    }
    Err(Error::Execute(program, command.exec()))
}

/// Reads `--name=VALUE`, where the name may be cut short, `-xVALUE` or `-x=VALUE`.
fn option(word: &OsString) -> Result<(&'static str, Meaning, Option<&str>), Error> {
    let unknown = || Error::Unknown(word.clone());
    let text = word.to_str().ok_or_else(unknown)?;
    if let Some(long) = text.strip_prefix("--") {
        let (start, value) =
            long.split_once('=').map_or((long, None), |(start, value)| (start, Some(value)));
        let mut matching = OPTIONS.iter().filter(|(name, ..)| name.starts_with(start));
        let &(name, _, meaning) = matching.next().ok_or_else(unknown)?;
        return matching
            .next()
            .map_or(Ok((name, meaning, value)), |_| Err(Error::Ambiguous(word.clone())));
    }
    let mut rest = text.chars();
    let letter = rest.nth(1).ok_or_else(unknown)?;
    let &(name, _, meaning) =
        OPTIONS.iter().find(|(_, short, _)| *short == Some(letter)).ok_or_else(unknown)?;
    let value = Some(rest.as_str()).filter(|value| !value.is_empty());
    Ok((name, meaning, value.map(|value| value.strip_prefix('=').unwrap_or(value))))
}

/// Reads `BOTH`, `SOFT:HARD`, `SOFT:` or `:HARD`. The half that is left out stays as it is.
fn limit(name: &'static str, text: &str, inherited: Rlimit) -> Result<Rlimit, Error> {
    let half = |text: &str, inherited: Option<u64>| match text {
        "" => Ok(inherited.unwrap_or(UNLIMITED)),
        "unlimited" | "-1" => Ok(UNLIMITED),
        _ => text.parse().map_err(|_| Error::Value(name)),
    };
    let (soft, hard) = match text.split_once(':').unwrap_or((text, text)) {
        ("", "") => return Err(Error::Value(name)),
        (soft, hard) => (half(soft, inherited.current)?, half(hard, inherited.maximum)?),
    };
    if soft > hard {
        return Err(Error::SoftAboveHard(name));
    }
    let finite = |value| (value != UNLIMITED).then_some(value);
    Ok(Rlimit { current: finite(soft), maximum: finite(hard) })
}

fn help() -> String {
    let mut text = String::from(
        "Usage: prlimit [--RESOURCE=LIMIT]... [--] COMMAND [ARG]...\n\n\
         This is pdfx-exec, taking prlimit's command line. LIMIT is SOFT:HARD, SOFT:, :HARD or one\n\
         value for both. A value is a whole number or `unlimited`.\n\n",
    );
    for (name, letter, meaning) in OPTIONS {
        if let (Some(letter), Meaning::Limit(_, what)) = (letter, meaning) {
            text += &format!("  -{letter}, --{name:<12}{what}\n");
        }
    }
    text
}
