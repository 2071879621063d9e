//! Reading and delivering what a hostile tool left.

use std::os::unix::fs::MetadataExt;

use pdfx_sandbox::ErrorKind;

use crate::support::*;

#[test]
fn only_plain_files_inside_the_workspace_can_be_read() {
    let scratch = Scratch::new();
    scratch.write("outside/secret", "s");
    let job = scratch.builder().build().unwrap().job().unwrap();
    let script = "ln -s $0/secret link; ln -s $0 linked; mkfifo fifo; mkdir folder; echo ok > folder/plain; chmod 0 folder/plain folder";
    job.command("sh")
        .args(["-c", script])
        .arg(scratch.join("outside"))
        .run()
        .unwrap()
        .ensure_success()
        .unwrap();
    job.command(probe())
        .args(["call", &libc::SYS_mknodat.to_string(), "-100", "=socket", "0140644"])
        .run()
        .unwrap();
    for name in [
        "link",
        "linked/secret",
        "fifo",
        "socket",
        "folder",
        "../0/folder/plain",
        "/etc/passwd",
        "",
    ] {
        assert_eq!(job.read_output(name).unwrap_err().kind(), ErrorKind::OutputUnsafe, "{name}");
    }
    assert_eq!(job.read_output("absent").unwrap_err().kind(), ErrorKind::OutputMissing);
    assert_eq!(job.read_output("/work/folder/plain").unwrap(), b"ok\n");
    assert_eq!(
        job.list_outputs()
            .unwrap()
            .iter()
            .map(|file| file.name.to_str().unwrap())
            .collect::<Vec<_>>(),
        ["folder/plain"]
    );
    // The control: the link does lead to the secret.
    assert_eq!(scratch.host_sh("cat tmp/*/*/*/link").ok(), "s");
}

#[test]
fn huge_sparse_output_is_neither_read_nor_delivered() {
    let scratch = Scratch::new();
    let job = scratch.builder().build().unwrap().job().unwrap();
    job.command("truncate").args(["-s", "900M", "sparse"]).run().unwrap().ensure_success().unwrap();
    assert_eq!(job.read_output("sparse").unwrap_err().kind(), ErrorKind::OutputTooLarge);
    assert_eq!(job.open_output("sparse").unwrap().metadata().unwrap().len(), 900 << 20);
    scratch.sh("-o *", "truncate -s 900M a b c").hits("disk");
}

#[test]
fn missing_or_unsafe_output_is_123_and_nothing_is_delivered() {
    let scratch = Scratch::new();
    scratch.sh("-o a -o b", "touch a").fails(123, "did not produce \"b\"");
    scratch.sh("-o a -o b", "touch a; ln -s /etc/passwd b").fails(123, "\"b\" is a symlink");
    scratch.sh("-o a -o *.png", "touch a").fails(123, "nothing that matches");
    scratch.sh("-o a -o *.png", "touch a 1.png; mkfifo 2.png").fails(123, "not a regular file");
    scratch.sh("-o a", "touch a; kill -9 $$").fails(137, "SIGKILL");
    scratch.sh("-o a --timeout 300ms", "touch a; sleep 30").hits("timeout");
    assert!(!scratch.join("a").exists());
    scratch.sh("-o a", "touch a; exit 3").fails(3, "");
    assert!(scratch.join("a").exists());
}

#[test]
fn pattern_matches_no_dot_file_and_no_unchanged_input() {
    let scratch = Scratch::new();
    scratch.write("same.pdf", "1");
    scratch.write("edited.pdf", "1");
    let ran = scratch.sh(
        "-i same.pdf -i edited.pdf -o *.pdf -o sub/** --output-dir out",
        "printf 2 > edited.pdf; mkdir -p sub/deep; touch .hidden.pdf new.pdf sub/deep/x",
    );
    let names: Vec<_> = ran.report["outputs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| file["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, ["edited.pdf", "new.pdf", "sub/deep/x"]);
    assert_eq!(scratch.read("out/edited.pdf"), "2");
}

#[test]
fn only_a_literal_name_replaces_a_file_and_only_after_exit_0() {
    let scratch = Scratch::new();
    chmod(scratch.write("a.txt", "old"), 0o600);
    scratch.sh("-o *.txt", "printf new > a.txt").fails(123, "--overwrite");
    scratch.sh("-o a.txt", "printf new > a.txt; exit 3").fails(3, "--overwrite");
    assert_eq!(scratch.read("a.txt"), "old");
    scratch.sh("-o a.txt", "printf new > a.txt").ok();
    assert_eq!(
        (scratch.read("a.txt"), scratch.join("a.txt").metadata().unwrap().mode() & 0o777),
        ("new".into(), 0o600)
    );
    scratch.sh("-o *.txt --overwrite", "printf newer > a.txt; exit 3").fails(3, "");
    assert_eq!(scratch.read("a.txt"), "newer");
}

#[test]
fn existing_file_stays_whole_when_the_disk_is_full() {
    let ran = Scratch::new().host_sh_with_mounts(
        "mkdir out; mount -t tmpfs -o size=1M none out; echo old > out/a
        $PDFX run -o a --output-dir out -- sh -c 'head -c 2M /dev/zero > a' || echo $?; ls -A out; cat out/a",
    );
    assert!(ran.stderr.contains("No space left"));
    assert_eq!(ran.ok(), "125\na\nold\n");
}

#[test]
fn existing_file_stays_whole_when_delivery_is_killed() {
    const BYTES: u64 = 48 << 20;
    let scratch = Scratch::new();
    let target = scratch.write("out/a", "old");
    let mut caller =
        scratch.pdfx("run", "-o a --output-dir out -- truncate -s 48M a").spawn().unwrap();
    let is_delivering = || {
        let open =
            std::fs::read_dir(format!("/proc/{}/fd", caller.id())).into_iter().flatten().flatten();
        open.filter_map(|fd| fd.path().read_link().ok())
            .any(|file| file.parent() == target.parent())
    };
    let deadline = std::time::Instant::now() + PATIENCE;
    while !is_delivering() && target.metadata().unwrap().len() == 3 {
        assert!(std::time::Instant::now() < deadline, "nothing was delivered");
    }
    caller.kill().unwrap();
    caller.wait().unwrap();
    assert!([3, BYTES].contains(&target.metadata().unwrap().len()));
    assert_eq!(scratch.host_sh("find out -type f ! -size 48M ! -name a").ok(), "");
}

#[test]
fn no_setuid_file_is_left_and_a_kept_folder_gets_its_mode_back() {
    let scratch = Scratch::new();
    chmod(scratch.workspace("job"), 0o750);
    let script = "mkdir d; touch d/a b; chmod 6755 d/a b; stat -c %a b; chmod 777 .";
    // The filter would refuse the mode, so this is the layer behind it.
    assert_eq!(scratch.sh("--seccomp off -w job -o b --output-dir out", script).ok(), "6755\n");
    assert_eq!(
        scratch.host_sh("stat -c %a job job/b job/d/a; find out/b -perm /7111").ok(),
        "750\n755\n755\n"
    );
    scratch
        .sh("--seccomp off -w job --timeout 2s", "chmod 6755 b; chmod 0 .; sleep 30")
        .hits("timeout");
    assert_eq!(scratch.host_sh("stat -c %a job job/b").ok(), "750\n755\n");
}

#[test]
fn tool_cannot_open_a_private_workspace_to_other_users() {
    let scratch = Scratch::new();
    let job = scratch.builder().build().unwrap().job().unwrap();
    let _child =
        job.command("sh").args(["-c", "chmod 777 . ..; touch done; sleep 30"]).spawn().unwrap();
    eventually("the tool has tried", || scratch.host_sh("ls tmp/*/*/*/done").code == 0);
    assert_eq!(scratch.host_sh("stat -c %a tmp/* tmp/*/* tmp/*/*/*").ok(), "700\n700\n777\n");
}

#[test]
fn output_folder_inside_a_kept_workspace_cannot_be_redirected() {
    let scratch = Scratch::new();
    scratch.workspace("job");
    let victim = scratch.folder("victim");
    scratch.sh("-w job -o a --output-dir job/out", "touch a").ok();
    assert!(scratch.join("job/out/a").exists());
    scratch
        .sh("-w job -o a --output-dir job/next", &format!("ln -s {} next", victim.display()))
        .fails(125, "output folder");
    assert!(!victim.join("a").exists());
    scratch.sh("-w job -o a --output-dir job", "echo in place > a").ok();
    assert_eq!(scratch.read("job/a"), "in place\n");
}

#[test]
fn names_that_the_tool_chose_stay_text() {
    let scratch = Scratch::new();
    let make = r#"name=$(printf 'a\n\033[31m"\377.txt'); "#;
    let ran = scratch.sh("-o *.txt --output-dir out", &format!("{make} touch \"$name\""));
    assert_eq!(ran.report["outputs"][0]["name"], "a\n\x1b[31m\"\u{fffd}.txt");
    assert_eq!(ran.report["outputs"][0]["path_base64"], "b3V0L2EKG1szMW0i/y50eHQ=");
    let ran = scratch.sh("-o *.txt", &format!("{make} mkfifo \"$name\""));
    assert_eq!(
        ran.stderr,
        "pdfx-exec: the output \"a\\n\\u{1b}[31m\\\"\\xFF.txt\" is not a regular file\n"
    );
}
