//! How a process starts: the constructor that lets a service's own executable serve as the launcher,
//! and the `main` of our own program.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::stdio;

use super::process::Detached;

static HAS_RUN: AtomicBool = AtomicBool::new(false);

// The low priority number puts it before the executable's other constructors.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = before_main;

extern "C" fn before_main() {
    HAS_RUN.store(true, Ordering::Relaxed);
    crate::before_main();
}

/// Defines C's `main` in a `no_main` program, which exits with this status. See [`run_program`].
///
/// Rust's own start-up reads `/proc/self/maps`, and gives each thread a second stack, only to name a
/// stack overflow. That would take 3% of a job through a server. An overflow still ends the process.
#[doc(hidden)]
#[macro_export]
macro_rules! c_main {
    ($status:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn main() -> i32 {
            std::process::exit($status.into())
        }
    };
}

/// Does the rest of what Rust's start-up does.
pub fn run_program(main: fn() -> u8) -> u8 {
    const PANICKED: u8 = 101;
    let start = || {
        // A file that took the number of a closed stream would be written to as that stream.
        for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
            if rustix::io::fcntl_getfd(stream) == Err(Errno::BADF) {
                let null = rustix::fs::open("/dev/null", OFlags::RDWR, Mode::empty());
                std::mem::forget(null.expect("/dev/null can be opened"));
            }
        }
        // SAFETY: no handler is installed.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        main()
    };
    std::panic::catch_unwind(start).unwrap_or(PANICKED)
}

/// Where the constructor's code is, if the loader ran it in this process.
pub fn constructor_address() -> Option<usize> {
    // Reading the static keeps the linker from dropping its object file.
    let constructor = *std::hint::black_box(&CONSTRUCTOR);
    HAS_RUN.load(Ordering::Relaxed).then_some(constructor as usize)
}

/// Whether the exec that started this process gained privileges.
pub fn is_secure_exec() -> bool {
    // SAFETY: `getauxval` only reads the vector that the kernel gave the process.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

impl Detached {
    /// Overwrites the environment's text, which `/proc/PID/environ` shows even after `clearenv`.
    pub fn wipe_environment(&self) {
        unsafe extern "C" {
            static mut environ: *mut *mut libc::c_char;
        }
        // SAFETY: `environ` is null or a null-terminated array of C strings. Only those that exec
        // put on the stack, between these two addresses, are written: others may be constants.
        unsafe {
            let from_exec = libc::getauxval(libc::AT_RANDOM)..libc::getauxval(libc::AT_EXECFN);
            let mut entry = environ;
            while !entry.is_null() && !(*entry).is_null() {
                if from_exec.contains(&(*entry as u64)) {
                    (*entry).write_bytes(0, libc::strlen(*entry));
                }
                entry = entry.add(1);
            }
        }
    }
}
