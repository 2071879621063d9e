//! `pdfx-exec check`, as a program of its own.

#[path = "pdfx-exec/check.rs"]
mod check;

use clap::Parser;

/// Test whether this host can run the sandbox, and say what to fix.
#[derive(Parser)]
#[command(name = "pdfx-sandbox-check", version)]
struct Cli {
    #[command(flatten)]
    check: check::Args,
}

fn main() -> std::process::ExitCode {
    pdfx_sandbox::Error::name_flags();
    match Cli::try_parse() {
        Ok(cli) => check::main(&cli.check),
        Err(error) => check::usage_status(&error),
    }
    .into()
}
