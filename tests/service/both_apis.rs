//! What a host process can do to a sandbox library, tested through the blocking and the async API.

use std::io::Read;
use std::time::Duration;

use pdfx_sandbox::{ErrorKind, Outcome, Result, Sandbox, SandboxBuilder, Stdio};

use crate::support::*;

/// Waits for a command that was started. It reads stdout to its end first, as a caller would.
type Finish = Box<dyn FnOnce() -> Result<Outcome> + Send>;

trait Api: Sized + Clone + Send + 'static {
    fn build(builder: SandboxBuilder) -> Result<Self>;
    fn start(&self, script: &str, stdin: Stdio) -> Result<Finish>;

    fn run(&self, script: &str) -> Result<Outcome> {
        self.start(script, Stdio::null())?()
    }
}

impl Api for Sandbox {
    fn build(builder: SandboxBuilder) -> Result<Self> {
        builder.build()
    }

    fn start(&self, script: &str, stdin: Stdio) -> Result<Finish> {
        let job = self.job()?;
        let mut child = job
            .command("sh")
            .args(["-c", script])
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        Ok(Box::new(move || {
            let mut stdout = Vec::new();
            child.stdout.take().unwrap().read_to_end(&mut stdout).unwrap();
            let mut outcome = child.wait()?;
            outcome.stdout = stdout;
            job.cleanup().map(|()| outcome)
        }))
    }
}

#[cfg(feature = "tokio")]
static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> = std::sync::LazyLock::new(|| {
    // Idle threads of the blocking pool are retired at once.
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_keep_alive(Duration::ZERO)
        .enable_all()
        .build()
        .unwrap()
});

#[cfg(feature = "tokio")]
impl Api for pdfx_sandbox::tokio::Sandbox {
    fn build(builder: SandboxBuilder) -> Result<Self> {
        RUNTIME.block_on(builder.build_async())
    }

    fn start(&self, script: &str, stdin: Stdio) -> Result<Finish> {
        let job = RUNTIME.block_on(self.job())?;
        let child = RUNTIME.block_on(
            job.command("sh")
                .args(["-c", script])
                .stdin(stdin)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn(),
        )?;
        Ok(Box::new(move || {
            let outcome = RUNTIME.block_on(child.wait())?;
            RUNTIME.block_on(job.cleanup()).map(|()| outcome)
        }))
    }
}

macro_rules! through_both {
    ($($test:ident),* $(,)?) => {
        mod blocking {$(
            #[test]
            fn $test() {
                super::$test::<pdfx_sandbox::Sandbox>();
            }
        )*}
        #[cfg(feature = "tokio")]
        mod asynchronous {$(
            #[test]
            fn $test() {
                super::$test::<pdfx_sandbox::tokio::Sandbox>();
            }
        )*}
    };
}

through_both!(
    job_outlives_the_thread_that_started_it,
    short_jobs_output_ends_while_a_long_one_runs,
    results_are_right_whatever_the_caller_does_with_signals,
    pid_1_is_left_no_zombie,
    unread_stdin_and_full_stderr_cause_no_deadlock,
    shortage_of_namespaces_is_retryable_and_never_cached,
);

fn job_outlives_the_thread_that_started_it<A: Api>() {
    let scratch = Scratch::new();
    let builder = scratch.builder();
    let starter = std::thread::spawn(|| {
        let sandbox = A::build(builder).unwrap();
        (sandbox.start("sleep 0.3; echo alive", Stdio::null()).unwrap(), sandbox)
    });
    let (finish, sandbox) = starter.join().unwrap();
    assert_eq!(finish().unwrap().stdout, b"alive\n");
    assert!(sandbox.run("true").unwrap().success());
}

fn short_jobs_output_ends_while_a_long_one_runs<A: Api>() {
    let scratch = Scratch::new();
    let sandbox = A::build(scratch.builder()).unwrap();
    let (gate, opener) = std::io::pipe().unwrap();
    let short = sandbox.start("sleep 0.1; echo short", Stdio::null()).unwrap();
    let long = sandbox.start("cat; echo long", std::os::fd::OwnedFd::from(gate).into()).unwrap();
    assert_eq!(short().unwrap().stdout, b"short\n");
    drop(opener);
    assert_eq!(long().unwrap().stdout, b"long\n");
}

fn results_are_right_whatever_the_caller_does_with_signals<A: Api>() {
    in_own_process("--ignore-signal=HUP,USR1 --block-signal=TERM,CHLD,INT", || {
        let check = || {
            let scratch = Scratch::new();
            let sandbox = A::build(scratch.builder()).unwrap();
            for code in 0..10 {
                let outcome = sandbox
                    .run(&format!(
                        "exec sed -n '/^SigBlk/p; /^SigIgn/{{p; q {code}}}' /proc/self/status"
                    ))
                    .unwrap();
                assert_eq!(outcome.code(), Some(code));
                assert_eq!(
                    String::from_utf8_lossy(&outcome.stdout),
                    "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"
                );
            }
        };
        // One caller reaps every child that it can find.
        std::thread::scope(|scope| {
            let checker = scope.spawn(check);
            while !checker.is_finished() {
                let _ = rustix::process::wait(rustix::process::WaitOptions::NOHANG);
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        // Another ignores SIGCHLD, which Rust has no safe call for, and which `env` sets up.
        if !pdfx_sandbox::testing::is_ignored(libc::SIGCHLD) {
            let test = std::thread::current().name().unwrap().to_owned();
            let again = std::process::Command::new("env")
                .arg("--ignore-signal=CHLD")
                .arg(std::env::current_exe().unwrap())
                .args(["--exact", &test])
                .ran();
            assert!(again.ok().contains("1 passed"));
        }
    });
}

fn pid_1_is_left_no_zombie<A: Api>() {
    in_own_process("unshare -Urpf --mount-proc", || {
        assert_eq!(std::process::id(), 1);
        let scratch = Scratch::new();
        let sandbox = A::build(scratch.builder()).unwrap();
        for _ in 0..20 {
            assert!(sandbox.run("sleep 9 & true").unwrap().success());
        }
        assert_eq!(children_of(1).len(), 1, "the launcher");
        drop(sandbox);
        eventually("the launcher is reaped", || children_of(1).is_empty());
    });
}

fn unread_stdin_and_full_stderr_cause_no_deadlock<A: Api>() {
    let scratch = Scratch::new();
    let sandbox = A::build(scratch.builder().timeout(PATIENCE)).unwrap();
    let script = "head -c 3M /dev/zero >&2; head -c 3M /dev/zero";
    let outcome = sandbox.start(script, Stdio::bytes(vec![0; 8 << 20])).unwrap()().unwrap();
    assert_eq!(
        (outcome.code(), outcome.stdout.len(), outcome.stderr.len()),
        (Some(0), 3 << 20, 1 << 20)
    );
}

fn shortage_of_namespaces_is_retryable_and_never_cached<A: Api>() {
    in_own_process("unshare -Ur", || {
        let allow = |count: u32| {
            std::fs::write("/proc/sys/user/max_pid_namespaces", count.to_string()).unwrap()
        };
        let scratch = Scratch::new();
        let sandbox = A::build(scratch.builder()).unwrap();
        let (seconds, (gate, opener)) = (unique_seconds(), std::io::pipe().unwrap());
        let holder = sandbox
            .start(&format!("cat # {seconds}"), std::os::fd::OwnedFd::from(gate).into())
            .unwrap();
        eventually("it holds a namespace", || !processes_with(&seconds).is_empty());
        allow(1);
        let busy = sandbox.run("true").unwrap_err();
        assert_eq!((busy.kind(), busy.is_retryable()), (ErrorKind::Busy, true));
        allow(0);
        let disabled = sandbox.run("true").unwrap_err();
        assert_eq!(
            (disabled.kind(), disabled.is_retryable()),
            (ErrorKind::NamespacesDisabled, false)
        );
        assert_eq!(
            A::build(scratch.builder()).err().unwrap().kind(),
            ErrorKind::NamespacesDisabled
        );
        allow(100);
        assert!(sandbox.run("true").unwrap().success());
        drop(opener);
        assert!(holder().unwrap().success());
    });
}
