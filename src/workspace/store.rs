//! Where private workspaces live: `TMPDIR/pdfx-sandbox-UID/pdfx-RANDOM/N`, all 0700.
//!
//! A sandbox holds a lock on its `pdfx-RANDOM` for as long as it lives. The kernel lifts it when
//! the process dies, so a folder that can be locked has been abandoned.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::{io, thread};

use rustix::fs::{self, AtFlags, CWD, FlockOperation, Mode};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::tree::{self, FOLDER, Next, random_name, remove_tree};

const SHARED_PREFIX: &str = "pdfx-sandbox-";
const PREFIX: &str = "pdfx-";
/// Another process may remove the shared folder, or sweep ours, between two of our steps.
const ATTEMPTS: usize = 100;

#[derive(Debug)]
pub struct Store {
    /// The real path of the folder that this user's sandboxes share.
    shared_path: PathBuf,
    shared: OwnedFd,
    name: CString,
    own: OwnedFd,
    next_job: AtomicU64,
    sweeper: Option<JoinHandle<()>>,
}

impl Store {
    pub fn open(temp: &Path) -> io::Result<Self> {
        let usual = temp.canonicalize()?.join(format!("{SHARED_PREFIX}{}", geteuid().as_raw()));
        let mut shared_path = usual.clone();
        for _ in 0..ATTEMPTS {
            match Self::open_in(&shared_path) {
                Ok(Some(mut store)) => {
                    store.sweep();
                    return Ok(store);
                }
                // Someone else has taken the name.
                Ok(None) => shared_path = usual.with_added_extension(random_name()?),
                Err(Errno::NOENT | Errno::WOULDBLOCK) => {}
                Err(errno) => {
                    let _ = fs::rmdir(&shared_path);
                    return Err(errno.into());
                }
            }
        }
        Err(Errno::AGAIN.into())
    }

    fn open_in(shared_path: &Path) -> Result<Option<Self>, Errno> {
        fs::mkdir(shared_path, Mode::RWXU)
            .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
        let shared = match fs::open(shared_path, FOLDER, Mode::empty()) {
            Err(Errno::ACCESS | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            opened => opened?,
        };
        let stat = fs::fstat(&shared)?;
        if stat.st_uid != geteuid().as_raw() || stat.st_mode & 0o077 != 0 {
            return Ok(None);
        }
        let name = CString::new(format!("{PREFIX}{}", random_name()?)).map_err(|_| Errno::INVAL)?;
        fs::mkdirat(&shared, &name, Mode::RWXU)?;
        let own = claim(shared.as_fd(), &name).inspect_err(|_| {
            let _ = fs::unlinkat(&shared, &name, AtFlags::REMOVEDIR);
        })?;
        fs::statat(&shared, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Some(Self {
            shared_path: shared_path.into(),
            shared,
            name,
            own,
            next_job: AtomicU64::new(0),
            sweeper: None,
        }))
    }

    /// Removes abandoned folders, in the background if there are any.
    fn sweep(&mut self) {
        let mut abandoned = Vec::new();
        // What cannot be swept now is left for the next sandbox.
        let _ = tree::visit_all(self.shared.as_fd(), |entry| {
            if entry.name != self.name.as_c_str() && claim(entry.folder, entry.name).is_ok() {
                abandoned.push(entry.name.to_owned());
            }
            Ok(Next::Continue)
        });
        if abandoned.is_empty() {
            return;
        }
        let Ok(shared) = self.shared.try_clone() else { return };
        let sweep = move || {
            for name in abandoned {
                if let Ok(_claim) = claim(shared.as_fd(), &name) {
                    let _ = remove_tree(shared.as_fd(), &name);
                }
            }
        };
        self.sweeper = thread::Builder::new().name("pdfx-sweep".into()).spawn(sweep).ok();
    }

    /// The folder that no job may see.
    pub fn path(&self) -> &Path {
        &self.shared_path
    }

    /// Whether the folder is still there: a cleaner of `/tmp` may take it from an idle service.
    pub fn exists(&self) -> bool {
        fs::fstat(&self.own).is_ok_and(|stat| stat.st_nlink > 0)
    }

    pub fn create_job(&self) -> io::Result<(CString, OwnedFd)> {
        let name = CString::new(self.next_job.fetch_add(1, Ordering::Relaxed).to_string())?;
        fs::mkdirat(&self.own, &name, Mode::RWXU)?;
        let folder = fs::openat(&self.own, &name, FOLDER, Mode::empty())?;
        Ok((name, folder))
    }

    /// The folder that holds this sandbox's jobs.
    pub fn folder(&self) -> BorrowedFd<'_> {
        self.own.as_fd()
    }

    pub fn remove_job(&self, name: &CString) -> Result<(), Errno> {
        remove_tree(self.own.as_fd(), name)
    }
}

/// Whether `path` has the name of some user's shared folder.
pub fn is_shared_folder(path: &Path) -> bool {
    let uid = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix(SHARED_PREFIX));
    uid.is_some_and(|uid| uid.parse::<u32>().is_ok())
}

fn claim(shared: BorrowedFd<'_>, name: &std::ffi::CStr) -> Result<OwnedFd, Errno> {
    if !name.to_bytes().starts_with(PREFIX.as_bytes()) {
        return Err(Errno::INVAL);
    }
    let folder = fs::openat(shared, name, FOLDER, Mode::empty())?;
    fs::flock(&folder, FlockOperation::NonBlockingLockExclusive).map(|()| folder)
}

impl Drop for Store {
    fn drop(&mut self) {
        self.sweeper.take().map(JoinHandle::join);
        let _ = remove_tree(self.shared.as_fd(), &self.name);
        // This fails, as it should, while another sandbox uses the folder.
        let _ = fs::unlinkat(CWD, &self.shared_path, AtFlags::REMOVEDIR);
    }
}
