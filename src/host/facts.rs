//! What the host says about itself. These only explain a failure, and never decide what is tried.

use std::fs;
use std::path::Path;

/// A file's text, or nothing if it cannot be read.
fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().into()
}

pub fn sysctl(name: &str) -> Option<u64> {
    text(Path::new("/proc/sys").join(name.replace('.', "/"))).parse().ok()
}

/// Since Linux 6.16, core dumps can go to a socket. The kernel ignores the core limit for those.
pub fn dumps_cores_to_socket() -> bool {
    text("/proc/sys/kernel/core_pattern").starts_with('@')
}

fn kernel_release() -> String {
    text("/proc/sys/kernel/osrelease")
}

pub fn kernel_version() -> Option<(u32, u32)> {
    let release = kernel_release();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

pub fn impossible_platform() -> Option<&'static str> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let platforms = [
        // WSL2 spells it in lower case.
        (kernel_release().ends_with("-Microsoft"), "WSL1"),
        (!variable("AWS_LAMBDA_FUNCTION_NAME").is_empty(), "AWS Lambda"),
        (variable("AWS_EXECUTION_ENV") == "AWS_ECS_FARGATE", "AWS Fargate"),
    ];
    platforms.into_iter().find_map(|(is_here, name)| is_here.then_some(name))
}

/// The mount table lists only what is below the root, so it lacks a root that is no mount.
pub fn is_chrooted() -> bool {
    let table = text("/proc/self/mountinfo");
    !table.is_empty() && !table.lines().any(|line| line.split(' ').nth(4) == Some("/"))
}

pub fn is_filtered() -> bool {
    text("/proc/thread-self/status").lines().any(|line| line == "Seccomp:\t2")
}

/// `unconfined`, or a profile's name and its mode in brackets.
pub fn apparmor_label() -> String {
    text("/proc/self/attr/current")
}

/// Ubuntu's restriction is on programs that have no profile. A container has its runtime's.
pub fn apparmor_restricts() -> bool {
    sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1)
        && !apparmor_label().ends_with(')')
}

/// Who most likely put this process under a filter.
pub enum Runtime {
    Kubernetes,
    Container,
    Systemd,
    Unknown,
}

pub fn runtime() -> Runtime {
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
