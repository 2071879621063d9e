//! Applies the plan's Landlock rules: a second wall behind the mounts.

use std::io;

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, RulesetCreatedAttr, RulesetError, RulesetStatus,
};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::planner::landlock::{Grant, Rules, ruleset};
use crate::protocol::{During, Failure, Step};

/// Every path must open and every right must be enforced: nothing here is best effort.
pub fn restrict(rules: &Rules) -> Result<(), Failure> {
    let errno = |error: RulesetError| io::Error::from_raw_os_error(*landlock::Errno::from(error));
    let mut ruleset = ruleset(rules.abi).map_err(errno).during(Step::Landlock)?;
    for (path, grant) in &rules.grants {
        let place = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .during_at(Step::Landlock, path)?;
        let rule = PathBeneath::new(place, rights(*grant, ABI::from(i32::from(rules.abi))));
        ruleset = ruleset.add_rule(rule).map_err(errno).during_at(Step::Landlock, path)?;
    }
    match ruleset.restrict_self().map_err(errno).during(Step::Landlock)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(Errno::OPNOTSUPP).during(Step::Landlock),
    }
}

fn rights(grant: Grant, abi: ABI) -> BitFlags<AccessFs> {
    AccessFs::from_all(abi)
        & match grant {
            Grant::Read => AccessFs::ReadFile | AccessFs::ReadDir,
            Grant::Execute => AccessFs::Execute.into(),
            Grant::WriteDevice => AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
            Grant::Modify => !(AccessFs::Execute | AccessFs::MakeChar | AccessFs::MakeBlock),
        }
}
