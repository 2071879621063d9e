//! What `pdfx-exec` needs to start, and its `bwrap` to run a plan of its own in the jail. It is not
//! part of the API.

pub use crate::host::diagnose;
pub use crate::jail::{Jail, Ports, open_proc};
pub use crate::protocol::{Access, BwrapExec, BwrapMount, IdMap, Instruction, Mount, MountKind};
pub use crate::protocol::{Channel, During, Ending, Failure, Notice, Order, unless_hung_up};
pub use crate::protocol::{Plan, Session, SharedNamespaces};
pub use crate::sys::{descriptors::claim_inherited, entry::run_program};
