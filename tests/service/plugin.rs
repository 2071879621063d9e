//! A `cdylib` that uses the sandbox, for a test that loads it into another program.

/// Returns 0 if a sandboxed `true` succeeded.
#[allow(unsafe_code, reason = "an exported name")]
#[unsafe(no_mangle)]
pub extern "C" fn run_true() -> i32 {
    let builder = std::env::var_os("PLUGIN_HELPER")
        .into_iter()
        .fold(pdfx_sandbox::Sandbox::builder(), |builder, path| builder.helper(path));
    let ran =
        builder.build().and_then(|sandbox| sandbox.job()?.command("true").run()?.ensure_success());
    i32::from(ran.inspect_err(|error| eprintln!("{error}: {:?}", error.hint())).is_err())
}
