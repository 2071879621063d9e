//! Copies inputs into a workspace.

use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::tree::FOLDER;
use super::{Backing, Name, Stamp, Workspace};
use crate::error::{Context, Error, ErrorKind, Result};

/// How much is copied between two looks at whether the job was stopped.
const CHUNK_BYTES: u64 = 64 << 20;
/// File times may be this coarse, so a new input is dated back to make any write to it show.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub enum Source<'a> {
    Bytes(&'a [u8]),
    Reader(&'a mut dyn Read),
    /// A file or folder. Links inside a folder are copied as links, never followed.
    Path(&'a Path),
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
        match source {
            Source::Bytes(bytes) => self.write(name, None, |file| {
                file.write_all(bytes).cannot_at(ErrorKind::Input, "store the input", name.as_path())
            }),
            Source::Reader(reader) => {
                self.write(name, None, |file| copy(reader, file, name, check))
            }
            Source::Path(path) => self.add_tree(name, path, check),
        }
    }

    fn add_tree(&mut self, name: &Name, path: &Path, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let (kind, action) = (ErrorKind::Input, "read the input");
        let mut pending =
            vec![(name.clone(), path.to_owned(), path.metadata().cannot_at(kind, action, path)?)];
        while let Some((name, source, metadata)) = pending.pop() {
            check()?;
            if metadata.is_dir() {
                if self.holds_jobs(&source, &metadata) {
                    continue;
                }
                self.create(&name, |this, parent| match this.make_folder(parent, name.last()) {
                    Err(Errno::EXIST) => fs::openat(parent, name.last(), FOLDER, Mode::empty()),
                    made => made,
                })?;
                for entry in source.read_dir().cannot_at(kind, action, &source)? {
                    let entry = entry.cannot_at(kind, action, &source)?;
                    let metadata = entry.metadata().cannot_at(kind, action, entry.path())?;
                    pending.push((
                        Name::new(&name.as_path().join(entry.file_name()), kind)?,
                        entry.path(),
                        metadata,
                    ));
                }
            } else if metadata.is_symlink() {
                let target = source.read_link().cannot_at(kind, action, &source)?;
                self.create(&name, |this, parent| {
                    match fs::symlinkat(&target, parent, name.last()) {
                        Err(Errno::EXIST)
                            if fs::readlinkat(parent, name.last(), Vec::new())?.as_bytes()
                                == target.as_os_str().as_encoded_bytes() =>
                        {
                            Ok(())
                        }
                        made => made.and_then(|()| this.record(parent, name.last())),
                    }
                })?;
            } else if metadata.is_file() || source == path {
                // A pipe that is named directly, such as /dev/stdin, is read to its end.
                let mut file = File::open(&source).cannot_at(kind, action, &source)?;
                if !(metadata.is_file() && self.already_holds(&name, &file)) {
                    let modified = metadata.modified().ok().filter(|_| metadata.is_file());
                    self.write(&name, modified, |target| copy(&mut file, target, &name, check))?;
                }
            } else {
                return Err(Error::new(
                    kind,
                    format!("the input {source:?} is not a file, folder or link"),
                ));
            }
        }
        Ok(())
    }

    /// Whether an input folder's subfolder is this workspace, or the home of all private ones.
    fn holds_jobs(&self, path: &Path, folder: &std::fs::Metadata) -> bool {
        let is_same = |stat: fs::Stat| (stat.st_dev, stat.st_ino) == (folder.dev(), folder.ino());
        let is_store = path.file_name().is_some_and(|name| {
            name.as_encoded_bytes().starts_with(super::store::SHARED_PREFIX.as_bytes())
        });
        fs::fstat(&self.folder).is_ok_and(is_same) || (is_store && folder.mode() & 0o777 == 0o700)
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
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let (mut file, parent) = self.create(name, |_, parent| {
            let file = fs::openat(parent, name.last(), how, Mode::from_raw_mode(0o644))?;
            Ok((File::from(file), rustix::io::fcntl_dupfd_cloexec(parent, 0)?))
        })?;
        let stored = fill(&mut file).and_then(|()| {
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

fn copy<R: Read + ?Sized>(
    source: &mut R,
    target: &mut File,
    name: &Name,
    check: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut chunk = || io::copy(&mut Read::take(&mut *source, CHUNK_BYTES), target);
    while chunk().cannot_at(ErrorKind::Input, "copy the input", name.as_path())? == CHUNK_BYTES {
        check()?;
    }
    Ok(())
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
