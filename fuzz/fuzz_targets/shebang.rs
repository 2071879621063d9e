#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(line) = pdfx_sandbox::testing::shebang::Shebang::parse(data) {
        let interpreter = line.interpreter.as_os_str().as_encoded_bytes();
        assert!(
            !interpreter.is_empty() && !interpreter.iter().any(|byte| b" \t\n\0".contains(byte))
        );
        assert!(line.env_program().is_none_or(|name| !name.is_empty()));
    }
});
