//! What this package's own binaries, tests and fuzz targets need. It is not part of the API, and
//! changes without notice.

pub use crate::error::Context;
pub use crate::host::diagnose;
pub use crate::jail::{Jail, Ports, open_proc};
pub use crate::planner::filter;
pub use crate::planner::*;
pub use crate::policy::units;
pub use crate::protocol::*;
pub use crate::sys::descriptors::claim_inherited;
pub use crate::sys::entry::run_program;
pub use crate::sys::process::is_ignored;
pub use crate::workspace::Name;

use crate::supervisor::launcher::Origin;
use crate::{Policy, SandboxBuilder};

/// Starts jobs from this very process, which must be small and hold no secrets.
pub fn without_launcher(mut builder: SandboxBuilder) -> SandboxBuilder {
    builder.origin = Origin::ThisProcess;
    builder
}

/// Makes the relative paths of `policy` relative to `base`.
pub fn anchor(policy: &mut Policy, base: &std::path::Path) {
    policy.anchor(base);
}
