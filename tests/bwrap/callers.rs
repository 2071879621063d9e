//! Command lines in the style of real callers. Only the programs' paths differ between the two runs.

use crate::host::Host;
use crate::support::*;

const PHP_WRAPPER: &str = r#"<?php
$command = [getenv('PRLIMIT'), '--cpu=30', '--as=2147483648', '--fsize=104857600', '--nofile=256',
    '--core=0', '--', getenv('BWRAP'), '--unshare-all', '--die-with-parent', '--new-session',
    '--clearenv', '--setenv', 'PATH', '/usr/bin:/bin', '--setenv', 'HOME', '/tmp'];
foreach (['/usr', '/bin', '/lib', '/lib64', '/etc/fonts', '/etc/ld.so.cache', '/opt/none'] as $path) {
    array_push($command, '--ro-bind-try', $path, $path);
}
array_push($command, '--proc', '/proc', '--dev', '/dev', '--tmpfs', '/tmp', '--bind', getcwd() . '/job',
    '/work', '--chdir', '/work', '--', 'pdftotext', $argv[1], 'out.txt');
$process = proc_open($command, [['pipe', 'r'], ['pipe', 'w'], ['pipe', 'w']], $pipes);
fclose($pipes[0]);
echo stream_get_contents($pipes[1]);
fwrite(STDERR, stream_get_contents($pipes[2]));
exit(proc_close($process));
"#;

const THUMBNAILER: &str = "$BWRAP --ro-bind /usr /usr --ro-bind-try /etc/ld.so.cache /etc/ld.so.cache \
    --symlink /usr//bin /bin --symlink /usr//lib64 /lib64 --symlink /usr//lib /lib \
    --ro-bind-try /etc/fonts /etc/fonts --ro-bind-try /var/cache/fontconfig /var/cache/fontconfig \
    --proc /proc --dev /dev --chdir / --setenv GIO_USE_VFS local --unshare-all --die-with-parent \
    --bind $PWD/thumbnails /tmp --ro-bind \"$PWD/my invoice.pdf\" /tmp/input.pdf --seccomp 7 \
    pdftoppm -png -singlefile -scale-to 128 /tmp/input.pdf /tmp/thumbnail 7<filter";

/// All is readable but the secrets, and only the project is writable, without its history.
const AGENT: &str = "$BWRAP --new-session --die-with-parent --ro-bind / / --dev /dev \
    --bind $PWD/project $PWD/project --ro-bind $PWD/project/.git $PWD/project/.git \
    --perms 000 --tmpfs $PWD/keys --remount-ro $PWD/keys --ro-bind /dev/null $PWD/project/.env \
    --unshare-user --unshare-pid --unshare-net --cap-drop ALL --proc /proc --chdir $PWD/project \
    --setenv SANDBOX 1 --argv0 agent-shell -- /bin/sh -c";

on_both! {
    #[ignore = "needs php-cli and poppler-utils"]
    fn php_wrapper_extracts_text(host) {
        host.scratch.write("wrapper.php", PHP_WRAPPER);
        host.scratch.write("job/in.pdf", std::fs::read(fixture("invoice.pdf")).unwrap());
        host.sh("php wrapper.php in.pdf").ok();
        let expected = host.sh("pdftotext job/in.pdf -").ok();
        assert!(expected.len() > 20 && host.scratch.read("job/out.txt") == expected);
        host.sh("php wrapper.php $PWD/job/in.pdf").fails(1, "No such file");
    }

    #[ignore = "needs poppler-utils"]
    fn desktop_thumbnailer_draws_a_page(host) {
        host.scratch.write("my invoice.pdf", std::fs::read(fixture("invoice.pdf")).unwrap());
        host.scratch.folder("thumbnails");
        host.write_filter("filter", libc::SYS_ptrace);
        host.sh(THUMBNAILER).ok();
        let image = std::fs::read(host.scratch.join("thumbnails/thumbnail.png")).unwrap();
        let size = image[16..24].as_chunks().0.iter().map(|side| u32::from_be_bytes(*side));
assert_eq!((&image[..4], size.max()), (&b"\x89PNG"[..], Some(128)));
    }

    fn coding_agent_changes_only_its_project(host) {
        for file in ["project/.git/config", "project/.env", "keys/key", "notes"] {
            host.scratch.write(file, "text\n");
        }
        let agent = |script: &str| host.sh(&format!("{AGENT} '{script}'"));
        assert_eq!(agent("echo $0 $SANDBOX > made; cat ../notes .git/config").ok(), "text\ntext\n");
        assert_eq!(host.scratch.read("project/made"), "agent-shell 1\n");
        agent("touch .git/hook").fails(1, "Read-only");
        agent("touch ../notes").fails(1, "Read-only");
        assert_eq!(agent("cat ../keys/key .env").fails(1, "Permission denied").stdout, "");
    }
}
