//! `--in-memory`: a tmpfs that lives in a holder process's namespace, and dies with it.

use std::io;
use std::os::fd::OwnedFd;

use rustix::mount;

use crate::protocol::{Channel, Control, During, Failure, Step, UNLIMITED_TMPFS};

/// The caller's end.
#[derive(Debug)]
pub struct TmpfsHolder {
    channel: Channel,
    settings: OwnedFd,
}

impl TmpfsHolder {
    /// Waits for a new holder, and returns it with its folder.
    pub fn connect(channel: Channel) -> Result<(Self, OwnedFd), Failure> {
        let [settings, folder] = channel.answer()?;
        Ok((Self { channel, settings }, folder))
    }

    pub fn detached_mount(&self) -> Result<OwnedFd, Failure> {
        self.channel.send(&Control::NextMount, &[]).during(Step::Supervise)?;
        self.channel.answer().map(|[mount]| mount)
    }

    pub fn resize(&self, bytes: u64, inodes: u64) -> io::Result<()> {
        mount::fsconfig_set_string(
            &self.settings,
            "size",
            bytes.min(UNLIMITED_TMPFS.0).to_string(),
        )?;
        mount::fsconfig_set_string(
            &self.settings,
            "nr_inodes",
            inodes.min(UNLIMITED_TMPFS.1).to_string(),
        )?;
        Ok(mount::fsconfig_reconfigure(&self.settings)?)
    }
}

impl Drop for TmpfsHolder {
    fn drop(&mut self) {
        self.channel.hang_up();
    }
}
