//! What each option does. Those that take a descriptor are in `descriptors`.

use crate::host::Host;
use crate::support::*;

on_both! {
    fn version_and_help_answer_probes(host) {
        host.prints(&[
            ("$BWRAP --version", "bubblewrap 0.12.0"),
            ("$BWRAP --help | grep -o -e '^usage:' -e --argv0 -e '--perms OCTAL'| sort", "--argv0 --perms OCTAL usage:"),
            ("$BWRAP --ro-bind / / true && echo usable", "usable"),
        ]);
        host.sh("$BWRAP").fails(1, "usage: ");
    }

    fn exit_status_is_the_commands_or_its_signals(host) {
        for (script, status) in [("exit 0", 0), ("exit 7", 7), ("exit 255", 255), ("kill $$", 143)] {
            assert_eq!(host.sh(&format!("exec $JAIL sh -c '{script}'")).code, status);
        }
    }

    fn later_mounts_cover_earlier_ones(host) {
        host.scratch.write("tree/inner/file", "");
        host.prints(&[
            ("$JAIL --bind tree /t --tmpfs /t/inner find /t", "/t /t/inner"),
            ("$JAIL --tmpfs /t/inner --bind tree /t find /t", "/t /t/inner /t/inner/file"),
            ("$JAIL --dir /gone --ro-bind / / sh -c 'test ! -e /gone && test -d /etc'", ""),
            ("$JAIL --bind-try no /t --ro-bind-try no /t --dev-bind-try no /t test ! -e /t", ""),
            ("$JAIL --symlink usr /l --symlink usr /l readlink /l", "usr"),
        ]);
    }

    fn only_writable_binds_change_the_host(host) {
        host.scratch.folder("tree");
        host.sh("$JAIL --ro-bind tree /t touch /t/no").fails(1, "Read-only");
        host.sh("$JAIL --bind tree /t --remount-ro /t touch /t/no").fails(1, "Read-only");
        host.prints(&[("$JAIL --bind tree /t --remount-ro / touch /t/yes; ls tree", "yes")]);
    }

    fn devices_work_only_where_asked_for(host) {
        host.sh("$JAIL --bind /dev/null /n cat /n").fails(1, "Permission denied");
        host.prints(&[
            ("$JAIL --dev-bind /dev/null /n cat /n", ""),
            ("$JAIL --dev /dev ls /dev", "core fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"),
            ("echo in | $JAIL --dev /dev --proc /proc cat /dev/stdin", "in"),
            ("$JAIL --unshare-ipc --mqueue /q stat -fc %T /q", "mqueue"),
        ]);
    }

    fn perms_and_size_apply_to_the_next_option_only(host) {
        host.prints(&[
            ("$JAIL --perms 0700 --dir /a/b --dir /c stat -c %a /a /a/b /c", "700 700 755"),
            ("$JAIL --perms 0750 --size 8192 --tmpfs /a --tmpfs /b stat -c %a /a /b", "750 755"),
            ("$JAIL --dir /a --perms 0700 --dir /a --dir /b --chmod 1777 /b stat -c %a /a /b", "755 1777"),
        ]);
        let fill = |folder| format!("$JAIL --size 65536 --tmpfs /a --tmpfs /b sh -c 'yes | head -c 99999 > {folder}/f'");
        host.sh(&fill("/a")).fails(1, "No space");
        host.sh(&fill("/b")).ok();
    }

    fn environment_options_apply_in_order(host) {
        host.prints(&[
            ("A=1 $JAIL --setenv B 2 --clearenv --setenv C 3 env | sort", "C=3 PWD=/"),
            ("A=1 B=2 $JAIL --unsetenv A --setenv B 3 sh -c 'echo ${A-unset} $B'", "unset 3"),
            ("$JAIL --argv0 chosen sh -c 'echo $0'", "chosen"),
        ]);
    }

    fn command_starts_in_the_callers_folder_else_home_else_the_root(host) {
        host.prints(&[
            ("cd /usr/bin; $JAIL --setenv HOME /usr printenv PWD", "/usr/bin"),
            ("$JAIL --setenv HOME /usr printenv PWD", "/usr"),
            ("$JAIL --setenv HOME /missing printenv PWD", "/"),
            ("$JAIL --chdir /lib --chdir /usr pwd", "/usr"),
        ]);
    }

    fn command_is_found_as_by_execvp(host) {
        host.sh("mkdir own; echo 'echo ran $1' > own/plain; chmod +x own/plain").ok();
        host.prints(&[("$JAIL --ro-bind own /own --setenv PATH /missing:/own -- plain --it", "ran --it")]);
    }

    fn ids_and_host_name_are_as_asked(host) {
        host.prints(&[
            ("$JAIL --uid 5 --gid 6 sh -c 'id -u; id -g'", "5 6"),
            ("test $($JAIL id -u) = $(id -u)", ""),
            ("$JAIL --unshare-uts --hostname box uname -n", "box"),
            ("$JAIL --proc /proc grep -e CapEff -e NoNewPrivs /proc/self/status", "CapEff: 0000000000000000 NoNewPrivs: 1"),
            ("$JAIL --new-session --proc /proc cut -d' ' -f6 /proc/self/stat", "1"),
            ("$JAIL --proc /proc cut -d' ' -f6 /proc/self/stat", "0"),
        ]);
    }

    fn namespaces_are_shared_unless_unshared(host) {
        for (flags, new) in [
            ("", ""),
            ("--unshare-all", "cgroup ipc net uts"),
            ("--unshare-all --share-net", "cgroup ipc uts"),
            ("--share-net --unshare-net", "net"),
            ("--unshare-ipc --unshare-cgroup-try", "cgroup ipc"),
            ("--unshare-uts --unshare-cgroup", "cgroup uts"),
        ] {
            let script = format!(
                "for n in cgroup ipc net uts; do link=/proc/self/ns/$n
                 test $($JAIL {flags} --proc /proc readlink $link) = $(readlink $link) || echo $n; done"
            );
            host.prints(&[(&script, new)]);
        }
        host.prints(&[("$JAIL --unshare-net --proc /proc grep -om1 127.0.0.1 /proc/net/fib_trie", "127.0.0.1")]);
    }

    fn nested_user_namespaces_can_be_disabled(host) {
        host.sh("$JAIL unshare -U true").ok();
        host.sh("$JAIL --disable-userns --assert-userns-disabled unshare -U true").fails(1, "unshare failed");
        let raise = "echo 9 > /proc/sys/user/max_user_namespaces; unshare -U true";
        host.sh(&format!("$JAIL --uid 0 --disable-userns --proc /proc sh -c '{raise}'")).fails(1, "unshare failed");
    }
}

#[test]
fn subcommands_act_as_the_links_do() {
    let script = "$PDFX prlimit --nofile=77 -- $PDFX bwrap --ro-bind / / -- sh -c 'ulimit -n'";
    assert_eq!(Scratch::new().host_sh(script).ok(), "77\n");
}

#[test]
fn user_and_pid_namespaces_are_new_without_being_asked_for() {
    let script = "$BWRAP --ro-bind / / --proc /proc sh -c 'echo $$; grep CapEff /proc/self/status'
        test $($BWRAP --ro-bind / / readlink /proc/self/ns/user) != $(readlink /proc/self/ns/user)";
    Host::ours().prints(&[(script, "2 CapEff: 0000000000000000")]);
}

#[test]
fn two_thousand_binds_need_few_descriptors() {
    let script =
        "ulimit -n 64; $JAIL $(seq -f '--ro-bind /usr /many/%g' 2000) ls -d /many/2000/bin";
    Host::ours().prints(&[(script, "/many/2000/bin")]);
}
