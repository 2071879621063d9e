//! Tells shims from the tools that they stand in for.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// A shim's second line.
pub const MARK: &[u8] = b"\n# A shim, written by pdfx-exec.";

pub fn is_shim(path: &Path) -> bool {
    let mut head = Vec::with_capacity(256);
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let _ = file.and_then(|file| file.take(256).read_to_end(&mut head));
    head.starts_with(b"#!") && memchr::memmem::find(&head, MARK).is_some()
}
