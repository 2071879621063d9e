//! Compiles the syscall table: a binary search over ranges of numbers, in front of the argument
//! rules that `seccompiler` compiles.

use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp};
use seccompiler::{SeccompCondition, SeccompFilter, SeccompRule, TargetArch};
use syscalls::Sysno;

use super::bpf::{Builder, Label};
use super::syscalls::{ALLOWED, Action, REFUSED, Rule, Sockets, Test, conditional};
pub use crate::protocol::filter::NATIVE as ARCHITECTURE;
use crate::protocol::filter::{self as bpf, Filter};
use crate::supervisor::TAKES_PATH;

const TARGET: TargetArch =
    if cfg!(target_arch = "x86_64") { TargetArch::x86_64 } else { TargetArch::aarch64 };

/// `seccompiler` has two actions for a filter. These stand in for wherever a case goes on to.
const MATCHED: SeccompAction = SeccompAction::Trace(1);
const UNMATCHED: SeccompAction = SeccompAction::Trace(0);

impl Action {
    pub fn to_return_value(self) -> u32 {
        match self {
            Self::Allow => SECCOMP_RET_ALLOW,
            Self::Errno(errno) => SECCOMP_RET_ERRNO | errno.unsigned_abs(),
            Self::Notify => SECCOMP_RET_USER_NOTIF,
        }
    }
}

/// The rule for each number, from 0 to the last that this crate knows.
pub fn table(sockets: Sockets, also_allowed: &[Sysno]) -> Vec<Rule> {
    let always = |action| Rule { cases: Vec::new(), otherwise: action };
    let unlisted = |number: i32| Sysno::new(number as usize).map_or(libc::ENOSYS, |_| libc::EPERM);
    let mut table: Vec<_> =
        (0..=Sysno::last().id()).map(|n| always(Action::Errno(unlisted(n)))).collect();
    let refused = REFUSED
        .iter()
        .flat_map(|(errno, calls)| calls.iter().map(|call| (*call, always(Action::Errno(*errno)))));
    let allowed = ALLOWED
        .iter()
        .copied()
        .flatten()
        .chain(also_allowed)
        .map(|call| (*call, always(Action::Allow)));
    for (call, rule) in refused.chain(conditional(sockets)).chain(allowed) {
        table[call.id() as usize] = rule;
    }
    table
}

pub fn compile(table: &[Rule]) -> Result<Filter, BackendError> {
    let mut builder = Builder::default();
    let mut ranges: Vec<(u32, Label)> = Vec::new();
    // Higher numbers are unknown calls, and all of x32.
    let beyond = Rule { cases: Vec::new(), otherwise: Action::Errno(libc::ENOSYS) };
    for (number, rule) in (0..).zip(table.iter().chain([&beyond])) {
        let label = compile_rule(&mut builder, number, rule)?;
        if ranges.last().is_none_or(|(_, previous)| *previous != label) {
            ranges.push((number, label));
        }
    }
    let search = search(&mut builder, &ranges);
    let native = builder.then(bpf::LOAD, bpf::NUMBER, search);
    let foreign = builder.finish_with(libc::SECCOMP_RET_KILL_PROCESS);
    let test = builder.branch(bpf::IF_EQUAL, ARCHITECTURE, native, foreign);
    let entry = builder.then(bpf::LOAD, bpf::ARCHITECTURE, test);
    Ok(Filter { instructions: builder.into_instructions(entry), notifies: true })
}

fn search(builder: &mut Builder, ranges: &[(u32, Label)]) -> Label {
    match ranges {
        [(_, only)] => *only,
        // One number between two like ranges takes one test, not two.
        [(_, around), (number, single), (next, after)]
            if around == after && number + 1 == *next =>
        {
            builder.branch(bpf::IF_EQUAL, *number, *single, *around)
        }
        _ => {
            let (low, high) = ranges.split_at(ranges.len() / 2);
            let (if_high, if_low) = (search(builder, high), search(builder, low));
            builder.branch(bpf::IF_AT_LEAST, high[0].0, if_high, if_low)
        }
    }
}

fn compile_rule(builder: &mut Builder, number: u32, rule: &Rule) -> Result<Label, BackendError> {
    let mut rest = builder.finish_with(rule.otherwise.to_return_value());
    for cases in rule.cases.chunk_by(|one, other| one.1 == other.1).rev() {
        let alternatives = cases
            .iter()
            .map(|(tests, _)| {
                SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)
            })
            .collect::<Result<_, _>>()?;
        let rules = [(number.into(), alternatives)].into();
        let program: BpfProgram =
            SeccompFilter::new(rules, UNMATCHED, MATCHED, TARGET)?.try_into()?;
        let action = builder.finish_with(cases[0].1.to_return_value());
        builder.redirect(MATCHED.into(), action);
        builder.redirect(UNMATCHED.into(), rest);
        rest = builder.inline(&program, ARCHITECTURE, number);
    }
    Ok(rest)
}

fn condition(test: &Test) -> Result<SeccompCondition, BackendError> {
    use SeccompCmpArgLen::{Dword, Qword};
    match *test {
        Test::Is(index, value) => {
            SeccompCondition::new(index, Dword, SeccompCmpOp::Eq, value.into())
        }
        Test::Masked(index, mask, value) => {
            SeccompCondition::new(index, Dword, SeccompCmpOp::MaskedEq(mask.into()), value.into())
        }
        Test::NotNull(index) => SeccompCondition::new(index, Qword, SeccompCmpOp::Ne, 0),
    }
}

/// For `explain`: a filter that hands the supervisor every call that `table` refuses or that
/// names a path. The supervisor then answers as the real filter would.
pub fn compile_traced(mut table: Vec<Rule>) -> Result<Filter, BackendError> {
    for (call, _) in TAKES_PATH.iter().copied().flatten() {
        table[call.id() as usize] = Rule { cases: Vec::new(), otherwise: Action::Notify };
    }
    let mut filter = compile(&table)?;
    for instruction in &mut filter.instructions {
        if instruction.code == bpf::RETURN
            && instruction.k & SECCOMP_RET_ACTION_FULL == SECCOMP_RET_ERRNO
        {
            instruction.k = SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(filter)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_the_table(table: &[Rule], number: u32, arguments: [u64; 6]) -> Action {
        let holds = |test: &Test| match *test {
            Test::Is(index, value) => arguments[usize::from(index)] as u32 == value,
            Test::Masked(index, mask, value) => {
                arguments[usize::from(index)] as u32 & mask == value
            }
            Test::NotNull(index) => arguments[usize::from(index)] != 0,
        };
        let Some(rule) = table.get(number as usize) else { return Action::Errno(libc::ENOSYS) };
        rule.cases
            .iter()
            .find(|(tests, _)| tests.iter().all(holds))
            .map_or(rule.otherwise, |case| case.1)
    }

    /// Arguments drawn from the values that the rule tests for, with junk in the upper half.
    fn arguments_for(rule: Option<&Rule>, random: &mut fastrand::Rng) -> [u64; 6] {
        let mut arguments = [(); 6].map(|()| [0, 1 << 32, random.u64(..)][random.usize(..3)]);
        for test in rule.iter().flat_map(|rule| &rule.cases).flat_map(|case| &case.0) {
            if let (Test::Is(index, value) | Test::Masked(index, _, value), true) =
                (*test, random.bool())
            {
                arguments[usize::from(index)] = u64::from(value) | u64::from(random.u32(..2)) << 32;
            }
        }
        arguments
    }

    #[test]
    fn filter_decides_every_number_as_the_table_says() {
        let mut random = fastrand::Rng::with_seed(1);
        // Every other call makes the most ranges, and so jumps that need a trampoline.
        let alternating: Vec<_> = Sysno::iter().step_by(2).collect();
        for sockets in [Sockets::Local, Sockets::LocalAndInternet, Sockets::Internet] {
            for extra in [&[][..], &[Sysno::memfd_create, Sysno::ioctl], &alternating] {
                let table = table(sockets, extra);
                let filter = compile(&table).unwrap();
                for number in (0..1024).chain(0x4000_0000..0x4000_0400).chain([u32::MAX]) {
                    let rule = table.get(number as usize);
                    for _ in 0..1 + 100 * rule.map_or(0, |rule| rule.cases.len()) {
                        let arguments = arguments_for(rule, &mut random);
                        assert_eq!(
                            filter.decide(ARCHITECTURE, number, arguments),
                            by_the_table(&table, number, arguments).to_return_value(),
                            "call {number} with {arguments:x?}"
                        );
                    }
                    let i386 = 0x4000_0003;
                    assert_eq!(filter.decide(i386, number, [0; 6]), libc::SECCOMP_RET_KILL_PROCESS);
                }
            }
        }
    }

    #[test]
    fn no_call_is_listed_twice() {
        let mut listed: Vec<_> = ALLOWED.concat();
        listed.extend(REFUSED.iter().flat_map(|group| group.1));
        listed.extend(conditional(Sockets::Local).iter().map(|rule| rule.0));
        listed.sort();
        assert_eq!(listed.windows(2).find(|pair| pair[0] == pair[1]), None);
    }

    #[test]
    fn default_filter_is_short() {
        let length = compile(&table(Sockets::Local, &[])).unwrap().instructions.len();
        assert!(length < 220, "{length} instructions");
    }
}
