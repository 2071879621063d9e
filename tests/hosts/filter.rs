//! The seccomp filter of an outer runtime, and the two C programs of these tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use syscalls::Sysno;

use crate::support::{Ran, RunToEnd, Scratch};

const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];

/// A call to refuse: always, or when the masked bits of one argument have a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    pub number: Sysno,
    argument: Option<(u8, u32, u32)>,
}

impl Call {
    pub fn any(number: Sysno) -> Self {
        Self { number, argument: None }
    }

    pub fn with_value(number: Sysno, index: u8, value: u32) -> Self {
        Self { number, argument: Some((index, u32::MAX, value)) }
    }

    pub fn with_flag(number: Sysno, index: u8, flag: i32) -> Self {
        Self { number, argument: Some((index, flag as u32, flag as u32)) }
    }

    fn rule(self) -> Option<SeccompRule> {
        let (index, mask, value) = self.argument?;
        let test = SeccompCmpOp::MaskedEq(mask.into());
        let condition = SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value.into());
        Some(SeccompRule::new(vec![condition.unwrap()]).unwrap())
    }
}

/// A filter that answers `calls` with `errno`, as `with_filter` reads it.
pub fn refusing(calls: &[Call], errno: i32) -> Vec<u8> {
    let mut rules = BTreeMap::<i64, Vec<_>>::new();
    for call in calls {
        rules.entry(call.number.id().into()).or_default().extend(call.rule());
    }
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), arch);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    program
        .iter()
        .flat_map(|op| [&op.code.to_ne_bytes()[..], &[op.jt, op.jf], &op.k.to_ne_bytes()].concat())
        .collect()
}

/// Builds `tests/hosts/NAME.c` in the scratch folder.
pub fn compile(scratch: &Scratch, name: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/hosts/{name}.c"));
    scratch.command("cc").args(["-static", "-w", "-o", name]).arg(source).ran().ok();
    scratch.join(name)
}

/// Shell words that give `witness` a file of the host's and the shell's own namespaces.
pub fn witness_arguments() -> String {
    format!("\"$PWD/tmp\" $(cd /proc/$$/ns && readlink {})", NAMESPACES.join(" "))
}

/// The protections that `witness` found missing, and that the report does not own up to.
pub fn breaches(ran: &Ran) -> Vec<&str> {
    let owns_up = ran.report["protections"].get("landlock_abi").is_some_and(|abi| abi.is_null());
    let missing = ran.stdout.lines().filter_map(|line| line.strip_prefix("missing "));
    missing.filter(|protection| !(*protection == "landlock" && owns_up)).collect()
}
