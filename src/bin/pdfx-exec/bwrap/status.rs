//! What `--info-fd` and `--json-status-fd` are told, laid out as bwrap does: some callers match text.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use pdfx_sandbox::internal::{Jail, SharedNamespaces};

/// Names the sandbox's init and its new namespaces. `info` ends here.
pub fn started(
    jail: &Jail,
    shared: SharedNamespaces,
    info: Option<File>,
    status: Option<&File>,
) -> io::Result<()> {
    let namespaces = [
        ("cgroup", shared.cgroup),
        ("ipc", shared.ipc),
        ("mnt", false),
        ("net", shared.network),
        ("pid", false),
        ("uts", shared.uts),
    ];
    let mut members = vec![format!("\"child-pid\": {}", jail.pid)];
    for (name, _) in namespaces.into_iter().filter(|(_, shared)| !shared) {
        // An init that has failed has no namespaces left.
        if let Ok(namespace) = fs::metadata(format!("/proc/{}/ns/{name}", jail.pid_in_proc)) {
            members.push(format!("\"{name}-namespace\": {}", namespace.ino()));
        }
    }
    if let Some(mut info) = info {
        info.write_all(format!("{{\n    {}\n}}\n", members.join(",\n    ")).as_bytes())?;
    }
    status.map_or(Ok(()), |mut status| {
        status.write_all(format!("{{ {} }}\n", members.join(", ")).as_bytes())
    })
}

pub fn ended(mut status: &File, code: u8) {
    // A reader that has left changes nothing about how the command ended.
    let _ = status.write_all(format!("{{ \"exit-code\": {code} }}\n").as_bytes());
}
