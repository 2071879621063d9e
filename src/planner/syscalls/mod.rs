//! The syscall allow-list, as data. A call that is not here fails: with `EPERM` if this crate
//! knows its number, and with `ENOSYS` if not.

mod arguments;

use libc::{EINVAL, ENOSYS, EOPNOTSUPP};
use syscalls::Sysno::{self, *};

pub use arguments::conditional;

use crate::protocol::Handler;
use Held::{Counted, Kernel, Nothing};

/// What holds a job to its budgets for the memory, disk, CPU share or per-user count that a call can
/// leave behind. Whatever these miss falls to the meter's backstop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Held {
    /// The call leaves nothing, or only something of a fixed size for its process.
    Nothing,
    /// A limit of the kernel's.
    Kernel(&'static str),
    /// A count by the meter or the dispatcher.
    Counted(&'static str),
}

/// Every call that can succeed. [`conditional`] narrows some by their arguments.
#[rustfmt::skip]
pub const ALLOWED: &[(Held, &[Sysno])] = &[
    // Descriptors that the tool already has, and files by name. The mounts and Landlock decide which.
    (Nothing, &[read, readv, pread64, preadv, preadv2, lseek, close, close_range, fsync, fdatasync, sync_file_range,
        fadvise64, readahead, getdents64, ioctl, statx, fstat, statfs, fstatfs, faccessat, faccessat2, readlinkat,
        getcwd, chdir, fchdir, unlinkat, utimensat, umask, fchown, fchownat, fchmod, fchmodat, fchmodat2, getxattr,
        lgetxattr, fgetxattr, listxattr, llistxattr, flistxattr]),
    (Counted("the workspace, unlinked files, tmpfs mounts, pipes and sockets"),
        &[write, writev, pwrite64, pwritev, pwritev2, copy_file_range, ftruncate, truncate, openat, mkdirat, mknodat,
        renameat2, linkat, symlinkat]),
    (Counted("granted only as far as the disk budget has room"), &[fallocate]),
    (Counted("descriptors, locks and watches in `fdinfo`"),
        &[dup, dup3, fcntl, flock, pipe2, eventfd2, signalfd4, timerfd_create, pidfd_open, epoll_create1, epoll_ctl]),
    (Counted("a ration for each command"), &[inotify_init1, inotify_add_watch, seccomp, prctl]),
    // The process's own memory, writable and executable for JIT runtimes.
    (Counted("pages, page tables, and mappings in `maps`"),
        &[brk, mmap, munmap, mremap, mprotect, madvise, mbind, pkey_mprotect, map_shadow_stack, mseal, execve, execveat]),
    (Kernel("RLIMIT_MEMLOCK"), &[mlock, mlock2, mlockall]),
    (Nothing, &[msync, munlock, munlockall, membarrier, get_mempolicy, set_mempolicy, pkey_alloc, pkey_free]),
    // Processes and threads.
    (Kernel("RLIMIT_NPROC"), &[clone]),
    (Counted("live sessions"), &[setsid]),
    (Kernel("RLIMIT_NICE and RLIMIT_RTPRIO"), &[setpriority, sched_setparam, sched_setscheduler]),
    (Kernel("the hard limits"), &[prlimit64, setrlimit]),
    (Nothing, &[exit, exit_group, wait4, waitid, getpid, getppid, gettid, getpgid, setpgid, getsid, set_tid_address,
        set_robust_list, rseq, futex, futex_waitv, futex_wake, futex_wait, futex_requeue, restart_syscall,
        sched_setaffinity]),
    // Signals and timers. The PID namespace bounds who can be named.
    (Kernel("RLIMIT_SIGPENDING"), &[kill, tkill, tgkill, pidfd_send_signal, rt_sigqueueinfo, rt_tgsigqueueinfo, timer_create]),
    (Nothing, &[rt_sigaction, rt_sigprocmask, rt_sigreturn, rt_sigpending, rt_sigsuspend, rt_sigtimedwait, sigaltstack,
        ppoll, pselect6, epoll_pwait, epoll_pwait2, nanosleep, clock_nanosleep, clock_gettime, clock_getres,
        gettimeofday, times, getitimer, setitimer, timer_settime, timer_gettime, timer_getoverrun, timer_delete,
        timerfd_settime, timerfd_gettime, inotify_rm_watch]),
    // Ids. Only one user and group are mapped, so the setters can change nothing.
    (Nothing, &[getuid, geteuid, getgid, getegid, getresuid, getresgid, getgroups, setuid, setgid, setreuid, setregid,
        setresuid, setresgid, setfsuid, setfsgid, capget, capset]),
    // Facts about the machine and the process.
    (Nothing, &[uname, sysinfo, getrandom, getcpu, getrusage, getrlimit, getpriority, ioprio_get, sched_yield,
        sched_getaffinity, sched_getparam, sched_getscheduler, sched_getattr, sched_rr_get_interval,
        sched_get_priority_max, sched_get_priority_min]),
    (Counted("sockets, their queues, and descriptors in transit"),
        &[socket, socketpair, bind, listen, accept, accept4, connect, sendto, sendmsg, sendmmsg, recvmsg, recvmmsg]),
    (Nothing, &[shutdown, getsockname, getpeername, getsockopt, setsockopt, recvfrom]),
    // Older spellings of the above.
    #[cfg(target_arch = "x86_64")]
    (Nothing, &[access, alarm, arch_prctl, chmod, chown, epoll_wait, futimesat, getdents, getpgrp, lchown, lstat,
        newfstatat, pause, poll, readlink, rmdir, select, stat, time, unlink, utime, utimes]),
    #[cfg(target_arch = "x86_64")]
    (Counted("as their newer spellings"), &[open, creat, link, mkdir, mknod, rename, renameat, symlink, dup2, epoll_create,
        eventfd, pipe, signalfd, inotify_init]),
    #[cfg(target_arch = "x86_64")]
    (Kernel("RLIMIT_NPROC"), &[fork, vfork]),
    #[cfg(target_arch = "aarch64")]
    (Nothing, &[fstatat]),
    #[cfg(target_arch = "aarch64")]
    (Counted("as its newer spelling"), &[renameat]),
];

/// Refused with the errno from which programs fall back to something that we can count. Only the
/// refusals that can explain a failure are reported.
#[rustfmt::skip]
pub const REFUSED: &[(Action, &[Sysno])] = &[
    // Their arguments are in memory, where a filter cannot read them.
    (Action::Errno(ENOSYS), &[clone3, openat2]),
    // Memory that belongs to no process.
    (deny(ENOSYS), &[memfd_create, memfd_secret, shmget, msgget, semget, mq_open]),
    // One byte in a pipe or socket could keep a whole page of a deleted file in memory.
    (Action::Errno(EINVAL), &[splice, tee, sendfile, vmsplice]),
    // Large parts of the kernel that namespaces do not divide, or that show other jobs' use of files.
    (Action::Errno(ENOSYS), &[io_uring_setup, io_setup, mincore, cachestat]),
    // Short turns on a core put a thread ahead of others, and the watchdog relies on that.
    (Action::Errno(ENOSYS), &[sched_setattr]),
    // A rule keeps a deleted file on the disk.
    (Action::Errno(ENOSYS), &[landlock_create_ruleset, landlock_add_rule, landlock_restrict_self]),
    // Attributes hold ACLs and file capabilities, and use space that a file's size does not show.
    (Action::Errno(EOPNOTSUPP), &[setxattr, lsetxattr, fsetxattr, removexattr, lremovexattr, fremovexattr]),
    (Action::Errno(ENOSYS), &[setxattrat, getxattrat, listxattrat, removexattrat]),
];

/// What the filter does with a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allow,
    /// Fail with this errno. With 0, succeed and do nothing.
    Errno(i32),
    /// Hand it to the supervisor. A signal can then interrupt it, so this is only for rare calls.
    Notify(Handler),
}

pub const fn deny(errno: i32) -> Action {
    Action::Notify(Handler::Deny(errno))
}

/// A test of one argument. All but `NotNull` look at the low 32 bits, as the kernel does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Test {
    Is(u8, u32),
    AtMost(u8, u32),
    /// The argument, the mask, and the value of the masked bits.
    Masked(u8, u32, u32),
    NotNull(u8),
}

/// The first case whose tests all hold decides.
#[derive(Debug, Clone)]
pub struct Rule {
    pub cases: Vec<(Vec<Test>, Action)>,
    pub otherwise: Action,
}

/// Which sockets a job may make.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sockets {
    /// Its own network namespace: Unix sockets.
    Local,
    /// Its own, with the loopback interface up.
    Loopback,
    /// The host's network, with Landlock guarding the host's abstract sockets.
    LocalAndInternet,
    /// The host's network without that guard: no Unix socket that could be pointed anywhere.
    Internet,
}
