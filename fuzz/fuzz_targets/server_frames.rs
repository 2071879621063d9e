#![no_main]

use std::io::Write;
use std::os::unix::net::UnixStream;

use pdfx_sandbox::task::server::tightened;
use pdfx_sandbox::task::wire::{Connection, Fault, MAX_REQUEST_BYTES, PROTOCOL, Request, Size};

/// Less than a socket's buffer, so that writing it all first cannot block.
const MAX_BYTES: usize = 64 << 10;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = &input[..input.len().min(MAX_BYTES)];
    let (mut client, server) = UnixStream::pair().unwrap();
    // First as the body of a good frame, and then as raw bytes.
    let length = (input.len() as u32).to_le_bytes();
    client
        .write_all(&[b"PDFX", &PROTOCOL.to_le_bytes()[..], &length, input, input].concat())
        .unwrap();
    drop(client);

    let server = Connection::new(server.into()).unwrap();
    let mut base = pdfx_sandbox::Policy::default();
    base.hide.push("/usr/bin/id".into());
    let admit = |Size { bytes, .. }, _| {
        if bytes > MAX_REQUEST_BYTES { Err(Fault::TooLong(bytes)) } else { Ok(()) }
    };
    loop {
        match server.receive(admit) {
            Ok((Request::Job(job), _)) => {
                if let Ok(policy) = tightened(&base, &job.policy) {
                    assert!(policy.hide.starts_with(&base.hide));
                }
            }
            Ok(_) | Err(Fault::Malformed(_)) => {}
            Err(_) => return,
        }
    }
});
