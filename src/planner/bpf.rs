//! Builds classic BPF for seccomp, sharing equal branches.
//!
//! The kernel's time to load a filter grows with its length, and is paid by every job.

use std::collections::BTreeMap;

use seccompiler::sock_filter;

use crate::protocol::filter::{AND, ARCHITECTURE, Instruction, JUMP, LOAD, NUMBER, RETURN, holds};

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
