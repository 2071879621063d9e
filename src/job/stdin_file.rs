//! A plain file on stdin. The tool gets a copy, so it can seek and cannot reach the caller's file.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::sys::descriptors::path_to;
use crate::workspace::{CHUNK_BYTES, Workspace};

/// The caller's file.
pub struct PlainFile {
    file: OwnedFd,
    position: u64,
    pub bytes: u64,
}

/// An empty file with no name in a workspace: one end to fill it, and the tool's.
#[derive(Debug)]
pub struct EmptyFile(OwnedFd, OwnedFd);

pub struct StdinFile {
    original: OwnedFd,
    /// It shares its position with the tool's stdin.
    copy: OwnedFd,
    /// Kept open so that executing the copy fails with `ETXTBSY`: `noexec` does not cover it.
    _writer: OwnedFd,
    bytes: u64,
}

impl PlainFile {
    /// `None` for any other stream. That goes through a pipe, as does a file that cannot be copied.
    pub fn new(file: OwnedFd, room: u64) -> Option<Self> {
        let stat = fs::fstat(&file).ok()?;
        let (bytes, position) = (stat.st_size.unsigned_abs(), fs::tell(&file).ok()?);
        let is_plain = FileType::from_raw_mode(stat.st_mode).is_file();
        // A write past the caller's own limit would raise SIGXFSZ in it.
        let most = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min(room);
        (is_plain && position < bytes && bytes <= most).then_some(Self { file, position, bytes })
    }

    /// Gives up once the job `is_over`.
    pub fn copy_to(
        &self,
        EmptyFile(written, copy): EmptyFile,
        is_over: &dyn Fn() -> bool,
    ) -> Option<StdinFile> {
        let mut copied = 0;
        while copied < self.bytes {
            (!is_over()).then_some(())?;
            let rest = (self.bytes - copied).min(CHUNK_BYTES) as usize;
            if fs::sendfile(&written, &self.file, Some(&mut copied), rest).ok()? == 0 {
                break;
            }
        }
        fs::seek(&copy, SeekFrom::Start(self.position)).ok()?;
        Some(StdinFile {
            original: self.file.try_clone().ok()?,
            copy,
            _writer: written,
            bytes: self.bytes,
        })
    }
}

impl EmptyFile {
    pub fn new(workspace: &Workspace) -> io::Result<Self> {
        workspace.holder().map(|holder| holder.resize(u64::MAX, u64::MAX)).transpose()?;
        let how = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let written = fs::openat(workspace.folder(), ".", how, Mode::RUSR)?;
        // It stays the caller's, so a tool of another user cannot make it writable.
        fs::fchmod(&written, Mode::RUSR | Mode::RGRP | Mode::ROTH)?;
        let path = path_to(written.as_fd());
        Ok(Self(written, fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?))
    }
}

impl AsFd for EmptyFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}

impl StdinFile {
    pub fn for_tool(&self) -> BorrowedFd<'_> {
        self.copy.as_fd()
    }

    /// Once the tool is dead: leaves the caller's file where the tool left its copy.
    pub fn put_back_unread(self) -> Result<(), Errno> {
        fs::seek(&self.original, SeekFrom::Start(fs::tell(&self.copy)?.min(self.bytes))).map(drop)
    }
}
