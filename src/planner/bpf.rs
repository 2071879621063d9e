//! Builds classic BPF for seccomp, sharing equal branches.
//!
//! The kernel's time to load a filter grows with its length, and is paid by every job.

use std::collections::BTreeMap;

use crate::protocol::filter::{Instruction, JUMP, RETURN};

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

    pub fn into_instructions(mut self, entry: Label) -> Vec<Instruction> {
        self.within(0, entry);
        self.reversed.reverse();
        self.reversed
    }
}
