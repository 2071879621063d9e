#![no_main]

use std::os::unix::ffi::OsStrExt;
use std::path::Component;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(wanted) = pdfx_sandbox::Wanted::parse(std::ffi::OsStr::from_bytes(data)) {
        let mut parts = wanted.as_path().components().peekable();
        assert!(parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_))));
    }
});
