//! From bwrap's options to the plan and the command. None of `run`'s defaults is added.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use pdfx_sandbox::internal::{BwrapExec, IdMap, Instruction, Plan, Session, SharedNamespaces};
use rustix::fs::Mode;

use super::arguments::{Fd, Options};
use super::error::{Error, OrCannot};
use super::{read_to_end, root};

/// Where `execvp` looks when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

type Variables = BTreeMap<OsString, OsString>;

pub fn build(options: &Options) -> Result<(Plan, BwrapExec), Error> {
    if let Some(name) = options.dropped_capabilities.iter().find(|name| !is_capability(name)) {
        return Err(Error::UnknownCapability(name.clone()));
    }
    let variables = variables(options);
    let mut ids = IdMap::default();
    ids.uid.inside = options.uid.unwrap_or(ids.uid.inside);
    ids.gid.inside = options.gid.unwrap_or(ids.gid.inside);
    let filters = options.seccomp.iter().chain(&options.added_seccomp);
    // Setting it is the only way to read it.
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    let plan = Plan {
        ids,
        shared: SharedNamespaces {
            network: !options.unshare_net,
            ipc: !options.unshare_ipc,
            uts: !options.unshare_uts,
            cgroup: !options.unshare_cgroup,
        },
        hostname: options.hostname.clone(),
        loopback: options.unshare_net,
        // The limit is the new namespace's own, and raising it takes a capability.
        proc_settings: Vec::from_iter(
            options.disable_userns.then(|| ("sys/user/max_user_namespaces".into(), "0".into())),
        ),
        mounts: root::mounts(&options.operations)?,
        session: if options.new_session { Session::Inits } else { Session::Callers },
        umask: umask.bits(),
        ..Plan::default()
    };
    let filters = filters.map(|fd| filter(*fd)).collect::<Result<_, _>>()?;
    Ok((plan, exec(options, &variables, filters)))
}

/// The command has no capabilities anyway, but a misspelt name is still an error.
fn is_capability(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    name == "ALL"
        || name.parse::<caps::Capability>().is_ok()
        || name.parse().is_ok_and(|bit: u8| bit < 64)
}

/// Without `PWD`, which the jail sets once it knows the folder.
fn variables(options: &Options) -> Variables {
    let mut variables = Variables::new();
    if !options.clear_environment {
        variables.extend(std::env::vars_os());
    }
    for (name, value) in &options.environment {
        match value {
            Some(value) => variables.insert(name.clone(), value.clone()),
            None => variables.remove(name),
        };
    }
    variables.remove(OsStr::new("PWD"));
    variables
}

fn variable<'a>(variables: &'a Variables, name: &str) -> Option<&'a OsStr> {
    variables.get(OsStr::new(name)).map(OsString::as_os_str)
}

fn directories(options: &Options, variables: &Variables) -> Vec<OsString> {
    if let Some(chosen) = &options.chdir {
        return vec![chosen.clone()];
    }
    let current = std::env::current_dir().ok().map(Into::into);
    let home = variable(variables, "HOME").map(Into::into);
    [current, home, Some("/".into())].into_iter().flatten().collect()
}

fn filter(fd: Fd) -> Result<Vec<Instruction>, Error> {
    let bytes = read_to_end(fd).or_cannot("read seccomp data")?;
    let (instructions, []) = bytes.as_chunks::<8>() else { return Err(Error::SeccompLength) };
    let decode = |&[low, high, if_true, if_false, k @ ..]: &[u8; 8]| Instruction {
        code: u16::from_ne_bytes([low, high]),
        if_true,
        if_false,
        k: u32::from_ne_bytes(k),
    };
    Ok(instructions.iter().map(decode).collect())
}

fn exec(options: &Options, variables: &Variables, filters: Vec<Vec<Instruction>>) -> BwrapExec {
    // Arguments and variables came as C strings, so none holds a NUL.
    let join = |parts: &[&[u8]]| CString::new(parts.concat()).unwrap_or_default();
    let program = options.command.first().map(|word| word.as_bytes()).unwrap_or_default();
    let candidates = if program.is_empty() || program.contains(&b'/') {
        vec![join(&[program])]
    } else {
        let path = variable(variables, "PATH").unwrap_or(DEFAULT_PATH.as_ref());
        let within =
            |folder: &[u8]| join(&[folder, if folder.is_empty() { b"" } else { b"/" }, program]);
        path.as_bytes().split(|byte| *byte == b':').map(within).collect()
    };
    let name = options.argv0.as_ref().or(options.command.first());
    let arguments = name.into_iter().chain(options.command.iter().skip(1));
    BwrapExec {
        candidates,
        arguments: arguments.map(|word| join(&[word.as_bytes()])).collect(),
        environment: variables
            .iter()
            .map(|(name, value)| join(&[name.as_bytes(), b"=", value.as_bytes()]))
            .collect(),
        directories: directories(options, variables),
        filters,
    }
}
