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
        let Some(words) = argument.strip_prefix(b"-S") else {
            return Some(OsStr::from_bytes(argument));
        };
        let is_program = |word: &&[u8]| !matches!(word, [] | [b'-', ..]) && !word.contains(&b'=');
        words.split(is_blank).find(is_program).map(OsStr::from_bytes)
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
        for text in ["#!/usr/bin/env node\n", "#!/usr/bin/env -S A=1 node --flag"] {
            assert_eq!(Shebang::parse(text.as_bytes()).unwrap().env_program().unwrap(), "node");
        }
    }
}
