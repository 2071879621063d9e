//! The kernel's totals for sockets. For a job that can use IP, they stand in for the buffers that no
//! descriptor shows. Others move them too.

use std::io;

use super::read;

#[derive(Debug, Clone, Copy, Default)]
pub struct Network {
    /// In the job's network namespace, which may be the host's.
    pub unix_sockets: u64,
    /// On the whole host.
    pub tcp_bytes: u64,
}

impl Network {
    pub fn of(process: u32) -> io::Result<Self> {
        let mut totals = Self::default();
        for line in read(format!("{process}/net/protocols"))?.lines() {
            let number = |column: &str| column.parse().unwrap_or(0);
            match Vec::from_iter(line.split_whitespace())[..] {
                ["UNIX" | "UNIX-STREAM", _, sockets, ..] => totals.unix_sockets += number(sockets),
                ["TCP", _, _, pages, ..] => {
                    totals.tcp_bytes = number(pages) * crate::sys::process::page_size()
                }
                _ => {}
            }
        }
        Ok(totals)
    }

    /// Keeps the lowest totals so far, and returns how far `now` is above them.
    pub fn grown_to(&mut self, now: Self) -> Self {
        self.unix_sockets = self.unix_sockets.min(now.unix_sockets);
        self.tcp_bytes = self.tcp_bytes.min(now.tcp_bytes);
        Self {
            unix_sockets: now.unix_sockets - self.unix_sockets,
            tcp_bytes: now.tcp_bytes - self.tcp_bytes,
        }
    }
}
