//! The kernel's own limits, behind the budgets.

use crate::protocol::{Limits, Rlimit};

/// How far above the process budget the kernel's own limit is, so that a crossing can be seen.
pub(super) const PROCESS_SLACK: u64 = 16;

/// Each lies above its budget, so that a crossing can be seen.
pub fn rlimits(limits: &Limits) -> Vec<Rlimit> {
    // The kernel reads these as signed, and multiplies seconds into nanoseconds.
    let or_unlimited = |value: u64, most: u64| if value < most { value } else { u64::MAX };
    let seconds = limits.cpu_time.as_secs().saturating_add(2);
    let processes = limits.processes.saturating_add(PROCESS_SLACK);
    vec![
        (libc::RLIMIT_CPU as _, or_unlimited(seconds, u32::MAX.into())),
        (libc::RLIMIT_FSIZE as _, or_unlimited(limits.file_size.saturating_add(1), 1 << 63)),
        (libc::RLIMIT_NOFILE as _, limits.open_files),
        (libc::RLIMIT_NPROC as _, or_unlimited(processes, u32::MAX.into())),
    ]
}
