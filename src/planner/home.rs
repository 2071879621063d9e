//! `--home-template`: a prepared folder, read once with the caller's rights and copied to each job.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

use super::{HOME, Mount, MountKind};
use crate::error::{Context, Error, ErrorKind, Result};

const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 50_000;

/// Returns the steps that make the copy, and a file with the contents that they refer to.
pub fn read_template(template: &Path) -> Result<(Vec<Mount>, File)> {
    let (kind, action) = (ErrorKind::InvalidPolicy, "read the home template");
    let mut mounts = Vec::new();
    let data = memfd_create("pdfx-home", MemfdFlags::CLOEXEC).cannot_at(kind, action, template)?;
    let (mut data, mut bytes, mut offset) = (File::from(data), 0, 0);
    let mut pending = vec![(template.to_owned(), PathBuf::from(HOME))];
    while let Some((folder, inside)) = pending.pop() {
        for entry in fs::read_dir(&folder).cannot_at(kind, action, &folder)? {
            let entry = entry.cannot_at(kind, action, &folder)?;
            let (source, path) = (entry.path(), inside.join(entry.file_name()));
            let metadata = entry.metadata().cannot_at(kind, action, &source)?;
            bytes += metadata.len();
            if bytes > MAX_BYTES || mounts.len() >= MAX_ENTRIES {
                let limit = format!("over {} MiB or {MAX_ENTRIES} entries", MAX_BYTES >> 20);
                return Err(Error::new(
                    kind,
                    format!("the home template {template:?} holds {limit}"),
                )
                .with_hint("show large data with --ro: a template is copied for every command"));
            }
            let copy = if metadata.is_dir() {
                pending.push((source, path.clone()));
                MountKind::Directory { mode: 0o700 }
            } else if metadata.is_symlink() {
                MountKind::Symlink {
                    target: fs::read_link(&source).cannot_at(kind, action, &source)?.into(),
                }
            } else if metadata.is_file() {
                let copy = |file: File| io::copy(&mut file.take(metadata.len()), &mut data);
                let length = File::open(&source).and_then(copy).cannot_at(kind, action, &source)?;
                offset += length;
                MountKind::Copy {
                    mode: metadata.mode() & 0o777 | 0o600,
                    range: offset - length..offset,
                }
            } else {
                // A socket or FIFO is left over from the run that prepared the folder.
                continue;
            };
            mounts.push(Mount::new(path, copy));
        }
    }
    Ok((mounts, data))
}
