//! The socket that a server listens on: its own, or systemd's.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use pdfx_sandbox::task::wire::Connection;
use pdfx_sandbox::task::{Context, claim_inherited};
use pdfx_sandbox::{ErrorKind, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};

use crate::usage;

const USUAL_MODE: u32 = 0o660;
const FIRST_FROM_SYSTEMD: i32 = 3;

pub struct Listener {
    socket: OwnedFd,
    /// The path and inode of the file that we made.
    file: Option<(PathBuf, u64)>,
}

pub fn parse_mode(text: &str) -> Result<u32, String> {
    let mode = u32::from_str_radix(text.trim(), 8).ok().filter(|mode| *mode <= 0o777);
    mode.ok_or_else(|| format!("{text:?} is not a mode in octal, such as 660"))
}

impl Listener {
    /// A socket from systemd wins over `path`. `None` if there is neither.
    pub fn open(path: Option<&Path>, mode: Option<u32>) -> Result<Option<Self>> {
        let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        match number("LISTEN_FDS").filter(|_| number("LISTEN_PID") == Some(std::process::id())) {
            Some(1) => Self::inherit().map(Some),
            Some(count @ 2..) => {
                Err(usage(format!("systemd passed {count} sockets, and serve takes one")))
            }
            _ => path.map(|path| Self::bind(path, mode.unwrap_or(USUAL_MODE))).transpose(),
        }
    }

    fn inherit() -> Result<Self> {
        let socket = claim_inherited(FIRST_FROM_SYSTEMD)
            .cannot(ErrorKind::Usage, "take systemd's socket")?;
        if sockopt::socket_domain(&socket) != Ok(AddressFamily::UNIX)
            || sockopt::socket_type(&socket) != Ok(SocketType::STREAM)
            || sockopt::socket_acceptconn(&socket) != Ok(true)
        {
            return Err(usage("systemd's socket is not a listening Unix stream socket")
                .with_hint("give the socket unit ListenStream=/a/path and Accept=no"));
        }
        Ok(Self { socket, file: None })
    }

    fn bind(path: &Path, mode: u32) -> Result<Self> {
        let (kind, action) = (ErrorKind::Usage, "listen on");
        let address = SocketAddrUnix::new(path)
            .cannot_at(kind, action, path)
            .map_err(|error| error.with_hint("a socket's path has at most 107 bytes"))?;
        let path = &std::path::absolute(path).cannot_at(kind, action, path)?;
        // Two servers that start together must not take each other's new socket for a stale one.
        // Any user may hold a shared folder's lock, so it is not waited for long.
        let folder = File::open(path.parent().unwrap_or(path)).ok();
        for _ in 0..100 {
            if folder.as_ref().is_none_or(|folder| folder.try_lock().is_ok()) {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let bind = |address| {
            let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
            let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
            net::bind(&socket, address)?;
            let this = Self { socket, file: Some((path.into(), path.symlink_metadata()?.ino())) };
            // Nobody can connect before `listen`, and so before the mode is set.
            fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
            net::listen(&this.socket, libc::SOMAXCONN)?;
            Ok::<_, io::Error>(this)
        };
        remove_if_stale(path, &address)?;
        bind(&address).cannot_at(kind, action, path)
    }
}

fn remove_if_stale(path: &Path, address: &SocketAddrUnix) -> Result<()> {
    let Ok(file) = path.symlink_metadata() else { return Ok(()) };
    if !file.file_type().is_socket() {
        return Err(usage(format!("{path:?} exists, and is not a socket")));
    }
    match Connection::to(address) {
        Ok(_) => Err(usage(format!("a server is already listening on {path:?}"))),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            fs::remove_file(path).cannot_at(ErrorKind::Usage, "remove the stale socket", path)
        }
        Err(error) => Err(error).cannot_at(ErrorKind::Usage, "look for a server on", path),
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((path, inode)) = &self.file
            && path.symlink_metadata().is_ok_and(|file| file.ino() == *inode)
        {
            // If it stays, the next server replaces it.
            let _ = fs::remove_file(path);
        }
    }
}
