//! The file of `--report`. It holds a whole report or does not exist.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags};

use super::{Report, json_line, usage};
use crate::error::Context;
use crate::planner::part_within;
use crate::workspace::{Name, OldFile};
use crate::{ErrorKind, Result};

const ACTION: &str = "write the report to";

/// It is opened before the job, so that a bad path is found in time.
pub struct ReportFile {
    path: PathBuf,
    target: Target,
}

enum Target {
    /// The report appears in `folder` at the end, with the rights of the `old` one.
    Whole { folder: OwnedFd, name: Name, old: Option<OldFile> },
    /// A pipe or device, or a file that cannot be replaced.
    InPlace(File),
}

impl ReportFile {
    /// Removes an earlier report, which must not pass for this job's if this process is killed.
    pub fn create(path: &Path, workspace: Option<&Path>) -> Result<Self> {
        let kind = ErrorKind::Usage;
        let absolute = std::path::absolute(path).cannot_at(kind, ACTION, path)?;
        let workspace = workspace.and_then(|folder| folder.canonicalize().ok());
        let within =
            workspace.map(|real| part_within(&real, absolute.parent().unwrap_or(&absolute)));
        let target = match within.transpose().cannot_at(kind, ACTION, path)?.flatten() {
            // An earlier tool may have left a link under the name, so none is followed.
            Some(subfolder) if subfolder.as_os_str().is_empty() => Target::whole(&absolute, None),
            Some(_) => {
                return Err(usage(format!(
                    "the tool could replace the folder of the report {path:?}"
                ))
                .with_hint("write the report outside the workspace, or at its top"));
            }
            None => Target::choose(&absolute),
        };
        Ok(Self { target: target.cannot_at(kind, ACTION, path)?, path: absolute })
    }

    pub fn can_block(&self) -> bool {
        matches!(self.target, Target::InPlace(_))
    }

    pub fn write(self, report: &Report<'_>) -> Result<()> {
        let line = json_line(report);
        match self.target {
            Target::InPlace(mut file) => file.write_all(&line),
            Target::Whole { folder, name, old } => {
                // A tool or an output may have taken the name meanwhile.
                name.publish(folder.as_fd(), old.as_ref(), true, |file| file.write_all(&line))
            }
        }
        .cannot_at(ErrorKind::Delivery, ACTION, &self.path)
    }
}

impl Target {
    fn choose(path: &Path) -> io::Result<Self> {
        let is_descriptor = path.starts_with("/proc")
            || (path.starts_with("/dev") && !path.starts_with("/dev/shm"));
        let in_place = || File::create(path).map(Self::InPlace);
        match rustix::fs::stat(path) {
            // Appending, so that /dev/stdout or /dev/stderr keeps what the tool wrote there.
            _ if is_descriptor => File::options().append(true).open(path).map(Self::InPlace),
            // A whole file gets its name through /proc. No job runs without it, and the report says so.
            _ if !Path::new("/proc/thread-self").exists() => in_place(),
            Ok(old) if FileType::from_raw_mode(old.st_mode) == FileType::RegularFile => {
                rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?;
                let real = path.canonicalize()?;
                // Its folder may be read-only, or the file a mount of its own.
                Self::whole(&real, Some(OldFile::at(&real)?)).or_else(|_| in_place())
            }
            Err(_) if !path.is_symlink() => Self::whole(path, None),
            _ => in_place(),
        }
    }

    fn whole(path: &Path, old: Option<OldFile>) -> io::Result<Self> {
        let (folder, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let name = Name::new(name.as_ref(), ErrorKind::Usage).map_err(io::Error::other)?;
        rustix::fs::accessat(CWD, folder, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS)?;
        let how = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(folder, how, Mode::empty())?;
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(Self::Whole { folder, name, old }),
        }
    }
}
