//! Where a command's standard streams come from and go.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

/// The far end of one of the tool's streams. The tool itself holds only a fresh pipe, or a copy of
/// a plain file on stdin.
///
/// By default stdin is empty, and stdout and stderr are captured in the [`Outcome`](crate::Outcome).
#[derive(Debug, Clone)]
pub struct Stdio(pub(super) Kind);

#[derive(Debug, Clone)]
pub enum Kind {
    Null,
    Capture,
    Inherit,
    Piped,
    Descriptor(Arc<OwnedFd>),
    Bytes(Arc<Vec<u8>>),
}

impl Stdio {
    /// Nothing to read, and output is dropped. The caps on output still apply.
    pub fn null() -> Self {
        Self(Kind::Null)
    }

    /// Output is kept in the outcome.
    pub fn capture() -> Self {
        Self(Kind::Capture)
    }

    /// Relays this process's own stream. What the tool does not read of a file or pipe stays unread.
    pub fn inherit() -> Self {
        Self(Kind::Inherit)
    }

    /// With `spawn`, a pipe on the child. With `run`, the same as the default.
    pub fn piped() -> Self {
        Self(Kind::Piped)
    }

    /// For stdin: these bytes.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Kind::Bytes(Arc::new(bytes.into())))
    }
}

impl From<OwnedFd> for Stdio {
    fn from(fd: OwnedFd) -> Self {
        Self(Kind::Descriptor(Arc::new(fd)))
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Self {
        OwnedFd::from(file).into()
    }
}

/// The ends of [`Stdio::piped`] streams that the user gets.
#[derive(Debug, Default)]
pub struct UserEnds {
    pub stdin: Option<PipeWriter>,
    pub stdout: Option<PipeReader>,
    pub stderr: Option<PipeReader>,
}

impl Kind {
    /// A descriptor of our own for the far end, if this kind has one.
    pub fn descriptor(&self, inherited: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
        match self {
            Self::Inherit => inherited.try_clone_to_owned().map(Some),
            Self::Descriptor(fd) => fd.try_clone().map(Some),
            _ => Ok(None),
        }
    }

    /// Replaces each `Piped` with one end of a new pipe, and returns the other ends.
    pub fn open_pipes([stdin, stdout, stderr]: &mut [Self; 3]) -> io::Result<UserEnds> {
        let mut ends = UserEnds::default();
        if let Self::Piped = stdin {
            let (ours, theirs) = io::pipe()?;
            (*stdin, ends.stdin) = (Self::Descriptor(Arc::new(ours.into())), Some(theirs));
        }
        for (kind, end) in [(stdout, &mut ends.stdout), (stderr, &mut ends.stderr)] {
            if let Self::Piped = kind {
                let (theirs, ours) = io::pipe()?;
                (*kind, *end) = (Self::Descriptor(Arc::new(ours.into())), Some(theirs));
            }
        }
        Ok(ends)
    }
}

/// How much one stream may move before the others, and other tasks, get their turn.
pub const BYTES_PER_TURN: u64 = 1 << 20;
/// The size that a pipe grows to once it has carried this much.
pub const BULK_BYTES: usize = 256 * 1024;

/// Whether a relay stopped because it had to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pumped {
    /// Nothing more can be done until a descriptor signals.
    Blocked,
    More,
}

/// Repeats `step`, which returns how many bytes it moved, until it moves none or has had its turn.
pub fn pump(mut step: impl FnMut() -> rustix::io::Result<usize>) -> rustix::io::Result<Pumped> {
    let mut moved = 0;
    while moved < BYTES_PER_TURN {
        match step() {
            Ok(0) | Err(rustix::io::Errno::AGAIN) => return Ok(Pumped::Blocked),
            Err(rustix::io::Errno::INTR) => {}
            bytes => moved += bytes? as u64,
        }
    }
    Ok(Pumped::More)
}
