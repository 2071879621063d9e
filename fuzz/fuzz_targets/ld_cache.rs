#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for name in ["libc.so.6", ""] {
        let paths = pdfx_sandbox::testing::ld_cache::lookup(data, name.as_ref());
        assert!(paths.iter().all(|path| !path.as_os_str().as_encoded_bytes().contains(&0)));
    }
});
