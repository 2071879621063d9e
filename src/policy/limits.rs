//! The limits in words.

use super::units::{Count, Size, Time, Unit};
use crate::protocol::{Limit, Limits, MOST_IN_TRANSIT, MOST_WATCHES};

macro_rules! entries {
    ($(#[$doc:meta] $name:ident $key:literal: $value:ty as $unit:ident = $default:expr,)*) => {
        /// Each limit's policy key, and its value as a policy file has it.
        pub fn entries(&self) -> Vec<(String, String)> {
            let cpu_time = ("cpu_time", Time::format(self.cpu_time));
            let all = [$(($key, $unit::format(self.$name)),)* cpu_time];
            all.map(|(name, value)| (name.replace('_', "-"), value)).into()
        }
    };
}

impl Limits {
    crate::with_limits!(entries);

    /// Says which limit was reached, its value, and the option that raises it.
    pub(crate) fn describe(&self, limit: Limit) -> String {
        let (what, key) = match limit {
            Limit::Timeout => ("time", "timeout"),
            Limit::CpuTime => ("CPU time", "cpu-time"),
            Limit::Memory => ("memory", "memory"),
            Limit::Processes => ("process", "processes"),
            Limit::FileSize => ("file size", "file-size"),
            Limit::Disk => ("disk", "disk"),
            Limit::Files => ("file count", "files"),
            Limit::Stdout => ("stdout", "max-stdout"),
            Limit::Descriptors => {
                return format!(
                    "the job held over {MOST_WATCHES} epoll watches, or kept descriptors in transit in a socket (at most {MOST_IN_TRANSIT}, briefly)"
                );
            }
        };
        let (_, value) =
            self.entries().into_iter().find(|(name, _)| name == key).unwrap_or_default();
        format!("the job went over its {what} limit of {value} (raise it with --{key})")
    }
}

impl std::fmt::Display for Limits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let each =
            Vec::from_iter(self.entries().iter().map(|(key, value)| format!("{key} {value}")));
        f.write_str(&each.join(", "))
    }
}
