//! `explain`: what a job asked for and did not get.

use std::io::Write;

use pdfx_sandbox::Result;

use crate::run;

#[derive(clap::Args)]
#[group(id = "explain")]
pub struct Args {
    /// Run nothing, and print the whole plan
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    run: run::Args,
}

pub fn main(args: &Args) -> Result<u8> {
    if args.dry_run {
        let sandbox = run::sandbox(args.run.policy.policy()?)?;
        let job = sandbox.job()?;
        return crate::print(args.run.task()?.command_in(&job)?.dry_run()?.as_bytes()).map(|()| 0);
    }
    let mut advice = String::new();
    let status = args.run.perform(|command| {
        let explanation = command.explain()?;
        advice = explanation.to_string();
        Ok(explanation.outcome)
    });
    // Last, and on stderr, as stdout is the tool's.
    let _ = std::io::stderr().write_all(advice.as_bytes());
    status
}
