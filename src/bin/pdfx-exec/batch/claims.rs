//! Which output names are taken, so that no job replaces what another has made.

use std::collections::{BTreeSet, HashSet};
use std::ops::Bound::{Included, Unbounded};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::plan::{Plan, name};

#[derive(Clone, Default)]
pub struct Claims {
    names: HashSet<u64>,
    /// Under `--overwrite`, how each pattern starts. None of them starts with another. Without it,
    /// patterns that overlap end in an error for one file, and lose nothing.
    starts: BTreeSet<Vec<u8>>,
}

impl Claims {
    /// Takes the names for all outputs of `input`, or returns one that is taken.
    pub fn claim(&mut self, plan: &Plan, input: &Path) -> Result<(), PathBuf> {
        let folder = plan.folder(input);
        let (mut keys, mut starts) = (Vec::new(), BTreeSet::new());
        for output in &plan.outputs {
            let path = folder.join(output.name(name(input)));
            let start = Some(output)
                .filter(|output| plan.overwrite && output.is_pattern())
                .map(|output| output.start(name(input)))
                .filter(|start| !start.is_empty())
                .map(|start| [folder.as_os_str().as_bytes(), start.as_bytes()].join(&0));
            let key = plan.key(&path);
            if self.names.contains(&key) || start.as_ref().is_some_and(|s| self.overlaps(s)) {
                return Err(path);
            }
            keys.push(key);
            starts.extend(start);
        }
        self.names.extend(keys);
        for start in starts {
            if !self.overlaps(&start) {
                self.starts.insert(start);
            }
        }
        Ok(())
    }

    pub fn add(&mut self, key: u64) {
        self.names.insert(key);
    }

    pub fn contains(&self, key: u64) -> bool {
        self.names.contains(&key)
    }

    fn overlaps(&self, start: &[u8]) -> bool {
        let before = self.starts.range::<[u8], _>((Unbounded, Included(start))).next_back();
        let after = self.starts.range::<[u8], _>((Included(start), Unbounded)).next();
        before.is_some_and(|other| start.starts_with(other))
            || after.is_some_and(|other| other.starts_with(start))
    }
}
