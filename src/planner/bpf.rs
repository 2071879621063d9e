//! Classic BPF as seccomp uses it: a builder that shares equal branches, and an interpreter.
//!
//! The kernel's time to load a filter grows with its length, and is paid by every job.

use std::collections::BTreeMap;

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
const AND: u16 = (BPF_ALU | BPF_AND) as u16;
const JUMP: u16 = (BPF_JMP | BPF_JA) as u16;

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

fn holds(code: u16, value: u32, k: u32) -> Option<bool> {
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

/// A place in a program under construction, counted from its end.
pub type Label = usize;

/// Builds a program from its last instruction to its first, as jumps only go forward.
#[derive(Default)]
pub struct Builder {
    reversed: Vec<Instruction>,
    built: BTreeMap<(u16, u32, Label, Label), Label>,
}

impl Builder {
    fn push(&mut self, code: u16, k: u32, if_true: u8, if_false: u8) -> Label {
        self.reversed.push(Instruction { code, if_true, if_false, k });
        self.reversed.len() - 1
    }

    fn distance(&self, target: Label) -> usize {
        self.reversed.len() - 1 - target
    }

    /// `target` itself if it is at most `reach` away, else a jump to it.
    fn within(&mut self, reach: usize, target: Label) -> Label {
        match self.distance(target) {
            distance if distance <= reach => target,
            distance => self.push(JUMP, distance as u32, 0, 0),
        }
    }

    fn once(
        &mut self,
        key: (u16, u32, Label, Label),
        build: impl FnOnce(&mut Self) -> Label,
    ) -> Label {
        if let Some(label) = self.built.get(&key) {
            return *label;
        }
        let label = build(self);
        self.built.insert(key, label);
        label
    }

    pub fn finish_with(&mut self, action: u32) -> Label {
        self.once((RETURN, action, 0, 0), |this| this.push(RETURN, action, 0, 0))
    }

    /// An instruction that goes on to `next`.
    pub fn then(&mut self, code: u16, k: u32, next: Label) -> Label {
        self.once((code, k, next, next), |this| {
            this.within(0, next);
            this.push(code, k, 0, 0)
        })
    }

    pub fn branch(&mut self, code: u16, k: u32, if_true: Label, if_false: Label) -> Label {
        self.once((code, k, if_true, if_false), |this| {
            let reach = usize::from(u8::MAX) - 1;
            let (if_true, if_false) =
                (this.within(reach - 1, if_true), this.within(reach, if_false));
            this.push(code, k, this.distance(if_true) as u8, this.distance(if_false) as u8)
        })
    }

    /// Copies a `seccompiler` program for one call, without what the search in front has settled:
    /// its tests of the architecture and number, its plain jumps and its repeated loads.
    pub fn inline(&mut self, program: &[sock_filter], architecture: u32, number: u32) -> Label {
        let mut inliner =
            Inliner { builder: self, program, architecture, number, done: BTreeMap::new() };
        inliner.copy(0, Held::Unknown)
    }

    /// Puts `block` in the place of each `return placeholder` that is built from now on.
    pub fn redirect(&mut self, placeholder: u32, block: Label) {
        self.built.insert((RETURN, placeholder, 0, 0), block);
    }

    pub fn into_instructions(mut self, entry: Label) -> Vec<Instruction> {
        self.within(0, entry);
        self.reversed.reverse();
        self.reversed
    }
}

/// What the accumulator is known to hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Held {
    Unknown,
    Constant(u32),
    LoadedFrom(u32),
}

struct Inliner<'a> {
    builder: &'a mut Builder,
    program: &'a [sock_filter],
    architecture: u32,
    number: u32,
    done: BTreeMap<(usize, Held), Label>,
}

impl Inliner<'_> {
    fn copy(&mut self, at: usize, held: Held) -> Label {
        if let Some(label) = self.done.get(&(at, held)) {
            return *label;
        }
        let Some(&sock_filter { code, jt, jf, k }) = self.program.get(at) else {
            return self.builder.finish_with(libc::SECCOMP_RET_KILL_PROCESS);
        };
        let (next, if_true, if_false) =
            (at + 1, at + 1 + usize::from(jt), at + 1 + usize::from(jf));
        let label = match (code, k, held) {
            (RETURN, ..) => self.builder.finish_with(k),
            (JUMP, ..) => self.copy(next + k as usize, held),
            (LOAD, NUMBER, _) => self.copy(next, Held::Constant(self.number)),
            (LOAD, ARCHITECTURE, _) => self.copy(next, Held::Constant(self.architecture)),
            (LOAD, ..) if held == Held::LoadedFrom(k) => self.copy(next, held),
            (LOAD | AND, ..) => {
                let rest =
                    self.copy(next, if code == LOAD { Held::LoadedFrom(k) } else { Held::Unknown });
                self.builder.then(code, k, rest)
            }
            (_, _, Held::Constant(value)) => self
                .copy(if holds(code, value, k) == Some(true) { if_true } else { if_false }, held),
            _ => {
                let (if_false, if_true) = (self.copy(if_false, held), self.copy(if_true, held));
                self.builder.branch(code, k, if_true, if_false)
            }
        };
        self.done.insert((at, held), label);
        label
    }
}
