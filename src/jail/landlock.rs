//! Applies the plan's Landlock rules: a second wall behind the mounts.

use std::io;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, Scope,
};
use landlock::{RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::protocol::{During, Failure, Grant, Rules, Step};

/// From here on, abstract Unix sockets and signals outside the job are out of reach.
pub const ABI_WITH_SCOPES: u8 = 6;

/// An empty ruleset that denies all that `abi` can deny, or an error if the kernel would deny less.
pub fn ruleset(abi: u8) -> Result<RulesetCreated, RulesetError> {
    let known = ABI::from(i32::from(abi));
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(known))?;
    if abi >= ABI_WITH_SCOPES {
        ruleset = ruleset.scope(Scope::from_all(known))?;
    }
    ruleset.create()
}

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
            // The job's own sockets need no right, and one of the host's may be shown below `/tmp`.
            Grant::Modify => {
                !(AccessFs::Execute
                    | AccessFs::MakeChar
                    | AccessFs::MakeBlock
                    | AccessFs::ResolveUnix)
            }
        }
}
