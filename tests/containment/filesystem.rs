//! What the tool sees of the host's files, and what it can change.

use std::os::unix::fs::symlink;

use crate::BARE;
use crate::support::*;

#[test]
fn only_the_view_is_visible() {
    let scratch = Scratch::new();
    let secret = scratch.write("app/secret", "s");
    let script = format!(
        "for p in {} /etc/shadow /home /root /run /sys/kernel /usr/src; do test -e $p && echo $p; done; true",
        secret.display()
    );
    assert!(scratch.host_sh(&script).ok().contains("secret"));
    let mut command = scratch.pdfx("run", BARE);
    assert_eq!(command.args(["--", "sh", "-c", &script]).env_clear().ran().ok(), "");
    assert_eq!(
        scratch.sh(BARE, "cd /dev; echo *").ok(),
        "fd full null random shm stderr stdin stdout urandom zero\n"
    );
}

#[test]
fn hosts_root_is_not_above_or_under_the_jobs() {
    let scratch = Scratch::new();
    let secret = scratch.write("secret", "s");
    let script = format!("cat /..{0} /work/../..{0} 2>&-; true", secret.display());
    assert!(scratch.host_sh(&script).ok().starts_with('s'));
    assert_eq!(scratch.sh(BARE, &script).ok(), "");
}

#[test]
fn no_mount_honours_setuid_bits_or_other_devices() {
    let lacking =
        |flag| format!("cut -d' ' -f5,6 /proc/self/mountinfo | grep -v {flag} | cut -d' ' -f1");
    let scratch = Scratch::new();
    assert_eq!(scratch.sh(BARE, &lacking("nosuid")).ok(), "");
    let with_devices = scratch.sh(BARE, &lacking("nodev")).ok();
    assert!(with_devices.contains("/dev/null\n"));
    // Each is one device, or a blank file of `/proc`.
    let devices = with_devices.lines().map(|path| format!("test -c {path} || echo {path};"));
    assert_eq!(scratch.sh(BARE, &String::from_iter(devices)).ok(), "");
}

#[test]
fn later_mount_of_the_hosts_does_not_appear_in_a_running_job() {
    let ran = Scratch::new().host_sh_with_mounts(&format!(
        "mkdir shown; mount -t tmpfs none shown; mount --make-shared shown; mkdir shown/late
        mkfifo started mounted
        {{ read _ < started; mount -t tmpfs none shown/late; touch shown/late/file; echo; }} > mounted &
        $PDFX run {BARE} --ro shown -- sh -c 'echo >&2; read _; ls $0' $PWD/shown/late < mounted 2> started
        echo afterwards; $PDFX run --ro shown -- ls $PWD/shown/late"
    ));
    assert_eq!(ran.ok(), "afterwards\nfile\n");
}

#[test]
fn only_the_jobs_own_folders_are_writable() {
    let scratch = Scratch::new();
    let shown = scratch.workspace("shown");
    let script = format!(
        "for d in / /dev /etc /usr/bin {} /work /tmp /dev/shm $HOME; do touch $d/new 2>&- && echo $d; done",
        shown.display()
    );
    for options in ["", BARE] {
        assert_eq!(
            scratch.sh(&format!("{options} --ro shown"), &script).ok(),
            "/work\n/tmp\n/dev/shm\n/tmp/home\n"
        );
    }
    let writable = scratch.sh(BARE, "grep -v ' ro,' /proc/self/mountinfo | cut -d' ' -f5").ok();
    assert_eq!(writable, "/work\n/tmp\n/dev/shm\n");
}

#[test]
fn nothing_that_the_tool_writes_can_be_executed() {
    let scratch = Scratch::new();
    for folder in ["/work", "/tmp", "/dev/shm"] {
        scratch
            .sh(BARE, &format!("cp /bin/sh {folder}/sh && {folder}/sh -c true"))
            .fails(126, "ermission denied");
    }
    scratch.host_sh("cp /bin/sh sh && ./sh -c true").ok();
}

#[test]
fn landlock_refuses_what_the_mounts_allow() {
    let scratch = Scratch::new();
    // Its mode and its mount allow this.
    let script = "true > /dev/zero";
    scratch.sh("--landlock off", script).ok();
    let ran = scratch.sh("--seccomp off", script);
    let is_enforced = !ran.report["protections"]["landlock_abi"].is_null();
    assert_eq!(ran.stderr.contains("ermission denied"), is_enforced, "{ran:?}");
    assert_eq!(
        scratch.run("--landlock require", &["true"]).code,
        if is_enforced { 0 } else { 125 }
    );
}

#[test]
fn tmp_and_shm_are_private_and_sized() {
    let scratch = Scratch::new();
    let job = scratch.builder().memory(64 << 20).build().unwrap().job().unwrap();
    let sh = |script| {
        String::from_utf8(job.command("sh").args(["-c", script]).run().unwrap().stdout).unwrap()
    };
    assert_eq!(
        sh("touch /dev/shm/a /tmp/a $HOME/a a; find /dev/shm /tmp /work -name a | wc -l"),
        "4\n"
    );
    assert_eq!(sh("find /dev/shm /tmp /work -name a"), "/work/a\n");
    assert_eq!(
        sh("stat -f -c '%b %S' /tmp /dev/shm | while read b s; do echo $((b * s >> 20)); done"),
        "65\n65\n"
    );
}

#[test]
fn mounts_below_a_read_only_path_are_read_only() {
    let ran = Scratch::new().host_sh_with_mounts(&format!(
        r#"odd="$PWD/shown/a b
c"
        mkdir -p "$odd"; mount -t tmpfs -o mode=777 none "$odd"; touch "$odd/control"
        $PDFX run {BARE} --ro shown -- sh -c 'ls "$0"; touch "$0/new"' "$odd""#
    ));
    assert_eq!(ran.fails(1, "Read-only").stdout, "control\n");
}

#[test]
fn sources_with_locked_flags_can_be_shown() {
    let ran = Scratch::new().host_sh_with_mounts(
        "mkdir shown; mount -t tmpfs -o nosuid,nodev,noexec,noatime none shown; echo data > shown/file
        $PDFX run --landlock off --ro shown -- sh -c 'cat $0/file; touch $0/new' $PWD/shown",
    );
    assert_eq!(ran.fails(1, "Read-only").stdout, "data\n");
}

#[test]
fn link_left_in_the_workspace_steers_no_later_mount_or_input() {
    let scratch = Scratch::new();
    let outside = scratch.workspace("outside");
    let mut job = scratch.builder().build().unwrap().job().unwrap();
    let plant =
        "for name in tmp etc dev work host folder; do ln -s $0 $name; done; ln -s $0/file file";
    job.command("sh").args(["-c", plant]).arg(&outside).run().unwrap().ensure_success().unwrap();
    job.command(probe()).arg("core").run().unwrap().ensure_success().unwrap();
    job.add_input("folder/file", "x").unwrap_err();
    job.add_input("file", "x").unwrap_err();
    job.cleanup().unwrap();
    assert_eq!(outside.read_dir().unwrap().count(), 0);

    symlink(&outside, scratch.workspace("job").join("link")).unwrap();
    scratch.run("-w job --ro job/link", &["true"]).fails(125, "it is in a workspace");
    scratch.run("--ro outside", &["true"]).ok();
}

#[test]
fn kept_workspace_with_a_way_out_is_refused() {
    let scratch = Scratch::new();
    let job = scratch.workspace("job");
    scratch.host_sh("echo x > job/a && ln job/a job/b").ok();
    scratch.run("-w job", &["true"]).ok();

    scratch.host_sh("ln job/a outside").ok();
    scratch.run("-w job", &["true"]).fails(125, "has a hard link outside it");
    scratch.host_sh("rm outside && mkdir job/sub && mkfifo job/sub/fifo").ok();
    scratch.run("-w job", &["true"]).fails(125, "\"sub/fifo\" is a FIFO");
    scratch.host_sh("rm job/sub/fifo").ok();
    let socket = std::os::unix::net::UnixListener::bind(job.join("socket")).unwrap();
    scratch.run("-w job", &["true"]).fails(125, "is a socket");
    drop(socket);
    let ran = scratch
        .host_sh_with_mounts("rm job/socket; mount --bind tmp job/sub; $PDFX run -w job -- true");
    ran.fails(125, "is a mount");
}

#[test]
fn links_in_an_input_folder_are_not_followed() {
    let scratch = Scratch::new();
    symlink(scratch.write("secret", "s"), scratch.folder("upload").join("link")).unwrap();
    assert_eq!(scratch.host_sh("cat upload/link").ok(), "s");
    scratch.run("-i upload", &["cat", "upload/link"]).fails(1, "No such file");
}

#[test]
fn upload_named_like_an_option_stays_a_file() {
    let scratch = Scratch::new();
    let mut job = scratch.builder().build().unwrap().job().unwrap();
    let path = job.add_input("-v", "contents").unwrap();
    assert_eq!(job.command("cat").arg("-v").run().unwrap().stdout, b"");
    assert_eq!(job.command("cat").arg(path).run().unwrap().stdout, b"contents");
}
