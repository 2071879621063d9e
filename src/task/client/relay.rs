//! The descriptors that a client hands over. A server takes only pipes and plain files, so a
//! thread of the client's relays any other kind, such as a terminal, through a pipe.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::{self, FileType, MemfdFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::error::Context;
use crate::task::wire::{Connection, Passable};
use crate::task::{Problem, Ran, Streams};
use crate::{ErrorKind, Result, protocol};

const BUFFER_BYTES: usize = 64 << 10;

pub struct Relays {
    connection: Weak<Connection>,
    failure: Arc<OnceLock<Problem>>,
    /// Each ends when a relay of the tool's output has.
    running: Vec<PipeReader>,
    captured: Vec<File>,
}

impl Relays {
    pub fn new(connection: &Arc<Connection>) -> Self {
        let connection = Arc::downgrade(connection);
        Self { connection, failure: Arc::default(), running: Vec::new(), captured: Vec::new() }
    }

    /// What to send for stdin, stdout and stderr. `None` stands for `/dev/null`.
    pub fn streams(&mut self, streams: Streams) -> Result<[Option<OwnedFd>; 3]> {
        let mut connect = || {
            Ok::<_, io::Error>(match streams {
                Streams::Capture => [None, Some(self.capture()?), Some(self.capture()?)],
                Streams::Inherit => [
                    self.stdin()?,
                    self.output(rustix::stdio::stdout(), "write stdout")?,
                    self.output(rustix::stdio::stderr(), "write stderr")?,
                ],
            })
        };
        connect().cannot(ErrorKind::Stream, "connect the tool's streams")
    }

    pub fn input(&self, file: OwnedFd, name: &Path) -> Result<OwnedFd> {
        let action = format!("copy the input {name:?}");
        self.pipe_from(file, ErrorKind::Input, action.clone()).cannot(ErrorKind::Input, action)
    }

    /// Fails if a relay has.
    pub fn check(&self) -> Result<(), Problem> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn take_running(&mut self) -> Vec<PipeReader> {
        std::mem::take(&mut self.running)
    }

    pub fn read_captured(&mut self, ran: &mut Ran) -> Result<()> {
        for (mut file, bytes) in self.captured.drain(..).zip([&mut ran.stdout, &mut ran.stderr]) {
            let read = file.rewind().and_then(|()| file.read_to_end(bytes));
            read.cannot(ErrorKind::Stream, "read the tool's output")?;
        }
        Ok(())
    }

    fn capture(&mut self) -> io::Result<OwnedFd> {
        let file = fs::memfd_create("pdfx-output", MemfdFlags::CLOEXEC)?;
        self.captured.push(file.try_clone()?.into());
        Ok(file)
    }

    fn stdin(&self) -> io::Result<Option<OwnedFd>> {
        let stdin = rustix::stdio::stdin();
        if Passable::of(stdin).is_some() {
            return stdin.try_clone_to_owned().map(Some);
        }
        // Reading a terminal from the background would stop the process.
        let is_background = || {
            rustix::termios::tcgetpgrp(stdin).is_ok_and(|group| group != rustix::process::getpgrp())
        };
        if is_void(stdin)? || is_background() {
            return Ok(None);
        }
        self.pipe_from(stdin.try_clone_to_owned()?, ErrorKind::Stream, "read stdin".into())
            .map(Some)
    }

    fn output(&mut self, sink: BorrowedFd<'_>, action: &str) -> io::Result<Option<OwnedFd>> {
        // The server would write past our own limit on a file's size.
        let is_limited = || getrlimit(Resource::Fsize).current.is_some();
        if Passable::of(sink).is_some_and(|kind| kind == Passable::Pipe || !is_limited()) {
            return sink.try_clone_to_owned().map(Some);
        }
        if is_void(sink)? {
            return Ok(None);
        }
        let ((source, theirs), (running, while_running)) = (io::pipe()?, io::pipe()?);
        self.running.push(running);
        let ends = (source.into(), sink.try_clone_to_owned()?);
        self.start(ends, ErrorKind::Stream, action.into(), Some(while_running.into()))?;
        Ok(Some(theirs.into()))
    }

    fn pipe_from(&self, source: OwnedFd, kind: ErrorKind, action: String) -> io::Result<OwnedFd> {
        let (theirs, sink) = io::pipe()?;
        self.start((source, sink.into()), kind, action, None).map(|()| theirs.into())
    }

    fn start(
        &self,
        (source, sink): (OwnedFd, OwnedFd),
        kind: ErrorKind,
        action: String,
        while_running: Option<OwnedFd>,
    ) -> io::Result<()> {
        let (connection, failure) = (self.connection.clone(), self.failure.clone());
        let relay = move || {
            // Before the pipe closes, so that half an input never passes for a whole one.
            if let Err(error) = pump(&source, &sink).cannot(kind, action) {
                failure.get_or_init(|| error.into());
                connection.upgrade().inspect(|connection| connection.shut(Shutdown::Both));
            }
            drop(while_running);
        };
        std::thread::Builder::new().spawn(relay).map(drop)
    }
}

/// Whether it is `/dev/null`, or a folder, which has nothing to read.
fn is_void(fd: BorrowedFd<'_>) -> Result<bool, Errno> {
    let stat = fs::fstat(fd)?;
    Ok(match FileType::from_raw_mode(stat.st_mode) {
        FileType::CharacterDevice => stat.st_rdev == fs::makedev(1, 3),
        kind => kind == FileType::Directory,
    })
}

/// Copies until the source ends or the sink's reader leaves.
fn pump(source: &OwnedFd, sink: &OwnedFd) -> Result<(), Errno> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length =
            match patiently(source, PollFlags::IN, || rustix::io::read(source, &mut buffer)) {
                // `nohup` leaves a stdin that is not open for reading.
                Ok(0) | Err(Errno::BADF) => return Ok(()),
                length => length?,
            };
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            match patiently(sink, PollFlags::OUT, || rustix::io::write(sink, rest)) {
                Err(Errno::PIPE | Errno::CONNRESET) => return Ok(()),
                written => rest = &rest[written?..],
            }
        }
    }
}

/// The descriptor is shared with others, who may have made it non-blocking.
fn patiently(
    fd: impl AsFd,
    events: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    loop {
        match call() {
            Err(Errno::AGAIN | Errno::INTR) => _ = protocol::wait_for(&fd, events, Duration::MAX),
            result => return result,
        }
    }
}
