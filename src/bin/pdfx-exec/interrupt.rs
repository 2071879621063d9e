//! SIGINT, SIGTERM and SIGHUP: passed on to every job, after which all is cleaned up as usual.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, sigprocmask};
use pdfx_sandbox::internal::Context;
use pdfx_sandbox::{ErrorKind, Result, Stopper};

/// How long a tool gets to end by itself.
const GRACE: Duration = Duration::from_secs(2);
/// After this long, we must be stuck on a pipe of the caller's. A later run sweeps what is left.
const PATIENCE: Duration = Duration::from_secs(30);

struct State {
    signal: Option<i32>,
    jobs: BTreeMap<u64, Stopper>,
    next_id: u64,
}

static STATE: Mutex<State> = Mutex::new(State { signal: None, jobs: BTreeMap::new(), next_id: 0 });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The signals, which stay pending until [`listen`].
pub struct Blocked(SigSet);

/// Call this before any other thread starts.
pub fn block() -> Result<Blocked> {
    // A signal that the caller ignores for us, as `nohup` does, stays ignored.
    let wanted = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter();
    let signals: SigSet =
        wanted.filter(|signal| !pdfx_sandbox::internal::is_ignored(*signal as i32)).collect();
    // A file-size limit of our own must be an error that we can report.
    sigprocmask(SigmaskHow::SIG_BLOCK, Some(&(signals | Signal::SIGXFSZ)), None)
        .cannot(ErrorKind::Setup, "block signals")?;
    Ok(Blocked(signals))
}

/// `then` runs once the jobs have been told.
pub fn listen(Blocked(signals): Blocked, then: impl FnOnce() + Send + 'static) -> Result<()> {
    let wait = move || {
        let Ok(signal) = signals.wait() else { return };
        stop_all(signal as i32, GRACE);
        then();
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(PATIENCE);
            std::process::exit(128 + signal as i32)
        });
        // A second signal does not wait for the tool, and a third not for us.
        let _ = signals.wait().inspect(|_| stop_all(libc::SIGKILL, Duration::ZERO));
        let _ = signals.wait().inspect(|_| std::process::exit(128 + signal as i32));
    };
    std::thread::Builder::new().spawn(wait).map(drop).cannot(ErrorKind::Setup, "start a thread")
}

/// Stops every job, and every later one, as if `signal` had come.
pub fn stop_all(signal: i32, grace: Duration) {
    let mut state = state();
    state.signal.get_or_insert(signal);
    state.jobs.values().for_each(|job| job.stop(signal, grace));
}

/// The exit status for the signal that has come, if one has.
pub fn status() -> Option<u8> {
    state().signal.map(|signal| 128 + signal as u8)
}

/// While it lives, a signal stops its job.
pub struct Watched(u64);

pub fn watch(job: Stopper) -> Watched {
    let mut state = state();
    state.signal.inspect(|signal| job.stop(*signal, GRACE));
    state.next_id += 1;
    let id = state.next_id;
    state.jobs.insert(id, job);
    Watched(id)
}

impl Drop for Watched {
    fn drop(&mut self) {
        state().jobs.remove(&self.0);
    }
}
