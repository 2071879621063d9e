//! The syscall allow-list, as data. A call that is not here fails: with `EPERM` if this crate
//! knows its number, and with `ENOSYS` if not.

use libc::{EAFNOSUPPORT, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM};
use syscalls::Sysno::{self, *};

/// Allowed with any arguments.
#[rustfmt::skip]
pub const ALLOWED: &[&[Sysno]] = &[
    // Reading and writing descriptors that the tool already has.
    &[read, readv, pread64, preadv, preadv2, write, writev, pwrite64, pwritev, pwritev2, lseek,
      close, dup, dup3, pipe2, sendfile, splice, tee, copy_file_range, fsync, fdatasync,
      sync_file_range, ftruncate, fadvise64, readahead, flock, getdents64],
    // Files by name. The mounts and Landlock decide which.
    &[statx, fstat, statfs, fstatfs, faccessat, faccessat2, readlinkat, getcwd, chdir, fchdir,
      mkdirat, unlinkat, renameat2, linkat, symlinkat, truncate, utimensat, umask, fchown,
      fchownat, getxattr, lgetxattr, fgetxattr, listxattr, llistxattr, flistxattr],
    // The process's own memory, writable and executable for JIT runtimes.
    &[brk, munmap, mremap, mprotect, madvise, msync, mlock, mlock2, munlock, mlockall, munlockall,
      membarrier, get_mempolicy, set_mempolicy, mbind, pkey_alloc, pkey_free, pkey_mprotect,
      map_shadow_stack, mseal],
    // Processes and threads.
    &[execve, execveat, exit, exit_group, wait4, waitid, getpid, getppid, gettid, getpgid, setpgid,
      getsid, setsid, set_tid_address, set_robust_list, rseq, futex, futex_waitv, futex_wake,
      futex_wait, futex_requeue, pidfd_open, restart_syscall],
    // Signals. The PID namespace bounds who can be named.
    &[kill, tkill, tgkill, pidfd_send_signal, rt_sigaction, rt_sigprocmask, rt_sigreturn,
      rt_sigpending, rt_sigsuspend, rt_sigtimedwait, rt_sigqueueinfo, rt_tgsigqueueinfo,
      sigaltstack, signalfd4],
    // Waiting, clocks and timers.
    &[ppoll, pselect6, epoll_create1, epoll_ctl, epoll_pwait, epoll_pwait2, eventfd2, nanosleep,
      clock_nanosleep, clock_gettime, clock_getres, gettimeofday, times, getitimer, setitimer,
      timer_create, timer_settime, timer_gettime, timer_getoverrun, timer_delete, timerfd_create,
      timerfd_settime, timerfd_gettime],
    // Ids. Only one user and group are mapped, so the setters can change nothing.
    &[getuid, geteuid, getgid, getegid, getresuid, getresgid, getgroups, setuid, setgid, setreuid,
      setregid, setresuid, setresgid, setfsuid, setfsgid, capget, capset],
    // Facts about the machine and the process.
    &[uname, sysinfo, getrandom, getcpu, getrusage, getrlimit, getpriority, ioprio_get, sched_yield,
      sched_getaffinity, sched_getparam, sched_getscheduler, sched_getattr, sched_rr_get_interval,
      sched_get_priority_max, sched_get_priority_min],
    // Sockets that exist. The rules for `socket` decide which do.
    &[bind, listen, accept, accept4, connect, shutdown, getsockname, getpeername, getsockopt,
      sendto, recvfrom, sendmsg, recvmsg, sendmmsg, recvmmsg],
    // Tools may confine themselves further.
    &[landlock_create_ruleset, landlock_add_rule, landlock_restrict_self],
    // Older spellings of the above.
    #[cfg(target_arch = "x86_64")]
    &[access, alarm, arch_prctl, chown, dup2, epoll_create, epoll_wait, eventfd, fork, futimesat,
      getdents, getpgrp, lchown, link, lstat, mkdir, newfstatat, pause, pipe, poll, readlink,
      rename, renameat, rmdir, select, signalfd, stat, symlink, time, unlink, utime, utimes, vfork],
    #[cfg(target_arch = "aarch64")]
    &[fstatat, renameat],
];

/// Refused with the errno from which programs fall back to something that we can see.
#[rustfmt::skip]
pub const REFUSED: &[(i32, &[Sysno])] = &[
    // Their arguments are in memory, where a filter cannot read them.
    (ENOSYS, &[clone3, openat2]),
    // Memory that belongs to no process, so the watchdog cannot count it.
    (ENOSYS, &[memfd_create, memfd_secret, shmget, msgget, semget, mq_open]),
    // Large parts of the kernel that namespaces do not divide, or that watch other jobs' files.
    (ENOSYS, &[io_uring_setup, io_setup, inotify_init1, mincore, cachestat]),
    #[cfg(target_arch = "x86_64")]
    (ENOSYS, &[inotify_init]),
    // Takes any amount of disk at once. `posix_fallocate` writes the blocks instead.
    (EOPNOTSUPP, &[fallocate]),
    // Attributes hold ACLs and file capabilities, and use space that a file's size does not show.
    (EOPNOTSUPP, &[setxattr, lsetxattr, fsetxattr, removexattr, lremovexattr, fremovexattr]),
    (ENOSYS, &[setxattrat, getxattrat, listxattrat, removexattrat]),
];

/// What the filter does with a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allow,
    /// Fail with this errno. With 0, succeed and do nothing.
    Errno(i32),
    /// Tell the supervisor first.
    Notify,
}

/// A test of one argument. All but `NotNull` look at the low 32 bits, as the kernel does.
#[derive(Debug, Clone, Copy)]
pub enum Test {
    Is(u8, u32),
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
    /// The host's network, with Landlock guarding the host's abstract sockets.
    LocalAndInternet,
    /// The host's network without that guard: no Unix socket that could be pointed anywhere.
    Internet,
}

use Action::{Allow, Errno, Notify};
use Test::{Is, Masked, NotNull};

fn only(argument: u8, values: &[u32], errno: i32) -> Rule {
    let cases = values.iter().map(|value| (vec![Is(argument, *value)], Allow)).collect();
    Rule { cases, otherwise: Errno(errno) }
}

fn unless(cases: Vec<(Vec<Test>, Action)>) -> Rule {
    Rule { cases, otherwise: Allow }
}

/// Refuses setuid and setgid bits in the mode argument.
fn plain_mode(argument: u8) -> Rule {
    let plain = Masked(argument, libc::S_ISUID | libc::S_ISGID, 0);
    Rule { cases: vec![(vec![plain], Allow)], otherwise: Errno(EPERM) }
}

/// As `plain_mode`, for an `open` that creates. Any other may leave junk in the mode.
fn plain_mode_if_creating(flags: u8) -> Rule {
    let creates = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
    let mut rule = plain_mode(flags + 1);
    rule.cases.push((vec![Masked(flags, creates as u32, 0)], Allow));
    rule
}

/// Refuses a call whose first argument names init, the only other process in sight.
fn not_on_init() -> Rule {
    unless(vec![(vec![Is(0, 1)], Errno(EPERM))])
}

/// A core limit of exactly 1 is what stops a piped `core_pattern`, so changes to it are ignored.
fn keeps_core_limit(resource: u8) -> (Vec<Test>, Action) {
    (vec![Is(resource, libc::RLIMIT_CORE as _), NotNull(resource + 1)], Errno(0))
}

fn socket_rule(sockets: Sockets) -> Rule {
    let mut cases = Vec::new();
    if sockets != Sockets::Internet {
        cases.push((vec![Is(0, libc::AF_UNIX as u32)], Allow));
    }
    if sockets != Sockets::Local {
        for family in [libc::AF_INET, libc::AF_INET6] {
            for protocol in [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP] {
                cases.push((vec![Is(0, family as u32), Is(2, protocol as u32)], Allow));
            }
        }
    }
    Rule { cases, otherwise: Errno(EAFNOSUPPORT) }
}

fn socketpair_rule(sockets: Sockets) -> Rule {
    const TYPE_BITS: u32 = 0xf;
    let unix = Is(0, libc::AF_UNIX as u32);
    let cases = match sockets {
        // A datagram socket can be pointed elsewhere later. A connected one cannot.
        Sockets::Internet => [libc::SOCK_STREAM, libc::SOCK_SEQPACKET]
            .map(|kind| (vec![unix, Masked(1, TYPE_BITS, kind as u32)], Allow))
            .into(),
        _ => vec![(vec![unix], Allow)],
    };
    Rule { cases, otherwise: Errno(EAFNOSUPPORT) }
}

/// The calls whose arguments decide.
pub fn conditional(sockets: Sockets) -> Vec<(Sysno, Rule)> {
    const F_SETLEASE: u32 = libc::F_SETLEASE as u32;
    const F_NOTIFY: u32 = libc::F_NOTIFY as u32;
    const F_SETPIPE_SZ: u32 = libc::F_SETPIPE_SZ as u32;
    const THREAD: u32 = libc::CLONE_THREAD as u32;
    const SHARED_ANONYMOUS: u32 = (libc::MAP_SHARED | libc::MAP_ANONYMOUS) as u32;
    // `CLONE_PARENT` and `CLONE_PTRACE` have no use here, and the rest make namespaces.
    let forbidden_clone_flags = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWCGROUP
        | libc::CLONE_PARENT
        | libc::CLONE_PTRACE;
    let harmless_ioctls =
        [libc::FIONREAD, libc::FIONBIO, libc::FIOCLEX, libc::FIONCLEX, libc::FIOASYNC]
            .map(|request| request as u32);
    let refuse = |tests: &[Test]| (tests.to_vec(), Errno(EPERM));
    vec![
        // No descriptor is a terminal, so `ENOTTY` is also the true answer to `TCGETS`.
        (ioctl, only(1, &harmless_ioctls, ENOTTY)),
        (socket, socket_rule(sockets)),
        (socketpair, socketpair_rule(sockets)),
        (
            clone,
            Rule {
                cases: vec![
                    // A thread with descriptors of its own would hide them from the watchdog.
                    refuse(&[Masked(0, THREAD | libc::CLONE_FILES as u32, THREAD)]),
                    (vec![Masked(0, forbidden_clone_flags as u32, 0)], Allow),
                ],
                otherwise: Errno(EPERM),
            },
        ),
        (close_range, only(2, &[0, libc::CLOSE_RANGE_CLOEXEC], ENOSYS)),
        // Such memory outlives its mappings, so the watchdog must learn its size in advance.
        (mmap, unless(vec![(vec![Masked(3, SHARED_ANONYMOUS, SHARED_ANONYMOUS)], Notify)])),
        // Buffers keep their default sizes, at which the watchdog counts them.
        (
            setsockopt,
            unless(vec![(
                vec![Is(1, libc::SOL_SOCKET as u32), Is(2, libc::SO_SNDBUF as u32)],
                Errno(0),
            )]),
        ),
        // Leases and notifications reach other users of a shared file.
        (
            fcntl,
            unless(
                [F_SETLEASE, F_NOTIFY, F_SETPIPE_SZ]
                    .map(|command| refuse(&[Is(1, command)]))
                    .into(),
            ),
        ),
        // A process that is not dumpable hides its open files from the watchdog.
        (prctl, unless(vec![(vec![Is(0, libc::PR_SET_DUMPABLE as u32)], Errno(0))])),
        // Further filters can only take away, but a listener of the tool's own would outrank ours.
        (
            seccomp,
            Rule {
                cases: vec![(
                    vec![Masked(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, 0)],
                    Allow,
                )],
                otherwise: Errno(EPERM),
            },
        ),
        (prlimit64, unless(vec![refuse(&[Is(0, 1)]), keeps_core_limit(1)])),
        (setrlimit, unless(vec![keeps_core_limit(0)])),
        (
            setpriority,
            Rule {
                cases: vec![refuse(&[Is(1, 1)]), (vec![Is(0, libc::PRIO_PROCESS as _)], Allow)],
                otherwise: Errno(EPERM),
            },
        ),
        (sched_setaffinity, not_on_init()),
        (sched_setparam, not_on_init()),
        (sched_setscheduler, not_on_init()),
        (sched_setattr, not_on_init()),
        (openat, plain_mode_if_creating(2)),
        (fchmod, plain_mode(1)),
        (fchmodat, plain_mode(2)),
        (fchmodat2, plain_mode(2)),
        (mknodat, plain_mode(2)),
        #[cfg(target_arch = "x86_64")]
        (open, plain_mode_if_creating(1)),
        #[cfg(target_arch = "x86_64")]
        (creat, plain_mode(1)),
        #[cfg(target_arch = "x86_64")]
        (chmod, plain_mode(1)),
        #[cfg(target_arch = "x86_64")]
        (mknod, plain_mode(1)),
    ]
}
