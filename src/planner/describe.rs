//! A plan as text, for `--dry-run`.

use std::fmt;

use crate::protocol::{MountKind, Plan};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shared = self.shared;
        let optional = [
            ("network", shared.network),
            ("ipc", shared.ipc),
            ("uts", shared.uts),
            ("cgroup", shared.cgroup),
        ];
        let fresh: Vec<_> =
            optional.iter().filter(|(_, shared)| !shared).map(|(name, _)| *name).collect();
        writeln!(f, "new namespaces: user mount pid {}", fresh.join(" "))?;
        writeln!(f, "user on the host: {}:{}", self.ids.uid.outside, self.ids.gid.outside)?;
        writeln!(f, "root:")?;
        for mount in &self.mounts {
            write!(f, "  {:?}: ", mount.path)?;
            match &mount.kind {
                MountKind::Directory { mode } => writeln!(f, "folder, mode {mode:o}"),
                MountKind::File { contents, .. } => writeln!(f, "file of {} bytes", contents.len()),
                MountKind::Copy { range, .. } => {
                    writeln!(f, "file of {} bytes", range.end - range.start)
                }
                MountKind::Symlink { target } => writeln!(f, "link to {target:?}"),
                MountKind::Bind { source, access, .. } => {
                    writeln!(f, "bind of {source:?}, {access:?}")
                }
                MountKind::Workspace { executable: false } => {
                    writeln!(f, "the workspace, writable, noexec")
                }
                MountKind::Workspace { .. } => writeln!(f, "the workspace, writable"),
                MountKind::Filled { .. } => writeln!(f, "gives the memory budget"),
                MountKind::Tmpfs { bytes: Some(bytes), .. } => {
                    writeln!(f, "tmpfs of {bytes} bytes")
                }
                MountKind::Tmpfs { .. } => writeln!(f, "empty tmpfs"),
                MountKind::Proc { .. } => writeln!(f, "fresh procfs"),
                MountKind::Blank => writeln!(f, "reads as empty"),
                MountKind::Seal => writeln!(f, "made read-only"),
                other => writeln!(f, "{other:?}"),
            }?;
        }
        match &self.landlock {
            None => writeln!(f, "Landlock: off")?,
            Some(rules) => {
                writeln!(f, "Landlock: ABI {}", rules.abi)?;
                rules
                    .grants
                    .iter()
                    .try_for_each(|(path, grant)| writeln!(f, "  {path:?}: {grant:?}"))?;
            }
        }
        match self.filter.as_ref().map(|filter| filter.instructions.len()) {
            None => writeln!(f, "seccomp: off"),
            Some(length) => writeln!(f, "seccomp: an allow-list of {length} instructions"),
        }
    }
}
