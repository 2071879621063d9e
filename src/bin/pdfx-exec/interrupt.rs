//! SIGINT, SIGTERM and SIGHUP: passed on to every job, after which all is cleaned up as usual.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, sigprocmask};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use pdfx_sandbox::task::{Context, Interrupt, is_ignored};
use pdfx_sandbox::{ErrorKind, Result};

/// After this long, we must be stuck on a pipe of the caller's. A later run sweeps what is left.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// What the signals raise.
pub static ALL: LazyLock<Interrupt> = LazyLock::new(Interrupt::default);

static BLOCKED: OnceLock<(SigSet, Duration)> = OnceLock::new();

/// Keeps the signals pending until [`listen`]. Call it before any other thread starts. The process
/// exits at most `patience` after the first signal is heard.
pub fn block(patience: Duration) -> Result<()> {
    // A signal that the caller ignores for us, as `nohup` does, stays ignored.
    let wanted = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter();
    let signals: SigSet = wanted.filter(|signal| !is_ignored(*signal as i32)).collect();
    BLOCKED.get_or_init(|| (signals, patience));
    // A file-size limit of our own must be an error that we can report.
    sigprocmask(SigmaskHow::SIG_BLOCK, Some(&(signals | Signal::SIGXFSZ)), None)
        .cannot(ErrorKind::Setup, "block signals")
}

/// For a server's client, which saves the thread of [`listen`] by reading the signals during its job.
pub fn descriptor() -> Result<SignalFd> {
    let signals = BLOCKED.get().map_or(SigSet::empty(), |(signals, _)| *signals);
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)
        .cannot(ErrorKind::Setup, "wait for signals")
}

/// Starts the thread that hears blocked signals, unless it runs. Call it before a step that can block.
pub fn listen() -> Result<()> {
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    let Some(&(signals, patience)) = BLOCKED.get() else { return Ok(()) };
    if IS_LISTENING.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let wait = move || {
        let Ok(signal) = signals.wait() else { return };
        ALL.pass_on(signal as i32);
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

/// The exit status for the signal that has come, if one has.
pub fn status() -> Option<u8> {
    ALL.signal().map(|signal| 128 + signal as u8)
}
