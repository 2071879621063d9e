//! `explain`: what a job asked for and did not get.

use std::io::Write;

use pdfx_sandbox::Result;

use crate::run;

pub fn main(args: &run::JobArgs) -> Result<u8> {
    let mut advice = String::new();
    let status = args.perform_here(|command| {
        let explanation = command.explain()?;
        advice = explanation.to_string();
        Ok(explanation.outcome)
    });
    // Last, and on stderr, as stdout is the tool's.
    let _ = std::io::stderr().write_all(advice.as_bytes());
    status
}
