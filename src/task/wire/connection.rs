//! Frames on a Unix stream socket: `PDFX`, the protocol's number, the length, and then JSON. Both
//! numbers are 32 bits, little-endian. Descriptors travel with a frame's first byte.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// It changes only when an older peer would misread a message.
pub const PROTOCOL: u32 = 1;
/// In one frame. The next is sent only when it is asked for, so a job of any size needs few.
pub const MAX_DESCRIPTORS: usize = 16;
const MAGIC: [u8; 4] = *b"PDFX";
/// How long a peer may take to connect, or stay silent or unread within a frame.
const STALL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the connection was closed")]
    Closed,
    #[error("it stalled for {STALL:?}")]
    Stalled,
    #[error("it does not speak this program's protocol")]
    Foreign,
    #[error("it speaks protocol {0}, and this release speaks {PROTOCOL}")]
    Protocol(u32),
    #[error("its message of {0} bytes is too long")]
    TooLong(usize),
    #[error("its message cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("its message is not one that was asked for")]
    Unexpected,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof, WouldBlock};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::Closed,
            WouldBlock => Self::Stalled,
            _ => Self::Io(error),
        }
    }
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub bytes: usize,
    /// Strings, lists and objects. Many small ones take far more memory than their text.
    pub values: usize,
}

fn count_values(json: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut values) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        values += usize::from(!in_string && b"\"[{".contains(byte));
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ => {}
        }
    }
    values
}

#[derive(Debug)]
pub struct Connection(UnixStream);

impl Connection {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let socket = UnixStream::from(socket);
        socket.set_read_timeout(Some(STALL))?;
        socket.set_write_timeout(Some(STALL))?;
        Ok(Self(socket))
    }

    pub fn to(address: &SocketAddrUnix) -> io::Result<Self> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        // The timeout comes first, as a server that accepts nobody would block `connect`.
        let this = Self::new(net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?)?;
        retry_on_intr(|| net::connect(&this, address))?;
        Ok(this)
    }

    pub fn send(&self, message: &impl Serialize, fds: &[OwnedFd]) -> Result<(), Fault> {
        let body = serde_json::to_vec(message)?;
        let length = u32::try_from(body.len()).map_err(|_| Fault::TooLong(body.len()))?;
        let frame = [&MAGIC[..], &PROTOCOL.to_le_bytes(), &length.to_le_bytes(), &body].concat();
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(Errno::MSGSIZE.into());
        }
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let data = [IoSlice::new(rest)];
            let send = || net::sendmsg(self, &data, &mut control, SendFlags::NOSIGNAL);
            rest = &rest[retry_on_intr(send)?..];
            control.clear();
        }
        Ok(())
    }

    /// `admit` sees the message's size and number of descriptors before it is read, and again before
    /// it is parsed.
    pub fn receive<T: DeserializeOwned>(
        &self,
        admit: impl Fn(Size, usize) -> Result<(), Fault>,
    ) -> Result<(T, Vec<OwnedFd>), Fault> {
        let mut header = [[0; 4]; 3];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let first = retry_on_intr(|| {
            let mut data = [IoSliceMut::new(header.as_flattened_mut())];
            net::recvmsg(self, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let [magic, protocol, length] = header;
        let (protocol, length) = (u32::from_le_bytes(protocol), u32::from_le_bytes(length));
        match first.bytes {
            0 => return Err(Fault::Closed),
            // A header is sent in one piece, so it arrives in one.
            bytes if bytes < size_of_val(&header) || magic != MAGIC => return Err(Fault::Foreign),
            _ if protocol != PROTOCOL => return Err(Fault::Protocol(protocol)),
            _ if fds.len() > MAX_DESCRIPTORS => return Err(Fault::Unexpected),
            _ if first.flags.contains(ReturnFlags::CTRUNC) => return Err(Errno::MFILE.into()),
            _ => admit(Size { bytes: length as usize, values: 0 }, fds.len())?,
        }
        let mut body = vec![0; length as usize];
        (&self.0).read_exact(&mut body)?;
        admit(Size { bytes: body.len(), values: count_values(&body) }, fds.len())?;
        Ok((serde_json::from_slice(&body)?, fds))
    }

    /// Wakes whoever waits on that direction, at either end.
    pub fn shut(&self, how: Shutdown) {
        // It can only fail if the other end is gone already.
        let _ = self.0.shutdown(how);
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
