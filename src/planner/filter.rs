//! Compiles the syscall table: a binary search over ranges of numbers, in front of the tests
//! of arguments.

use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO};
use syscalls::Sysno;

use super::bpf::{Builder, Label};
use super::syscalls::{ALLOWED, Action, REFUSED, Rule, Sockets, Test, conditional, deny};
pub use crate::protocol::filter::NATIVE as ARCHITECTURE;
use crate::protocol::filter::{self as bpf, Filter, Handler};
use crate::supervisor::{hold, paths};

impl Action {
    pub fn to_return_value(self) -> u32 {
        match self {
            Self::Allow => SECCOMP_RET_ALLOW,
            Self::Errno(errno) => SECCOMP_RET_ERRNO | errno.unsigned_abs(),
            Self::Notify(handler) => handler.to_return_value(),
        }
    }
}

/// The rule for each number, from 0 to the last that this crate knows.
pub fn table(sockets: Sockets, also_allowed: &[Sysno]) -> Vec<Rule> {
    let always = |action| Rule { cases: Vec::new(), otherwise: action };
    let unlisted = |number: i32| {
        Sysno::new(number as usize).map_or(Action::Errno(libc::ENOSYS), |_| deny(libc::EPERM))
    };
    let mut table: Vec<_> =
        (0..=Sysno::last().id()).map(|number| always(unlisted(number))).collect();
    let allowed = ALLOWED.iter().map(|(_, calls)| (Action::Allow, *calls));
    let plain = |(action, calls): (Action, &[Sysno])| {
        Vec::from_iter(calls.iter().map(|call| (*call, always(action))))
    };
    let listed = allowed
        .chain(REFUSED.iter().copied())
        .flat_map(plain)
        .chain(conditional(sockets, is_pinned()));
    for (call, rule) in listed.chain(plain((Action::Allow, also_allowed))) {
        table[call.id() as usize] = rule;
    }
    table
}

/// Whether this process may use fewer cores than the host has.
fn is_pinned() -> bool {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let usable = rustix::thread::sched_getaffinity(None).map_or(0, |cores| cores.count());
    online.trim().rsplit('-').next().and_then(|last| last.parse().ok()) != usable.checked_sub(1)
}

pub fn compile(table: &[Rule]) -> Filter {
    let mut builder = Builder::default();
    let mut ranges: Vec<(u32, Label)> = Vec::new();
    // Higher numbers are unknown calls, and all of x32.
    let beyond = Rule { cases: Vec::new(), otherwise: Action::Errno(libc::ENOSYS) };
    for (number, rule) in (0..).zip(table.iter().chain([&beyond])) {
        let cases = Vec::from_iter(rule.cases.iter().map(|(tests, action)| (&tests[..], *action)));
        let otherwise = builder.finish_with(rule.otherwise.to_return_value());
        let label = first_match(&mut builder, &cases, otherwise, None);
        if ranges.last().is_none_or(|(_, previous)| *previous != label) {
            ranges.push((number, label));
        }
    }
    let ranges = absorb_singles(&mut builder, &ranges);
    let search = search(&mut builder, &ranges);
    let native = builder.then(bpf::LOAD, bpf::NUMBER, search);
    let foreign = builder.finish_with(libc::SECCOMP_RET_KILL_PROCESS);
    let test = builder.branch(bpf::IF_EQUAL, ARCHITECTURE, native, foreign);
    let entry = builder.then(bpf::LOAD, bpf::ARCHITECTURE, test);
    Filter { instructions: builder.into_instructions(entry) }
}

/// One number between two like ranges takes one test, not two.
fn absorb_singles(builder: &mut Builder, mut ranges: &[(u32, Label)]) -> Vec<(u32, Label)> {
    let mut merged = Vec::new();
    while let [(start, around), rest @ ..] = ranges {
        let mut label = *around;
        ranges = rest;
        while let [(number, single), (next, after), rest @ ..] = ranges
            && after == around
            && number + 1 == *next
        {
            (label, ranges) = (builder.branch(bpf::IF_EQUAL, *number, *single, label), rest);
        }
        merged.push((*start, label));
    }
    merged
}

fn search(builder: &mut Builder, ranges: &[(u32, Label)]) -> Label {
    match ranges {
        [(_, only)] => *only,
        _ => {
            let (low, high) = ranges.split_at(ranges.len() / 2);
            let (if_high, if_low) = (search(builder, high), search(builder, low));
            builder.branch(bpf::IF_AT_LEAST, high[0].0, if_high, if_low)
        }
    }
}

/// Goes to the action of the first case whose tests all hold. `loaded` is the offset of the word
/// that the accumulator holds, if that is known.
fn first_match(
    builder: &mut Builder,
    cases: &[(&[Test], Action)],
    otherwise: Label,
    loaded: Option<u32>,
) -> Label {
    let test = match cases.first() {
        None => return otherwise,
        Some(([], action)) => return builder.finish_with(action.to_return_value()),
        Some(([test, ..], _)) => *test,
    };
    // Cases that start with the same test share it.
    let tails = Vec::from_iter(
        cases.iter().map_while(|(tests, action)| Some((tests.strip_prefix(&[test])?, *action))),
    );
    let rest = &cases[tails.len()..];
    let (Test::Is(index, _)
    | Test::AtMost(index, _)
    | Test::Masked(index, ..)
    | Test::NotNull(index)) = test;
    let word = bpf::ARGUMENTS + 8 * u32::from(index);
    let kept =
        matches!(test, Test::Is(..) | Test::AtMost(..) | Test::Masked(_, _, 0)).then_some(word);
    let after_tails =
        if tails[0].0.is_empty() { otherwise } else { first_match(builder, rest, otherwise, None) };
    let fails = first_match(builder, rest, otherwise, kept);
    let holds = first_match(builder, &tails, after_tails, kept);
    let branch = match test {
        Test::Is(_, value) => builder.branch(bpf::IF_EQUAL, value, holds, fails),
        Test::AtMost(_, value) => builder.branch(bpf::IF_ABOVE, value, fails, holds),
        Test::Masked(_, mask, 0) => builder.branch(bpf::IF_ANY_BIT, mask, fails, holds),
        Test::Masked(_, mask, value) => {
            let equal = builder.branch(bpf::IF_EQUAL, value, holds, fails);
            builder.then(bpf::AND, mask, equal)
        }
        Test::NotNull(_) => {
            let high = builder.branch(bpf::IF_EQUAL, 0, fails, holds);
            let high = builder.then(bpf::LOAD, word + 4, high);
            builder.branch(bpf::IF_EQUAL, 0, high, holds)
        }
    };
    if loaded == Some(word) { branch } else { builder.then(bpf::LOAD, word, branch) }
}

/// What the supervisor needs to see of a job, beyond the usual.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watched {
    /// For `explain`: the files that it looks for.
    LookUps,
    /// For a hold: each call that could tell whether its inputs are there.
    Inputs { stdin_is_file: bool },
}

/// A filter that hands the supervisor those calls too. It then answers as the real filter would.
pub fn compile_watching(mut table: Vec<Rule>, watched: Watched) -> Filter {
    let names =
        |table: &'static paths::Table| table.iter().copied().flatten().map(|row| (row.0, None));
    let mut calls = Vec::from_iter(names(paths::LOOKS_UP));
    if let Watched::Inputs { stdin_is_file } = watched {
        // `SIGCHLD` often interrupts a wait, and a hold cannot tell which call a signal has hit.
        for call in [Sysno::wait4, Sysno::waitid] {
            table[call.id() as usize].cases.clear();
        }
        let rows = |table: &'static [&[(Sysno, u8)]]| table.iter().copied().flatten();
        calls.extend(names(paths::CHANGES));
        calls.extend(hold::LISTS.iter().map(|call| (*call, None)));
        // `alarm(0)` only cancels.
        calls.extend(
            hold::SETS_TIMER
                .iter()
                .map(|call| (*call, (call.name() == "alarm").then_some(Test::NotNull(0)))),
        );
        // A wait without a timeout needs no hold. Only `poll` takes its timeout as a number.
        let limited = |call: Sysno, index| {
            if call.name() == "poll" {
                Test::AtMost(index, i32::MAX as u32)
            } else {
                Test::NotNull(index)
            }
        };
        calls.extend(rows(hold::POLLS).map(|&(call, index)| (call, Some(limited(call, index)))));
        calls.extend(
            rows(hold::USES_FILE)
                .filter(|_| stdin_is_file)
                .map(|&(call, index)| (call, Some(Test::Is(index, 0)))),
        );
    }
    for (call, test) in calls {
        let rule = &mut table[call.id() as usize];
        let cases = rule.cases.iter().cloned().chain([(Vec::new(), rule.otherwise)]);
        let show = |(tests, action): (Vec<Test>, Action)| {
            let is_allowed = matches!(action, Action::Allow | Action::Notify(Handler::Open));
            let shown = is_allowed.then(|| {
                (tests.iter().copied().chain(test).collect(), Action::Notify(Handler::Allow))
            });
            shown.into_iter().chain([(tests, action)])
        };
        rule.cases = Vec::from_iter(cases.flat_map(show));
    }
    compile(&table)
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
            Test::AtMost(index, value) => arguments[usize::from(index)] as u32 <= value,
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
            if let (
                Test::Is(index, value) | Test::AtMost(index, value) | Test::Masked(index, _, value),
                true,
            ) = (*test, random.bool())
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
        for sockets in
            [Sockets::Local, Sockets::Loopback, Sockets::LocalAndInternet, Sockets::Internet]
        {
            for extra in [&[][..], &[Sysno::memfd_create, Sysno::ioctl], &alternating] {
                let table = table(sockets, extra);
                let filter = compile(&table);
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
        let mut listed = Vec::from_iter(ALLOWED.iter().flat_map(|group| group.1));
        listed.extend(REFUSED.iter().flat_map(|group| group.1));
        listed.sort();
        assert_eq!(listed.windows(2).find(|pair| pair[0] == pair[1]), None);
    }

    #[test]
    fn every_call_that_can_succeed_says_how_it_is_held() {
        let refuses = |action: &Action| {
            matches!(action, Action::Errno(1..) | Action::Notify(Handler::Deny(_)))
        };
        let unheld = |table: Vec<Rule>| {
            let can_succeed = |rule: &Rule| {
                !rule.cases.iter().map(|case| &case.1).chain([&rule.otherwise]).all(refuses)
            };
            let is_held = |call: &Sysno| ALLOWED.iter().any(|(_, calls)| calls.contains(call));
            Vec::from_iter(
                Sysno::iter()
                    .filter(|call| can_succeed(&table[call.id() as usize]) && !is_held(call)),
            )
        };
        for sockets in
            [Sockets::Local, Sockets::Loopback, Sockets::LocalAndInternet, Sockets::Internet]
        {
            assert_eq!(unheld(table(sockets, &[])), []);
        }
        assert_eq!(unheld(table(Sockets::Local, &[Sysno::splice])), [Sysno::splice]);
    }

    #[test]
    fn default_filter_is_short() {
        let length = compile(&table(Sockets::Local, &[])).instructions.len();
        assert!(length < 320, "{length} instructions");
    }
}
