//! The calls whose arguments decide.

use libc::{EACCES, EAFNOSUPPORT, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM};
use syscalls::Sysno::{self, *};

use super::Action::{self, Allow, Errno, Notify};
use super::Test::{self, AtMost, Is, Masked, NotNull};
use super::{Rule, Sockets, deny};
use crate::protocol::Handler;

type Case = (Vec<Test>, Action);

const IGNORE: Action = Errno(0);
const SOCKET_TYPE_BITS: u32 = 0xf;

fn rule(cases: impl IntoIterator<Item = Case>, otherwise: Action) -> Rule {
    Rule { cases: Vec::from_iter(cases), otherwise }
}

fn always(action: Action) -> Rule {
    rule([], action)
}

fn each(argument: u8, values: &[i32], action: Action) -> Vec<Case> {
    values.iter().map(|value| (vec![Is(argument, *value as u32)], action)).collect()
}

fn without(argument: u8, flags: i32) -> Test {
    Masked(argument, flags as u32, 0)
}

/// Refuses setuid and setgid bits in the mode argument.
fn plain_mode(argument: u8, action: Action) -> Rule {
    rule([(vec![without(argument, (libc::S_ISUID | libc::S_ISGID) as i32)], action)], deny(EPERM))
}

/// As `plain_mode`, for an `open` that creates. Any other may leave junk in the mode.
fn open_rule(flags: u8) -> Rule {
    let creates = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
    let mut rule = plain_mode(flags + 1, Notify(Handler::Open));
    rule.cases.push((vec![without(flags, creates)], Notify(Handler::Open)));
    rule
}

/// Only a wait that blocks is shown to the supervisor, as only that is expected to fail with `EINTR`.
fn wait_rule(options: u8) -> Rule {
    rule([(vec![without(options, libc::WNOHANG)], Notify(Handler::Reap))], Allow)
}

/// Refuses a call whose first argument names init, the only other process in sight.
fn not_on_init(otherwise: Action) -> Rule {
    rule([(vec![Is(0, 1)], Errno(EPERM))], otherwise)
}

/// A core limit of exactly 1 is what stops a piped `core_pattern`, so changes to it are ignored.
fn keeps_core_limit(resource: u8) -> Case {
    (vec![Is(resource, libc::RLIMIT_CORE as _), NotNull(resource + 1)], IGNORE)
}

fn socket_rule(sockets: Sockets) -> Rule {
    let mut cases =
        each(0, if sockets == Sockets::Internet { &[] } else { &[libc::AF_UNIX] }, Allow);
    for family in [libc::AF_INET, libc::AF_INET6].into_iter().filter(|_| sockets != Sockets::Local)
    {
        for (kind, named) in
            [(libc::SOCK_STREAM, libc::IPPROTO_TCP), (libc::SOCK_DGRAM, libc::IPPROTO_UDP)]
        {
            let tests = |protocol: i32| {
                vec![
                    Is(0, family as u32),
                    Masked(1, SOCKET_TYPE_BITS, kind as u32),
                    Is(2, protocol as u32),
                ]
            };
            cases.extend([0, named].map(|protocol| (tests(protocol), Allow)));
        }
    }
    if sockets == Sockets::Loopback {
        // To list the interfaces. Changing one takes a capability.
        cases
            .push((vec![Is(0, libc::AF_NETLINK as u32), Is(2, libc::NETLINK_ROUTE as u32)], Allow));
    }
    rule(cases, deny(EAFNOSUPPORT))
}

fn socketpair_rule(sockets: Sockets) -> Rule {
    let unix = Is(0, libc::AF_UNIX as u32);
    let of_kind = |kind: i32| (vec![unix, Masked(1, SOCKET_TYPE_BITS, kind as u32)], Allow);
    match sockets {
        // A datagram socket can be pointed elsewhere later. A connected one cannot.
        Sockets::Internet => {
            rule([libc::SOCK_STREAM, libc::SOCK_SEQPACKET].map(of_kind), deny(EAFNOSUPPORT))
        }
        _ => rule([(vec![unix], Allow)], deny(EAFNOSUPPORT)),
    }
}

#[rustfmt::skip]
fn setsockopt_rule(sockets: Sockets) -> Rule {
    use libc::*;
    // Buffers keep their default sizes, at which the meter counts those that it cannot ask.
    let mut options = vec![
        (SOL_SOCKET, &[SO_SNDBUF, SO_RCVBUF][..], IGNORE),
        (SOL_SOCKET, &[SO_REUSEADDR, SO_KEEPALIVE, SO_LINGER, SO_PASSCRED, SO_RCVTIMEO, SO_SNDTIMEO], Allow),
    ];
    if sockets != Sockets::Local {
        options.extend([
            (SOL_SOCKET, &[SO_REUSEPORT, SO_BROADCAST, SO_OOBINLINE, SO_RCVLOWAT, SO_TIMESTAMP][..], Allow),
            (IPPROTO_TCP, &[TCP_NODELAY, TCP_CORK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_DEFER_ACCEPT, TCP_QUICKACK,
                TCP_USER_TIMEOUT], Allow),
            (IPPROTO_IP, &[IP_TOS, IP_TTL, IP_PKTINFO, IP_MTU_DISCOVER, IP_RECVERR, IP_BIND_ADDRESS_NO_PORT, IP_MULTICAST_ALL], Allow),
            (IPPROTO_IPV6, &[IPV6_V6ONLY, IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_MULTICAST_HOPS, IPV6_MTU_DISCOVER, IPV6_RECVERR,
                IPV6_RECVPKTINFO], Allow),
        ]);
    }
    let cases = options.into_iter().flat_map(|(level, names, action)| {
        names.iter().map(move |name| (vec![Is(1, level as u32), Is(2, *name as u32)], action))
    });
    rule(cases, deny(ENOPROTOOPT))
}

#[rustfmt::skip]
fn prctl_rule() -> Rule {
    use libc::*;
    const PR_GET_AUXV: i32 = 0x4155_5856;
    // Each concerns only the caller's own name, signals, privileges, timers or registers.
    let mut cases = each(0, &[
        PR_SET_NAME, PR_GET_NAME, PR_SET_KEEPCAPS, PR_GET_KEEPCAPS, PR_CAPBSET_READ, PR_CAP_AMBIENT, PR_GET_SECUREBITS,
        PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS, PR_GET_SECCOMP, PR_SET_TIMERSLACK, PR_GET_TIMERSLACK,
        PR_SET_CHILD_SUBREAPER, PR_GET_CHILD_SUBREAPER, PR_SET_THP_DISABLE, PR_GET_THP_DISABLE, PR_GET_AUXV,
    ], Allow);
    // The vector length, pointer authentication and tagged addresses.
    cases.extend(each(0, if cfg!(target_arch = "aarch64") { &[50, 51, 54, 55, 56, 60, 61, 63, 64] } else { &[] }, Allow));
    // The death signal, and reading whether it is dumpable.
    cases.push((vec![AtMost(0, PR_GET_DUMPABLE as u32)], Allow));
    // A process that is not dumpable hides its open files from the meter. Nothing can trace it anyway.
    cases.extend(each(0, &[PR_SET_DUMPABLE, PR_SET_PTRACER], IGNORE));
    cases.extend(each(0, &[PR_SET_SECCOMP], Notify(Handler::Ration)));
    rule(cases, Errno(EINVAL))
}

fn madvise_rule() -> Rule {
    use libc::*;
    let mut cases = vec![(vec![AtMost(2, MADV_DONTNEED as u32)], Allow)];
    // Pages are not merged with other jobs'. A huge page stays allocated while any part of it is mapped.
    cases.extend(each(2, &[MADV_MERGEABLE, MADV_UNMERGEABLE], Errno(EINVAL)));
    cases.extend(each(2, &[MADV_HUGEPAGE], IGNORE));
    // From `MADV_FREE`: forks, dumps, reclaim and prefaulting.
    cases.push((vec![AtMost(2, MADV_POPULATE_WRITE as u32)], Allow));
    rule(cases, Errno(EINVAL))
}

/// The calls whose arguments decide. `is_pinned` says that the caller may not use every core.
pub fn conditional(sockets: Sockets, is_pinned: bool) -> Vec<(Sysno, Rule)> {
    const THREAD: u32 = libc::CLONE_THREAD as u32;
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
    let mut ioctls =
        vec![libc::FIONREAD, libc::FIONBIO, libc::FIOCLEX, libc::FIONCLEX, libc::FIOASYNC];
    if sockets == Sockets::Loopback {
        // Java lists the interfaces with these.
        let reading = [
            libc::SIOCGIFNAME,
            libc::SIOCGIFCONF,
            libc::SIOCGIFFLAGS,
            libc::SIOCGIFADDR,
            libc::SIOCGIFBRDADDR,
            libc::SIOCGIFNETMASK,
            libc::SIOCGIFMTU,
            libc::SIOCGIFHWADDR,
            libc::SIOCGIFINDEX,
        ];
        ioctls.extend(reading.map(|request| request as libc::Ioctl));
    }
    let ioctls = Vec::from_iter(ioctls.iter().map(|request| *request as i32));
    // All but those that inherit priority, which the C library does without. `!1` takes in the next one too.
    let futex_command = |mask: i32, value: i32, action| {
        (vec![Masked(1, (libc::FUTEX_CMD_MASK & mask) as u32, value as u32)], action)
    };
    let plain_futex = [
        (!1, libc::FUTEX_WAIT),
        (!0, libc::FUTEX_WAIT_BITSET),
        (!0, libc::FUTEX_WAKE_BITSET),
        (!1, libc::FUTEX_CMP_REQUEUE),
        (!0, libc::FUTEX_REQUEUE),
    ];
    let plain_send = libc::MSG_DONTWAIT
        | libc::MSG_NOSIGNAL
        | libc::MSG_MORE
        | libc::MSG_EOR
        | libc::MSG_CONFIRM
        | libc::MSG_DONTROUTE;
    let send_rule = |flags| rule([(vec![without(flags, !plain_send)], Allow)], deny(EOPNOTSUPP));
    let reading_events = (libc::IN_ACCESS | libc::IN_OPEN | libc::IN_CLOSE_NOWRITE) as i32;
    let mut fchmod_rule = plain_mode(1, Notify(Handler::MakeExecutable));
    fchmod_rule.cases.insert(0, (vec![without(1, 0o6100)], Allow));
    vec![
        // No descriptor is a terminal, so `ENOTTY` is also the true answer to `TCGETS`.
        (ioctl, rule(each(1, &ioctls, Allow), Errno(ENOTTY))),
        (socket, socket_rule(sockets)),
        (socketpair, socketpair_rule(sockets)),
        (setsockopt, setsockopt_rule(sockets)),
        (sendto, send_rule(3)),
        (sendmsg, send_rule(2)),
        (sendmmsg, send_rule(3)),
        (prctl, prctl_rule()),
        (madvise, madvise_rule()),
        (
            futex,
            rule(plain_futex.map(|(mask, value)| futex_command(mask, value, Allow)), Errno(ENOSYS)),
        ),
        // The pool of huge pages is the administrator's, and counts as no process's memory.
        (mmap, rule([(vec![without(3, libc::MAP_HUGETLB)], Allow)], Errno(libc::ENOMEM))),
        (
            clone,
            rule(
                [
                    // A thread with descriptors of its own would hide them from the meter.
                    (vec![Masked(0, THREAD | libc::CLONE_FILES as u32, THREAD)], deny(EPERM)),
                    (vec![without(0, forbidden_clone_flags)], Allow),
                ],
                deny(EPERM),
            ),
        ),
        (close_range, rule(each(2, &[0, libc::CLOSE_RANGE_CLOEXEC as i32], Allow), Errno(ENOSYS))),
        // Leases and notifications reach other users of a shared file, and pipes keep their size.
        (
            fcntl,
            rule(
                each(1, &[libc::F_SETLEASE, libc::F_NOTIFY, libc::F_SETPIPE_SZ], Errno(EPERM)),
                Allow,
            ),
        ),
        // Further filters can only take away, but a listener of the tool's own would outrank ours.
        (
            seccomp,
            rule(
                [(
                    vec![without(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)],
                    Notify(Handler::Ration),
                )],
                deny(EPERM),
            ),
        ),
        // A tool that ignored this signal could go over the file size limit unnoticed.
        (rt_sigaction, rule([(vec![Is(0, libc::SIGXFSZ as u32), NotNull(1)], IGNORE)], Allow)),
        (kill, rule(each(1, &[libc::SIGXFSZ], Notify(Handler::FileSizeSignal)), Allow)),
        (wait4, wait_rule(2)),
        (waitid, wait_rule(3)),
        (prlimit64, rule([(vec![Is(0, 1)], Errno(EPERM)), keeps_core_limit(1)], Allow)),
        (setrlimit, rule([keeps_core_limit(0)], Allow)),
        (
            setpriority,
            rule(
                [(vec![Is(1, 1)], Errno(EPERM)), (vec![Is(0, libc::PRIO_PROCESS as _)], Allow)],
                Errno(EPERM),
            ),
        ),
        // The filter cannot read the new set of cores, so a pinned job keeps the one that it has.
        (sched_setaffinity, not_on_init(if is_pinned { IGNORE } else { Allow })),
        (sched_setparam, not_on_init(Allow)),
        (sched_setscheduler, not_on_init(Allow)),
        (setsid, always(Notify(Handler::Session))),
        (sysinfo, always(Notify(Handler::Sysinfo))),
        // Only the plain mode, which the file size limit bounds.
        (fallocate, rule([(vec![Is(1, 0)], Notify(Handler::Allocate))], Errno(EOPNOTSUPP))),
        (inotify_init1, always(Notify(Handler::Ration))),
        // Other jobs open and read the files that they share with this one.
        (
            inotify_add_watch,
            rule([(vec![without(2, reading_events)], Notify(Handler::Ration))], deny(EACCES)),
        ),
        (openat, open_rule(2)),
        (fchmod, fchmod_rule),
        (fchmodat, plain_mode(2, Allow)),
        (fchmodat2, plain_mode(2, Allow)),
        (mknodat, plain_mode(2, Allow)),
        #[cfg(target_arch = "x86_64")]
        (inotify_init, always(Notify(Handler::Ration))),
        #[cfg(target_arch = "x86_64")]
        (open, open_rule(1)),
        #[cfg(target_arch = "x86_64")]
        (creat, plain_mode(1, Allow)),
        #[cfg(target_arch = "x86_64")]
        (chmod, plain_mode(1, Allow)),
        #[cfg(target_arch = "x86_64")]
        (mknod, plain_mode(1, Allow)),
    ]
}
