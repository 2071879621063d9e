//! A process's `stat` file in `/proc`.

use std::ops::Range;

/// Its fields, which are numbered as in proc(5).
pub struct Stat<'a>(Vec<&'a [u8]>);

impl<'a> Stat<'a> {
    pub fn parse(text: &'a [u8]) -> Self {
        // The name before the last `)` is the process's to choose.
        let after_name = text.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        Self(after_name.trim_ascii().split(|byte| *byte == b' ').collect())
    }

    /// 0 if it is missing.
    pub fn number(&self, field: usize) -> u64 {
        self.0.get(field - 3).and_then(|text| str::from_utf8(text).ok()?.parse().ok()).unwrap_or(0)
    }

    pub fn state(&self) -> Option<u8> {
        self.0.first()?.first().copied()
    }

    /// Where the kernel loaded the executable's code.
    pub fn code(&self) -> Range<usize> {
        self.number(26) as usize..self.number(27) as usize
    }

    /// Whether the file size limit has stopped a write of the main thread, which blocks the signal.
    pub fn hit_file_size(&self) -> bool {
        self.has_signal(31, libc::SIGXFSZ)
    }

    pub fn ignores_children(&self) -> bool {
        self.has_signal(33, libc::SIGCHLD)
    }

    fn has_signal(&self, field: usize, signal: i32) -> bool {
        self.number(field) >> (signal - 1) & 1 == 1
    }
}
