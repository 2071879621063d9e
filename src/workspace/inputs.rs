//! Copies inputs into a workspace.

mod copy;
mod walk;

use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::{Backing, Name, Stamp, Workspace};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::tree::FOLDER;
pub use copy::CHUNK_BYTES;
use copy::Copier;

/// File times may be this coarse, so a new input is dated back to make any write to it show.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub enum Source<'a> {
    Bytes(&'a [u8]),
    Reader(&'a mut dyn Read),
    /// A file or folder. Links inside a folder are copied as links, never followed.
    Path(&'a Path),
    /// An opened file or pipe, and when its contents were last changed.
    File(File, Option<SystemTime>),
    /// An empty folder. One that is there already is kept.
    Folder,
    /// A link to this target.
    Link(PathBuf),
}

impl Workspace {
    /// `check` is called now and then, and its error ends the copy.
    pub fn add(
        &mut self,
        name: &Name,
        source: Source<'_>,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        if let Some(holder) = self.holder() {
            holder.resize(u64::MAX, u64::MAX).cannot(ErrorKind::Input, "make room for an input")?;
        }
        let (limits, room) = (self.limits, self.input_room());
        let copier = Copier { name: name.as_path(), limits, room, check };
        match source {
            Source::Bytes(mut bytes) => {
                copier.check_fits(bytes.len() as u64)?;
                self.write(name, None, |file| copier.copy(&mut bytes, file))
            }
            Source::Reader(reader) => self.write(name, None, |file| copier.copy(reader, file)),
            Source::File(file, modified) => self.add_file(name, file, modified, &copier),
            Source::Folder => self.create(name, |this, parent| {
                match this.make_folder(parent, name.last()) {
                    Err(Errno::EXIST) => fs::openat(parent, name.last(), FOLDER, Mode::empty()),
                    made => made,
                }
                .map(drop)
            }),
            Source::Link(target) => self.add_link(name, &target),
            Source::Path(path) => {
                let own = fs::fstat(&self.folder).ok().map(|stat| (stat.st_dev, stat.st_ino));
                Source::walk(name.clone(), path, own).try_for_each(|entry| {
                    let (name, source) = check().and(entry)?;
                    self.add(&name, source, check)
                })
            }
        }
    }

    fn add_file(
        &mut self,
        name: &Name,
        mut file: File,
        modified: Option<SystemTime>,
        copier: &Copier<'_>,
    ) -> Result<()> {
        let (kind, action) = (ErrorKind::Input, "read the input");
        let metadata = file.metadata().cannot_at(kind, action, name.as_path())?;
        if !metadata.is_file() {
            return self.write(name, modified, |target| copier.drain(&file, target));
        }
        copier.check_fits(metadata.len())?;
        if self.already_holds(name, &file) {
            return Ok(());
        }
        self.write(name, modified, |target| copier.copy(&mut file, target))
    }

    fn add_link(&mut self, name: &Name, target: &Path) -> Result<()> {
        self.create(name, |this, parent| match fs::symlinkat(target, parent, name.last()) {
            Err(Errno::EXIST)
                if fs::readlinkat(parent, name.last(), Vec::new())?.as_bytes()
                    == target.as_os_str().as_encoded_bytes() =>
            {
                Ok(())
            }
            made => made.and_then(|()| this.record(parent, name.last())),
        })
    }

    /// Whether a kept folder has this very input already, as it does when a command is run again.
    fn already_holds(&self, name: &Name, source: &File) -> bool {
        matches!(self.backing, Backing::Kept(_))
            && self
                .open_output(name)
                .is_ok_and(|held| same_contents(&held, source).unwrap_or(false))
    }

    fn write(
        &mut self,
        name: &Name,
        modified: Option<SystemTime>,
        fill: impl FnOnce(&mut File) -> Result<u64>,
    ) -> Result<()> {
        let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let (mut file, parent) = self.create(name, |_, parent| {
            let file = fs::openat(parent, name.last(), how, Mode::from_raw_mode(0o644))?;
            Ok((File::from(file), rustix::io::fcntl_dupfd_cloexec(parent, 0)?))
        })?;
        let stored = fill(&mut file).and_then(|bytes| {
            self.input_bytes += bytes;
            let latest = SystemTime::now() - CLOCK_TICK;
            let is_fresh = |time: &SystemTime| (latest..latest + 2 * CLOCK_TICK).contains(time);
            let modified = modified.filter(|time| !is_fresh(time)).unwrap_or(latest);
            file.set_times(FileTimes::new().set_modified(modified))
                .and_then(|()| Ok(self.give_to_tool(file.as_fd())?))
                .and_then(|()| Ok(self.record(parent.as_fd(), name.last())?))
                .cannot_at(ErrorKind::Input, "store the input", name.as_path())
        });
        // Half an input must not pass for a whole one.
        if stored.is_err() {
            let _ = fs::unlinkat(&parent, name.last(), AtFlags::empty());
        }
        stored
    }

    /// Runs `make` on the folder that is to hold `name`, which is made first if need be.
    fn create<T>(
        &mut self,
        name: &Name,
        make: impl FnOnce(&mut Self, BorrowedFd<'_>) -> Result<T, Errno>,
    ) -> Result<T> {
        let made = rustix::io::fcntl_dupfd_cloexec(&self.folder, 0)
            .and_then(|root| {
                name.open_parent(root.as_fd(), |parent, part| self.make_folder(parent, part))
            })
            .and_then(|parent| make(self, parent.as_fd()));
        match made {
            Err(Errno::EXIST) => Err(Error::new(
                ErrorKind::Input,
                format!("the workspace already holds {:?}", name.as_path()),
            )
            .with_hint("give the input another name with --input-as")),
            other => other.cannot_at(ErrorKind::Input, "store the input", name.as_path()),
        }
    }

    fn make_folder(&mut self, parent: BorrowedFd<'_>, name: &OsStr) -> Result<OwnedFd, Errno> {
        fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))?;
        let folder = fs::openat(parent, name, FOLDER, Mode::empty())?;
        self.give_to_tool(folder.as_fd())?;
        self.record(parent, name).map(|()| folder)
    }

    /// Notes a new entry as provided, and so not charged to the job.
    fn record(&mut self, parent: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
        let stat = fs::statx(parent, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS)?;
        self.provided.add(&stat, self.limits.file_size);
        self.contents.add(&stat, self.limits.file_size);
        self.inputs.insert(stat.stx_ino, Stamp::of(&stat));
        Ok(())
    }
}

fn same_contents(one: &File, other: &File) -> io::Result<bool> {
    let (mut one, mut other) = (BufReader::new(one), BufReader::new(other));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
