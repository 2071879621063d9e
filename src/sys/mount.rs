//! `mount_setattr`, which `rustix` lacks.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use super::check;

/// Whether a change also applies to the mounts below.
#[derive(Clone, Copy)]
pub enum Depth {
    One,
    Recursive,
}

/// Adds flags to a mount. Unlike a remount, this leaves its locked flags alone.
pub fn set_attributes(
    mount: BorrowedFd<'_>,
    depth: Depth,
    add: MountAttrFlags,
    propagation: MountPropagationFlags,
) -> Result<(), Errno> {
    let attributes = libc::mount_attr {
        attr_set: add.bits().into(),
        attr_clr: 0,
        propagation: propagation.bits().into(),
        userns_fd: 0,
    };
    let flags = match depth {
        Depth::One => libc::AT_EMPTY_PATH,
        Depth::Recursive => libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
    };
    // SAFETY: the kernel only reads the path and `size_of_val` bytes of `attributes`.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}
