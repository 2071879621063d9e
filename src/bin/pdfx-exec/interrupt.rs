//! SIGINT, SIGTERM and SIGHUP: passed on to every job, after which all is cleaned up as usual.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, sigprocmask};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use pdfx_sandbox::task::{Context, Interrupt};
use pdfx_sandbox::{ErrorKind, Result};

/// After this long, we must be stuck on a pipe of the caller's. A later run sweeps what is left.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the signals raise.
pub static ALL: LazyLock<Interrupt> = LazyLock::new(Interrupt::default);

static READ_BY_CLIENT: Mutex<Option<Blocked>> = Mutex::new(None);

/// The signals, which stay pending until [`listen`].
pub struct Blocked(SigSet);

impl Blocked {
    /// For a caller that waits for them itself, in place of [`listen`].
    pub fn descriptor(self) -> Result<SignalFd> {
        let _ = READ_BY_CLIENT.lock().map(|mut signals| signals.replace(Self(self.0)));
        SignalFd::with_flags(&self.0, SfdFlags::SFD_CLOEXEC)
            .cannot(ErrorKind::Setup, "wait for signals")
    }
}

/// Call this before any other thread starts.
pub fn block() -> Result<Blocked> {
    // A signal that the caller ignores for us, as `nohup` does, stays ignored.
    let wanted = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter();
    let signals: SigSet =
        wanted.filter(|signal| !pdfx_sandbox::task::is_ignored(*signal as i32)).collect();
    // A file-size limit of our own must be an error that we can report.
    sigprocmask(SigmaskHow::SIG_BLOCK, Some(&(signals | Signal::SIGXFSZ)), None)
        .cannot(ErrorKind::Setup, "block signals")?;
    Ok(Blocked(signals))
}

pub fn listen(signals: Blocked) -> Result<()> {
    listen_for(signals, PATIENCE, || ())
}

/// A server's client reads its signals only during the job. Call this before a later step that can block.
pub fn listen_again() {
    let signals = READ_BY_CLIENT.lock().ok().and_then(|mut signals| signals.take());
    signals.into_iter().for_each(|signals| _ = listen(signals));
}

/// As [`listen`]. `then` runs once the jobs have been told. The process exits `patience` after the first signal.
pub fn listen_for(
    Blocked(signals): Blocked,
    patience: Duration,
    then: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let wait = move || {
        let Ok(signal) = signals.wait() else { return };
        ALL.pass_on(signal as i32);
        then();
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(patience);
            std::process::exit(128 + signal as i32)
        });
        // A second signal does not wait for the tool, and a third not for us.
        let _ = signals.wait().inspect(|second| ALL.pass_on(*second as i32));
        let _ = signals.wait().inspect(|_| std::process::exit(128 + signal as i32));
    };
    std::thread::Builder::new().spawn(wait).map(drop).cannot(ErrorKind::Setup, "start a thread")
}

/// Stops every job, and every later one, as if `signal` had come.
pub fn stop_all(signal: i32, grace: Duration) {
    ALL.stop(signal, grace);
}

/// The exit status for the signal that has come, if one has.
pub fn status() -> Option<u8> {
    ALL.signal().map(|signal| 128 + signal as u8)
}
