//! `--from`: a list of paths, read as it comes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use pdfx_sandbox::task::Context;
use pdfx_sandbox::{ErrorKind, Result};

use crate::usage;

/// The kernel's limit for a path.
const MAX_BYTES: usize = 4096;

pub struct List {
    reader: BufReader<Box<dyn Read + Send>>,
    separator: u8,
    entries: u64,
}

impl List {
    pub fn open(path: &Path, is_null_separated: bool) -> Result<Self> {
        let separator = if is_null_separated { 0 } else { b'\n' };
        if path == "-" {
            return Ok(Self::new(io::stdin(), separator));
        }
        let file = File::open(path).cannot_at(ErrorKind::Usage, "read the list", path)?;
        Ok(Self::new(file, separator))
    }

    pub fn new(reader: impl Read + Send + 'static, separator: u8) -> Self {
        Self { reader: BufReader::new(Box::new(reader)), separator, entries: 0 }
    }

    /// Skips empty entries.
    pub fn next_path(&mut self) -> Result<Option<PathBuf>> {
        loop {
            let mut entry = Vec::new();
            let mut bounded = self.reader.by_ref().take(2 * MAX_BYTES as u64);
            let read = bounded.read_until(self.separator, &mut entry);
            if read.cannot(ErrorKind::Usage, "read the list")? == 0 {
                return Ok(None);
            }
            self.entries += 1;
            let mut path = entry.strip_suffix(&[self.separator]).unwrap_or(&entry);
            if self.separator == b'\n' {
                path = path.strip_suffix(b"\r").unwrap_or(path);
                path = path.strip_prefix("\u{feff}".as_bytes()).unwrap_or(path);
            }
            let refuse = |problem: &str| {
                Err(usage(format!("entry {} of the list {problem}", self.entries))
                    .with_hint("pass -0 if, and only if, NUL ends each path; UTF-16 is not read"))
            };
            match path {
                [] => {}
                _ if path.contains(&0) => return refuse("holds a NUL byte"),
                _ if path.len() > MAX_BYTES => return refuse("is longer than 4,096 bytes"),
                _ => return Ok(Some(OsString::from_vec(path.into()).into())),
            }
        }
    }
}
