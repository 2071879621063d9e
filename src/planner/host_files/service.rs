//! The caller's own executable, which holds its code and often its keys.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::planner::view::FileView;
use crate::sys::stat::Stat;

/// Its real path. After an upgrade, that of the file that replaced it.
pub fn executable() -> Option<PathBuf> {
    let link = fs::read_link("/proc/self/exe").ok()?;
    let path = link.as_os_str().as_bytes();
    Some(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into())
}

/// Whether tools may need the executable too: it is an interpreter that loaded this library, or one
/// file that serves as many programs.
pub fn is_shared(view: &FileView, executable: &Path) -> bool {
    let serves_as = |path| view.route(Path::new(path)).is_ok_and(|it| it.real == executable);
    holds_this_code() == Some(false) || ["/bin/sh", "/usr/bin/env"].into_iter().any(serves_as)
}

fn holds_this_code() -> Option<bool> {
    let stat = fs::read("/proc/self/stat").ok()?;
    Some(Stat::parse(&stat).code().contains(&(holds_this_code as *const ()).addr()))
}
