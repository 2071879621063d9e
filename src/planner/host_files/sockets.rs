//! A read-only mount does not close sockets or FIFOs, so where Landlock cannot, they are covered.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::FileType;

use crate::planner::view::{FileView, if_present, list};

/// The sockets and FIFOs at or below a real path.
pub fn below(view: &FileView, real: &Path) -> io::Result<Vec<PathBuf>> {
    let top = if_present(real.metadata())?
        .map(|top| (real.to_owned(), FileType::from_raw_mode(top.mode())));
    let (mut pending, mut found) = (Vec::from_iter(top), Vec::new());
    while let Some((path, kind)) = pending.pop() {
        if kind.is_socket() || kind.is_fifo() {
            found.push(path);
        } else if kind.is_dir() && !view.hides(&path) {
            let entries = list(&path)?.into_iter().filter(|(_, kind)| !kind.is_file());
            pending.extend(entries.map(|(name, kind)| (path.join(name), kind)));
        }
    }
    Ok(found)
}

/// The sockets in the view that the kernel lists as bound, for folders that are too large to walk.
pub fn bound(view: &FileView) -> io::Result<Vec<PathBuf>> {
    let table = if_present(fs::read("/proc/thread-self/net/unix"))?.unwrap_or_default();
    // The path is the last column, and no other holds a slash.
    let paths: BTreeSet<_> = table
        .split(|byte| *byte == b'\n')
        .filter_map(|line| Some(&line[memchr::memmem::find(line, b" /")? + 1..]))
        .map(|path| Path::new(OsStr::from_bytes(path)))
        .collect();
    let mut found = Vec::new();
    for path in paths {
        // Most are in a few folders outside the view, which are then looked at only once.
        if let Some(folder) = view.find(path.parent().unwrap_or(path))?
            && view.covers(&folder.real)
            && let Some(socket) = view.find(path)?.filter(|it| !it.is_file && !it.is_folder)
        {
            found.push(socket.real);
        }
    }
    Ok(found)
}
