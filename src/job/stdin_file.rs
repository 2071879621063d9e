//! A plain file on stdin. The tool gets a copy, so it can seek and cannot reach the caller's file.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use crate::workspace::Workspace;

pub struct StdinFile {
    original: OwnedFd,
    /// It has no name, and shares its position with the tool's stdin.
    copy: OwnedFd,
    pub bytes: u64,
}

impl StdinFile {
    /// `None` for any other stream, and for a file that cannot be copied. Those go through a pipe.
    pub fn copy(original: OwnedFd, workspace: &Workspace) -> Option<Self> {
        let stat = fs::fstat(&original).ok()?;
        let (bytes, position) = (stat.st_size.unsigned_abs(), fs::tell(&original).ok()?);
        if !FileType::from_raw_mode(stat.st_mode).is_file()
            || position >= bytes
            || bytes > workspace.limits.max_input
        {
            return None;
        }
        workspace.holder().map(|holder| holder.resize(u64::MAX, u64::MAX)).transpose().ok()?;
        let how = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let written = fs::openat(workspace.folder(), ".", how, Mode::RUSR).ok()?;
        let mut copied = 0;
        while copied < bytes {
            let rest = (bytes - copied) as usize;
            if fs::sendfile(&written, &original, Some(&mut copied), rest).ok()? == 0 {
                break;
            }
        }
        workspace.give_to_tool(written.as_fd()).ok()?;
        let path = format!("/proc/thread-self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&written));
        let copy = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        fs::seek(&copy, SeekFrom::Start(position)).ok()?;
        Some(Self { original, copy, bytes })
    }

    pub fn for_tool(&self) -> BorrowedFd<'_> {
        self.copy.as_fd()
    }

    /// Once the tool is dead: leaves the caller's file where the tool left its copy.
    pub fn settle(self) -> Result<(), Errno> {
        fs::seek(&self.original, SeekFrom::Start(fs::tell(&self.copy)?.min(self.bytes))).map(drop)
    }
}
