//! Command lines that fail: with status 1, with a line that callers match on, and with nothing run.

use crate::host::Host;

const MISSING: &str = "No such file or directory";

#[track_caller]
fn says(host: &Host, flags: &str, line: &str) {
    let ran = host.sh(&format!("$JAIL {flags}"));
    let expected = format!("bwrap: {line}\n");
    assert_eq!((ran.code, ran.stderr, ran.stdout), (1, expected, String::new()), "{flags}");
}

on_both! {
    fn bad_usage_is_named(host) {
        host.scratch.write("nested", ["--args", "3"].join("\0"));
        for (flags, line) in [
            ("--bogus echo", "Unknown option --bogus"),
            ("--bind /usr", "--bind takes two arguments"),
            ("--tmpfs", "--tmpfs takes an argument"),
            ("--uid x echo", "Invalid uid: x"),
            ("--sync-fd x echo", "Invalid fd: x"),
            ("--cap-drop CAP_BOGUS echo", "unknown cap: CAP_BOGUS"),
            ("--hostname h echo", "Specifying --hostname requires --unshare-uts"),
            ("--perms 0700 --proc /p echo", "--perms must be followed by an option that creates a file"),
            ("--perms 9 --dir /d echo", "--perms takes an octal argument <= 07777"),
            ("--size 1 --dir /d echo", "--size must be followed by --tmpfs"),
            ("--size 0 --tmpfs /d echo", "--size takes a non-zero number of bytes"),
            ("--seccomp 3 --add-seccomp-fd 4 echo", "--add-seccomp-fd cannot be combined with --seccomp"),
            ("--args 3 echo 3<nested", "--args not supported in arguments file"),
            ("--args 9 echo", "Can't read --args data: Bad file descriptor"),
            ("--setenv A=B c echo", "setenv failed"),
            ("--assert-userns-disabled echo", "creation of new user namespaces was not disabled as requested"),
        ] {
            says(host, flags, line);
        }
    }

    fn failed_set_up_is_named(host) {
        host.scratch.write("short", "1234");
        host.sh("ln -s c links/old").ok();
        for (flags, line) in [
            ("missing", format!("execvp missing: {MISSING}")),
            ("/usr", "execvp /usr: Permission denied".into()),
            ("--bind /missing /m echo", format!("Can't find source path /missing: {MISSING}")),
            ("--chdir /missing echo", format!("Can't chdir to /missing: {MISSING}")),
            ("--lock-file /missing true", format!("Unable to open lock file /missing: {MISSING}")),
            ("--chmod 0700 /missing echo", format!("Can't open /missing: {MISSING}")),
            ("--dir /usr/missing echo", "Can't create file /usr/missing: Read-only file system".into()),
            ("--ro-bind . /w --chmod 700 /w echo", "Can't chmod 0700 /w: Read-only file system".into()),
            ("--bind short /usr echo", "Destination is not a file /usr".into()),
            ("--symlink usr /l --tmpfs /l echo", "Can't mount on symlink destination /l".into()),
            ("--symlink no /l --dir /l/d echo", format!("Can't mkdir parents for /l/d: {MISSING}")),
            ("--symlink a /l --symlink a /l --symlink b /l echo", "Can't make symlink at /l: existing destination is a".into()),
            ("--bind links /m --symlink b /m/old echo", "Can't make symlink at /m/old: existing destination is c".into()),
            ("--dir /l --symlink b /l echo", "Can't make symlink at /l: destination exists and is not a symlink".into()),
            ("--seccomp 3 echo 3<short", "Invalid seccomp data, must be multiple of 8".into()),
        ] {
            says(host, flags, &line);
        }
    }

    fn usage_line_has_the_name_that_was_called(host) {
        assert!(host.sh("links/bwrap --help").ok().starts_with("usage: links/bwrap [OPTIONS...]"));
        host.sh("links/bwrap").fails(1, "usage: links/bwrap [OPTIONS...]");
    }

    fn level_prefix_marks_errors_and_warnings(host) {
        host.sh("$JAIL --level-prefix --bogus").fails(1, "<3>bwrap: Unknown option --bogus\n");
        host.sh("$JAIL --level-prefix --chdir / --chdir /usr true")
            .fails(0, "<4>bwrap: Only the last --chdir option will take effect\n");
    }

    fn host_without_user_namespaces_is_named(host) {
        let script = "$JAIL --disable-userns --ro-bind / / --proc /proc $BWRAP --unshare-user --ro-bind / / echo";
        let ran = host.sh(script).fails(1, "bwrap: Creating new namespace failed: nesting depth");
        assert_eq!(ran.stdout, "");
    }

    fn filter_that_the_kernel_refuses_stops_the_command(host) {
        host.scratch.write("junk", [0xff; 8]);
        let ran = host.sh("$JAIL --seccomp 3 echo 3<junk").fails(1, "bwrap: Unable to set up system call filtering");
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn unsupported_options_are_refused_by_name_and_left_out_of_the_help() {
    let host = Host::ours();
    let help = host.sh("$BWRAP --help").ok();
    for flags in [
        "--userns 3",
        "--userns2 3",
        "--pidns 3",
        "--userns-block-fd 3",
        "--as-pid-1",
        "--cap-add ALL",
        "--overlay-src /usr",
        "--overlay a b /c",
        "--tmp-overlay /c",
        "--ro-overlay /c",
        "--exec-label l",
        "--file-label l",
    ] {
        let option = flags.split(' ').next().unwrap();
        host.scratch.write("args", flags.replace(' ', "\0"));
        for given in [flags, "--args 4"] {
            let ran = host.sh(&format!("$JAIL {given} echo ran 4<args"));
            assert_eq!(ran.fails(1, &format!("bwrap: {option} is not supported")).stdout, "");
        }
        assert!(!help.contains(option), "{option}");
    }
}

#[test]
#[ignore = "needs bubblewrap 0.12.0"]
fn every_option_of_the_real_help_is_in_ours_or_is_refused() {
    let (theirs, ours) = (Host::theirs().sh("$BWRAP --help").ok(), Host::ours());
    let help = ours.sh("$BWRAP --help").ok();
    let options = theirs.lines().filter_map(|line| line.split_whitespace().next());
    let options: Vec<_> = options.filter(|word| word.starts_with("--")).collect();
    assert!(options.len() > 60);
    for option in options {
        let said = ours.sh(&format!("$BWRAP {option}")).stderr;
        let is_listed = help.split_whitespace().any(|word| word == option);
        assert!(
            !said.contains("Unknown") && is_listed != said.contains("not supported"),
            "{option}"
        );
    }
}

#[test]
fn descriptor_that_was_not_inherited_or_is_named_twice_is_an_error() {
    let host = Host::ours();
    says(&host, "--info-fd 3 echo", "Can't use --info-fd: Bad file descriptor");
    let twice = "--info-fd 3 --sync-fd 3 echo 3>info";
    says(&host, twice, "Can't use --sync-fd: Bad file descriptor");
}

#[test]
fn names_in_messages_cannot_drive_the_terminal() {
    let flags = r#"--chdir "$(printf '/a\033[2J\nb\377')" echo"#;
    says(&Host::ours(), flags, &format!(r"Can't chdir to /a\u{{1b}}[2J\nb\xff: {MISSING}"));
}
