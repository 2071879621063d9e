//! Drains the tool's stdout or stderr, up to a cap, without ever blocking on either side.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFlags, epoll::EventFlags};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread, read, write};
use rustix::net::{SendFlags, send};
use rustix::pipe::{PIPE_BUF, SpliceFlags, fcntl_setpipe_size, splice};

use super::connection::Connection;
use super::stdio::{BULK_BYTES, Kind, Pumped, pump};
use crate::protocol;

/// How much of the end of stderr is kept for error messages.
const TAIL_BYTES: usize = 2048;
/// How much stderr may wait for a reader who is busy with stdout.
const MAX_WAITING_STDERR: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

pub struct Outlet {
    stream: Stream,
    /// `None` once it has ended, or nobody wants more.
    from_tool: Option<OwnedFd>,
    sink: Sink,
    cap: u64,
    total: u64,
    /// What was captured, or is waiting for the sink.
    buffer: Vec<u8>,
    sent: usize,
    tail: Vec<u8>,
}

enum Sink {
    Null,
    Capture,
    File(OwnedFd),
    Socket(OwnedFd),
    Pipe(OwnedFd),
    Terminal(OwnedFd),
}

/// What is left of a stream at the end.
#[derive(Default)]
pub struct Drained {
    pub captured: Vec<u8>,
    pub tail: Vec<u8>,
    pub overflowed: bool,
}

impl Outlet {
    pub fn new(
        stream: Stream,
        kind: &Kind,
        from_tool: OwnedFd,
        cap: u64,
        connection: &Connection,
    ) -> io::Result<Self> {
        let inherited: BorrowedFd<'_> = if stream == Stream::Stdout {
            rustix::stdio::stdout()
        } else {
            rustix::stdio::stderr()
        };
        let sink = match (kind, kind.descriptor(inherited)?) {
            (Kind::Null, _) => Sink::Null,
            (_, None) => Sink::Capture,
            (_, Some(fd)) => match (
                connection.watch(&fd, EventFlags::OUT),
                FileType::from_raw_mode(fstat(&fd)?.st_mode),
            ) {
                (Err(Errno::PERM), _) => Sink::File(fd),
                (Err(errno), _) => return Err(errno.into()),
                (_, FileType::Fifo) => Sink::Pipe(fd),
                (_, FileType::Socket) => Sink::Socket(fd),
                _ => Sink::Terminal(fd),
            },
        };
        Ok(Self {
            stream,
            from_tool: Some(from_tool),
            sink,
            cap,
            total: 0,
            buffer: Vec::new(),
            sent: 0,
            tail: Vec::new(),
        })
    }

    pub fn has_overflowed(&self) -> bool {
        self.total > self.cap
    }

    fn waiting(&self) -> usize {
        if let Sink::Capture = self.sink { 0 } else { self.buffer.len() - self.sent }
    }

    /// Whether all that the tool has written so far has been passed on.
    pub fn is_drained(&self) -> bool {
        self.waiting() == 0
            && self
                .from_tool
                .as_ref()
                .is_none_or(|pipe| ioctl_fionread(pipe).is_ok_and(|bytes| bytes == 0))
    }

    pub fn pump(&mut self) -> Result<Pumped, Errno> {
        let pumped = pump(|| {
            let flushed = self
                .flush()
                .or_else(|errno| if errno == Errno::AGAIN { Ok(0) } else { Err(errno) })?;
            let may_wait = if self.stream == Stream::Stderr { MAX_WAITING_STDERR } else { 0 };
            match if self.waiting() > may_wait { Ok(0) } else { self.take() } {
                Err(Errno::AGAIN) => Ok(flushed),
                taken => Ok(flushed + taken?),
            }
        });
        match pumped {
            // The reader has left, as `head` does. The tool finds out as it would unsandboxed.
            Err(Errno::PIPE | Errno::CONNRESET) => {
                (self.from_tool, self.sink, self.sent) = (None, Sink::Null, self.buffer.len());
                Ok(Pumped::Blocked)
            }
            other => other,
        }
    }

    fn flush(&mut self) -> Result<usize, Errno> {
        if self.waiting() == 0 {
            return Ok(0);
        }
        let waiting = &self.buffer[self.sent..];
        let written = match &self.sink {
            Sink::Null | Sink::Capture => waiting.len(),
            Sink::File(fd) => write(fd, waiting)?,
            Sink::Socket(fd) => send(fd, waiting, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?,
            // The descriptor is shared with others, so its blocking mode is not ours to change.
            Sink::Pipe(fd) | Sink::Terminal(fd) => {
                has_room(fd).and_then(|()| write(fd, &waiting[..waiting.len().min(PIPE_BUF)]))?
            }
        };
        self.sent += written;
        if self.sent == self.buffer.len() || self.sent > MAX_WAITING_STDERR {
            self.buffer.drain(..std::mem::take(&mut self.sent));
        }
        Ok(written)
    }

    fn take(&mut self) -> Result<usize, Errno> {
        let Some(from_tool) = &self.from_tool else { return Ok(0) };
        let room = usize::try_from(self.cap.saturating_sub(self.total)).unwrap_or(usize::MAX);
        let taken = match &self.sink {
            Sink::Pipe(sink) if self.stream == Stream::Stdout && room > 0 => {
                // With nothing to pass on, a reader who has left does not matter yet.
                if ioctl_fionread(from_tool)? == 0
                    && !protocol::is_ready(from_tool, PollFlags::empty())
                {
                    return Err(Errno::AGAIN);
                }
                has_room(sink)?;
                splice(from_tool, None, sink, None, room.min(BULK_BYTES), SpliceFlags::NONBLOCK)?
            }
            _ => {
                let start = self.buffer.len();
                self.buffer
                    .try_reserve((self.total as usize).clamp(PIPE_BUF, BULK_BYTES))
                    .map_err(|_| Errno::NOMEM)?;
                let taken = read(from_tool, spare_capacity(&mut self.buffer))?;
                if self.stream == Stream::Stderr {
                    self.tail.extend(&self.buffer[start + taken.saturating_sub(TAIL_BYTES)..]);
                    self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
                }
                self.buffer.truncate(start + taken.min(room));
                taken
            }
        };
        if (self.total..self.total + taken as u64).contains(&(BULK_BYTES as u64)) {
            // A larger pipe means fewer turns. The host may refuse it.
            let _ = fcntl_setpipe_size(from_tool, BULK_BYTES);
        }
        self.total += taken as u64;
        if taken == 0 {
            self.from_tool = None;
        }
        Ok(taken)
    }

    /// Once the stream has ended and is passed on, closes a sink that is ours alone.
    pub fn release_sink(&mut self) {
        if self.from_tool.is_none() && self.waiting() == 0 && !matches!(self.sink, Sink::Capture) {
            self.sink = Sink::Null;
        }
    }

    pub fn into_drained(self) -> Drained {
        let overflowed =
            self.has_overflowed() || (self.stream == Stream::Stderr && !self.is_drained());
        let captured = if let Sink::Capture = self.sink { self.buffer } else { Vec::new() };
        Drained { captured, tail: self.tail, overflowed }
    }
}

/// Asked first, so that a write neither blocks nor raises `SIGPIPE` in the host.
fn has_room(sink: &OwnedFd) -> Result<(), Errno> {
    match protocol::wait_for(sink, PollFlags::OUT, std::time::Duration::ZERO) {
        PollFlags::OUT => Ok(()),
        events if events.is_empty() => Err(Errno::AGAIN),
        _ => Err(Errno::PIPE),
    }
}
