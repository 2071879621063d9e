//! The same API for tokio, with the `tokio` feature.
//!
//! Waiting for a tool takes no thread. Work on files, clean-up included, runs on the blocking pool.
//! Dropping a future, [`Child`] or [`Job`] ends its processes.
//!
//! ```
//! # #[tokio::main] async fn main() -> pdfx_sandbox::Result<()> {
//! let sandbox = pdfx_sandbox::Sandbox::builder().build_async().await?;
//! let mut job = sandbox.job().await?;
//! let input = job.add_input("upload.txt", "hello").await?;
//! job.command("cp").arg(&input).arg("out.txt").run().await?.ensure_success()?;
//! assert_eq!(job.read_output("out.txt").await?, b"hello");
//! job.cleanup().await
//! # }
//! ```

mod command;
mod job;

pub use command::{Child, Command};
pub use job::{Job, Sandbox};

use crate::error::{Error, ErrorKind, Result};

/// Runs `work` on the blocking pool. If the future is dropped, so is the result, in the background.
async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = tracing::Span::current();
    let done =
        ::tokio::task::spawn_blocking(move || span.in_scope(work).map(Background::new)).await;
    Ok(done.map_err(not_joined)??.into_inner())
}

/// A panic, such as one in the caller's own reader or callback, goes on as it would without tokio.
fn not_joined(error: ::tokio::task::JoinError) -> Error {
    if let Ok(panic) = error.try_into_panic() {
        std::panic::resume_unwind(panic);
    }
    Error::new(ErrorKind::Cancelled, "the runtime is shutting down")
}

/// A value whose drop may block, and so is dropped on the blocking pool.
#[derive(Debug)]
struct Background<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Background<T> {
    const PRESENT: &str = "only into_inner and drop take the value, and both consume it";

    fn new(value: T) -> Self {
        Self(Some(value))
    }

    fn into_inner(mut self) -> T {
        self.0.take().expect(Self::PRESENT)
    }
}

impl<T: Send + 'static> std::ops::Deref for Background<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect(Self::PRESENT)
    }
}

impl<T: Send + 'static> std::ops::DerefMut for Background<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(Self::PRESENT)
    }
}

impl<T: Send + 'static> Drop for Background<T> {
    fn drop(&mut self) {
        if let (Some(value), Ok(runtime)) = (self.0.take(), ::tokio::runtime::Handle::try_current())
        {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}
