//! A job's own policy, and the ways to run its commands and to learn why one failed.

use std::error::Error as _;
use std::time::Duration;

use pdfx_sandbox::{ErrorKind, Limit, Policy, Status, Stdio};

use crate::support::*;

#[test]
fn job_inherits_the_keys_that_its_policy_never_set() {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().memory(64 << 20).hide("/usr/bin/id").build().unwrap();
    let mut policy = Policy::default();
    policy.timeout = Duration::from_secs(50);
    let job = sandbox.job_with(&policy).unwrap();
    let outcome = job.command("test").args(["-s", "/usr/bin/id"]).run().unwrap();
    assert_eq!(outcome.code(), Some(1));
    assert_eq!((outcome.limits.memory, outcome.limits.timeout), (64 << 20, policy.timeout));
    policy.memory = 65 << 20;
    assert_eq!(sandbox.job_with(&policy).unwrap_err().kind(), ErrorKind::InvalidPolicy);
}

#[test]
fn jobs_relative_hide_starts_at_the_working_directory() {
    in_own_process("--chdir=/usr", || {
        let scratch = Scratch::new();
        let sandbox = scratch.builder().build().unwrap();
        let mut policy = Policy::default();
        let is_shown = |policy: &Policy| {
            let job = sandbox.job_with(policy).unwrap();
            job.command("test").args(["-s", "/usr/bin/id"]).run().unwrap().success()
        };
        assert!(is_shown(&policy));
        policy.hide.push("bin/id".into());
        assert!(!is_shown(&policy));
    });
}

#[test]
fn wait_reads_both_streams_at_once() {
    let scratch = Scratch::new();
    let job =
        scratch.builder().timeout(PATIENCE).max_stderr(8 << 20).build().unwrap().job().unwrap();
    let mut command = job.command("sh");
    command.args(["-c", "head -c 3M /dev/zero >&2; head -c 2M /dev/zero"]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let outcome = child.wait().unwrap();
    assert_eq!(
        (outcome.code(), outcome.stdout.len(), outcome.stderr.len()),
        (Some(0), 2 << 20, 3 << 20)
    );
}

#[test]
fn errors_carry_their_cause_status_and_limit() {
    let scratch = Scratch::new();
    let mut job = scratch.builder().max_stdout(1).build().unwrap().job().unwrap();
    let missing = job.add_input_path("a", scratch.join("missing")).unwrap_err();
    let cause = missing.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);
    let failure = |program| job.command(program).run().unwrap().ensure_success().unwrap_err();
    assert_eq!(
        (failure("false").status(), failure("false").limit()),
        (Some(Status::Exited(1)), None)
    );
    assert_eq!(failure("yes").limit(), Some(Limit::Stdout));
    let too_long = job.command("true").timeout(Duration::from_secs(999)).run().unwrap_err();
    assert_eq!(too_long.kind(), ErrorKind::Usage);
}

#[test]
fn library_names_methods_where_the_command_names_flags() {
    let scratch = Scratch::new();
    let mut job = scratch.builder().max_stdout(1).max_input(1).build().unwrap().job().unwrap();
    let stopped = job.command("yes").run().unwrap().to_string();
    assert!(stopped.ends_with("(raise it with SandboxBuilder::max_stdout)"), "{stopped}");
    let denied = job.command("sh").args(["-c", "cp /bin/true /tmp; /tmp/true"]).run().unwrap();
    assert_eq!(denied.denied[0].hint.as_deref(), Some("SandboxBuilder::allow_exec"));
    assert!(denied.hint().unwrap().ends_with("(allow it with SandboxBuilder::allow_exec)"));
    let too_large = job.add_input("a", "ab").unwrap_err();
    assert_eq!(too_large.hint(), Some("raise the limit with SandboxBuilder::max_input"));

    scratch.run("--max-stdout 1", &["yes"]).fails(124, "(raise it with --max-stdout)");
    scratch.write("a", "ab");
    scratch.run("--max-input 1 -i a", &["true"]).fails(125, "raise the limit with --max-input");
}

#[test]
fn file_on_stdin_may_be_larger_than_the_caller_may_write() {
    in_own_process("prlimit --fsize=1048576:", || {
        let scratch = Scratch::new();
        let job = scratch.builder().build().unwrap().job().unwrap();
        let file = std::fs::File::open(PDFX_EXEC).unwrap();
        let expected = format!("{}\n", file.metadata().unwrap().len());
        assert_eq!(
            job.command("wc").arg("-c").stdin(file).run().unwrap().stdout,
            expected.as_bytes()
        );
    });
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use pdfx_sandbox::{Delivery, Replace, Wanted};

    use super::*;

    fn with_job(test: impl AsyncFnOnce(&Scratch, pdfx_sandbox::tokio::Job)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let scratch = Scratch::new();
        runtime.block_on(async {
            let sandbox = scratch.builder().build_async().await.unwrap();
            test(&scratch, sandbox.job().await.unwrap()).await;
        });
    }

    #[test]
    fn command_is_described_explained_and_delivered() {
        with_job(async |scratch, job| {
            let unseen = scratch.write("unseen", "");
            let mut command = job.command("sh");
            command.args(["-c", "touch a.txt b.txt; cat $0"]).arg(&unseen);
            assert!(command.dry_run().await.unwrap().contains("memory 2G"));
            assert!(job.list_outputs().await.unwrap().is_empty());
            let explanation = command.explain().await.unwrap();
            assert!(explanation.paths.iter().any(|found| found.item == unseen), "{explanation}");

            let (sender, arrivals) = std::sync::mpsc::channel();
            let outputs = vec![Wanted::parse("*.txt").unwrap()];
            let delivery =
                Delivery { outputs, folder: scratch.join("out"), replace: Replace::Never };
            job.deliver_each(&delivery, move |file| sender.send(file.path).unwrap()).await.unwrap();
            assert_eq!(arrivals.iter().filter(|path| path.is_file()).count(), 2);
        });
    }

    #[test]
    fn job_takes_its_next_command_whenever_a_future_was_dropped() {
        with_job(async |_, job| {
            let seconds = unique_seconds();
            for round in 0..120 {
                let mut command = job.command("sleep");
                let mut run = Box::pin(command.arg(&seconds).run());
                // One poll hands the start to the blocking pool.
                let _ = run
                    .as_mut()
                    .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
                std::thread::sleep(Duration::from_micros(round * round));
                drop(run);
                assert!(job.command("true").run().await.unwrap().success(), "round {round}");
            }
            eventually("all are gone", || processes_with(&seconds).is_empty());
        });
    }

    #[test]
    fn dropping_an_explanation_kills_its_tool() {
        with_job(async |_, job| {
            let seconds = unique_seconds();
            let mut command = job.command("sleep");
            command.arg(&seconds);
            let task = tokio::spawn(async move { command.explain().await });
            while processes_with(&seconds).is_empty() {
                tokio::task::yield_now().await;
            }
            task.abort();
            assert!(task.await.is_err());
            eventually("the tool is gone", || processes_with(&seconds).is_empty());
        });
    }

    #[test]
    fn dropping_a_job_kills_its_tool_while_the_blocking_pool_is_full() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let (scratch, seconds) = (Scratch::new(), unique_seconds());
        runtime.max_blocking_threads(1).enable_all().build().unwrap().block_on(async {
            let job = scratch.builder().build_async().await.unwrap().job().await.unwrap();
            let _child = job.command("sleep").arg(&seconds).spawn().await.unwrap();
            eventually("the tool runs", || !processes_with(&seconds).is_empty());
            let (_gate, waiter) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || waiter.recv());
            drop(job);
            eventually("the tool is gone", || processes_with(&seconds).is_empty());
        });
    }

    #[test]
    #[should_panic = "the caller's own"]
    fn panic_in_a_callback_reaches_the_caller() {
        with_job(async |scratch, job| {
            job.command("touch").arg("a").run().await.unwrap();
            let outputs = vec![Wanted::parse("a").unwrap()];
            let delivery = Delivery { outputs, folder: scratch.join("."), replace: Replace::Never };
            let _ = job.deliver_each(&delivery, |_| panic!("the caller's own")).await;
        });
    }

    #[test]
    fn command_whose_workspace_was_never_checked_is_no_success() {
        with_job(async |_, job| {
            let seconds = unique_seconds();
            let script = format!("sleep 0.2 # {seconds}");
            let child = job.command("sh").args(["-c", &script]).spawn().await.unwrap();
            // The relay shares this thread, so it has not seen the end when the job goes.
            eventually("the tool runs", || !processes_with(&seconds).is_empty());
            eventually("the tool ends", || processes_with(&seconds).is_empty());
            std::thread::sleep(Duration::from_millis(100));
            let mut cleanup = Box::pin(job.cleanup());
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            eventually("the job is gone", || cleanup.as_mut().poll(&mut context).is_ready());
            assert_eq!(child.wait().await.unwrap().status, pdfx_sandbox::Status::Cancelled);
        });
    }
}
