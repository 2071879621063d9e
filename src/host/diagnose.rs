//! From a failed step to its cause on this host, and the narrowest fix.

use libc::{EACCES, EINVAL, ENOENT, ENOSPC, ENOSYS, EPERM};

use super::facts::{Runtime, apparmor_label, apparmor_restricts, impossible_platform, is_chrooted};
use super::facts::{is_filtered, kernel_version, runtime, sysctl};
use super::probe::NAMESPACES;
use crate::error::{Error, ErrorKind, is_shortage};
use crate::planner::cgroup::DELEGATION_HINT;
use crate::protocol::{Failure, Step};

const BUSY_HINT: &str =
    "the host is short of processes, descriptors or memory: try again, or run fewer jobs at once";

const KERNEL_HINT: &str = "the sandbox needs Linux 5.14 or later";
const OLDEST_KERNEL: (u32, u32) = (5, 14);

/// A process that guards the job has died, and the job with it.
pub fn lost() -> Error {
    Error::new(
        ErrorKind::LauncherLost,
        "the job ended because its launcher, supervisor or init was killed",
    )
    .with_hint("run it again: a new launcher is started when one is needed")
}

/// The error for a failed step, with its cause on this host.
pub fn diagnose(failure: &Failure) -> Error {
    if failure.is_hang_up() {
        return lost().during(failure);
    }
    let (kind, cause, hint) = cause(failure);
    let message = match cause {
        Some(cause) => format!("cannot {}: {cause}", failure.step),
        None => failure.to_string(),
    };
    Error::new(kind, message).with_hint(hint).during(failure)
}

/// The kind, a better cause than the errno's text if one is known, and the hint.
type Diagnosis = (ErrorKind, Option<String>, String);

fn cause(failure: &Failure) -> Diagnosis {
    let plain = |kind, hint: &str| (kind, None, hint.to_owned());
    let is_root = rustix::process::geteuid().is_root();
    if let Some(diagnosis) = hopeless_host(failure) {
        return diagnosis;
    }
    match (failure.step, failure.errno) {
        (Step::Namespaces, ENOSPC) => out_of_namespaces(),
        (_, errno) if is_shortage(errno) => plain(ErrorKind::Busy, BUSY_HINT),
        (Step::Exec, EACCES) => plain(
            ErrorKind::ProgramNotExecutable,
            "the tool's user must be able to read and execute it, on a mount without noexec; for root callers that user is 65534",
        ),
        (Step::Exec, _) => plain(
            ErrorKind::ProgramNotExecutable,
            "`pdfx-exec explain --dry-run` shows what is mounted for it",
        ),
        (Step::Measure, _) => plain(
            ErrorKind::Unmeasurable,
            "a job whose usage cannot be read is ended; it needs /proc with CONFIG_PROC_CHILDREN, and seccomp keeps tools from hiding",
        ),
        (Step::Cgroup, _) => plain(ErrorKind::CgroupUnavailable, DELEGATION_HINT),
        (Step::Namespaces, EPERM | EACCES | ENOSYS | EINVAL) => namespaces_refused(failure.errno),
        (Step::IdMap | Step::Init | Step::Hostname | Step::Root, EPERM | EACCES)
            if apparmor_restricts() =>
        {
            apparmor()
        }
        (Step::IdMap, ENOENT) => {
            plain(ErrorKind::UnsupportedHost, "the sandbox needs /proc to be mounted")
        }
        (Step::IdMap, _) if is_root => plain(
            ErrorKind::IdMap,
            "uid 0 needs CAP_SETUID, CAP_SETGID and CAP_SETFCAP to map the tool's user: grant them, or run as any other user",
        ),
        (Step::IdMap, _) => plain(
            ErrorKind::IdMap,
            "a security module or a read-only /proc keeps this process from writing id maps",
        ),
        (Step::Proc, _) => plain(
            ErrorKind::ProcUnavailable,
            "this host masks part of its /proc: use --proc auto, or unmask it (Docker: --security-opt systempaths=unconfined)",
        ),
        (Step::PivotRoot, EINVAL) => plain(
            ErrorKind::PivotRoot,
            "the root is an initramfs: `switch_root` to a real mount or a tmpfs first",
        ),
        (Step::PivotRoot, _) => (ErrorKind::PivotRoot, None, filter_hint()),
        (Step::Root | Step::Mount | Step::Source, ENOSYS) if !is_filtered() => {
            plain(ErrorKind::UnsupportedHost, KERNEL_HINT)
        }
        (Step::Root | Step::Mount | Step::Source, EPERM | ENOSYS)
        | (Step::Root | Step::Mount, EACCES) => (ErrorKind::MountDenied, None, mount_hint()),
        (Step::Source, _) => {
            plain(ErrorKind::Setup, "the path must exist, and the caller must be able to reach it")
        }
        (Step::Landlock, _) => plain(
            ErrorKind::LandlockUnavailable,
            "--landlock off runs without it, behind the mounts alone",
        ),
        (Step::Seccomp, _) => plain(
            ErrorKind::SeccompUnavailable,
            "the kernel needs CONFIG_SECCOMP_FILTER; --seccomp off runs without the filter",
        ),
        (Step::Chdir, _) => plain(
            ErrorKind::Setup,
            "the folder must exist inside the sandbox, and be open to the tool's user",
        ),
        (Step::Hostname, EPERM) if matches!(runtime(), Runtime::Systemd) => plain(
            ErrorKind::Setup,
            "in the unit, leave out ProtectHostname and allow `sethostname setdomainname` in SystemCallFilter, as in deploy/systemd",
        ),
        _ if is_filtered() => (ErrorKind::Setup, None, filter_hint()),
        _ => plain(ErrorKind::Setup, "`pdfx-exec check` tests this host step by step"),
    }
}

/// A host on which no setting can help. It is asked only after a refusal, so that a kernel with
/// backports is never turned away for its version.
fn hopeless_host(failure: &Failure) -> Option<Diagnosis> {
    let is_early = matches!(failure.step, Step::Supervise | Step::Namespaces | Step::IdMap);
    if is_early
        && matches!(failure.errno, EPERM | EACCES | ENOSYS | EINVAL)
        && let Some(platform) = impossible_platform()
    {
        let hint = "run it on a Linux VM, a container host that you control, or WSL2";
        let cause = format!("{platform} offers no user namespaces");
        return Some((ErrorKind::UnsupportedHost, Some(cause), hint.into()));
    }
    let (major, minor) = kernel_version()
        .filter(|version| matches!(failure.errno, ENOSYS | EINVAL) && *version < OLDEST_KERNEL)?;
    let cause = format!("Linux {major}.{minor} is too old");
    Some((ErrorKind::UnsupportedHost, Some(cause), KERNEL_HINT.into()))
}

fn turn_on(name: &str, value: u32) -> Diagnosis {
    (
        ErrorKind::NamespacesDisabled,
        Some(format!("{name} is 0")),
        format!("ask the administrator to run `sysctl -w {name}={value}`"),
    )
}

/// Permanent when a limit is 0, and passing otherwise.
fn out_of_namespaces() -> Diagnosis {
    match NAMESPACES
        .iter()
        .map(|kind| format!("user.max_{kind}_namespaces"))
        .find(|name| sysctl(name) == Some(0))
    {
        Some(name) => turn_on(&name, 15000),
        None => (
            ErrorKind::Busy,
            Some("a limit on namespaces is used up".into()),
            "try again, run fewer jobs at once, or raise the limits that `sysctl user` shows"
                .into(),
        ),
    }
}

fn namespaces_refused(errno: i32) -> Diagnosis {
    const SWITCH: &str = "kernel.unprivileged_userns_clone";
    let denied =
        |cause: &str, hint: String| (ErrorKind::NamespacesDenied, Some(cause.into()), hint);
    // The runtimes' seccomp filters answer with another errno.
    if errno == EACCES
        && let Some(hint) = profile_hint("user namespaces", "userns,")
    {
        return denied("AppArmor refuses them", hint);
    }
    match errno {
        EPERM if sysctl(SWITCH) == Some(0) => turn_on(SWITCH, 1),
        EPERM if is_chrooted() => denied("the kernel gives none to a process in a chroot", "run it outside the chroot, or enter the folder with pivot_root".into()),
        EPERM | EACCES if apparmor_restricts() => apparmor(),
        _ if is_filtered() => denied("a seccomp filter refuses them", filter_hint()),
        EPERM | EACCES => denied(
            "a security module or a chroot refuses them",
            "look in the audit log (`journalctl -k`) for the denial, and allow user namespaces for this program".into(),
        ),
        _ => (ErrorKind::UnsupportedHost, None, "the kernel must be built with user, PID, network, IPC and UTS namespaces".into()),
    }
}

fn apparmor() -> Diagnosis {
    let mut hint = super::apparmor::hint(&std::env::current_exe().unwrap_or_default());
    if is_filtered() {
        hint += &format!("; if it still fails, {}", filter_hint());
    }
    let cause = "AppArmor grants user namespaces only to programs with a profile";
    (ErrorKind::ApparmorRestricted, Some(cause.into()), hint)
}

fn filter_hint() -> String {
    const KUBERNETES: &str =
        "give the pod a Localhost seccompProfile, as in deploy/kubernetes/pod.yaml";
    const CONTAINER: &str =
        "start the container with `--security-opt seccomp=deploy/docker/seccomp.json`";
    const SYSTEMD: &str = "in the unit, set `RestrictNamespaces=user mnt pid net ipc uts cgroup` and allow `@mount` in SystemCallFilter, as in deploy/systemd";
    match runtime() {
        Runtime::Kubernetes => KUBERNETES.into(),
        Runtime::Container => CONTAINER.into(),
        Runtime::Systemd => SYSTEMD.into(),
        Runtime::Unknown => format!("under Docker, {CONTAINER}; under systemd, {SYSTEMD}"),
    }
}

/// If an AppArmor profile is in force: that it refuses `what`, and the fix. `rules` would allow it.
fn profile_hint(what: &str, rules: &str) -> Option<String> {
    const OURS: &str = "or load deploy/apparmor/pdfx-container and name that";
    let label = apparmor_label();
    let name = label.strip_suffix(" (enforce)")?;
    let fix = match runtime() {
        Runtime::Kubernetes => format!("make the container's appArmorProfile Unconfined, {OURS}"),
        Runtime::Container => {
            format!("start the container with `--security-opt apparmor=unconfined`, {OURS}")
        }
        Runtime::Systemd | Runtime::Unknown => format!("add `{rules}` to it"),
    };
    Some(format!("the AppArmor profile {name:?} refuses {what}: {fix}"))
}

fn mount_hint() -> String {
    match profile_hint("mounts", "mount, umount, pivot_root,") {
        Some(hint) => hint,
        None if is_filtered() => filter_hint(),
        None => "a security module refuses mounts in a user namespace: look in the audit log (`journalctl -k`) for the denial".into(),
    }
}
