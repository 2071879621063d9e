//! A job's policy may be tighter than its sandbox's, and never looser.

use super::{BudgetMode, LandlockMode, Policy, ProcMode, View};
use crate::error::{Error, ErrorKind, Result};

/// What a key means that has its default value and would loosen the sandbox's policy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Defaults {
    /// It was never set, so the sandbox's value holds.
    Inherit,
    Refuse,
}

fn within<T: PartialEq>(part: &[T], whole: &[T]) -> bool {
    part.iter().all(|item| whole.contains(item))
}

impl Policy {
    /// This policy as it applies under `base`. The error names the first key that would loosen it.
    pub(crate) fn under(mut self, base: &Self, defaults: Defaults) -> Result<Self> {
        let unset = Self::default();
        macro_rules! check {
            ($($key:ident: $holds:expr,)*) => {$(
                match $holds {
                    true => {}
                    false if defaults == Defaults::Inherit && self.$key == unset.$key => {
                        self.$key.clone_from(&base.$key);
                    }
                    false => {
                        let key = stringify!($key).replace('_', "-");
                        let message = format!("a job may tighten the policy, and its {key:?} would loosen it");
                        return Err(Error::new(ErrorKind::InvalidPolicy, message));
                    }
                }
            )*};
        }
        macro_rules! check_limits {
            ($(#[$doc:meta] $name:ident $key:literal: $value:ty as $unit:ident = $default:expr,)*) => {
                check! { $($name: self.$name <= base.$name,)* }
            };
        }
        if defaults == Defaults::Inherit && !within(&base.hide, &self.hide) {
            self.hide.splice(..0, base.hide.iter().cloned());
        }
        crate::with_limits!(check_limits);
        check! {
            cpu_time: self.limits().cpu_time <= base.limits().cpu_time,
            workspace: self.workspace == base.workspace,
            user: self.user == base.user,
            in_memory: self.in_memory >= base.in_memory,
            view: self.view == base.view || self.view == View::Minimal,
            ro: within(&self.ro, &base.ro),
            hide: within(&base.hide, &self.hide),
            home_template: self.home_template.is_none() || self.home_template == base.home_template,
            env: within(&self.env, &base.env),
            network: self.network <= base.network,
            loopback: self.loopback <= (base.loopback || base.network),
            allow_exec: self.allow_exec <= base.allow_exec,
            proc: base.proc != ProcMode::Off || self.proc == ProcMode::Off,
            seccomp: self.seccomp >= base.seccomp,
            allow_syscall: within(&self.allow_syscall, &base.allow_syscall),
            landlock: base.landlock == LandlockMode::Off
                || [base.landlock, LandlockMode::Require].contains(&self.landlock),
            cgroup: self.cgroup == base.cgroup,
            budgets: [base.budgets, BudgetMode::Require].contains(&self.budgets),
        }
        self.validate().map(|()| self)
    }
}
