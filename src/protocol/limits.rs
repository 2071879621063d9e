//! The budgets of a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A tmpfs is this much larger than its budget, so that a crossing can be seen.
pub const TMPFS_SLACK: u64 = 1 << 20;
/// What the kernel spends on one tmpfs entry, at most.
pub const TMPFS_INODE_BYTES: u64 = 1024;

/// Bytes and inodes. A tmpfs that starts without a limit cannot be given one later.
pub const UNLIMITED_TMPFS: (u64, u64) = (1 << 60, 1 << 40);

/// The fixed bounds of [`Limit::Descriptors`].
pub const MOST_IN_TRANSIT: u64 = 512;
pub const MOST_WATCHES: u64 = 1_000_000;

/// How much a folder holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub bytes: u64,
    pub entries: u64,
    /// The parts of sparse files that take no space.
    pub holes: u64,
    /// Files over the size limit. An input may be one.
    pub oversized: u64,
}

/// A budget that can stop a job. It displays as its name in reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Wall-clock time.
    Timeout,
    /// CPU time of all processes together.
    CpuTime,
    /// Memory of all processes and tmpfs files together.
    Memory,
    /// Processes and threads.
    Processes,
    /// The size of one file.
    FileSize,
    /// Bytes added to the workspace.
    Disk,
    /// Entries added to the workspace.
    Files,
    /// Bytes written to stdout.
    Stdout,
    /// Descriptors in transit in sockets, or epoll watches. The kernel counts these for each user.
    Descriptors,
}

/// The one list of limits: each row is its field, its name as text, type, unit and default. Policies, builder
/// methods and flags are made from it by `$make`. `cpu_time` is apart, as its default is not fixed.
#[doc(hidden)]
#[macro_export]
macro_rules! with_limits {
    ($make:ident) => {
        $make! {
            /// Wall-clock time for each command, set-up included [default: 2m]
            timeout "timeout": Duration as Time = Duration::from_secs(120),
            /// Memory of a command's processes, buffers and tmpfs files together [default: 2G]
            memory "memory": u64 as Size = 2 << 30,
            /// Processes and threads at one time [default: 1024]
            processes "processes": u64 as Count = 1024,
            /// Descriptors for each process [default: the caller's own limit, from 1024 to 65536]
            open_files "open_files": u64 as Count = callers_open_files(),
            /// The size of one file [default: 1G]
            file_size "file_size": u64 as Size = 1 << 30,
            /// Bytes that a job may add to its workspace [default: 2G]
            disk "disk": u64 as Size = 2 << 30,
            /// Entries that a job may add to its workspace [default: 100000]
            files "files": u64 as Count = 100_000,
            /// All of a job's inputs together [default: 4G]
            max_input "max_input": u64 as Size = 4 << 30,
            /// Bytes of stdout. More stops the job [default: 256M]
            max_stdout "max_stdout": u64 as Size = 256 << 20,
            /// Bytes of stderr. More is dropped and flagged [default: 1M]
            max_stderr "max_stderr": u64 as Size = 1 << 20,
        }
    };
}

macro_rules! limits {
    ($(#[$doc:meta] $name:ident $key:literal: $value:ty as $unit:ident = $default:expr,)*) => {
        /// The budgets in force. A type's maximum means no limit.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct Limits {
            $(#[$doc] pub $name: $value,)*
            /// CPU time of a command's processes together.
            pub cpu_time: Duration,
        }

        impl Limits {
            #[cfg(test)]
            pub const UNLIMITED: Self = Self { $($name: <$value>::MAX,)* cpu_time: Duration::MAX };
        }
    };
}
with_limits!(limits);
