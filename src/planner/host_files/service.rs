//! The caller's own executable, which holds its code and often its keys.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::planner::view::FileView;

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
    // Fields 26 and 27 of proc(5): where the kernel loaded the executable's code.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut code = after_name.split_whitespace().skip(23).map(str::parse::<usize>);
    let code = code.next()?.ok()?..code.next()?.ok()?;
    Some(code.contains(&(holds_this_code as *const ()).addr()))
}
