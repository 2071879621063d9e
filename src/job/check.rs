//! The host check: a real job, with a probe as its tool.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;

use serde::Serialize;

use super::{Budgets, Outcome, SandboxBuilder};
use crate::error::{Error, ErrorKind, Result};
use crate::host::facts::dumps_cores_to_socket;
use crate::host::probe::{NAMESPACES, namespace, root_device};
use crate::planner::cgroup;
use crate::policy::units::{Size, Unit};
use crate::supervisor::launcher::{MARKER, PROBE_ROLE};

/// What [`SandboxBuilder::check`] found. It displays as a short table.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct HostReport {
    /// Whether a real job ran confined.
    pub ok: bool,
    /// The rows.
    pub checks: Vec<Check>,
}

/// One row of a [`HostReport`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked. These names are stable.
    pub name: String,
    /// False if the sandbox cannot keep its promises here. A missing optional layer is not that.
    pub ok: bool,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// For a failure, its [`ErrorKind::code`].
    pub code: Option<&'static str>,
}

impl Check {
    fn passed(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), ok: true, detail: detail.into(), hint: None, code: None }
    }

    /// A protection that was set up, and that the probe then put to the test.
    fn verified(name: &str, holds: bool, detail: impl Into<String>) -> Self {
        let failed = || {
            Self::failed(
                name,
                &Error::new(
                    ErrorKind::UnsupportedHost,
                    "it was set up, and the probe found it not enforced",
                ),
            )
        };
        if holds { Self::passed(name, detail) } else { failed() }
    }

    fn failed(name: &str, error: &Error) -> Self {
        let hint = error.hint().map(Into::into);
        Self {
            name: name.into(),
            ok: false,
            detail: error.to_string(),
            hint,
            code: Some(error.kind().code()),
        }
    }

    fn with_hint(self, hint: &str) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl SandboxBuilder {
    /// Runs the whole real set-up with these options, and a probe inside that tests it. It needs
    /// no other program on the host. The `memory` row assumes [`max_jobs`](Self::max_jobs) jobs at
    /// once if that was changed, and otherwise one for each core.
    ///
    /// ```
    /// let report = pdfx_sandbox::Sandbox::builder().check();
    /// assert!(report.ok, "{report}");
    /// ```
    pub fn check(self) -> HostReport {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let is_capped = self.max_jobs != Self::default().max_jobs;
        let (jobs, budget) = (if is_capped { self.max_jobs } else { cores() }, self.policy.memory);
        let checks = match self.run_probe() {
            Ok(outcome) => rows(&outcome, jobs, budget),
            Err(error) => vec![Check::failed(row_for(&error), &error)],
        };
        HostReport { ok: checks.iter().all(|check| check.ok), checks }
    }

    fn run_probe(self) -> Result<Outcome> {
        let program = self.origin.program()?;
        let sandbox = self.build()?;
        let job = sandbox.job()?;
        let mut probe = job.command(program);
        probe.env(MARKER, PROBE_ROLE);
        if let Some(libraries) = std::env::var_os("LD_LIBRARY_PATH") {
            probe.env("LD_LIBRARY_PATH", libraries);
        }
        let outcome = probe.run()?;
        outcome.ensure_success().map(|()| outcome)
    }
}

fn row_for(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::NamespacesDisabled
        | ErrorKind::NamespacesDenied
        | ErrorKind::ApparmorRestricted
        | ErrorKind::IdMap => "namespaces",
        ErrorKind::MountDenied | ErrorKind::PivotRoot => "pivot_root",
        ErrorKind::ProcUnavailable => "proc",
        ErrorKind::SeccompUnavailable => "seccomp",
        ErrorKind::LandlockUnavailable => "landlock",
        ErrorKind::CgroupUnavailable | ErrorKind::Unmeasurable => "budgets",
        ErrorKind::Workspace => "workspace",
        _ => "launch",
    }
}

fn rows(outcome: &Outcome, jobs: usize, budget: u64) -> Vec<Check> {
    let text = String::from_utf8_lossy(&outcome.stdout);
    let found: BTreeMap<&str, u64> = text
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter_map(|(name, value)| Some((name, value.parse().ok()?)))
        .collect();
    let holds = |name| found.get(name) == Some(&1);
    let protections = outcome.protections;

    let mut rows = Vec::from(NAMESPACES.map(|kind| {
        let name = format!("{kind}_namespace");
        match found.get(kind) {
            _ if kind == "net" && protections.network => Check::passed(&name, "shared, as asked"),
            Some(inside) => Check::verified(&name, Some(*inside) != namespace(kind), "new"),
            None => Check::passed(&name, "created; without /proc it cannot be compared"),
        }
    }));
    rows.extend([
        Check::verified("pivot_root", holds("read_only") && found.get("root").copied() != root_device(), "a read-only root, with the host's gone"),
        Check::verified("workspace", holds("workspace"), "writable"),
        Check::verified("privileges", holds("privileges"), "no capabilities, no_new_privs"),
        match protections.proc {
            true => Check::passed("proc", "fresh"),
            false => Check::passed("proc", "none").with_hint(
                "LibreOffice, Java and /dev/stdin need one: unmask the host's (Docker: --security-opt systempaths=unconfined)",
            ),
        },
        match protections.seccomp {
            true => Check::verified("seccomp", holds("seccomp"), "allow-list"),
            false => Check::passed("seccomp", "off, as asked"),
        },
        match protections.landlock_abi {
            Some(abi) => Check::verified("landlock", holds("landlock"), format!("ABI {abi}")),
            None => Check::passed("landlock", "not enforced").with_hint("for this second wall, use Linux 5.19 or later with `landlock` in `lsm=`"),
        },
        match protections.budgets {
            Budgets::Cgroup => Check::passed("budgets", "cgroup"),
            Budgets::Watchdog if cgroup::divisible().is_some() => Check::passed("budgets", "watchdog")
                .with_hint("`pdfx-exec serve` gets cgroups here, if it is the only process in this cgroup"),
            Budgets::Watchdog => Check::passed("budgets", "watchdog"),
        },
        core_dumps(holds("core")),
        groups(holds("groups")),
        memory(jobs, budget),
        Check::passed("launch", format!("{:.1} ms", outcome.usage.wall.as_secs_f64() * 1e3)),
    ]);
    rows
}

fn core_dumps(has_limit_of_one: bool) -> Check {
    let row = |detail| Check::passed("core_dumps", detail);
    match has_limit_of_one {
        _ if dumps_cores_to_socket() => row("the socket in core_pattern gets registers and arguments")
            .with_hint("no core limit stops a dump to a socket, and its handler may read a crashed tool's memory: use a file or a pipe in kernel.core_pattern"),
        true => row("none"),
        false => row("a piped core_pattern gets registers, but no memory")
            .with_hint("raise the hard core limit above 0 (systemd: LimitCORE=1) to stop those too"),
    }
}

/// The tool sees no number for a group that is not mapped, so the caller's own list is shown.
fn groups(tool_has_none: bool) -> Check {
    let mut kept = rustix::process::getgroups().unwrap_or_default();
    kept.retain(|group| *group != rustix::process::getegid());
    if tool_has_none || kept.is_empty() {
        return Check::passed("groups", "no supplementary groups");
    }
    let numbers = Vec::from_iter(kept.iter().map(|group| group.as_raw().to_string()));
    Check::passed("groups", format!("the tool keeps the caller's groups {}", numbers.join(", ")))
        .with_hint("only root can drop them, so the tool can read those groups' files within its view: run as a user with no supplementary group")
}

fn memory(jobs: usize, budget: u64) -> Check {
    let row = |detail| Check::passed("memory", detail);
    match (cgroup::memory_shortfall(jobs, budget), cgroup::memory_limit()) {
        (Some(shortfall), _) => row(shortfall).with_hint(cgroup::SHORTFALL_HINT),
        (None, Some(limit)) => {
            row(format!("{jobs} x {} fits in {}", Size::format(budget), Size::format(limit)))
        }
        (None, None) => row("no enclosing limit".into()),
    }
}

impl fmt::Display for HostReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, ok, detail, hint, .. } in &self.checks {
            writeln!(f, "{:<5} {name:<17} {detail}", if *ok { "ok" } else { "FAIL" })?;
            hint.iter().try_for_each(|hint| writeln!(f, "      hint: {hint}"))?;
        }
        writeln!(
            f,
            "{}",
            if self.ok { "A real job ran confined." } else { "This host cannot run jobs." }
        )
    }
}
