//! Jobs, commands and children.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pdfx_sandbox::{ErrorKind, Limit, Sandbox, Status, Stdio};

use crate::support::*;

#[test]
#[ignore = "needs poppler-utils"]
fn invoice_becomes_text() -> pdfx_sandbox::Result<()> {
    let bytes = std::fs::read(fixture("invoice.pdf")).unwrap();
    let sandbox = Sandbox::builder().timeout(Duration::from_secs(30)).build()?;
    let mut job = sandbox.job()?;
    let input = job.add_input("upload.pdf", &bytes)?;
    let outcome = job.command("pdftotext").arg(&input).arg("out.txt").run()?;
    outcome.ensure_success()?;
    assert!(job.read_output("out.txt")?.starts_with(b"Invoice 4711"));
    job.cleanup()
}

#[test]
fn handles_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(
        Sandbox,
        pdfx_sandbox::Job,
        pdfx_sandbox::Child,
        pdfx_sandbox::Command,
        pdfx_sandbox::Error,
    )>();
    let scratch = Scratch::new();
    let job = scratch.builder().build().unwrap().job().unwrap();
    assert!(
        std::thread::spawn(move || job.command("true").run().unwrap().success()).join().unwrap()
    );
}

#[test]
fn failure_carries_the_reason_and_the_end_of_stderr() {
    let scratch = Scratch::new();
    let job = scratch.builder().max_stderr(10).build().unwrap().job().unwrap();
    let outcome = job
        .command("sh")
        .args(["-c", r"seq 9000 >&2; printf 'bad\033xref\n' >&2; exit 3"])
        .run()
        .unwrap();
    let message = outcome.ensure_success().unwrap_err().to_string();
    assert!(
        message.starts_with("the tool exited with status 3")
            && message.ends_with(r#"9000\nbad\u{1b}xref""#),
        "{message}"
    );
    assert_eq!((outcome.stderr.len(), outcome.stderr_truncated), (10, true));
}

#[test]
fn bad_commands_are_errors_and_the_job_goes_on() {
    let scratch = Scratch::new();
    let mut job = scratch.builder().build().unwrap().job().unwrap();
    assert_eq!(
        job.command("no-such-program").run().unwrap_err().kind(),
        ErrorKind::ProgramNotFound
    );
    assert_eq!(job.command("true").arg("a\0b").run().unwrap_err().kind(), ErrorKind::Usage);
    assert_eq!(
        job.command("true").arg("x".repeat(200_000)).run().unwrap_err().errno(),
        Some(libc::E2BIG)
    );
    let error = job.command("true").current_dir("absent").run().unwrap_err();
    assert_eq!(
        (error.step(), error.path()),
        (Some(pdfx_sandbox::Step::Chdir), Some("/work/absent".as_ref()))
    );
    for name in ["../up", "/etc/x", "", "a\0"] {
        assert_eq!(job.add_input(name, "").unwrap_err().kind(), ErrorKind::Input);
    }
    job.add_input("sub/a b\n\u{e9}", "1").unwrap();
    job.add_input("sub/a b\n\u{e9}", "2").unwrap_err();
    let many: Vec<_> = (0..50_000).map(|number| number.to_string()).collect();
    let outcome = job
        .command("sh")
        .args(["-c", "cat *; echo $# $A", "sh"])
        .args(many)
        .env("A", "b")
        .current_dir("sub")
        .run()
        .unwrap();
    assert_eq!(outcome.stdout, b"150000 b\n");
}

#[test]
fn child_streams_both_ways() {
    let scratch = Scratch::new();
    let job = scratch.builder().build().unwrap().job().unwrap();
    let mut child =
        job.command("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for number in 0..200 {
        writeln!(child.stdin.as_ref().unwrap(), "{number}").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), number.to_string());
    }
    assert_eq!(job.command("true").run().unwrap_err().kind(), ErrorKind::Usage);
    assert!(!child.is_finished() && child.wait().unwrap().success());
    assert!(job.command("true").run().unwrap().success());
}

#[test]
fn limits_hold_for_a_child_that_nobody_waits_for() {
    let (scratch, seconds) = (Scratch::new(), unique_seconds());
    let job = scratch.builder().max_stdout(1 << 20).build().unwrap().job().unwrap();
    let child =
        job.command("sleep").arg(&seconds).timeout(Duration::from_millis(100)).spawn().unwrap();
    eventually("the deadline passes", || child.is_finished());
    assert_eq!(child.wait().unwrap().status, Status::Limit(Limit::Timeout));
    let outcome = job.command("yes").stdout(Stdio::piped()).spawn().unwrap().wait().unwrap();
    assert_eq!((outcome.status, outcome.stdout.len()), (Status::Limit(Limit::Stdout), 1 << 20));
}

#[test]
fn stop_asks_first_and_then_kills() {
    let scratch = Scratch::new();
    let job = scratch.builder().build().unwrap().job().unwrap();
    for (trap, grace, last_words) in
        [("echo bye; exit 0", PATIENCE, "bye\n"), ("", Duration::from_millis(50), "")]
    {
        let script = format!("trap '{trap}' TERM; echo; sleep 80 & wait");
        let mut child =
            job.command("sh").args(["-c", &script]).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child.stop(grace);
        let outcome = child.wait().unwrap();
        assert_eq!(
            (outcome.status, &outcome.stdout[..]),
            (Status::Cancelled, last_words.as_bytes())
        );
    }
}

#[test]
fn dropping_a_child_or_its_job_ends_it() {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().build().unwrap();
    for drop_the_job in [false, true] {
        let (job, seconds) = (sandbox.job().unwrap(), unique_seconds());
        let child = job.command("sleep").arg(&seconds).spawn().unwrap();
        eventually("the tool runs", || !processes_with(&seconds).is_empty());
        if drop_the_job {
            drop(job);
            assert!(processes_with(&seconds).is_empty());
            assert_eq!(scratch.host_sh("find tmp -mindepth 3").ok(), "");
            assert_eq!(child.wait().unwrap().status, Status::Cancelled);
        } else {
            drop(child);
            assert!(
                processes_with(&seconds).is_empty() && job.command("true").run().unwrap().success()
            );
        }
    }
}

#[test]
fn jobs_over_the_cap_wait_their_turn() {
    let scratch = Scratch::new();
    let sandbox = scratch.builder().max_jobs(1).build().unwrap();
    let (first, order) = (sandbox.job().unwrap(), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for number in 0..5 {
            let (sandbox, order, (sender, thread)) = (&sandbox, &order, std::sync::mpsc::channel());
            scope.spawn(move || {
                sender.send(std::fs::read_link("/proc/thread-self").unwrap()).unwrap();
                let _job = sandbox.job().unwrap();
                order.lock().unwrap().push(number);
            });
            let stat = std::path::Path::new("/proc").join(thread.recv().unwrap()).join("stat");
            eventually("it waits", || std::fs::read_to_string(&stat).unwrap().contains(") S "));
        }
        assert!(order.lock().unwrap().is_empty());
        drop(first);
    });
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4]);
}

#[test]
fn large_files_pass_through_in_little_memory() {
    pass_through(96, 64);
}

#[test]
#[ignore = "writes 8 GiB"]
fn soak_2_gib_input_and_900_mib_output() {
    pass_through(2048, 900);
}

fn pass_through(input_mib: u64, output_mib: u64) {
    in_own_process("", || {
        let scratch = Scratch::new();
        std::fs::File::create(scratch.join("in")).unwrap().set_len(input_mib << 20).unwrap();
        let script = format!("head -c {output_mib}M in > out");
        let mut job = scratch.builder().build().unwrap().job().unwrap();
        job.add_input_from("in", std::fs::File::open(scratch.join("in")).unwrap()).unwrap();
        job.command("sh").args(["-c", &script]).run().unwrap().ensure_success().unwrap();
        assert_eq!(
            std::io::copy(&mut job.open_output("out").unwrap(), &mut std::io::sink()).unwrap(),
            output_mib << 20
        );
        drop(job);
        scratch.sh("-i in -o out", &script).ok();
        assert_eq!(scratch.join("out").metadata().unwrap().len(), output_mib << 20);
        for who in [
            nix::sys::resource::UsageWho::RUSAGE_SELF,
            nix::sys::resource::UsageWho::RUSAGE_CHILDREN,
        ] {
            let kib = nix::sys::resource::getrusage(who).unwrap().max_rss();
            assert!(kib < 32 * 1024, "{who:?} reached {kib} KiB");
        }
    });
}

/// Writes down every span and event.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<String>>);

impl Recorder {
    fn note(&self, what: impl std::fmt::Debug) {
        self.0.lock().unwrap().push_str(&format!("{what:?}\n"));
    }
}

impl tracing::Subscriber for Recorder {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, span: &tracing::span::Attributes<'_>) -> tracing::Id {
        self.note((span.metadata().name(), span.values()));
        tracing::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::Id, values: &tracing::span::Record<'_>) {
        self.note(values);
    }
    fn event(&self, event: &tracing::Event<'_>) {
        self.note(event);
    }
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

#[test]
fn spans_hold_no_arguments_variables_or_content() {
    in_own_process("", || {
        let (scratch, recorder) = (Scratch::new(), Recorder::default());
        tracing::subscriber::set_global_default(recorder.clone()).unwrap();
        let mut job = scratch.builder().env("A", "secret").build().unwrap().job().unwrap();
        let input = job.add_input("secret.pdf", "secret").unwrap();
        job.command("cat").arg(input).arg("secret-and-absent").env("B", "secret").run().unwrap();
        let recorded = recorder.0.lock().unwrap().clone();
        assert!(
            ["\"job\"", "\"command\"", "/cat", "Exited(1)"]
                .iter()
                .all(|part| recorded.contains(part)),
            "{recorded}"
        );
        assert!(!recorded.contains("secret"), "{recorded}");
    });
}

#[test]
fn cancelled_command_gets_an_event() {
    in_own_process("", || {
        let (scratch, recorder) = (Scratch::new(), Recorder::default());
        tracing::subscriber::set_global_default(recorder.clone()).unwrap();
        let sandbox = scratch.builder().build().unwrap();
        let recorded = || std::mem::take(&mut *recorder.0.lock().unwrap());

        sandbox.job().unwrap().command("true").run().unwrap();
        let finished = recorded();
        assert!(finished.contains("Exited(0)") && !finished.contains("ancelled"), "{finished}");

        let job = sandbox.job().unwrap();
        let child = job.command("sleep").arg("80").spawn().unwrap();
        child.stop(Duration::ZERO);
        child.wait().unwrap();
        let stopped = recorded();
        assert!(stopped.contains("command ended, status: Cancelled"), "{stopped}");

        let job = sandbox.job().unwrap();
        let _child = job.command("sleep").arg("80").spawn().unwrap();
        drop(job);
        let dropped = recorded();
        assert!(dropped.contains("ancelled"), "{dropped}");
    });
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use super::*;

    /// Nothing is left to report how such a command ended.
    #[test]
    fn command_whose_future_is_dropped_gets_an_event() {
        in_own_process("", || {
            let (scratch, recorder) = (Scratch::new(), Recorder::default());
            tracing::subscriber::set_global_default(recorder.clone()).unwrap();
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                let sandbox = scratch.builder().build_async().await.unwrap();
                for (is_reused, event) in [(true, "command cancelled"), (false, "job cancelled")] {
                    let (job, seconds) = (sandbox.job().await.unwrap(), unique_seconds());
                    let mut command = job.command("sleep");
                    command.arg(&seconds);
                    let task = tokio::spawn(async move { command.run().await });
                    eventually("the tool runs", || !processes_with(&seconds).is_empty());
                    task.abort();
                    assert!(task.await.unwrap_err().is_cancelled());
                    if is_reused {
                        job.list_outputs().await.unwrap();
                    }
                    job.cleanup().await.unwrap();
                    let recorded = std::mem::take(&mut *recorder.0.lock().unwrap());
                    assert_eq!(recorded.matches(" cancelled").count(), 1, "{recorded}");
                    assert!(recorded.contains(event), "{recorded}");
                }
            });
        });
    }
}
