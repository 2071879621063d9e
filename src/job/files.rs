//! A job's inputs and outputs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Job;
use super::job::JobState;
use crate::error::{ErrorKind, Result};
use crate::workspace::{Delivered, Delivery, Name, OutputFile, Source};

/// The most that [`Job::read_output`] reads into memory.
const MAX_READ_BYTES: u64 = 256 << 20;

impl Job {
    /// Stores `bytes` under `name`, and returns the absolute path that the tool sees. Pass that
    /// path to the tool: unlike a name such as `-v`, it cannot be taken for an option.
    ///
    /// All of a job's inputs together may be as large as [`max_input`](crate::SandboxBuilder::max_input).
    pub fn add_input(
        &mut self,
        name: impl AsRef<Path>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<PathBuf> {
        self.0.add(name.as_ref(), Source::Bytes(bytes.as_ref()))
    }

    /// As [`add_input`](Self::add_input), streaming from `reader`.
    pub fn add_input_from(
        &mut self,
        name: impl AsRef<Path>,
        mut reader: impl Read,
    ) -> Result<PathBuf> {
        self.0.add(name.as_ref(), Source::Reader(&mut reader))
    }

    /// As [`add_input`](Self::add_input), copying the file or folder at `source`. Links inside a
    /// folder are copied as links, and never followed. A pipe is read to its end, and fails if that
    /// takes longer than the timeout.
    pub fn add_input_path(
        &mut self,
        name: impl AsRef<Path>,
        source: impl AsRef<Path>,
    ) -> Result<PathBuf> {
        self.0.add(name.as_ref(), Source::Path(source.as_ref()))
    }

    /// Opens a plain file of the workspace. A symlink, FIFO or socket is refused, and no link is
    /// followed on the way. Its size is within the `file_size` budget if the command was.
    pub fn open_output(&self, name: impl AsRef<Path>) -> Result<File> {
        self.0.open(name.as_ref())
    }

    /// Reads a whole output of at most 256 MiB.
    pub fn read_output(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.0.read(name.as_ref(), None)
    }

    /// Reads a whole output, or fails if it is larger than `max_bytes`.
    pub fn read_output_up_to(&self, name: impl AsRef<Path>, max_bytes: u64) -> Result<Vec<u8>> {
        self.0.read(name.as_ref(), Some(max_bytes))
    }

    /// The plain files that commands have made or changed, sorted, and without dot files.
    pub fn list_outputs(&self) -> Result<Vec<OutputFile>> {
        self.0.list()
    }

    /// Copies outputs to a folder of the caller's. All are checked before the first is copied, and
    /// each arrives whole or not at all, with no execute, setuid or setgid bit.
    pub fn deliver(&self, delivery: &Delivery) -> Result<Vec<Delivered>> {
        self.0.deliver(delivery)
    }

    /// As [`deliver`](Self::deliver), telling `arrived` of each file, also when a later one fails.
    pub fn deliver_each(&self, delivery: &Delivery, arrived: impl FnMut(Delivered)) -> Result<()> {
        self.0.deliver_each(delivery, arrived)
    }
}

/// What tasks need beyond the API.
#[cfg(feature = "cli")]
impl Job {
    pub(crate) fn add_source(&self, name: &Path, source: Source<'_>) -> Result<()> {
        self.0.add(name, source).map(drop)
    }

    /// The names that `wanted` stands for, all checked.
    pub(crate) fn select_outputs(&self, wanted: &[crate::Wanted]) -> Result<Vec<Name>> {
        self.0.while_idle(|job| job.workspace.select(wanted))
    }

    pub(crate) fn snapshot(&self) -> Result<crate::workspace::Snapshot> {
        self.0.while_idle(|job| job.workspace.snapshot())
    }

    pub(crate) fn blueprint(&self) -> Result<std::sync::Arc<crate::planner::Blueprint>> {
        self.0.while_idle(|job| Ok(job.plans.blueprint.clone()))
    }
}

/// The work of both the blocking and the async job.
impl JobState {
    pub fn add(&self, name: &Path, source: Source<'_>) -> Result<PathBuf> {
        let name = Name::new(name, ErrorKind::Input)?;
        self.while_idle(|job| job.workspace.add(&name, source, &|| self.check_not_stopped()))?;
        Ok(name.inside())
    }

    pub fn open(&self, name: &Path) -> Result<File> {
        self.while_idle(|job| job.workspace.open_output(&Name::new(name, ErrorKind::OutputUnsafe)?))
    }

    pub fn read(&self, name: &Path, max_bytes: Option<u64>) -> Result<Vec<u8>> {
        let name = Name::new(name, ErrorKind::OutputUnsafe)?;
        self.while_idle(|job| job.workspace.read_output(&name, max_bytes.unwrap_or(MAX_READ_BYTES)))
    }

    pub fn list(&self) -> Result<Vec<OutputFile>> {
        self.while_idle(|job| job.workspace.list_outputs())
    }

    pub fn deliver(&self, delivery: &Delivery) -> Result<Vec<Delivered>> {
        let mut delivered = Vec::new();
        self.deliver_each(delivery, |file| delivered.push(file)).map(|()| delivered)
    }

    pub fn deliver_each(&self, delivery: &Delivery, arrived: impl FnMut(Delivered)) -> Result<()> {
        self.while_idle(|job| job.workspace.deliver(delivery, arrived))
    }
}
