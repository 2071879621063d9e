//! The re-executed launcher: when it starts, dies, and must refuse.

use std::fs;
use std::path::{Path, PathBuf};

use pdfx_sandbox::{ErrorKind, Sandbox};
use rustix::process::Signal;

use crate::support::*;

fn launcher() -> u32 {
    let children = children_of(std::process::id());
    assert_eq!(children.len(), 1);
    children[0]
}

fn succeeds(sandbox: &Sandbox) -> bool {
    sandbox.job().unwrap().command("true").run().unwrap().success()
}

#[test]
fn killed_launcher_ends_its_jobs_and_is_replaced() {
    in_own_process("", || {
        let scratch = Scratch::new();
        let sandbox = scratch.builder().warm(1).build().unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        for round in 0..24 {
            let (job, seconds) = (sandbox.job().unwrap(), unique_seconds());
            let child = job.command("sleep").arg(&seconds).spawn().unwrap();
            std::thread::sleep(std::time::Duration::from_micros(
                random.u64(..1 << (round * 2 / 3)),
            ));
            let victims = children_of(std::process::id());
            victims.iter().for_each(|launcher| signal(*launcher, Signal::KILL));
            let error = child.wait().unwrap_err();
            assert_eq!(
                (error.kind(), error.is_retryable()),
                (ErrorKind::LauncherLost, true),
                "{error}"
            );
            assert!(processes_with(&seconds).is_empty());
            assert!(succeeds(&sandbox));
        }
    });
}

#[test]
fn killed_service_takes_its_jobs_and_launcher_with_it() {
    for delay_ms in [0, 1, 2, 3, 5, 8, 13, 21, 200] {
        let (scratch, seconds) = (Scratch::new(), unique_seconds());
        let mut service =
            scratch.pdfx("serve", "-j 2").stdin(std::process::Stdio::piped()).spawn().unwrap();
        std::io::Write::write_all(
            service.stdin.as_mut().unwrap(),
            format!("{{\"command\": [\"sleep\", \"{seconds}\"]}}\n").as_bytes(),
        )
        .unwrap();
        std::thread::sleep(std::time::Duration::from_millis(delay_ms));
        let launchers = children_of(service.id());
        service.kill().unwrap();
        service.wait().unwrap();
        let is_running = |id: &u32| {
            fs::read(format!("/proc/{id}/cmdline"))
                .is_ok_and(|line| line.starts_with(b"pdfx-launcher"))
        };
        eventually("all ends", || {
            processes_with(&seconds).is_empty() && !launchers.iter().any(is_running)
        });
    }
}

#[test]
fn launcher_keeps_no_privilege_that_the_service_dropped() {
    // Root drops its user. An unprivileged tester drops the capabilities of a namespace of its own.
    in_own_process(if is_root() { "" } else { "unshare -Ur" }, || {
        let scratch = Scratch::new();
        give_to_tool_if_mapped(scratch.path());
        let sandbox = scratch.builder().warm(1).build().unwrap();
        let old = launcher();
        let status = |id: u32, key: &str| {
            fs::read_to_string(format!("/proc/{id}/status"))
                .unwrap()
                .lines()
                .find(|line| line.starts_with(key))
                .unwrap()
                .to_owned()
        };
        assert!(!status(old, "CapPrm").ends_with("0000000000000000"));
        if nix::unistd::setresgid(65534.into(), 65534.into(), 65534.into()).is_ok() {
            nix::unistd::setgroups(&[]).unwrap();
            nix::unistd::setresuid(65534.into(), 65534.into(), 65534.into()).unwrap();
            eventually("the idle launcher ends by itself", || status(old, "State").contains('Z'));
        } else {
            let kept = [caps::Capability::CAP_SETFCAP].into();
            caps::set(None, caps::CapSet::Effective, &kept).unwrap();
            caps::set(None, caps::CapSet::Permitted, &kept).unwrap();
        }
        assert!(succeeds(&sandbox));
        eventually(
            "only a new launcher is left",
            || matches!(children_of(std::process::id())[..], [new] if new != old),
        );
        let own = rustix::thread::gettid().as_raw_pid() as u32;
        assert_eq!(
            ["Uid", "CapPrm"].map(|key| status(launcher(), key)),
            ["Uid", "CapPrm"].map(|key| status(own, key))
        );
    });
}

fn give_to_tool_if_mapped(path: &Path) {
    let _ = std::os::unix::fs::chown(path, Some(65534), None);
}

/// Runs the rest of this test in a copy of the test program that `prepare` has changed.
fn in_a_copy(prepare: &str, body: impl FnOnce(&Path)) {
    const COPY: &str = "PDFX_TEST_COPY";
    if let Some(copy) = std::env::var_os(COPY) {
        return body(copy.as_ref());
    }
    let (scratch, test) = (Scratch::new(), std::thread::current().name().unwrap().to_owned());
    let own = std::env::current_exe().unwrap();
    let script =
        format!("cp {own:?} service && {prepare} && {COPY}=$PWD/service ./service --exact {test}");
    assert!(scratch.host_sh(&script).ok().contains("1 passed"));
}

#[test]
fn launcher_restarts_after_the_executable_was_replaced() {
    in_a_copy("true", |copy| {
        let sandbox = Sandbox::builder().build().unwrap();
        fs::remove_file(copy).unwrap();
        fs::write(copy, "the next release").unwrap();
        let old = launcher();
        signal(old, Signal::KILL);
        eventually("it is dead", || fs::read(format!("/proc/{old}/cmdline")).unwrap().is_empty());
        assert!(succeeds(&sandbox));
    });
}

#[test]
fn executable_that_gains_privileges_is_never_run_again() {
    in_a_copy("chmod u+s service", |_| {
        let error = Sandbox::builder().build().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Launcher && error.hint().unwrap().contains("helper"),
            "{error}"
        );
        assert!(succeeds(&Sandbox::builder().helper(PDFX_EXEC).build().unwrap()));
    });
}

#[test]
fn marked_process_without_a_parents_socket_never_reaches_main() {
    let scratch = Scratch::new();
    assert!(scratch.host_sh("$PDFX --version").ok().starts_with("pdfx-exec"));
    for role in ["launcher", "other"] {
        assert_eq!(
            scratch
                .host_sh(&format!("PDFX_SANDBOX_ROLE={role} $PDFX --version"))
                .fails(125, "")
                .stdout,
            ""
        );
    }
}

#[test]
fn helper_must_be_this_release_of_pdfx_exec() {
    let scratch = Scratch::new();
    assert!(succeeds(&scratch.builder().helper(PDFX_EXEC).build().unwrap()));
    // A packet that reads as the version "9.9".
    scratch.host_sh(r#"printf '%s\n' '#!/bin/sh' 'printf "\\0039.9" >&0; exec sleep 5' > other; chmod +x other"#).ok();
    for (helper, problem) in [
        ("other", "is version \"9.9\""),
        ("/bin/true", "did not answer"),
        ("absent", "No such file"),
    ] {
        let error = scratch.builder().helper(scratch.join(helper)).build().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Launcher && error.to_string().contains(problem),
            "{error}"
        );
    }
}

/// A library whose constructor starts a thread, and that only `LD_LIBRARY_PATH` finds.
#[test]
fn launcher_loads_where_the_service_did_and_bears_foreign_threads() {
    let source = r"#include <pthread.h>\n#include <unistd.h>\n#include <stdlib.h>\nstatic void *spin(void *x) { for (int i = 0; i < 600000; i++) free(malloc(999)), usleep(100); return x; }\n__attribute__((constructor)) static void start(void) { pthread_t t; if (getenv(\042PDFX_SANDBOX_ROLE\042)) pthread_create(&t, 0, spin, 0); }\n";
    let prepare = format!(
        "mkdir lib && printf '{source}' | cc -shared -fPIC -pthread -xc -o lib/libforeign.so - && export LD_LIBRARY_PATH=$PWD/lib LD_PRELOAD=libforeign.so"
    );
    in_a_copy(&prepare, |_| {
        let sandbox = Sandbox::builder().build().unwrap();
        assert_eq!(fs::read_dir(format!("/proc/{}/task", launcher())).unwrap().count(), 2);
        assert!(
            fs::read(format!("/proc/{}/environ", launcher()))
                .unwrap()
                .iter()
                .all(|byte| *byte == 0)
        );
        assert!((0..50).all(|_| succeeds(&sandbox)));
    });
}

#[test]
#[ignore = "needs python3, and the examples built: cargo build --examples"]
fn cdylib_never_runs_its_host_again_and_works_with_a_helper() {
    let plugin: PathBuf = Path::new(PDFX_EXEC).with_file_name("examples/libplugin.so");
    let script = "import ctypes, sys; print('main', flush=True); run = ctypes.CDLL(sys.argv[1]).run_true; print(run())";
    let run = |helper: Option<&str>| {
        let mut python = Scratch::new().command("/usr/bin/python3");
        python
            .current_dir("/")
            .env_remove("TMPDIR")
            .args(["-c", script])
            .arg(&plugin)
            .envs(helper.map(|path| ("PLUGIN_HELPER", path)))
            .ran()
    };
    assert_eq!(run(None).fails(0, "SandboxBuilder::helper").stdout, "main\n1\n");
    assert_eq!(run(Some(PDFX_EXEC)).ok(), "main\n0\n");
}
