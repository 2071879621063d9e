//! A seccomp filter, and an interpreter that says what it decides.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET,
};
use libc::{
    SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO,
    SECCOMP_RET_USER_NOTIF,
};
use seccompiler::sock_filter;
use serde::{Deserialize, Serialize};

pub const LOAD: u16 = (BPF_LD | BPF_ABS) as u16;
pub const RETURN: u16 = BPF_RET as u16;
pub const IF_EQUAL: u16 = (BPF_JMP | BPF_JEQ) as u16;
pub const IF_AT_LEAST: u16 = (BPF_JMP | BPF_JGE) as u16;
pub const IF_ABOVE: u16 = (BPF_JMP | BPF_JGT) as u16;
pub const IF_ANY_BIT: u16 = (BPF_JMP | libc::BPF_JSET) as u16;
pub const AND: u16 = (BPF_ALU | BPF_AND) as u16;
pub const JUMP: u16 = (BPF_JMP | BPF_JA) as u16;

/// The `AUDIT_ARCH_*` value of this build. A call made through any other kills the process.
pub const NATIVE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// Offsets in `struct seccomp_data`.
pub const NUMBER: u32 = 0;
pub const ARCHITECTURE: u32 = 4;
pub const ARGUMENTS: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub k: u32,
}

impl From<Instruction> for sock_filter {
    fn from(Instruction { code, if_true, if_false, k }: Instruction) -> Self {
        Self { code, jt: if_true, jf: if_false, k }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub instructions: Vec<Instruction>,
}

fn holds(code: u16, value: u32, k: u32) -> Option<bool> {
    match code {
        IF_EQUAL => Some(value == k),
        IF_AT_LEAST => Some(value >= k),
        IF_ABOVE => Some(value > k),
        IF_ANY_BIT => Some(value & k != 0),
        _ => None,
    }
}

/// What the supervisor does with a call that the filter hands it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handler {
    /// Refuses it with this errno, and reports that.
    Deny(i32),
    /// Allows a few.
    Ration,
    Session,
    Allocate,
    Sysinfo,
    /// Notes that the tool may mean to run a file of its own.
    MakeExecutable,
    /// Notes that a `SIGXFSZ` may be the tool's own, and not the kernel's.
    FileSizeSignal,
    /// Takes hold of the children that the caller may reap, to learn how they end.
    Reap,
    /// Opens `/dev/stdout` and its kind. A job with a `/proc` needs no help with that.
    Open,
    /// Allows it. Only `explain` and a hold ask to see such calls.
    Allow,
}

impl Handler {
    const OTHERS: [Self; 9] = [
        Self::Allow,
        Self::Ration,
        Self::Session,
        Self::Allocate,
        Self::Sysinfo,
        Self::MakeExecutable,
        Self::FileSizeSignal,
        Self::Reap,
        Self::Open,
    ];
    const FIRST_OTHER: u32 = 0x1000;

    /// The kernel ignores the data bits of a notification, so they name the handler.
    pub fn to_return_value(self) -> u32 {
        let other = Self::OTHERS.iter().position(|other| *other == self).unwrap_or(0) as u32;
        SECCOMP_RET_USER_NOTIF
            | if let Self::Deny(errno) = self {
                errno.unsigned_abs()
            } else {
                Self::FIRST_OTHER + other
            }
    }

    pub fn from_return_value(value: u32) -> Option<Self> {
        let data = (value & SECCOMP_RET_ACTION_FULL == SECCOMP_RET_USER_NOTIF)
            .then_some(value & SECCOMP_RET_DATA)?;
        match data.checked_sub(Self::FIRST_OTHER) {
            Some(index) => Self::OTHERS.get(index as usize).copied(),
            None => Some(Self::Deny(data.cast_signed())),
        }
    }

    /// What the filter does by itself where nobody can listen. It never allows what needs counting.
    pub fn without_supervisor(self) -> u32 {
        match self {
            Self::Deny(errno) => SECCOMP_RET_ERRNO | errno.unsigned_abs(),
            Self::Ration => Self::Deny(libc::ENOSYS).without_supervisor(),
            Self::Session => Self::Deny(libc::EPERM).without_supervisor(),
            Self::Allocate => Self::Deny(libc::EOPNOTSUPP).without_supervisor(),
            Self::Sysinfo
            | Self::FileSizeSignal
            | Self::Reap
            | Self::MakeExecutable
            | Self::Open
            | Self::Allow => SECCOMP_RET_ALLOW,
        }
    }
}

impl Filter {
    /// The program for the kernel. Calls go to the supervisor only for handlers that are `needed`.
    pub fn to_program(&self, needed: impl Fn(Handler) -> bool) -> Vec<sock_filter> {
        let convert = |&instruction: &Instruction| {
            let Instruction { code, k, .. } = instruction;
            let unneeded =
                Handler::from_return_value(k).filter(|handler| code == RETURN && !needed(*handler));
            sock_filter { k: unneeded.map_or(k, Handler::without_supervisor), ..instruction.into() }
        };
        self.instructions.iter().map(convert).collect()
    }

    /// The `SECCOMP_RET_*` value for a call. Anything that is not understood kills.
    pub fn decide(&self, architecture: u32, number: u32, arguments: [u64; 6]) -> u32 {
        let (mut next, mut value) = (0, 0);
        while let Some(&Instruction { code, if_true, if_false, k }) = self.instructions.get(next) {
            next += 1;
            match (code, k) {
                (RETURN, _) => return k,
                (LOAD, NUMBER) => value = number,
                (LOAD, ARCHITECTURE) => value = architecture,
                (LOAD, ARGUMENTS..64) => {
                    value = (arguments[(k - ARGUMENTS) as usize / 8] >> (k % 8 * 8)) as u32
                }
                (AND, _) => value &= k,
                (JUMP, _) => next += k as usize,
                _ => match holds(code, value, k) {
                    Some(holds) => next += usize::from(if holds { if_true } else { if_false }),
                    None => break,
                },
            }
        }
        libc::SECCOMP_RET_KILL_PROCESS
    }
}
