//! Typed messages with descriptors, over a Unix packet socket.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Answer, During, Failure, Step};

const MAX_DESCRIPTORS: usize = 12;
/// A longer message travels in a memfd, so that its size never makes a send block or fail.
const MAX_INLINE_BYTES: usize = 32 * 1024;
/// The packet that stands for "the message is in the last descriptor". No message encodes to it.
const SPILLED: &[u8] = &[0xff];

/// One end of a connection.
#[derive(Debug)]
pub struct Channel {
    socket: OwnedFd,
    has_hung_up: AtomicBool,
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, has_hung_up: AtomicBool::new(false) }
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.socket
    }
}

/// A message and the descriptors that came with it.
pub type Received<T> = (T, Vec<OwnedFd>);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((one.into(), other.into()))
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = postcard::to_vec(message).map_err(io::Error::other)?;
        if bytes.len() <= MAX_INLINE_BYTES {
            return self.send_packet(&bytes, fds);
        }
        let mut spill = File::from(memfd_create("pdfx-message", MemfdFlags::CLOEXEC)?);
        spill.write_all(&bytes)?;
        spill.rewind()?;
        self.send_packet(SPILLED, &[fds, &[spill.as_fd()]].concat())
    }

    fn send_packet(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::MSGSIZE.into());
        }
        let data = [IoSlice::new(bytes)];
        let mut send = || {
            retry_on_intr(|| net::sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL))
        };
        // Another job of this user may have too many descriptors in transit, until it is stopped.
        match send() {
            Err(Errno::TOOMANYREFS) => super::retry_under_load(send),
            sent => sent,
        }?;
        Ok(())
    }

    /// Waits for a message. `None` means that the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<Received<T>>> {
        self.receive_with(RecvFlags::empty())
    }

    /// As [`receive`](Self::receive), but fails with `WouldBlock` in place of waiting.
    pub fn try_receive<T: DeserializeOwned>(&self) -> io::Result<Option<Received<T>>> {
        self.receive_with(RecvFlags::DONTWAIT)
    }

    /// Waits for a message that must come.
    pub fn expect<T: DeserializeOwned>(&self) -> io::Result<Received<T>> {
        self.receive()?.ok_or(Errno::PIPE.into())
    }

    /// Waits for the [`Answer`] to a request, which has `N` descriptors.
    pub fn answer<const N: usize>(&self) -> Result<[OwnedFd; N], Failure> {
        let (answer, fds) = self.expect::<Answer>().during(Step::Supervise)?;
        answer?;
        fds.try_into().map_err(|_| Errno::BADMSG).during(Step::Supervise)
    }

    fn receive_with<T: DeserializeOwned>(
        &self,
        flags: RecvFlags,
    ) -> io::Result<Option<Received<T>>> {
        let peek = flags | RecvFlags::PEEK | RecvFlags::TRUNC;
        let (_, length) = past_reset(|| net::recv(&self.socket, &mut [0u8; 0], peek))?;
        if length == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; length];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let packet = past_reset(|| {
            net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)
        })?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        if packet.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        if bytes == SPILLED {
            bytes.clear();
            File::from(fds.pop().ok_or(Errno::BADMSG)?).read_to_end(&mut bytes)?;
        }
        Ok(Some((decode(&bytes)?, fds)))
    }

    /// Tells the other end that no more will be sent, even if a fork holds a copy of this one.
    pub fn hang_up(&self) {
        if !self.has_hung_up.swap(true, Ordering::Relaxed) {
            // It can only fail if the other end is gone already.
            let _ = net::shutdown(&self.socket, Shutdown::Write);
        }
    }

    pub fn has_hung_up(&self) -> bool {
        self.has_hung_up.load(Ordering::Relaxed)
    }
}

/// If the peer closes its socket with messages unread, our next read fails once with `ECONNRESET`.
fn past_reset<T>(mut receive: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    match retry_on_intr(&mut receive) {
        Err(Errno::CONNRESET) => retry_on_intr(receive),
        other => other,
    }
}

/// Reads one message from its bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|_| Errno::BADMSG.into())
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
