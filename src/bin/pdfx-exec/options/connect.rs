//! Whether tasks run here or on a server.

use std::path::PathBuf;

use pdfx_sandbox::task::Client;
use pdfx_sandbox::task::wire::ServerStatus;
use pdfx_sandbox::{Error, ErrorKind, Result};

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

    /// For many tasks: if a server is named, asks it for its status first.
    pub fn reach(&self, policy: &PolicyArgs) -> Result<Option<(Client, ServerStatus)>> {
        let Some(socket) = self.socket() else { return Ok(None) };
        let client = policy.client(socket)?;
        let status = client.status().map_err(|problem| {
            let kind = if problem.retryable { ErrorKind::Busy } else { ErrorKind::Usage };
            problem.hint.into_iter().fold(Error::new(kind, problem.message), Error::with_hint)
        })?;
        Ok(Some((client, status)))
    }
}
