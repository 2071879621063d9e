//! From a failed step to its cause on this host, and the narrowest fix.

use std::fs;
use std::path::Path;

use libc::{EACCES, ECONNRESET, EINVAL, ENOENT, ENOSPC, ENOSYS, EPERM, EPIPE};

use super::probe::NAMESPACES;
use crate::budget::cgroup::DELEGATION_HINT;
use crate::error::{Error, ErrorKind, is_shortage};
use crate::wire::{Failure, Step};

const BUSY_HINT: &str =
    "the host is short of processes, descriptors or memory: try again, or run fewer jobs at once";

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
    match (failure.step, failure.errno) {
        (Step::Namespaces, ENOSPC) => out_of_namespaces(),
        (_, errno) if is_shortage(errno) => plain(ErrorKind::Busy, BUSY_HINT),
        (Step::Supervise, EPIPE | ECONNRESET) => (
            ErrorKind::LauncherLost,
            Some("the launcher was killed".into()),
            "run the job again".into(),
        ),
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
            plain(ErrorKind::UnsupportedHost, "the sandbox needs Linux 5.14 or later")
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
        _ if is_filtered() => (ErrorKind::Setup, None, filter_hint()),
        _ => plain(ErrorKind::Setup, "`pdfx-exec check` tests this host step by step"),
    }
}

fn sysctl(name: &str) -> Option<u64> {
    fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")))
        .ok()?
        .trim()
        .parse()
        .ok()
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
    if let Some(platform) = impossible_platform() {
        let hint = "run it on a Linux VM, a container host that you control, or WSL2";
        return (
            ErrorKind::UnsupportedHost,
            Some(format!("{platform} offers no user namespaces")),
            hint.into(),
        );
    }
    match errno {
        EPERM if sysctl(SWITCH) == Some(0) => turn_on(SWITCH, 1),
        EPERM if is_chrooted() => denied("the kernel gives none to a process in a chroot", "run it outside the chroot, or enter the folder with pivot_root".into()),
        _ if is_filtered() => denied("a seccomp filter refuses them", filter_hint()),
        EPERM | EACCES if apparmor_restricts() => apparmor(),
        EPERM | EACCES => denied(
            "a security module or a chroot refuses them",
            "look in the audit log (`journalctl -k`) for the denial, and allow user namespaces for this program".into(),
        ),
        _ => (ErrorKind::UnsupportedHost, None, "the kernel must be built with user, PID, network, IPC and UTS namespaces".into()),
    }
}

fn impossible_platform() -> Option<&'static str> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let platforms = [
        // WSL2 spells it in lower case.
        (rustix::system::uname().release().to_bytes().ends_with(b"-Microsoft"), "WSL1"),
        (!variable("AWS_LAMBDA_FUNCTION_NAME").is_empty(), "AWS Lambda"),
        (variable("AWS_EXECUTION_ENV") == "AWS_ECS_FARGATE", "AWS Fargate"),
    ];
    platforms.into_iter().find_map(|(is_here, name)| is_here.then_some(name))
}

/// The mount table lists only what is below the root, so it lacks a root that is no mount.
fn is_chrooted() -> bool {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    !table.is_empty()
        && !String::from_utf8_lossy(&table).lines().any(|line| line.split(' ').nth(4) == Some("/"))
}

fn is_filtered() -> bool {
    let status = fs::read("/proc/thread-self/status").unwrap_or_default();
    String::from_utf8_lossy(&status).lines().any(|line| line == "Seccomp:\t2")
}

fn apparmor_restricts() -> bool {
    sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1)
}

fn apparmor() -> Diagnosis {
    let hint = "install deploy/apparmor/pdfx-exec in /etc/apparmor.d with this program's path in it, and run \
                `apparmor_parser -r /etc/apparmor.d/pdfx-exec`; a Rust service can use SandboxBuilder::helper with that pdfx-exec";
    (
        ErrorKind::ApparmorRestricted,
        Some("AppArmor grants user namespaces only to programs with a profile".into()),
        hint.into(),
    )
}

enum Runtime {
    Kubernetes,
    Container,
    Systemd,
    Unknown,
}

fn runtime() -> Runtime {
    let is_set = |name| std::env::var_os(name).is_some();
    match () {
        () if is_set("KUBERNETES_SERVICE_HOST") => Runtime::Kubernetes,
        () if ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()) => {
            Runtime::Container
        }
        () if is_set("INVOCATION_ID") => Runtime::Systemd,
        () => Runtime::Unknown,
    }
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

fn mount_hint() -> String {
    let profile = fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
    match profile.trim().strip_suffix(" (enforce)") {
        Some(name) => format!("the AppArmor profile {name:?} refuses mounts: use one that allows them (Docker: `--security-opt apparmor=unconfined`)"),
        None if is_filtered() => filter_hint(),
        None => "a security module refuses mounts in a user namespace: look in the audit log (`journalctl -k`) for the denial".into(),
    }
}
