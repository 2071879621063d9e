//! Feeds the tool's stdin, and leaves unread what the tool does not read.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFlags, epoll::EventFlags};
use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::io::{Errno, ioctl_fionread, read, write};
use rustix::pipe::{
    PipeFlags, SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with, splice, tee,
};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};

use super::connection::Connection;
use super::stdio::{BULK_BYTES, Kind, Pumped, pump};
use crate::protocol;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub struct Inlet {
    /// `None` once the tool has been given the end of its input.
    to_tool: Option<OwnedFd>,
    /// The tool's own end, which shows how much it has not read.
    backlog: OwnedFd,
    source: Source,
}

enum Source {
    Bytes {
        bytes: Arc<Vec<u8>>,
        sent: usize,
    },
    /// Read ahead. A file is wound back at the end; a terminal or socket cannot be.
    Stream {
        fd: OwnedFd,
        buffer: Vec<u8>,
        sent: usize,
    },
    Pipe(Lender),
}

/// A pipe cannot be wound back. So its contents are lent to the tool by `tee`, and taken out of
/// it only once the tool has read them.
struct Lender {
    source: OwnedFd,
    /// Bytes at the front of the source that the tool has been given.
    lent: usize,
    passed: usize,
    /// `tee` always starts at the front, so copies pass through here to lose what was lent before.
    staging: (OwnedFd, OwnedFd),
    null: OwnedFd,
    timer: OwnedFd,
    pause: Duration,
}

impl Inlet {
    pub fn new(
        kind: &Kind,
        to_tool: OwnedFd,
        backlog: OwnedFd,
        connection: &Connection,
    ) -> io::Result<Option<Self>> {
        let source = match (kind, kind.descriptor(rustix::stdio::stdin())?) {
            (Kind::Bytes(bytes), _) => Source::Bytes { bytes: bytes.clone(), sent: 0 },
            (_, None) => return Ok(None),
            // Reading a terminal from the background would stop the process.
            (_, Some(fd))
                if rustix::termios::tcgetpgrp(&fd)
                    .is_ok_and(|group| group != rustix::process::getpgrp()) =>
            {
                return Ok(None);
            }
            (_, Some(fd)) => {
                // A file cannot be watched, and is always ready.
                connection
                    .watch(&fd, EventFlags::IN)
                    .or_else(|errno| if errno == Errno::PERM { Ok(()) } else { Err(errno) })?;
                match FileType::from_raw_mode(fs::fstat(&fd)?.st_mode) {
                    FileType::Fifo => Source::Pipe(Lender::new(fd, &to_tool, connection)?),
                    // As when stdin is left out: there is nothing to read.
                    FileType::Directory => return Ok(None),
                    _ => Source::Stream { fd, buffer: Vec::with_capacity(BULK_BYTES), sent: 0 },
                }
            }
        };
        connection.watch(&to_tool, EventFlags::OUT)?;
        Ok(Some(Self { to_tool: Some(to_tool), backlog, source }))
    }

    pub fn pump(&mut self) -> Result<Pumped, Errno> {
        pump(|| {
            let Some(to_tool) = &self.to_tool else { return Ok(0) };
            let moved = match &mut self.source {
                Source::Bytes { bytes, sent } => send(to_tool, bytes, sent)?,
                Source::Stream { fd, buffer, sent } => {
                    if *sent == buffer.len() {
                        if !protocol::is_ready(&fd, PollFlags::IN) {
                            return Err(Errno::AGAIN);
                        }
                        (*sent, _) = (0, buffer.clear());
                        // `nohup` leaves a stdin that is not open for reading.
                        read(&fd, spare_capacity(buffer)).or_else(|errno| {
                            if errno == Errno::BADF { Ok(0) } else { Err(errno) }
                        })?;
                    }
                    send(to_tool, buffer, sent)?
                }
                Source::Pipe(lender) => lender.lend(to_tool, &self.backlog)?,
            };
            if moved == 0 {
                self.to_tool = None;
            }
            Ok(moved)
        })
    }

    /// Once the tool is dead: leaves the source just after the last byte that it read.
    pub fn put_back_unread(self) -> Result<(), Errno> {
        match self.source {
            Source::Bytes { .. } => Ok(()),
            Source::Stream { fd, buffer, sent } => {
                let unread = ioctl_fionread(&self.backlog)? + (buffer.len() - sent) as u64;
                // Only a file can seek.
                let _ = fs::seek(&fd, SeekFrom::Current(-unread.cast_signed()));
                Ok(())
            }
            Source::Pipe(mut lender) => lender.collect(&self.backlog),
        }
    }
}

/// Returns 0 when all was sent before. Past the first pipeful, the pipe is grown.
fn send(to_tool: &OwnedFd, bytes: &[u8], sent: &mut usize) -> Result<usize, Errno> {
    if *sent == bytes.len() {
        return Ok(0);
    }
    if *sent == 0 && bytes.len() >= BULK_BYTES {
        let _ = fcntl_setpipe_size(to_tool, BULK_BYTES);
    }
    write(to_tool, &bytes[*sent..]).inspect(|written| *sent += written)
}

impl Lender {
    fn new(source: OwnedFd, to_tool: &OwnedFd, connection: &Connection) -> Result<Self, Errno> {
        let null = fs::open("/dev/null", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        let staging = pipe_with(PipeFlags::CLOEXEC)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        connection.watch(&timer, EventFlags::IN)?;
        let lender =
            Self { source, lent: 0, passed: 0, staging, null, timer, pause: SHORTEST_PAUSE };
        lender.fit(to_tool).map(|()| lender)
    }

    /// The tool's pipe must be no larger than the other two. Then, when lent bytes fill the source
    /// and its writer waits, the tool's pipe is full too, and the tool's next read wakes us.
    fn fit(&self, to_tool: &OwnedFd) -> Result<(), Errno> {
        let room = fcntl_getpipe_size(&self.source)?
            .min(fcntl_getpipe_size(&self.staging.1)?)
            .min(BULK_BYTES);
        let current = fcntl_getpipe_size(to_tool)?;
        match fcntl_setpipe_size(to_tool, room) {
            Err(errno) if room < current => Err(errno),
            _ => Ok(()),
        }
    }

    fn discard(&self, from: impl AsFd, mut bytes: usize) -> Result<(), Errno> {
        while bytes > 0 {
            match splice(&from, None, &self.null, None, bytes, SpliceFlags::NONBLOCK) {
                // Another reader of the source has been quicker.
                Ok(0) | Err(Errno::AGAIN) => break,
                dropped => bytes -= dropped?,
            }
        }
        Ok(())
    }

    /// Takes out of the source what the tool has read.
    fn collect(&mut self, backlog: &OwnedFd) -> Result<(), Errno> {
        let read_by_tool = self.lent.saturating_sub(ioctl_fionread(backlog)? as usize);
        self.lent -= read_by_tool;
        self.discard(&self.source, read_by_tool)
    }

    /// The kernel wakes nobody when the tool reads a pipe that is not full, or when a writer
    /// blocks in one that was not empty. So while bytes are on loan, both can pass unseen.
    fn look_again_soon(&mut self) -> Result<(), Errno> {
        let it_value = Timespec { tv_sec: 0, tv_nsec: self.pause.subsec_nanos().into() };
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).map(drop)
    }

    /// Returns 0 at the end of the input.
    fn lend(&mut self, to_tool: &OwnedFd, backlog: &OwnedFd) -> Result<usize, Errno> {
        // Asked before `collect`: if there is room now, it sees the read that made it.
        let has_room = protocol::is_ready(to_tool, PollFlags::OUT);
        self.collect(backlog)?;
        let has_ended = protocol::is_ready(&self.source, PollFlags::empty());
        if ioctl_fionread(&self.source)? as usize <= self.lent {
            if has_ended {
                return Ok(0);
            }
            if self.lent > 0 {
                self.look_again_soon()?;
            }
            return Err(Errno::AGAIN);
        }
        if !has_room {
            return Err(Errno::AGAIN);
        }
        let copied =
            tee(&self.source, &self.staging.1, self.lent + BULK_BYTES, SpliceFlags::NONBLOCK)?;
        self.discard(&self.staging.0, self.lent.min(copied))?;
        let given = splice(&self.staging.0, None, to_tool, None, BULK_BYTES, SpliceFlags::NONBLOCK);
        self.discard(&self.staging.0, copied.saturating_sub(self.lent + given.unwrap_or(0)))?;
        let given = given?;
        if (self.passed..self.passed + given).contains(&BULK_BYTES) {
            // Larger pipes mean fewer turns. The host may refuse them.
            let _ = [&self.source, &self.staging.1]
                .map(|pipe| fcntl_setpipe_size(pipe, 4 * BULK_BYTES));
            self.fit(to_tool)?;
        }
        self.lent += given;
        self.passed += given;
        self.pause = SHORTEST_PAUSE;
        Ok(given)
    }
}
