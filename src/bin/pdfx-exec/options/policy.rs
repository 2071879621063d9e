//! The flags that make a policy.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use pdfx_sandbox::internal::units::{Count, Size, Switch, Time, Unit};
use pdfx_sandbox::{
    BudgetMode, LandlockMode, Policy, ProcMode, Result, Sandbox, SandboxBuilder, User, View,
};

use crate::usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Sandbox")]
pub struct PolicyArgs {
    /// Read options from a TOML file with the same names; flags win
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Bind an existing folder as /work and keep it [default: a private one, removed afterwards]
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// For root callers: who the tool is on the host [default: the -w folder's owner, else 65534]
    #[arg(long, value_name = "UID:GID")]
    user: Option<User>,
    /// Keep the workspace in a tmpfs: exact quota, nothing on disk
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on", value_parser = Switch::parse)]
    in_memory: Option<bool>,
    /// system: packaged programs and their data; minimal: the program and its libraries [default: system]
    #[arg(long, value_name = "system|minimal")]
    view: Option<View>,
    /// Show a path of the host, read-only
    #[arg(long, value_name = "PATH")]
    ro: Vec<PathBuf>,
    /// Hide a path of the view
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Copy a prepared home folder (font caches, profiles) into each job
    #[arg(long, value_name = "DIR")]
    home_template: Option<PathBuf>,
    /// Set a variable, or pass the caller's
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Share the host's network, its loopback services included
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on", value_parser = Switch::parse)]
    network: Option<bool>,
    /// Mount a fresh /proc; auto does where the kernel permits [default: auto]
    #[arg(long, value_name = "auto|on|off")]
    proc: Option<ProcMode>,
    /// The syscall allow-list [default: on]
    #[arg(long, value_name = "on|off", value_parser = Switch::parse)]
    seccomp: Option<bool>,
    /// Allow a syscall, with any arguments
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_syscall: Vec<String>,
    /// auto: all that this kernel enforces, from ABI 2 up [default: auto]
    #[arg(long, value_name = "auto|require|off")]
    landlock: Option<LandlockMode>,

    /// A delegated cgroup v2 folder to hold the jobs [default: one that is safely available]
    #[arg(long, value_name = "DIR", help_heading = BUDGETS)]
    cgroup: Option<PathBuf>,
    /// require: refuse to run unless the kernel enforces the budgets [default: auto]
    #[arg(long, value_name = "auto|require", help_heading = BUDGETS)]
    budgets: Option<BudgetMode>,
    /// Wall clock, set-up included [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = Time::parse, help_heading = BUDGETS)]
    timeout: Option<Duration>,
    /// CPU time of all processes together [default: 4 x timeout]
    #[arg(long, value_name = "TIME", value_parser = Time::parse, help_heading = BUDGETS)]
    cpu_time: Option<Duration>,
    /// Memory of all processes and tmpfs files together [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = Size::parse, help_heading = BUDGETS)]
    memory: Option<u64>,
    /// Processes and threads [default: 1024]
    #[arg(long, value_name = "N", value_parser = Count::parse, help_heading = BUDGETS)]
    processes: Option<u64>,
    /// Descriptors for each process [default: 1024]
    #[arg(long, value_name = "N", value_parser = Count::parse, help_heading = BUDGETS)]
    open_files: Option<u64>,
    /// One file [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = Size::parse, help_heading = BUDGETS)]
    file_size: Option<u64>,
    /// Bytes that the job may add to the workspace [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = Size::parse, help_heading = BUDGETS)]
    disk: Option<u64>,
    /// Entries that the job may add to the workspace [default: 100000]
    #[arg(long, value_name = "N", value_parser = Count::parse, help_heading = BUDGETS)]
    files: Option<u64>,
    /// All inputs together [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = Size::parse, help_heading = BUDGETS)]
    max_input: Option<u64>,
    /// More stops the job [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = Size::parse, help_heading = BUDGETS)]
    max_stdout: Option<u64>,
    /// More is dropped and flagged [default: 1M]
    #[arg(long, value_name = "SIZE", value_parser = Size::parse, help_heading = BUDGETS)]
    max_stderr: Option<u64>,
}

const BUDGETS: &str = "Budgets (sizes as 64M, times as 30s; `unlimited` lifts one)";

impl PolicyArgs {
    /// The policy file, with the flags on top. Lists are joined.
    pub fn policy(&self) -> Result<Policy> {
        let mut policy = self.policy.as_ref().map_or(Ok(Policy::default()), Policy::from_file)?;
        macro_rules! set {
            ($($field:ident),*) => {$(
                if let Some(value) = &self.$field {
                    policy.$field = value.to_owned().into();
                }
            )*};
        }
        set!(
            workspace,
            user,
            in_memory,
            view,
            home_template,
            network,
            proc,
            seccomp,
            landlock,
            cgroup,
            budgets
        );
        set!(
            timeout, cpu_time, memory, processes, open_files, file_size, disk, files, max_input,
            max_stdout, max_stderr
        );
        policy.ro.extend_from_slice(&self.ro);
        policy.hide.extend_from_slice(&self.hide);
        policy.env.extend_from_slice(&self.env);
        policy.allow_syscall.extend_from_slice(&self.allow_syscall);
        Ok(policy)
    }

    /// For subcommands that run many jobs, which must not see each other.
    pub fn builder_for_many(&self) -> Result<SandboxBuilder> {
        match self.policy()? {
            policy if policy.workspace.is_some() => {
                Err(usage("--workspace would be shared by all jobs, and each needs its own")
                    .with_hint("leave it out, and name inputs and outputs"))
            }
            // The number of workers is the cap.
            policy => Ok(Sandbox::builder().policy(policy).max_jobs(usize::MAX)),
        }
    }
}
