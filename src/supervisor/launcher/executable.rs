//! Which program becomes the launcher, and the checks before it is run.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{getegid, geteuid, getgid, getuid};

use super::Origin;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::protocol::Channel;
use crate::sys;

/// A process with this variable never reaches `main`. Its value is the role to take.
pub const MARKER: &str = "PDFX_SANDBOX_ROLE";
pub const LAUNCHER_ROLE: &str = "launcher";
pub const PROBE_ROLE: &str = "probe";
/// This still works after the file has been replaced or removed.
const OWN_EXECUTABLE: &str = "/proc/self/exe";
/// What the program may need in order to be loaded at all.
const LOADER_VARIABLES: [&str; 2] = ["LD_LIBRARY_PATH", "LD_PRELOAD"];

impl Origin {
    /// A path to the program that holds the constructor.
    pub fn program(&self) -> Result<PathBuf> {
        match self {
            Self::Helper(path) => Ok(path.clone()),
            _ => {
                fs::read_link(OWN_EXECUTABLE).cannot_at(ErrorKind::Launcher, "read", OWN_EXECUTABLE)
            }
        }
    }
}

pub fn command(origin: &Origin, channel: Channel) -> Result<Command> {
    let program = match origin {
        Origin::Helper(path) => path,
        _ => own_executable()?,
    };
    if gains_privilege(program).cannot_at(ErrorKind::Launcher, "inspect the launcher", program)? {
        return Err(needs_helper(
            "it is setuid, setgid or has file capabilities, which a launcher must not gain",
        ));
    }
    if (getuid(), getgid()) != (geteuid(), getegid()) {
        return Err(Error::new(
            ErrorKind::Launcher,
            "cannot start a launcher while the real and effective ids differ",
        )
        .with_hint(
            "drop privileges for good, with setresuid and setresgid, before building a sandbox",
        ));
    }
    let mut command = Command::new(program);
    let loaders = LOADER_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.arg0("pdfx-launcher").env_clear().envs(loaders).env(MARKER, LAUNCHER_ROLE);
    command.stdin(std::os::fd::OwnedFd::from(channel)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

/// Running a program that lacks the constructor would run its `main` a second time.
fn own_executable() -> Result<&'static Path> {
    let stat = fs::read("/proc/self/stat")
        .cannot_at(ErrorKind::UnsupportedHost, "read", "/proc/self/stat")
        .map_err(|error| error.with_hint("the sandbox needs /proc to be mounted"))?;
    let code = sys::stat::Stat::parse(&stat).code();
    match sys::entry::constructor_address() {
        Some(address) if code.contains(&address) => Ok(OWN_EXECUTABLE.as_ref()),
        _ => Err(needs_helper("this library is not linked into it, as in a cdylib")),
    }
}

fn gains_privilege(program: &Path) -> std::io::Result<bool> {
    let has_capabilities =
        rustix::fs::getxattr(program, "security.capability", &mut [0u8; 0]).is_ok();
    Ok(has_capabilities || fs::metadata(program)?.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
}

fn needs_helper(why: &str) -> Error {
    Error::new(ErrorKind::Launcher, format!("cannot use this executable as the launcher: {why}"))
        .with_hint("install pdfx-exec, and give its path to SandboxBuilder::helper")
}
