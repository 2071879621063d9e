//! `--shard I/N`: a share of the inputs that needs no word with the other shares.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use super::digest;

#[derive(Clone, Copy)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |part: &str| part.trim().parse().ok();
        text.split_once('/')
            .and_then(|(index, count)| Some(Self { index: number(index)?, count: number(count)? }))
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("write I/N with I from 1 to N, such as 1/4")
    }
}

impl Shard {
    /// Neither the order of the inputs nor where the tree is mounted plays a part. Nor does the
    /// extension: `a.pdf` and `a.doc` meet in one share, which can then see their outputs collide.
    pub fn holds(self, mirrored_folder: &Path, input: &Path) -> bool {
        let parts = [mirrored_folder.as_os_str(), input.file_stem().unwrap_or_default()];
        digest::stable(parts.map(OsStrExt::as_bytes)) % self.count + 1 == self.index
    }
}
