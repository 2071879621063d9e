//! `#!` lines, read as the kernel reads them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// How much of a file the kernel looks at.
pub const HEAD_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Shebang {
    pub interpreter: PathBuf,
    /// The rest of the line, as one argument.
    pub argument: Option<OsString>,
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim(text: &[u8]) -> &[u8] {
    let start = text.iter().position(|byte| !is_blank(byte)).unwrap_or(text.len());
    let end = text.iter().rposition(|byte| !is_blank(byte)).map_or(start, |last| last + 1);
    &text[start..end]
}

impl Shebang {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let line = trim(head.strip_prefix(b"#!")?.split(|byte| matches!(byte, b'\n' | 0)).next()?);
        let mut words = line.splitn(2, is_blank);
        let interpreter = words.next().filter(|word| !word.is_empty())?;
        Some(Self {
            interpreter: OsStr::from_bytes(interpreter).into(),
            argument: words.next().map(|rest| OsStr::from_bytes(trim(rest)).into()),
        })
    }

    /// For `#!/usr/bin/env NAME` and `#!/usr/bin/env -S NAME ...`, the program that `env` looks up.
    pub fn env_program(&self) -> Option<&OsStr> {
        if self.interpreter.file_name()? != "env" {
            return None;
        }
        let argument = self.argument.as_ref()?.as_bytes();
        let Some(mut text) = split_string(argument) else {
            return Some(OsStr::from_bytes(argument));
        };
        let mut words = std::iter::from_fn(|| next_word(&mut text));
        while let Some(word) = words.next() {
            match word {
                // These take the next word as their value.
                b"--unset" | b"--chdir" | b"--argv0" => drop(words.next()),
                [] | [b'-', b'-', ..] => {}
                [b'-', letters @ ..] => {
                    let valued = letters.iter().position(|letter| b"uCa".contains(letter));
                    if valued.is_some_and(|at| at + 1 == letters.len()) {
                        words.next();
                    }
                }
                _ if word.contains(&b'=') => {}
                _ => return Some(OsStr::from_bytes(word)),
            }
        }
        None
    }
}

/// The text that `env` is asked to split: after `-S`, `-iS` and the like, or `--split-string=`.
fn split_string(argument: &[u8]) -> Option<&[u8]> {
    argument.strip_prefix(b"--split-string=").or_else(|| {
        let letters = argument.strip_prefix(b"-")?;
        letters[letters.iter().position(|letter| !b"iv".contains(letter))?..].strip_prefix(b"S")
    })
}

/// Takes a word from `text`. A blank inside quotes ends none, and quotes around one are dropped.
fn next_word<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (rest, mut quote) = (trim(text), None);
    let mut is_end = |byte: &u8| {
        match (quote, byte) {
            (None, b'"' | b'\'') => quote = Some(*byte),
            (Some(open), _) if open == *byte => quote = None,
            _ => {}
        }
        quote.is_none() && is_blank(byte)
    };
    let word;
    (word, *text) = rest.split_at(rest.iter().position(&mut is_end).unwrap_or(rest.len()));
    match word {
        [] => None,
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => Some(inner),
        _ => Some(word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_split_as_the_kernel_splits_them() {
        let line = Shebang::parse(b"#! /bin/sh \t-e -u \nrest").unwrap();
        assert_eq!(line, Shebang { interpreter: "/bin/sh".into(), argument: Some("-e -u".into()) });
        assert_eq!(Shebang::parse(b"#!  \n"), None);
        for argument in [
            "node\n",
            "-S A=1 node --flag",
            "-S -u A -uB --unset C --unset=D -C /tmp -iu E -- node",
            "-vS A='b c' \"node\" x",
            "--split-string=-u A node",
        ] {
            let text = format!("#!/usr/bin/env {argument}");
            assert_eq!(Shebang::parse(text.as_bytes()).unwrap().env_program().unwrap(), "node");
        }
    }
}
