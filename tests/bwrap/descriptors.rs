//! The options that take a descriptor, and the descriptors that the command inherits.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

use rustix::fs::{FlockOperation, fcntl_lock};
use serde_json::Value;

use crate::host::Host;
use crate::support::*;

on_both! {
    fn command_inherits_all_but_the_descriptors_that_options_took(host) {
        host.scratch.write("data", "text");
        host.write_filter("filter", libc::SYS_sync);
        let list = "--proc /proc sh -c 'for n in 3 4 5 6 7 8 9; do test ! -e /proc/$$/fd/$n || echo $n; done'";
        host.prints(&[
            ("$JAIL sh -c 'cat <&7' 7<data", "text"),
            (&format!("$JAIL --file 3 /f --seccomp 4 --info-fd 5 --json-status-fd 6 --sync-fd 7 --block-fd 8 {list} \
                       3<data 4<filter 5>info 6>status 7>sync 8<data 9<data"), "9"),
            (&format!("$JAIL --args 3 --bind-fd 4 /d --ro-bind-data 5 /f {list} 3</dev/null 4<. 5<data 6<data"), "6"),
        ]);
    }

    fn data_becomes_files_with_their_own_default_modes(host) {
        host.scratch.write("data", "text\n");
        host.prints(&[
            ("$JAIL --file 3 /a --bind-data 4 /b --perms 0640 --ro-bind-data 5 /c \
              sh -c 'echo more >> /b; cat /a /b /c; stat -c %a /a /b /c' 3<data 4<data 5<data",
             "text text more text 666 600 640"),
            ("yes | head -c 300000 | $JAIL --ro-bind-data 0 /f wc -c /f", "300000 /f"),
        ]);
        host.sh("$JAIL --ro-bind-data 3 /f touch /f 3<data").fails(1, "Read-only");
        assert_eq!(host.scratch.read("data"), "text\n");
    }

    fn open_folders_are_bound_wherever_they_have_moved(host) {
        host.scratch.write("old/file", "first");
        host.prints(&[("exec 3<old; mv old new; mkdir old; $JAIL --bind-fd 3 /d sh -c 'cat /d/file; touch /d/made'", "first")]);
        assert!(host.scratch.join("new/made").exists());
        host.sh("$JAIL --ro-bind-fd 3 /d touch /d/no 3<new").fails(1, "Read-only");
        host.sh("mkdir gone; exec 3<gone; rmdir gone; mkdir 'gone (deleted)'; $JAIL --bind-fd 3 /d true").fails(1, "bwrap: ");
    }

    fn args_are_read_in_their_place(host) {
        host.scratch.write("one", "--setenv\0A\0file\0--setenv\0B\0two words\0");
        host.scratch.write("two", "--setenv\0C\0last\0");
        host.prints(&[("$JAIL --setenv B lost --args 3 --setenv A line --args 4 printenv A B C 3<one 4<two", "line two words last")]);
    }

    fn seccomp_keeps_the_last_filter_and_add_seccomp_keeps_all(host) {
        host.write_filter("uname", libc::SYS_uname);
        host.write_filter("statfs", libc::SYS_statfs);
        let probe = "sh -c 'uname; stat -fc %T /; true' 3<uname 4<statfs";
        host.prints(&[
            (&format!("$JAIL {probe}"), "Linux tmpfs"),
            (&format!("$JAIL --seccomp 3 {probe}"), "tmpfs"),
            (&format!("$JAIL --seccomp 3 --seccomp 4 {probe}"), "Linux"),
            (&format!("$JAIL --add-seccomp-fd 3 --add-seccomp-fd 4 {probe}"), ""),
        ]);
    }

    fn status_names_the_namespaces_and_then_the_exit_code(host) {
        let script = "$JAIL --unshare-net --info-fd 3 --json-status-fd 4 --proc /proc \
            sh -c 'cd /proc/self/ns; stat -Lc %i mnt net pid; exit 7' 3>info 4>status";
        let ran = host.sh(script).fails(7, "");
        let [mnt, net, pid] = Vec::from_iter(ran.stdout.lines())[..] else { panic!("{ran:?}") };
        let info: Value = serde_json::from_str(&host.scratch.read("info")).unwrap();
        let members = [
            format!(r#""child-pid": {}"#, info["child-pid"]),
            format!(r#""mnt-namespace": {mnt}"#),
            format!(r#""net-namespace": {net}"#),
            format!(r#""pid-namespace": {pid}"#),
        ];
        assert_eq!(host.scratch.read("info"), format!("{{\n    {}\n}}\n", members.join(",\n    ")));
        assert_eq!(host.scratch.read("status"), format!("{{ {} }}\n{{ \"exit-code\": 7 }}\n", members.join(", ")));
    }

    fn status_has_an_exit_code_only_if_the_command_ran(host) {
        host.prints(&[("$JAIL --json-status-fd 3 sh -c 'kill $$' 3>status; tail -1 status", r#"{ "exit-code": 143 }"#)]);
        for failing in ["missing", "--chdir /missing true"] {
            host.sh(&format!("$JAIL --json-status-fd 3 {failing} 3>status")).fails(1, "No such file");
            let status = host.scratch.read("status");
            assert!(status.contains("child-pid") && !status.contains("exit-code"), "{status}");
        }
    }

    fn block_fd_holds_the_command_until_info_has_been_read(host) {
        let script = "exec $JAIL --info-fd 3 --block-fd 4 --bind . /w touch /w/ran 3>&1 4<&0 >/dev/null </dev/null";
        let mut child = host.command(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let info: Value = serde_json::from_reader(child.stdout.take().unwrap()).unwrap();
        assert_eq!(info["child-pid"], children_of(child.id())[0]);
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(!host.scratch.join("ran").exists());
        child.stdin.take().unwrap().write_all(b"go").unwrap();
        assert!(child.wait().unwrap().success() && host.scratch.join("ran").exists());
    }

    fn sync_fd_and_lock_are_held_until_the_sandbox_ends(host) {
        let lock = File::options().write(true).open(host.scratch.write("lock", "")).unwrap();
        let is_free = || fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok();
        let script = "exec $JAIL --sync-fd 3 --bind . /w --lock-file /w/lock sh -c 'touch /w/ran; cat' 3>&1 >/dev/null";
        let mut child = host.command(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut sync = child.stdout.take().unwrap();
        eventually("the command runs", || host.scratch.join("ran").exists());
        rustix::io::ioctl_fionbio(&sync, true).unwrap();
        assert!(sync.read(&mut [0]).is_err());
        eventually("the lock is taken", || {
            !is_free() || fcntl_lock(&lock, FlockOperation::Unlock).is_err()
        });
        assert!(child.wait().unwrap().success());
        eventually("both are let go", || sync.read(&mut [0]).is_ok() && is_free());
    }

    fn pipe_that_the_command_closes_ends_while_it_runs(host) {
        let script = "exec $JAIL sh -c 'echo early >&5; exec 5>&-; read line' 5>&1 >/dev/null";
        let mut child = host.command(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdout.take().unwrap();
        rustix::io::ioctl_fionbio(&pipe, true).unwrap();
        let mut text = Vec::new();
        eventually("the pipe ends", || pipe.read_to_end(&mut text).is_ok());
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert!(child.wait().unwrap().success() && text == b"early\n");
    }
}
