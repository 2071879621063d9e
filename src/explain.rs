//! What a confined tool asked for and did not get, as advice for a policy file.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use syscalls::Sysno;

use crate::job::Outcome;
use crate::planner::{FileView, HostFiles, Mount, Program};
use crate::policy::Policy;
use crate::protocol::Trace;

/// Under these, a package's folder is proposed whole, so that one round finds all of it.
#[rustfmt::skip]
const PACKAGE_HOMES: &[&str] = &[
    "/usr/share", "/usr/local/share", "/usr/libexec", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu",
    "/usr/lib", "/usr/lib64", "/usr/local/lib",
];

/// Where software is kept. Anything else may be private, unless the `system` view has it.
const PUBLIC_HOMES: &[&str] = &["/usr", "/lib", "/lib64", "/bin", "/etc"];

#[rustfmt::skip]
const SENSITIVE: &[&str] = &[
    "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/sudoers",
    "/etc/sudoers.d", "/etc/machine-id", "/etc/hostname", "/etc/krb5.keytab", "/etc/environment",
    "/var/lib/dbus", "/usr/src", "/usr/local/src", "/usr/local/etc",
];

/// Parts of the names of variables that hold secrets, or options and addresses that can.
const SECRET_WORDS: &[&str] =
    &["KEY", "TOKEN", "SECRET", "PASS", "CRED", "AUTH", "PROXY", "URL", "OPT"];

/// Calls whose refusal the C library works around, so that it needs no advice.
const ROUTINE: &[Sysno] = &[Sysno::clone3, Sysno::openat2];

/// Calls that can be allowed at little cost. Allowing any other undoes a promise of the sandbox.
const LOW_RISK: &[Sysno] = &[Sysno::personality, Sysno::ioprio_set];

/// The result of [`Command::explain`](crate::Command::explain). It displays as a report that ends
/// with lines for a policy file. It grants nothing.
///
/// The tool chooses what it asks for, so explain only documents that you trust.
#[derive(Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// How the command ended.
    pub outcome: Outcome,
    /// Paths that exist on the host, were looked for, and are not in the view.
    pub paths: Vec<Finding<PathBuf>>,
    /// Paths of the caller's home that the tool looked for in its own, and did not get.
    pub home: Vec<PathBuf>,
    /// The names of the caller's variables that the policy does not pass, and that may matter.
    pub variables: Vec<Finding<String>>,
    /// Syscalls that the filter refused.
    pub syscalls: Vec<Finding<String>>,
    policy: Policy,
}

/// Something that a policy could add.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding<T> {
    /// The path, or the name of the variable or syscall.
    pub item: T,
    /// Why adding it would be unwise, if it looks so.
    pub warning: Option<&'static str>,
}

impl Explanation {
    pub(crate) fn new(
        outcome: Outcome,
        trace: &Trace,
        policy: &Policy,
        own: &[Mount],
        files: &HostFiles,
        program: &Program,
    ) -> Self {
        let view = &*files.view_for(program);
        let asked = trace.paths.iter().map(|path| (Path::new(path), trace.listed.contains(path)));
        let mut paths = BTreeMap::new();
        let lacks = |path: &PathBuf| {
            !HostFiles::unreachable(own, view, [(path.as_path(), true)].into_iter()).is_empty()
        };
        for (asked, real) in HostFiles::unreachable(own, view, asked) {
            let warning = path_warning(&asked, &real, view);
            // A link can lead from one package's folder to another's, and either may be missing.
            let mut wider: Vec<_> = [&asked, &real]
                .into_iter()
                .filter_map(|path| package_folder(path))
                .filter(|folder| warning.is_none() && is_harmless(folder, view) && lacks(folder))
                .collect();
            if wider.is_empty() {
                wider.push(asked);
            }
            paths.extend(wider.into_iter().map(|path| (path, warning)));
        }
        let denied = trace.denied_syscalls.iter().filter_map(|number| Sysno::new(*number as usize));
        Self {
            outcome,
            paths: paths.into_iter().map(|(item, warning)| Finding { item, warning }).collect(),
            home: files.withheld_from_home(own, trace.paths.iter().map(Path::new)),
            variables: files
                .withheld_variables(program)
                .into_iter()
                .map(|item| Finding { warning: variable_warning(&item), item })
                .collect(),
            syscalls: denied
                .filter(|call| !ROUTINE.contains(call))
                .map(|call| Finding {
                    item: call.name().into(),
                    warning: (!LOW_RISK.contains(&call))
                        .then_some("dangerous: weakens the sandbox, and most tools do without"),
                })
                .collect(),
            policy: policy.clone(),
        }
    }
}

fn variable_warning(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)).then_some("private: it may hold a secret")
}

fn package_folder(path: &Path) -> Option<PathBuf> {
    let in_home = |home| Some(Path::new(home).join(path.strip_prefix(home).ok()?.iter().next()?));
    let listed = || path.ancestors().filter(|folder| HostFiles::is_listed(folder)).last();
    PACKAGE_HOMES.iter().find_map(in_home).or_else(|| listed().map(Into::into))
}

fn is_harmless(folder: &Path, view: &FileView) -> bool {
    folder.canonicalize().is_ok_and(|real| path_warning(folder, &real, view).is_none())
}

fn path_warning(asked: &Path, real: &Path, view: &FileView) -> Option<&'static str> {
    let is_under = |homes: &[&str]| homes.iter().any(|home| real.starts_with(home));
    let is_listed = real.ancestors().any(HostFiles::is_listed);
    let is_software = is_under(PUBLIC_HOMES) || is_listed;
    let holds_sensitive = SENSITIVE.iter().any(|secret| Path::new(secret).starts_with(real));
    let is_public_file = real
        .metadata()
        .is_ok_and(|file| file.mode() & 0o004 != 0 && (file.is_file() || file.is_dir()));
    match () {
        () if real.starts_with("/sys") && is_listed => None,
        () if is_under(&["/dev", "/sys", "/run"]) || asked.starts_with("/sys") => {
            Some("dangerous: speaks of the host, or reaches into it")
        }
        () if real.ancestors().any(|path| view.hides(path)) => {
            Some("private: it is hidden on purpose")
        }
        () if is_under(SENSITIVE) && !is_listed || holds_sensitive || !is_software => {
            Some("private: it may hold secrets or an application")
        }
        () if !is_public_file => Some("private: not everyone on the host can read it"),
        () => None,
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths: Vec<_> = self
            .paths
            .iter()
            .map(|found| (found.item.to_string_lossy().into_owned(), found.warning))
            .collect();
        let syscalls: Vec<_> =
            self.syscalls.iter().map(|found| (found.item.clone(), found.warning)).collect();
        writeln!(f, "# {}", self.outcome)?;
        for (title, findings) in [
            ("Looked for, on the host, and not in the view", &paths),
            ("Syscalls that were denied", &syscalls),
        ] {
            writeln!(f, "# {title}:{}", if findings.is_empty() { " none" } else { "" })?;
            findings.iter().try_for_each(|(item, _)| writeln!(f, "#   {item:?}"))?;
        }
        if !self.home.is_empty() {
            writeln!(f, "# Looked for in the job's home, and only in yours (see home-template):")?;
            self.home.iter().try_for_each(|path| writeln!(f, "#   {path:?}"))?;
        }
        if !self.variables.is_empty() {
            writeln!(f, "# Your variables that were dropped and may matter (name them in env):")?;
            for Finding { item, warning } in &self.variables {
                let warning = warning.map(|warning| format!("  # {warning}")).unwrap_or_default();
                writeln!(f, "#   {item:?}{warning}")?;
            }
        }
        if paths.is_empty() && syscalls.is_empty() {
            return Ok(());
        }
        writeln!(f, "# To add them, put these lines in a policy file, in place of the same keys.")?;
        let granted: Vec<_> =
            self.policy.ro.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        write_list(f, "ro", &granted, &paths)?;
        write_list(f, "allow-syscall", &self.policy.allow_syscall, &syscalls)
    }
}

/// What looks unwise is commented out, so that pasting the list does not add it.
fn write_list(
    f: &mut fmt::Formatter<'_>,
    key: &str,
    granted: &[String],
    findings: &[(String, Option<&str>)],
) -> fmt::Result {
    if granted.is_empty() && findings.is_empty() {
        return Ok(());
    }
    writeln!(f, "{key} = [")?;
    for (item, warning) in granted
        .iter()
        .map(|item| (item, None))
        .chain(findings.iter().map(|(item, warning)| (item, *warning)))
    {
        // The tool chose this text, so it is written on one line and without control characters.
        let escape = |c: char| match c {
            '"' | '\\' => format!("\\{c}"),
            _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
            _ => c.into(),
        };
        let quoted: String = item.chars().map(escape).collect();
        match warning {
            None => writeln!(f, "  \"{quoted}\",")?,
            Some(warning) => writeln!(f, "  # \"{quoted}\",  # {warning}")?,
        }
    }
    writeln!(f, "]")
}
