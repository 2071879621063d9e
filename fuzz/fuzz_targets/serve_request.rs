#![no_main]

#[allow(dead_code, reason = "`serve` reads the other fields")]
#[path = "../../src/bin/pdfx-exec/serve/request.rs"]
mod request;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let mut base = pdfx_sandbox::Policy::default();
    base.hide.push("/usr/bin/id".into());
    if let Ok(policy) = request::parse(line).1.and_then(|request| request.policy(&base)) {
        assert!(policy.hide.starts_with(&base.hide));
    }
});
