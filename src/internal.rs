//! What this package's own binaries, tests and fuzz targets need. It is not part of the API, and
//! changes without notice.

// For `bwrap`, which makes its own plan.
pub use crate::host::diagnose;
pub use crate::jail::{Jail, Ports, open_proc};
pub use crate::planner::filter;
pub use crate::protocol::{Access, IdMap, Mount, MountKind, Plan, Session, SharedNamespaces};
pub use crate::protocol::{
    BwrapExec, BwrapMount, During, Ending, Failure, Notice, Order, unless_hung_up,
};

// For the other subcommands.
pub use crate::error::Context;
pub use crate::planner::{cgroup, shim};
pub use crate::policy::units;
pub use crate::protocol::WORK;
pub use crate::sys::{descriptors::claim_inherited, entry::run_program, process::is_ignored};

// For tests, the benchmark and fuzz targets.
pub use crate::planner::{
    Blueprint, FileView, Program, elf, ld_cache, libraries, shebang, syscalls,
};
pub use crate::protocol::{Channel, Control, Event, Handler, Instruction, Request, decode};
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
