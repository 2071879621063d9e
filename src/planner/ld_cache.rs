//! glibc's `ld.so.cache`: an index from library names to paths.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const PATH: &str = "/etc/ld.so.cache";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;
/// glibc before 2.32 puts a table in an older format first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0\0";
const OLD_HEADER_BYTES: usize = 16;
const OLD_ENTRY_BYTES: usize = 12;

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn current_format(cache: &[u8]) -> Option<&[u8]> {
    let start = match cache.starts_with(OLD_MAGIC) {
        true => {
            (OLD_HEADER_BYTES + word(cache, OLD_MAGIC.len())? * OLD_ENTRY_BYTES).next_multiple_of(8)
        }
        false => 0,
    };
    cache.get(start..).filter(|rest| rest.starts_with(MAGIC))
}

/// Every path listed for `name`: there is one for each architecture and CPU level.
pub fn lookup<'a>(cache: &'a [u8], name: &OsStr) -> Vec<&'a Path> {
    let cache = current_format(cache).unwrap_or_default();
    let count = word(cache, MAGIC.len()).unwrap_or(0);
    let (entries, _) = cache.get(HEADER_BYTES..).unwrap_or_default().as_chunks();
    let path_of = |entry: &[u8; ENTRY_BYTES]| {
        let rest = cache.get(word(entry, 4)?..)?.strip_prefix(name.as_bytes())?;
        let path = cache.get(word(entry, 8)?..).filter(|_| rest.first() == Some(&0))?;
        Some(Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(path).ok()?.to_bytes())))
    };
    entries.iter().take(count).filter_map(path_of).collect()
}
