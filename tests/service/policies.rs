//! No policy gives a plan without its namespaces, or with a writable path of the host's.

use pdfx_sandbox::testing::{Access, Blueprint, MountKind, Program, SharedNamespaces};
use pdfx_sandbox::{LandlockMode, Policy, ProcMode, View};

use crate::support::*;

#[test]
fn no_generated_policy_gives_a_plan_that_lets_the_tool_out() {
    let scratch = Scratch::new();
    scratch.host_sh("mkdir -p a/b job; touch a/file; ln -s / root; ln -s /tmp temp; ln -s /proc/self own; ln -s ../job a/up").ok();
    let places = [
        "/",
        "/etc",
        "/usr",
        "/usr/bin",
        "/dev",
        "/dev/null",
        "/proc",
        "/sys/kernel",
        "/tmp",
        "/work",
        "",
        ".",
        "a",
        "a/b",
        "a/file",
        "a/up",
        "a/b/../..",
        "root",
        "temp",
        "own",
        "job",
    ];
    let mut planned = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let paths = |random: &mut fastrand::Rng| {
            (0..random.usize(..3))
                .map(|_| scratch.join(places[random.usize(..places.len())]))
                .collect::<Vec<_>>()
        };
        let mut policy = Policy::default();
        (policy.ro, policy.hide, policy.workspace) =
            (paths(&mut random), paths(&mut random), random.bool().then(|| scratch.join("job")));
        (policy.network, policy.seccomp) = (random.bool(), random.bool());
        policy.view = [View::System, View::Minimal][random.usize(..2)];
        policy.proc = [ProcMode::Auto, ProcMode::On, ProcMode::Off][random.usize(..3)];
        policy.landlock = [LandlockMode::Auto, LandlockMode::Off][random.usize(..2)];
        let blueprint = Blueprint::new(policy.clone(), None);
        let Ok(plan) = blueprint.and_then(|blueprint| blueprint.plan(&Program::default())) else {
            continue;
        };
        planned += 1;

        assert_eq!(
            plan.shared,
            SharedNamespaces { network: policy.network, ..Default::default() },
            "seed {seed}"
        );
        assert_eq!(plan.filter.is_some(), policy.seccomp);
        assert!(!is_root() || plan.ids.uid.outside != 0);
        for mount in &plan.mounts {
            let is_safe = match &mount.kind {
                MountKind::Bind { access: Access::ReadOnly, source, .. } => {
                    !source.as_encoded_bytes().starts_with(b"/proc") && source != "/"
                }
                MountKind::Bind { access, source, .. } => {
                    *access == Access::Device && source.as_encoded_bytes().starts_with(b"/dev/")
                }
                MountKind::Proc { writable, .. } => !writable,
                kind => {
                    matches!(kind, MountKind::Workspace { .. })
                        == mount.path.as_encoded_bytes().starts_with(b"/work")
                }
            };
            assert!(is_safe, "seed {seed}: {mount:?}");
        }
        assert!(
            matches!(plan.mounts.last(), Some(last) if last.path == "/" && last.kind == MountKind::Seal)
        );
    }
    assert!(planned > 50, "only {planned} policies were valid");
}
