//! The flags that make a policy.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use pdfx_sandbox::task::units::{Count, Size, Switch, Time, Unit};
use pdfx_sandbox::task::{Client, Context};
use pdfx_sandbox::{
    BudgetMode, ErrorKind, LandlockMode, Policy, ProcMode, Result, Sandbox, SandboxBuilder, User,
    View,
};
use serde_json::{Map, Value};

use crate::usage;

#[derive(clap::Args, Debug, Default)]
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
    /// Read more of those from a file, where ps does not show them; a NUL ends each, as in `env -0`
    #[arg(long, value_name = "FILE")]
    env_from: Option<PathBuf>,
    /// Share the host's network, its loopback services included
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on", value_parser = Switch::parse)]
    network: Option<bool>,
    /// Bring up the job's own loopback interface; the host's stays out of reach
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on", value_parser = Switch::parse)]
    loopback: Option<bool>,
    /// Let the tool execute what it writes to /tmp and /work
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on", value_parser = Switch::parse)]
    allow_exec: Option<bool>,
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
    /// CPU time of all processes together [default: 4 x timeout]
    #[arg(long, value_name = "TIME", value_parser = Time::parse, help_heading = BUDGETS)]
    cpu_time: Option<Duration>,
    #[command(flatten)]
    limits: LimitArgs,
    /// A file may be a pipe, which can be read only once.
    #[arg(skip)]
    known: OnceLock<Given>,
}

#[derive(Debug, Clone)]
struct Given {
    policy: Policy,
    /// Those that the file or a single-valued flag sets, even to the default.
    keys: Vec<String>,
    /// The lists that the file sets to `[]`.
    emptied: Vec<&'static str>,
}

const MAX_ENV_BYTES: u64 = 4 << 20;
const BUDGETS: &str = "Budgets (sizes as 64M, times as 30s; `unlimited` lifts one)";

/// Copies the flags that were given into `$policy`, and lists their names.
macro_rules! set {
    ($flags:expr, $policy:expr, $($name:ident),*) => {{
        let mut given = Vec::new();
        $(if let Some(value) = &$flags.$name {
            $policy.$name = value.to_owned().into();
            given.push(stringify!($name));
        })*
        given
    }};
}

macro_rules! placeholder {
    (Count) => {
        "N"
    };
    (Size) => {
        "SIZE"
    };
    (Time) => {
        "TIME"
    };
}

macro_rules! limit_args {
    ($(#[$doc:meta] $name:ident $key:literal: $value:ty as $unit:ident = $default:expr,)*) => {
        #[derive(clap::Args, Debug, Default)]
        struct LimitArgs {$(
            #[$doc]
            #[arg(long, value_name = placeholder!($unit), value_parser = $unit::parse, help_heading = BUDGETS)]
            $name: Option<$value>,
        )*}

        impl LimitArgs {
            fn apply(&self, policy: &mut Policy) -> Vec<&'static str> {
                set!(self, policy, $($name),*)
            }
        }
    };
}
pdfx_sandbox::with_limits!(limit_args);

fn variables_in(path: &Path) -> Result<Vec<OsString>> {
    let mut text = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_ENV_BYTES + 1).read_to_end(&mut text));
    if read.cannot_at(ErrorKind::Usage, "read variables from", path)? as u64 > MAX_ENV_BYTES {
        return Err(usage(format!("{path:?} is longer than {MAX_ENV_BYTES} bytes")));
    }
    // Lines would silently become one long value.
    if text.pop().is_some_and(|last| last != 0) {
        return Err(usage(format!("{path:?} does not end with a NUL"))
            .with_hint("write it with printf '%s\\0' NAME=VALUE"));
    }
    let entries = text.split(|byte| *byte == 0).filter(|entry| !entry.is_empty());
    Ok(entries.map(|entry| OsStr::from_bytes(entry).into()).collect())
}

impl PolicyArgs {
    /// The policy file, with the flags on top. Lists are joined.
    pub fn policy(&self) -> Result<Policy> {
        self.read().map(|given| given.policy)
    }

    fn read(&self) -> Result<Given> {
        if let Some(known) = self.known.get() {
            return Ok(known.clone());
        }
        let (mut policy, mut keys) =
            self.policy.as_deref().map_or(Ok(Default::default()), Policy::from_file_with_keys)?;
        keys.iter_mut().for_each(|key| *key = key.replace('_', "-"));
        let lists = [
            ("env", policy.env.len()),
            ("ro", policy.ro.len()),
            ("allow-syscall", policy.allow_syscall.len()),
        ];
        let emptied = lists
            .into_iter()
            .filter(|(key, length)| *length == 0 && keys.iter().any(|it| it == key));
        let emptied = emptied.map(|(key, _)| key).collect();
        policy.ro.extend_from_slice(&self.ro);
        policy.hide.extend_from_slice(&self.hide);
        if let Some(path) = &self.env_from {
            policy.env.extend(variables_in(path)?);
        }
        policy.env.extend_from_slice(&self.env);
        policy.allow_syscall.extend_from_slice(&self.allow_syscall);
        let flags = [
            set!(self, policy, workspace, user, in_memory, view, home_template, network, loopback),
            set!(self, policy, allow_exec, proc, seccomp, landlock, cgroup, budgets, cpu_time),
            self.limits.apply(&mut policy),
        ];
        keys.extend(flags.concat().iter().map(|flag| flag.replace('_', "-")));
        Ok(self.known.get_or_init(|| Given { policy, keys, emptied }).clone())
    }

    /// A client that sends only the keys that the flags and the policy file set, with absolute paths.
    pub fn client(&self, socket: PathBuf) -> Result<Client> {
        let Given { mut policy, keys, emptied } = self.read()?;
        // The variables go to the command, so that the server never looks up a name in its own.
        let env = std::mem::take(&mut policy.env);
        if keys.is_empty() && policy == Policy::default() {
            return Client::new(socket, Map::new(), &env);
        }
        policy.anchor(None);
        let as_map = |policy: &Policy| -> Result<Map<String, Value>> {
            serde_json::to_value(policy)
                .and_then(serde_json::from_value)
                .map_err(|error| usage(format!("cannot send the options to a server: {error}")))
        };
        let (mut changes, unset) = (as_map(&policy)?, as_map(&Policy::default())?);
        // To a server, an empty list takes its entries away, and any other keeps them all.
        if let Some(key) = emptied.iter().find(|key| changes.get(**key) != unset.get(**key)) {
            return Err(usage(format!(
                "the policy file drops the server's {key:?}, and --{key} keeps it"
            ))
            .with_hint("leave out one of the two"));
        }
        changes.retain(|key, value| match key.as_str() {
            "env" => emptied.contains(&"env"),
            _ => keys.contains(key) || unset.get(key) != Some(value),
        });
        Client::new(socket, changes, &env)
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
