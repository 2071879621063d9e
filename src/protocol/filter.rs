//! A seccomp filter, and an interpreter that says what it decides.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET,
};
use seccompiler::sock_filter;
use serde::{Deserialize, Serialize};

pub const LOAD: u16 = (BPF_LD | BPF_ABS) as u16;
pub const RETURN: u16 = BPF_RET as u16;
pub const IF_EQUAL: u16 = (BPF_JMP | BPF_JEQ) as u16;
pub const IF_AT_LEAST: u16 = (BPF_JMP | BPF_JGE) as u16;
const IF_ABOVE: u16 = (BPF_JMP | BPF_JGT) as u16;
pub const AND: u16 = (BPF_ALU | BPF_AND) as u16;
pub const JUMP: u16 = (BPF_JMP | BPF_JA) as u16;

/// The `AUDIT_ARCH_*` value of this build. A call made through any other kills the process.
pub const NATIVE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// Offsets in `struct seccomp_data`.
pub const NUMBER: u32 = 0;
pub const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub k: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub instructions: Vec<Instruction>,
    /// Whether the supervisor answers its notifications.
    pub notifies: bool,
}

pub fn holds(code: u16, value: u32, k: u32) -> Option<bool> {
    match code {
        IF_EQUAL => Some(value == k),
        IF_AT_LEAST => Some(value >= k),
        IF_ABOVE => Some(value > k),
        _ => None,
    }
}

impl Filter {
    pub fn to_program(&self) -> Vec<sock_filter> {
        let convert =
            |i: &Instruction| sock_filter { code: i.code, jt: i.if_true, jf: i.if_false, k: i.k };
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
