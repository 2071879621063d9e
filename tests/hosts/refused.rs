//! Hosts that cannot run jobs: each is told its own cause, and the fix for it.

use libc::{CLONE_NEWNET, CLONE_NEWUSER, EACCES, EINVAL, ENOSYS, EPERM};
use syscalls::Sysno;

use crate::filter::Call;
use crate::host::Host;

const UBUNTU_SWITCH: &str = "apparmor_restrict_unprivileged_userns";
const WITHOUT_SETFCAP: &str = "setpriv --bounding-set -setfcap";

fn making(namespace: i32) -> [Call; 2] {
    [Sysno::clone, Sysno::unshare].map(|call| Call::with_flag(call, 0, namespace))
}

/// The default profile of Docker and containerd.
fn behind_runtime_filter(host: Host) -> Host {
    host.refusing(&making(CLONE_NEWUSER), EPERM).refusing(&[Call::any(Sysno::clone3)], ENOSYS)
}

/// The label is that of the shell, which becomes `pdfx-exec`.
fn with_apparmor_label(host: Host, label: &str) -> Host {
    host.after(&format!(
        "mount -t tmpfs none /proc/$$/attr && echo '{label}' >/proc/$$/attr/current"
    ))
}

#[test]
fn ubuntu_is_told_about_our_profile_whichever_step_it_refuses() {
    for host in [
        Host::with_root_caller().through(WITHOUT_SETFCAP),
        Host::new().refusing(&[Call::with_flag(Sysno::unshare, 0, CLONE_NEWNET)], EPERM),
        Host::new().refusing(&[Call::any(Sysno::sethostname)], EPERM),
        Host::new().refusing(&[Call::any(Sysno::move_mount)], EACCES),
    ] {
        let host = with_apparmor_label(host.with_kernel_setting(UBUNTU_SWITCH, "1"), "unconfined");
        host.is_refused("apparmor_restricted", "AppArmor", "deploy/apparmor/pdfx-exec");
    }
}

#[test]
fn docker_is_told_about_its_seccomp_profile() {
    let host = behind_runtime_filter(Host::new().after("touch /.dockerenv"));
    host.is_refused("namespaces_denied", "seccomp filter", "seccomp=deploy/docker/seccomp.json");
}

#[test]
fn docker_on_ubuntu_is_told_about_its_own_apparmor_profile() {
    let host = Host::new().after("touch /.dockerenv").with_kernel_setting(UBUNTU_SWITCH, "1");
    with_apparmor_label(host, "docker-default (enforce)")
        .refusing(&[Call::any(Sysno::move_mount)], EACCES)
        .is_refused("mount_denied", "Permission denied", "--security-opt apparmor=unconfined");
}

#[test]
fn docker_is_told_when_apparmor_and_not_seccomp_refuses_namespaces() {
    with_apparmor_label(Host::new().after("touch /.dockerenv"), "docker-default (enforce)")
        .refusing(&making(CLONE_NEWUSER), EACCES)
        .is_refused("namespaces_denied", "AppArmor", "--security-opt apparmor=unconfined");
}

#[test]
fn kubernetes_is_told_about_its_seccomp_and_apparmor_profiles() {
    let pod = || Host::new().after("export KUBERNETES_SERVICE_HOST=cluster.invalid");
    behind_runtime_filter(pod()).is_refused(
        "namespaces_denied",
        "seccomp",
        "deploy/kubernetes/pod.yaml",
    );
    with_apparmor_label(pod(), "cri-containerd.apparmor.d (enforce)")
        .refusing(&[Call::any(Sysno::move_mount)], EACCES)
        .is_refused("mount_denied", "Permission denied", "appArmorProfile");
}

#[test]
fn systemd_is_told_which_settings_to_change() {
    let unit = || Host::new().after("export INVOCATION_ID=1");
    for namespace in [CLONE_NEWUSER, CLONE_NEWNET] {
        let host = unit().refusing(&making(namespace), EPERM);
        host.is_refused("namespaces_denied", "seccomp filter", "RestrictNamespaces=");
    }
    for (call, code, hint) in [
        (Sysno::fsopen, "mount_denied", "@mount"),
        (Sysno::pivot_root, "pivot_root", "@mount"),
        (Sysno::sethostname, "setup", "ProtectHostname"),
    ] {
        unit().refusing(&[Call::any(call)], EPERM).is_refused(code, "not permitted", hint);
    }
}

#[test]
fn a_namespace_limit_of_zero_is_named() {
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let name = format!("max_{kind}_namespaces");
        Host::with_root_caller().after(&format!("echo 0 >/proc/sys/user/{name}")).is_refused(
            "namespaces_disabled",
            &format!("user.{name} is 0"),
            &format!("sysctl -w user.{name}="),
        );
    }
}

#[test]
fn debians_switch_for_user_namespaces_is_named() {
    Host::new()
        .with_kernel_setting("unprivileged_userns_clone", "0")
        .refusing(&making(CLONE_NEWUSER), EPERM)
        .is_refused("namespaces_disabled", "is 0", "sysctl -w kernel.unprivileged_userns_clone=1");
}

#[test]
fn a_used_up_namespace_limit_is_busy_and_is_not_remembered() {
    let ran = Host::with_root_caller().sh(r#"mkfifo /requests /answers
        $PDFX serve --warm 0 </requests >/answers &
        exec 3>/requests 4</answers
        ask() { echo '{"id": 1, "command": ["true"]}' >&3; read -r answer <&4; echo "$answer"; }
        ask
        touch /held && unshare --uts=/held true && echo 1 >/proc/sys/user/max_uts_namespaces
        ask
        echo 100 >/proc/sys/user/max_uts_namespaces
        ask
        exec 3>&- && wait"#);
    let answers = ran.ok();
    let busy = Vec::from_iter(answers.lines().map(|answer| answer.contains(r#""code":"busy""#)));
    assert_eq!(busy, [false, true, false], "{answers}");
    assert_eq!(answers.matches(r#""exit_code":0"#).count(), 2, "{answers}");
}

#[test]
fn a_chroot_is_refused_by_name() {
    let host = Host::with_root_caller().through("chroot /jail env -C /srv").after(
        "mkdir /jail
         for name in bin sbin lib lib64 usr etc dev proc opt srv; do
             if [ -d /$name ]; then mkdir /jail/$name && mount --rbind /$name /jail/$name; fi
         done",
    );
    host.is_refused("namespaces_denied", "in a chroot", "outside the chroot");
}

/// The test VM has a real one.
#[test]
fn an_initramfs_is_refused_by_name() {
    let host = Host::new().refusing(&[Call::any(Sysno::pivot_root)], EINVAL);
    host.is_refused("pivot_root", "leave the host's root", "switch_root");
}

#[test]
fn root_without_cap_setfcap_is_told_so() {
    Host::with_root_caller().through(WITHOUT_SETFCAP).is_refused(
        "id_map",
        "uid_map",
        "CAP_SETFCAP",
    );
}

#[test]
fn a_host_without_proc_is_told_so() {
    let host = Host::with_root_caller();
    let ran = host.sh("umount -l /proc; exec $PDFX run --report report.json -- true");
    let ran = ran.with_report(&host.scratch).fails(125, "needs /proc");
    assert_eq!(ran.report["error"]["code"], "unsupported_host");
}

#[test]
fn a_kernel_without_seccomp_is_refused() {
    let host = Host::new().refusing(&[Call::any(Sysno::seccomp)], EINVAL);
    host.is_refused("seccomp_unavailable", "seccomp filter", "CONFIG_SECCOMP_FILTER");
}

#[test]
fn a_kernel_that_is_too_old_is_told_so() {
    Host::new()
        .with_kernel_setting("osrelease", "5.10.0-33-amd64")
        .refusing(&[Call::any(Sysno::mount_setattr)], ENOSYS)
        .is_refused("unsupported_host", "Linux 5.10", "5.14 or later");
}

#[test]
fn platforms_that_can_never_run_jobs_are_named() {
    for (host, errno, name) in [
        (Host::new().with_kernel_setting("osrelease", "4.4.0-19041-Microsoft"), EINVAL, "WSL1"),
        (Host::new().after("export AWS_LAMBDA_FUNCTION_NAME=convert"), EPERM, "AWS Lambda"),
        (Host::new().after("export AWS_EXECUTION_ENV=AWS_ECS_FARGATE"), EPERM, "AWS Fargate"),
    ] {
        host.refusing(&making(CLONE_NEWUSER), errno).is_refused(
            "unsupported_host",
            name,
            "Linux VM",
        );
    }
}
