//! What can be wrong with a command line.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;

/// A command line that cannot be run. Where bwrap has the same error, it displays as bwrap's.
#[derive(Debug)]
pub enum Error {
    NoCommand,
    Unknown(OsString),
    Refused { option: &'static str, reason: &'static str },
    Missing { option: String, count: usize },
    Invalid { what: &'static str, value: OsString },
    Unreadable(String),
    Rule(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCommand => write!(f, "No command given"),
            Self::Unknown(option) => write!(f, "Unknown option {}", Text(option)),
            Self::Refused { option, reason } => {
                write!(f, "{option} is not supported by pdfx-exec: {reason}")
            }
            Self::Missing { option, count: 2 } => write!(f, "{option} takes two arguments"),
            Self::Missing { option, .. } if option == "--chdir" => {
                write!(f, "{option} takes one argument")
            }
            Self::Missing { option, .. } => write!(f, "{option} takes an argument"),
            Self::Invalid { what, value } => write!(f, "Invalid {what}: {}", Text(value)),
            Self::Unreadable(reason) => write!(f, "Can't read --args data: {reason}"),
            Self::Rule(rule) => f.write_str(rule),
        }
    }
}

/// A user's text in a message: unquoted, as callers expect, but with control characters escaped.
pub struct Text<'a>(pub &'a OsStr);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_bytes().utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\\' | '\'' | '"' => f.write_char(character),
                    _ => write!(f, "{}", character.escape_debug()),
                }?;
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}
