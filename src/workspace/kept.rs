//! `--workspace`: an existing folder, which must offer the tool no way out.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, Stat, StatxAttributes};

use super::{Backing, Stamp, Stamps, Workspace};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::{Limits, User};
use crate::tree::{Next, file_type, tally};

impl Workspace {
    pub fn kept(path: &Path, tool: Option<User>, limits: Limits) -> Result<Self> {
        let kind = ErrorKind::Workspace;
        let folder = fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).cannot_at(
            kind,
            "open the workspace",
            path,
        )?;
        let stat = fs::fstat(&folder).cannot_at(kind, "open the workspace", path)?;
        if let Some(user) = tool.filter(|user| !can_write(&stat, *user)) {
            return Err(Error::new(kind, format!("the workspace {path:?} cannot be written by {user}, and the tool never runs as root"))
                .with_hint(format!("run `chown -R {user}` on the folder, pass --user UID:GID, or leave out --workspace and use --input and --output")));
        }

        let mut stamps = Stamps::new();
        let mut problem = None;
        let mut links_unseen = BTreeMap::new();
        let contents = tally(folder.as_fd(), limits.file_size, |entry, stat, _| {
            let what = match file_type(stat) {
                _ if stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => "is a mount",
                FileType::Directory => return Ok(Next::Continue),
                FileType::RegularFile | FileType::Symlink => {
                    stamps.insert(stat.stx_ino, Stamp::of(stat));
                    if stat.stx_nlink > 1 {
                        let unseen = &mut links_unseen
                            .entry(stat.stx_ino)
                            .or_insert_with(|| (stat.stx_nlink, entry.path()))
                            .0;
                        *unseen = unseen.saturating_sub(1);
                    }
                    return Ok(Next::Continue);
                }
                FileType::Socket => "is a socket",
                FileType::Fifo => "is a FIFO",
                _ => "is a device",
            };
            problem = Some((entry.path(), what));
            Ok(Next::Stop)
        })
        .cannot_at(kind, "inspect the workspace", path)?;
        let linked_outside = links_unseen.into_values().find(|(unseen, _)| *unseen > 0);
        if let Some((name, what)) =
            problem.or(linked_outside.map(|(_, name)| (name, "has a hard link outside it")))
        {
            return Err(Error::new(
                kind,
                format!("the workspace {path:?} would let the tool reach outside: {name:?} {what}"),
            )
            .with_hint(
                "use a folder that holds only plain copies, or leave out --workspace and use --input",
            ));
        }
        let real_path = path.canonicalize().cannot_at(kind, "open the workspace", path)?;
        let mut workspace = Self::empty(folder, Backing::Kept(real_path), tool, limits);
        (workspace.mode, workspace.inputs) = (Mode::from_raw_mode(stat.st_mode), stamps);
        (workspace.provided, workspace.contents) = (contents, contents);
        Ok(workspace)
    }
}

fn can_write(folder: &Stat, user: User) -> bool {
    let shift = match folder {
        _ if folder.st_uid == user.uid => 6,
        _ if folder.st_gid == user.gid => 3,
        _ => 0,
    };
    folder.st_mode >> shift & 0o3 == 0o3
}
