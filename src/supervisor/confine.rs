//! The supervisor reads what a hostile tool controls, so it first gives up what it no longer needs.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces, set_no_new_privs};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule};
use syscalls::Sysno::{self, *};

use crate::jail::Jail;
use crate::sys;

/// It can start no program, reach no socket but those it has, and open no file for writing.
#[rustfmt::skip]
const ALLOWED: &[&[Sysno]] = &[
    // Memory, threads and time.
    &[brk, mmap, munmap, mremap, mprotect, madvise, futex, rseq, set_robust_list, rt_sigprocmask, rt_sigaction,
      rt_sigreturn, sigaltstack, gettid, getpid, getrandom, sched_getaffinity, sched_yield, clock_gettime,
      clock_nanosleep, restart_syscall, ppoll, exit, exit_group, timer_settime, timer_delete, timerfd_settime],
    // Reading `/proc` and the job's folders.
    &[read, close, fcntl, getdents64, statx, fstat, fstatfs, readlinkat, lseek, pread64],
    #[cfg(target_arch = "x86_64")]
    &[newfstatat, poll, readlink],
    #[cfg(target_arch = "aarch64")]
    &[fstatat],
    // The caller, the job and its cgroup.
    &[sendmsg, recvmsg, recvfrom, ioctl, pidfd_send_signal, waitid, getpriority, setpriority],
    // A report that is too long for a packet.
    &[memfd_create, write],
    // The kernel lets us trace no process outside the job's user namespace. Signals reach our whole user.
    &[pidfd_open, pidfd_getfd, kcmp, process_vm_readv, process_vm_writev, getsockopt, sysinfo],
];

/// Leaves the host's user namespace, and with it any capability over the host. In the job's, no mode
/// that the tool gives a folder shuts the supervisor out.
pub fn enter_user_namespace(jail: &Jail) -> io::Result<()> {
    Ok(move_into_thread_name_spaces(jail.pidfd.as_fd(), ThreadNameSpaceType::USER)?)
}

/// Applies to every thread. A second call does nothing.
pub fn restrict_calls() -> io::Result<()> {
    static IS_RESTRICTED: AtomicBool = AtomicBool::new(false);
    if IS_RESTRICTED.load(Ordering::Relaxed) {
        return Ok(());
    }
    set_no_new_privs(true)?;
    sys::seccomp::install(&filter().map_err(io::Error::other)?)?;
    IS_RESTRICTED.store(true, Ordering::Relaxed);
    Ok(())
}

fn filter() -> Result<BpfProgram, seccompiler::BackendError> {
    // The call, and the argument whose bits under this mask must have this value.
    let conditional = [
        (openat, 2, libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC, 0),
        (unlinkat, 2, libc::AT_REMOVEDIR, libc::AT_REMOVEDIR),
        (clone, 0, libc::CLONE_THREAD, libc::CLONE_THREAD),
    ];
    let mut rules =
        Vec::from_iter(ALLOWED.concat().iter().map(|call| (call.id().into(), Vec::new())));
    for (call, argument, mask, value) in conditional {
        let masked = SeccompCmpOp::MaskedEq(mask as u64);
        let condition =
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, masked, value as u64)?;
        rules.push((call.id().into(), vec![SeccompRule::new(vec![condition])?]));
    }
    let (refusal, target) =
        (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH.try_into()?);
    SeccompFilter::new(rules.into_iter().collect(), refusal, SeccompAction::Allow, target)?
        .try_into()
}

#[cfg(test)]
mod tests {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use rustix::io::Errno;
    use rustix::net::{AddressFamily, SocketType};

    use super::restrict_calls;
    use crate::sys;

    #[test]
    fn supervisors_filter_lets_it_read_and_not_act() {
        let opening = |how| rustix::fs::openat(CWD, "/dev/null", how, Mode::empty()).err();
        let refused = || {
            let Err(exec) = nix::unistd::execv(c"/", &[c"/"]);
            let errors = [
                opening(OFlags::WRONLY),
                opening(OFlags::CREATE),
                rustix::fs::unlinkat(CWD, "", AtFlags::empty()).err(),
                rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None).err(),
                rustix::process::test_kill_current_process_group().err(),
                sys::process::fork(|_| 0)
                    .map(|child| crate::jail::reap(rustix::process::WaitId::Pid(child)))
                    .err(),
                Some(Errno::from_raw_os_error(exec as i32)),
            ];
            errors.map(|errno| errno == Some(Errno::NOSYS))
        };
        assert!(sys::process::holds_in_fork(|| refused() == [false; 7]));
        assert!(sys::process::holds_in_fork(|| {
            restrict_calls().is_ok() && refused() == [true; 7] && opening(OFlags::RDONLY).is_none()
        }));
    }
}
