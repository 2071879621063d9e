#![no_main]

#[allow(dead_code, reason = "`serve` uses the rest")]
#[path = "../../src/bin/pdfx-exec/serve/request.rs"]
mod request;

use pdfx_sandbox::task::server::tightened;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut input, mut base) = (input, pdfx_sandbox::Policy::default());
    base.hide.push("/usr/bin/id".into());
    while let Some(line) = request::Line::read(&mut input).unwrap() {
        // Whatever the id is, its reply stays one line.
        assert!(!serde_json::to_string(&line.id).unwrap().contains('\n'));
        let Ok(request) = line.request() else { continue };
        let _ = request.stdin();
        if let Ok(policy) = tightened(&base, &request.policy) {
            assert!(policy.hide.starts_with(&base.hide));
        }
    }
});
