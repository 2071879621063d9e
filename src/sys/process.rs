//! Starting and ending processes.
//!
//! Each function runs a closure in the child and then ends it, so a child never returns into its
//! parent's code. No service calls them.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sched::CloneFlags;
use rustix::io::Errno;
use rustix::process::Pid;

use super::check;

const SANDBOX_FAILED: i32 = 125;
const CLONE_INTO_CGROUP: u64 = 1 << 33;
const GUARD_BYTES: usize = 64 * 1024;
const VFORK_STACK_BYTES: usize = 256 * 1024;

/// Proof that this process will end without returning to the code that started it.
pub struct Detached(());

/// Runs `body` and ends the process without running the host program's exit handlers.
pub fn run_and_exit(body: impl FnOnce(&Detached) -> i32) -> ! {
    let code = catch_unwind(AssertUnwindSafe(|| body(&Detached(())))).unwrap_or(SANDBOX_FAILED);
    // SAFETY: `_exit` touches no memory of the process.
    unsafe { libc::_exit(code) }
}

fn branch(pid: i64, child: impl FnOnce(&Detached) -> i32) -> Pid {
    Pid::from_raw(pid as i32).unwrap_or_else(|| run_and_exit(child))
}

/// Fails with `EINVAL` if the process has another thread. With one thread, the call does nothing.
fn require_one_thread() -> Result<(), Errno> {
    // SAFETY: no memory is passed, and the kernel never unshares an address space.
    check(unsafe { libc::unshare(libc::CLONE_VM) }).map(drop)
}

/// Runs `child` in a copy of this process. We start no thread before a fork, but a preloaded library
/// may have, and the sandbox must work beside it.
pub fn fork(child: impl FnOnce(&Detached) -> i32) -> Result<Pid, Errno> {
    // SAFETY: the C library's `fork` leaves the allocator usable. Any other lock that a thread
    // held stays locked in the child, which can block it but not corrupt it.
    Ok(branch(check(unsafe { libc::fork() })?, child))
}

/// Runs `child` in new namespaces, and in `cgroup` if one is given. Returns its id and a pidfd.
/// A cgroup needs `clone3`, and `ENOSYS` says that it is missing.
pub fn clone(
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd<'_>>,
    child: impl FnOnce(&Detached) -> i32,
) -> Result<(Pid, OwnedFd), Errno> {
    require_one_thread()?;
    let flags = u64::from(namespaces.bits().cast_unsigned()) | libc::CLONE_PIDFD as u64;
    let signal = libc::SIGCHLD as u64;
    let mut pidfd: RawFd = -1;
    let pid = check(if let Some(cgroup) = cgroup {
        let (pidfd, cgroup) = (&raw mut pidfd as u64, cgroup.as_raw_fd() as u64);
        // `struct clone_args`: flags, pidfd, child_tid, parent_tid, exit_signal, five unused, cgroup.
        let arguments = [flags | CLONE_INTO_CGROUP, pidfd, 0, 0, signal, 0, 0, 0, 0, 0, cgroup];
        // SAFETY: without `CLONE_VM` this is a fork, and with one thread no lock is held across it.
        unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) }
    } else {
        // SAFETY: as above. The third argument takes the pidfd on x86_64 and on aarch64.
        unsafe { libc::syscall(libc::SYS_clone, flags | signal, 0u64, &raw mut pidfd, 0u64, 0u64) }
    })?;
    let pid = branch(pid, child);
    // SAFETY: `CLONE_PIDFD` made this descriptor for the parent alone.
    Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// Runs `child` in a new process that borrows this one's memory, and returns when it has called
/// exec or ended. No page table is copied, and exec has none to free.
pub fn vfork(mut child: impl FnMut(&Detached) -> i32) -> Result<Pid, Errno> {
    require_one_thread()?;
    let (length, private) =
        (GUARD_BYTES + VFORK_STACK_BYTES, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping, which is never removed, and of which only the top is made accessible.
    let stack = unsafe {
        let guard = check(
            libc::mmap(std::ptr::null_mut(), length, libc::PROT_NONE, private, -1, 0) as i64,
        )?;
        let stack = (guard as *mut u8).add(GUARD_BYTES);
        check(libc::mprotect(stack.cast(), VFORK_STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE))?;
        std::slice::from_raw_parts_mut(stack, VFORK_STACK_BYTES)
    };
    let body = Box::new(|| run_and_exit(&mut child));
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the only thread sleeps until the child is done with the memory, so nothing is
    // accessed concurrently. A child that overran its stack would fault on the guard.
    let pid = unsafe { nix::sched::clone(body, stack, flags, Some(libc::SIGCHLD)) }
        .map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
    Pid::from_raw(pid.as_raw()).ok_or(Errno::SRCH)
}

/// Gives every signal its default action, the two that the C library reserves included.
pub fn reset_signal_actions() -> Result<(), Errno> {
    // The kernel's `struct sigaction`, all zero: `SIG_DFL`, no flags, an empty mask.
    let default = [0u64; 4];
    for signal in (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
        // SAFETY: no handler is installed, and the kernel only reads `default`.
        check(unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0u64, size_of::<u64>())
        })?;
    }
    Ok(())
}

/// Whether this process was started with `signal` ignored.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a syscall with every argument -1, which none accepts: the errno shows who refused it.
pub fn errno_with_bad_arguments(number: libc::c_long) -> Option<Errno> {
    // SAFETY: -1 is no mapped address, descriptor or valid set of flags, so nothing is changed.
    check(unsafe { libc::syscall(number, -1i64, -1i64, -1i64, -1i64, -1i64, -1i64) }).err()
}

/// Returns a resource's hard limit, and then sets its soft and hard limits to `value`, if given.
pub fn rlimit(resource: u32, value: Option<u64>) -> Result<u64, Errno> {
    let (new, mut old) = (value.map(|value| [value; 2]), [0u64; 2]);
    let new = new.as_ref().map_or(std::ptr::null(), |new| new.as_ptr());
    // SAFETY: each pointer is null, or to the two numbers of a `struct rlimit64`.
    check(unsafe { libc::syscall(libc::SYS_prlimit64, 0, resource, new, old.as_mut_ptr()) })?;
    Ok(old[1])
}

/// How a process ended, once it has been reaped. Linux tells from 6.15 on.
pub fn wait_status(pidfd: BorrowedFd<'_>) -> Result<Option<i32>, Errno> {
    let wanted = u64::from(libc::PIDFD_INFO_EXIT);
    // SAFETY: `pidfd_info` is plain data, and the request's number holds its size.
    let info = unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = wanted;
        check(libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info))?;
        info
    };
    Ok((info.mask & wanted != 0).then_some(info.exit_code))
}

/// Whether two threads have one address space. False where the kernel does not tell.
pub fn share_memory(one: u32, other: u32) -> bool {
    const KCMP_VM: i32 = 1;
    // SAFETY: no memory is passed.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0u64, 0u64) == 0 }
}

/// The id that one of our threads or processes has in a PID namespace. Linux tells from 6.11 on.
pub fn id_in_namespace(namespace: BorrowedFd<'_>, id: u32) -> Result<i64, Errno> {
    // SAFETY: the argument is a number.
    check(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_PID_IN_PIDNS, u64::from(id)) })
}

/// From Linux 6.12 on, a thread with shorter turns on a core gets its next one sooner, though no
/// more time in all. New threads and processes inherit the length.
pub fn ask_for_turns(thread: Option<Pid>, length: std::time::Duration) {
    let thread = Pid::as_raw(thread);
    // SAFETY: `sched_attr` is plain data, of which the kernel writes and reads at most its size.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&settings);
        if libc::syscall(libc::SYS_sched_getattr, thread, &raw mut settings, size, 0) == 0 {
            settings.sched_runtime = length.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, thread, &raw const settings, 0);
        }
    }
}

/// A process's mount namespace. Linux gives it from 6.11 on.
pub fn mount_namespace(pidfd: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    // SAFETY: no memory is passed.
    let fd = check(unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_MNT_NAMESPACE, 0) })?;
    // SAFETY: the call has just made this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub fn page_size() -> u64 {
    constant(libc::_SC_PAGESIZE)
}

pub fn clock_ticks_per_second() -> u64 {
    constant(libc::_SC_CLK_TCK)
}

/// Not from `rustix`, which may need `prctl` or `/proc/self`. A confined supervisor has neither.
fn constant(name: libc::c_int) -> u64 {
    // SAFETY: no memory is passed.
    unsafe { libc::sysconf(name) }.unsigned_abs()
}

/// Whether `check` holds in a fork, which has one thread.
#[cfg(test)]
pub fn holds_in_fork(check: impl FnOnce() -> bool) -> bool {
    let child = fork(|_| i32::from(!check())).unwrap();
    let ended = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    ended.unwrap().unwrap().1.exit_status() == Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn process_with_a_second_thread_is_not_cloned() {
        let start = || [vfork(|_| 0), clone(CloneFlags::empty(), None, |_| 0).map(|(pid, _)| pid)];
        let reap = |pid| rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty());
        assert!(holds_in_fork(|| start().into_iter().all(|child| child.and_then(reap).is_ok())));
        assert_eq!(std::thread::spawn(start).join().unwrap(), [Err(Errno::INVAL); 2]);
    }

    #[test]
    fn stack_of_a_vfork_has_a_guard_below_it() {
        assert!(holds_in_fork(|| {
            let mut on_stack = 0;
            let child = vfork(|_| {
                let local = std::hint::black_box(0u8);
                on_stack = &raw const local as usize;
                0
            });
            rustix::process::waitpid(child.ok(), rustix::process::WaitOptions::empty()).unwrap();
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            let rights = |address: usize| {
                maps.lines().find_map(|line| {
                    let (range, rest) = line.split_once(' ')?;
                    let (start, end) = range.split_once('-')?;
                    let [start, end] =
                        [start, end].map(|it| usize::from_str_radix(it, 16).unwrap());
                    (start..end).contains(&address).then(|| &rest[..3])
                })
            };
            (rights(on_stack), rights(on_stack - VFORK_STACK_BYTES)) == (Some("rw-"), Some("---"))
        }));
    }
}
