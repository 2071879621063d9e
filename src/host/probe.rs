//! Runs as the tool of `check`, and reports what it finds around itself.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use crate::sys;

pub const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];

/// The identity of one of this process's namespaces, where there is a `/proc`.
pub fn namespace(kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/self/ns/{kind}")).ok().map(|namespace| namespace.ino())
}

pub fn root_device() -> Option<u64> {
    fs::metadata("/").ok().map(|root| root.dev())
}

/// Prints one `name value` line for each finding. 1 means that the protection holds.
pub fn probe() -> i32 {
    let errno = |result: std::io::Result<()>| result.err().and_then(|error| error.raw_os_error());
    let no_capabilities =
        rustix::thread::capabilities(None).is_ok_and(|sets| sets.permitted.is_empty());
    let findings = [
        ("read_only", errno(fs::create_dir("/probe")) == Some(libc::EROFS)),
        ("workspace", fs::write("/work/probe", "").is_ok()),
        ("privileges", no_capabilities && rustix::thread::no_new_privs() == Ok(true)),
        ("seccomp", sys::process::errno_with_bad_arguments(libc::SYS_unshare) == Some(Errno::PERM)),
        // Its mode and its mount allow this, so only Landlock can refuse.
        (
            "landlock",
            errno(fs::File::options().write(true).open("/dev/zero").map(drop))
                == Some(libc::EACCES),
        ),
        ("groups", rustix::process::getgroups().is_ok_and(|groups| groups.is_empty())),
        ("core", rustix::process::getrlimit(rustix::process::Resource::Core).maximum == Some(1)),
    ];
    let namespaces = NAMESPACES.iter().filter_map(|kind| Some((*kind, namespace(kind)?)));
    let namespaces = namespaces.chain(root_device().map(|device| ("root", device)));
    let mut report = String::new();
    for (name, value) in
        findings.into_iter().map(|(name, holds)| (name, holds.into())).chain(namespaces)
    {
        let _ = writeln!(report, "{name} {value}");
    }
    i32::from(rustix::io::write(rustix::stdio::stdout(), report.as_bytes()) != Ok(report.len()))
}
