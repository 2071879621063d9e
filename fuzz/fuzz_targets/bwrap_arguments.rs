#![no_main]

#[allow(dead_code, unused_imports, reason = "the front end reads the other fields")]
#[path = "../../src/bin/pdfx-exec/bwrap/arguments/mod.rs"]
mod arguments;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use arguments::{Options, Request};

// Words end at a NUL. What follows the first newline is the contents of every `--args` descriptor.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut halves = input.splitn(2, |byte| *byte == b'\n');
    let (line, file) = (halves.next().unwrap_or_default(), halves.next());
    let words: Vec<OsString> =
        line.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).into()).collect();
    let mut options = Options::default();
    let mut read = |_| file.map(Vec::from).ok_or_else(String::new);
    match arguments::parse(words.clone(), &mut options, &mut read) {
        Ok(Request::Run) => {
            assert!(!options.command.is_empty() && words.ends_with(&options.command));
            assert!(options.hostname.is_none() || options.unshare_uts);
            assert!(options.operations.iter().all(|operation| operation.mode <= Some(0o7777)));
        }
        Ok(Request::Help | Request::Version) => {}
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
