//! What this package's tests, benchmark and fuzz targets need. It is not part of the API.

pub use crate::planner::{Blueprint, FileView, Program};
pub use crate::planner::{elf, filter, ld_cache, libraries, shebang, syscalls};
pub use crate::protocol::{Access, Handler, MountKind, SharedNamespaces};
pub use crate::protocol::{Control, Event, Notice, Order, Request, decode};
pub use crate::sys::process::is_ignored;
