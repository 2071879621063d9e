//! Whether tasks run here or on a server.

use std::path::PathBuf;

use pdfx_sandbox::task::{Client, Executor};
use pdfx_sandbox::{Error, ErrorKind, Result, Sandbox};

use super::PolicyArgs;

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Server")]
pub struct ConnectArgs {
    /// Use the server on this socket; options can then only tighten its policy [default: PDFX_SOCKET, if set]
    #[arg(long, value_name = "PATH")]
    pub connect: Option<PathBuf>,
}

impl ConnectArgs {
    pub fn socket(&self) -> Option<PathBuf> {
        let variable = || std::env::var_os("PDFX_SOCKET").filter(|path| !path.is_empty());
        self.connect.clone().or_else(|| variable().map(Into::into))
    }

    /// Empty without a server. One that does not answer is for [`executor`](Self::executor) to report.
    pub fn policy_digest(&self) -> String {
        let status = self.socket().map(|socket| Client::new(socket, Default::default()).status());
        status.and_then(|status| Some(status.ok()?.policy_digest)).unwrap_or_default()
    }

    /// For many tasks: a server is tried once first. `local` is called only if none is named.
    pub fn executor(
        &self,
        policy: &PolicyArgs,
        local: impl FnOnce() -> Result<Sandbox>,
    ) -> Result<Executor> {
        let Some(socket) = self.socket() else { return Ok(Executor::Local(local()?)) };
        let client = Client::new(socket, policy.changes()?);
        client.status().map(|_| Executor::Server(client)).map_err(|problem| {
            let kind = if problem.retryable { ErrorKind::Busy } else { ErrorKind::Usage };
            problem.hint.into_iter().fold(Error::new(kind, problem.message), Error::with_hint)
        })
    }
}
