//! Resource limits, set for a command.

use crate::host::Host;

/// Each resource's long and short option, its row in `/proc/self/limits`, and limits to lower it to.
const RESOURCES: [(&str, char, &str, &str); 16] = [
    ("as", 'v', "address space", "3000000000:4000000000"),
    ("core", 'c', "core file size", "0:0"),
    ("cpu", 't', "cpu time", "30:40"),
    ("data", 'd', "data size", "1000000000:2000000000"),
    ("fsize", 'f', "file size", "1000:2000"),
    ("locks", 'x', "file locks", "11:12"),
    ("memlock", 'l', "locked memory", "4096:8192"),
    ("msgqueue", 'q', "msgqueue size", "13:14"),
    ("nice", 'e', "nice priority", "0:0"),
    ("nofile", 'n', "open files", "50:60"),
    ("nproc", 'u', "processes", "900:901"),
    ("rss", 'm', "resident set", "15:16"),
    ("rtprio", 'r', "realtime priority", "0:0"),
    ("rttime", 'y', "realtime timeout", "17:18"),
    ("sigpending", 'i', "pending signals", "19:20"),
    ("stack", 's', "stack size", "1048576:2097152"),
];

on_both! {
    fn each_option_sets_its_own_limit_and_no_other(host) {
        let limits = |flags: &str| host.sh(&format!("{flags} cat /proc/self/limits")).ok();
        let inherited = limits("");
        for (long, short, row, value) in RESOURCES {
            for flag in [format!("--{long}={value}"), format!("-{short}{value}"), format!("-{short}={value} --")] {
                let set = limits(&format!("$PRLIMIT {flag}"));
                let is_its_row = |line: &&str| line.starts_with(&format!("Max {row}"));
                let numbers = set.lines().find(is_its_row).unwrap()[row.len() + 4..].split_whitespace();
                assert_eq!(Vec::from_iter(numbers.take(2)).join(":"), value, "{flag}");
                assert!(set.lines().zip(inherited.lines()).all(|(new, old)| new == old || is_its_row(&new)));
            }
        }
    }

    fn half_that_is_left_out_stays(host) {
        for (flags, expected) in [
            ("--nofile=55", "55 55"),
            ("--nofile=55:", "55 70"),
            ("--nofile=:65", "60 65"),
            ("--nof=55 --nofile=50", "50 50"),
        ] {
            let script = format!("$PRLIMIT --nofile=60:70 $PRLIMIT {flags} sh -c 'ulimit -Sn; ulimit -Hn'");
            host.prints(&[(&script, expected)]);
        }
        for lifted in ["unlimited", "-1", "unlimited:unlimited"] {
            host.prints(&[(&format!("$PRLIMIT --cpu=9: $PRLIMIT --cpu={lifted} sh -c 'ulimit -t'"), "unlimited")]);
        }
    }

    fn command_replaces_prlimit_and_keeps_its_own_options(host) {
        host.prints(&[
            ("exec $PRLIMIT --core=0 sh -c 'test $$ = $0' $$", ""),
            ("$PRLIMIT --core=0 echo --cpu=1 -- x", "--cpu=1 -- x"),
        ]);
        assert_eq!(host.sh("$PRLIMIT --core=0 sh -c 'exit 7'").code, 7);
        assert_eq!(host.sh("$PRLIMIT --core=0 --fsize=10 $JAIL yes > out").code, 128 + libc::SIGXFSZ);
    }

    fn bad_limits_and_commands_are_named(host) {
        for (flags, status, line) in [
            ("--cpu=x echo", 1, "failed to parse CPU limit"),
            ("--cpu=9:8 echo", 1, "the soft limit CPU cannot exceed the hard limit"),
            ("--nofile=unlimited echo", 1, "failed to set the NOFILE resource limit"),
            ("--bogus echo", 1, "unrecognized option '--bogus'"),
            ("--core=0 missing", 127, "failed to execute missing: No such file or directory"),
            ("--core=0 /usr", 126, "failed to execute /usr: Permission denied"),
        ] {
            let ran = host.sh(&format!("$PRLIMIT {flags}")).fails(status, &format!("prlimit: {line}"));
            assert_eq!(ran.stdout, "");
        }
    }
}

#[test]
fn other_processes_suffixes_and_showing_limits_are_refused() {
    let host = Host::ours();
    for flags in ["--pid $$", "--pid=$$", "-p $$", "-p$$"] {
        host.sh(&format!("$PRLIMIT --core=0 {flags}")).fails(1, "--pid is not supported");
    }
    host.sh("$PRLIMIT --output SOFT true").fails(1, "--output is not supported");
    host.sh("$PRLIMIT --cpu true").fails(1, "--cpu needs a value");
    host.sh("$PRLIMIT --as=1G true").fails(1, "failed to parse AS limit");
    host.sh("$PRLIMIT --cpu=1").fails(1, "no command given");
}
