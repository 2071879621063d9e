//! What a job may do for its own sake reaches no further than the job.

use std::net::TcpListener;

use crate::support::*;

#[test]
fn watch_sees_the_jobs_own_files_and_not_what_others_open() {
    let scratch = Scratch::new();
    let watch = |mask: u32| format!("watch . {mask}");
    assert_eq!(scratch.probe("", &watch(libc::IN_CREATE)).ok(), "seen\n");
    assert_eq!(scratch.host_probe(&watch(libc::IN_OPEN)), "seen\n");
    for reading in [libc::IN_OPEN, libc::IN_ACCESS, libc::IN_CLOSE_NOWRITE] {
        let ran = scratch.probe("", &watch(libc::IN_CREATE | reading));
        assert_ne!(ran.code, 0);
        assert_eq!(ran.report["denied"][0]["what"], "the syscall inotify_add_watch");
    }
}

#[test]
fn loopback_is_the_jobs_own() {
    let scratch = Scratch::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    scratch.run("--network", &["bash", "-c", &connect]).ok();
    scratch.run("--loopback", &["bash", "-c", &connect]).fails(1, "Connection refused");
    scratch.probe("--loopback", "streams 1 0").ok();
}

#[test]
fn allow_exec_runs_what_the_tool_wrote() {
    let scratch = Scratch::new();
    for folder in ["/tmp", "/work", "$HOME"] {
        let script = format!("cp /bin/echo {folder}; {folder}/echo ran");
        scratch.sh("", &script).fails(126, "--allow-exec");
        for options in ["--allow-exec", "--allow-exec --in-memory"] {
            assert_eq!(scratch.sh(options, &script).ok(), "ran\n");
        }
    }
}
