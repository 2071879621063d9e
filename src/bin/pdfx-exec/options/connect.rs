//! Whether tasks run here or on a server.

use pdfx_sandbox::task::Executor;
use pdfx_sandbox::{Result, Sandbox};

use super::PolicyArgs;

#[derive(clap::Args)]
pub struct ConnectArgs {}

impl ConnectArgs {
    /// `local` is called only if no server is named.
    pub fn executor(
        &self,
        _policy: &PolicyArgs,
        local: impl FnOnce() -> Result<Sandbox>,
    ) -> Result<Executor> {
        local().map(Executor::Local)
    }
}
