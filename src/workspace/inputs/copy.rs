//! Copies one input's bytes, within the job's limits.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::Limits;
use crate::policy::units::{Size, Time, Unit};
use crate::protocol;

/// How much is copied, or how long a pipe is waited for, between two looks at whether the job was
/// stopped.
pub const CHUNK_BYTES: u64 = 64 << 20;
const PAUSE: Duration = Duration::from_millis(20);
const PIPE_BYTES: usize = 64 << 10;

pub struct Copier<'a> {
    pub name: &'a Path,
    pub limits: Limits,
    /// What earlier inputs have left of `max_input`.
    pub room: u64,
    /// Its error ends the copy.
    pub check: &'a dyn Fn() -> Result<()>,
}

impl Copier<'_> {
    pub fn check_fits(&self, bytes: u64) -> Result<()> {
        if bytes <= self.room {
            return Ok(());
        }
        let (name, most) = (self.name, Size::format(self.limits.max_input));
        let message = format!("with {name:?}, the job's inputs are larger than {most}");
        Err(Error::new(ErrorKind::Input, message).with_hint("raise the limit with --max-input"))
    }

    /// For a source that never keeps its reader waiting, or whose waiting is the caller's choice.
    pub fn copy<R: Read + ?Sized>(&self, source: &mut R, target: &mut File) -> Result<u64> {
        let mut total = 0;
        loop {
            let most = CHUNK_BYTES.min((self.room - total).saturating_add(1));
            let copied = self.or_fail(io::copy(&mut Read::take(&mut *source, most), target))?;
            total += copied;
            self.check_fits(total)?;
            if copied < most {
                return Ok(total);
            }
            (self.check)()?;
        }
    }

    /// For a pipe or device. Past the timeout, it fails with the errno `ETIME`.
    pub fn drain(&self, mut source: &File, target: &mut File) -> Result<u64> {
        let (started, mut total, mut buffer) = (Instant::now(), 0, vec![0; PIPE_BYTES]);
        while started.elapsed() < self.limits.timeout {
            (self.check)()?;
            // A FIFO that has had no writer yet would read as empty, and is not ready.
            if protocol::wait_for(source, PollFlags::IN, PAUSE).is_empty() {
                continue;
            }
            let length = match source.read(&mut buffer) {
                Ok(0) => return Ok(total),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                length => self.or_fail(length)?,
            };
            total += length as u64;
            self.check_fits(total)?;
            self.or_fail(target.write_all(&buffer[..length]))?;
        }
        let (name, timeout) = (self.name, Time::format(self.limits.timeout));
        let action = format!("read all of the input {name:?} within the time limit of {timeout}");
        Err(Errno::TIME).cannot(ErrorKind::Input, action).map_err(|error| {
            error
                .with_hint("check that its writer runs and ends, or raise the limit with --timeout")
        })
    }

    fn or_fail<T>(&self, result: io::Result<T>) -> Result<T> {
        result.cannot_at(ErrorKind::Input, "copy the input", self.name)
    }
}
