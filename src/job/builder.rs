//! Builds a [`Sandbox`].

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Sandbox;
use crate::error::{Context, ErrorKind, Result};
use crate::policy::{BudgetMode, LandlockMode, Policy, ProcMode, User, View};
use crate::supervisor::launcher::Origin;

/// The options of a [`Sandbox`]. The defaults suit untrusted documents.
///
/// Sizes are in bytes. `u64::MAX` and `Duration::MAX` lift a limit.
///
/// ```
/// use std::time::Duration;
///
/// let sandbox = pdfx_sandbox::Sandbox::builder()
///     .timeout(Duration::from_secs(30))
///     .memory(512 << 20)
///     .env("TZ", "UTC")
///     .build()?;
/// # Ok::<(), pdfx_sandbox::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct SandboxBuilder {
    pub(super) policy: Policy,
    pub(crate) origin: Origin,
    pub(super) temp_dir: PathBuf,
    pub(super) warm: usize,
    pub(super) ahead: usize,
    pub(super) max_jobs: usize,
}

impl Default for SandboxBuilder {
    fn default() -> Self {
        let temp_dir = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
        Self {
            policy: Policy::default(),
            origin: Origin::default(),
            temp_dir: temp_dir.map_or_else(temp_dir_on_disk, PathBuf::from),
            warm: 0,
            ahead: 0,
            max_jobs: 256,
        }
    }
}

/// A workspace on a tmpfs counts as the job's memory, so a disk is better.
fn temp_dir_on_disk() -> PathBuf {
    let is_tmpfs = |folder| {
        rustix::fs::statfs(folder)
            .is_ok_and(|mount| mount.f_type as u32 == libc::TMPFS_MAGIC as u32)
    };
    let is_usable = |folder| {
        !is_tmpfs(folder) && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
    };
    if is_tmpfs("/tmp") && is_usable("/var/tmp") { "/var/tmp" } else { "/tmp" }.into()
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident $($key:literal)?: $value:ty $(as $unit:ident = $default:expr)?,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $value) -> Self {
            self.policy.$name = $name.into();
            self
        }
    )*};
}

impl SandboxBuilder {
    setters! {
        /// Keeps each workspace in a tmpfs: an exact quota, and nothing on disk. Default: off.
        in_memory: bool,
        /// Which of the host's files the tool sees. Default: [`View::System`].
        view: View,
        /// Shares the host's network, its loopback services included. Default: off.
        network: bool,
        /// Whether the tool gets a fresh `/proc`. Default: where the kernel permits.
        proc: ProcMode,
        /// Applies the syscall allow-list. Default: on.
        seccomp: bool,
        /// Whether Landlock backs up the mounts. Default: where the kernel has it.
        landlock: LandlockMode,
        /// Whether the kernel must enforce the budgets. Default: where it can.
        budgets: BudgetMode,
        /// Brings up the job's own loopback interface. The host's stays out of reach. Default: off.
        loopback: bool,
        /// Lets the tool execute what it writes to `/tmp` and `/work`. Default: off.
        allow_exec: bool,
        /// CPU time of a command's processes together. Default: four times the timeout.
        cpu_time: Duration,
    }
    crate::with_limits!(setters);

    /// Replaces every option that a [`Policy`] holds.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Binds an existing folder as `/work` and keeps it. All jobs of the sandbox then share it.
    pub fn workspace(mut self, folder: impl AsRef<Path>) -> Self {
        self.policy.workspace = Some(folder.as_ref().into());
        self
    }

    /// For root callers: who the tool is on the host. Default: the kept folder's owner, else 65534.
    pub fn user(mut self, uid: u32, gid: u32) -> Self {
        self.policy.user = Some(User { uid, gid });
        self
    }

    /// Shows a path of the host, read-only.
    pub fn ro(mut self, path: impl AsRef<Path>) -> Self {
        self.policy.ro.push(path.as_ref().into());
        self
    }

    /// Hides a path of the view.
    pub fn hide(mut self, path: impl AsRef<Path>) -> Self {
        self.policy.hide.push(path.as_ref().into());
        self
    }

    /// Copies a prepared folder, such as one with font caches, into each command's home.
    pub fn home_template(mut self, folder: impl AsRef<Path>) -> Self {
        self.policy.home_template = Some(folder.as_ref().into());
        self
    }

    /// Sets a variable for every command.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.policy.env.push([name.as_ref(), value.as_ref()].join(OsStr::new("=")));
        self
    }

    /// Passes one of this process's variables to every command.
    pub fn pass_env(mut self, name: impl AsRef<OsStr>) -> Self {
        self.policy.env.push(name.as_ref().into());
        self
    }

    /// Allows a syscall, with any arguments.
    pub fn allow_syscall(mut self, name: impl Into<String>) -> Self {
        self.policy.allow_syscall.push(name.into());
        self
    }

    /// A delegated cgroup v2 folder to hold the jobs. Building fails if it cannot be used.
    pub fn cgroup(mut self, folder: impl AsRef<Path>) -> Self {
        self.policy.cgroup = Some(folder.as_ref().into());
        self
    }

    /// Where private workspaces are made. Default: `TMPDIR`, or else `/tmp`, or `/var/tmp` if only that
    /// is on a disk.
    pub fn temp_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.temp_dir = folder.as_ref().into();
        self
    }

    /// Keeps this many fresh sandboxes built and confined, each for one use. Default: 0.
    ///
    /// It has no effect with a kept workspace or the minimal view.
    pub fn warm(mut self, sandboxes: usize) -> Self {
        self.warm = sandboxes;
        self
    }

    /// Keeps up to this many tools started, each in a fresh sandbox for one use. Default: 0.
    ///
    /// Once a command has come twice with the same variables, limits and input names, it is started
    /// again and held at its first touch of an input. The next such command only does the rest.
    /// It has no effect with the network, a kept or in-memory workspace, or seccomp off.
    pub fn ahead(mut self, tools: usize) -> Self {
        self.ahead = tools;
        self
    }

    /// How many jobs may exist at once. Further callers of [`Sandbox::job`] wait, and are served
    /// in the order in which they came. Default: 256.
    pub fn max_jobs(mut self, jobs: usize) -> Self {
        self.max_jobs = jobs;
        self
    }

    /// Uses `pdfx-exec` at `path` as the launcher, in place of a copy of this program.
    ///
    /// That is for a `cdylib`, a service with file capabilities, and hosts that grant user
    /// namespaces to single executables. It must come from the same release as this library.
    pub fn helper(mut self, path: impl AsRef<Path>) -> Self {
        self.origin = Origin::Helper(path.as_ref().into());
        self
    }

    /// Starts the launcher, and builds one sandbox to prove that this host can.
    pub fn build(self) -> Result<Sandbox> {
        Sandbox::start(self.anchored()?)
    }

    /// Makes each path absolute, as the service may change its directory later.
    fn anchored(mut self) -> Result<Self> {
        let here = std::env::current_dir().unwrap_or("/".into());
        self.policy.anchor(Some(&here));
        self.temp_dir = here.join(self.temp_dir);
        if let Origin::Helper(path) = &mut self.origin {
            *path = std::path::absolute(&path).cannot_at(
                ErrorKind::Launcher,
                "find the helper",
                &path,
            )?;
        }
        Ok(self)
    }
}
