//! An upload service that turns a PDF into text and a thumbnail.
//!
//! ```sh
//! cargo run --features tokio --example service -- 127.0.0.1:3000
//! curl --data-binary @upload.pdf http://127.0.0.1:3000/text
//! curl --data-binary @upload.pdf http://127.0.0.1:3000/thumbnail -o thumbnail.png
//! ```
//!
//! When a client hangs up, axum drops the handler's future, which ends the tool and removes its files.

use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use pdfx_sandbox::tokio::Sandbox;
use pdfx_sandbox::{Error, ErrorKind};
use tokio::net::TcpListener;

const MAX_UPLOAD_BYTES: usize = 32 << 20;
const MAX_REPLY_BYTES: u64 = 16 << 20;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let app = app().await?;
    let listener = TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// Fails at start-up, not at the first upload, on a host that cannot confine a job.
pub async fn app() -> pdfx_sandbox::Result<Router> {
    let builder =
        pdfx_sandbox::Sandbox::builder().timeout(Duration::from_secs(30)).memory(512 << 20);
    Ok(Router::new()
        .route("/text", post(text))
        .route("/thumbnail", post(thumbnail))
        .layer(DefaultBodyLimit::max(MAX_UPLOAD_BYTES))
        .with_state(builder.warm(2).build_async().await?))
}

async fn text(State(sandbox): State<Sandbox>, pdf: Bytes) -> Result<Response, Failure> {
    let mut job = sandbox.job().await?;
    let input = job.add_input("upload.pdf", pdf).await?;
    job.command("pdftotext").arg(input).arg("out.txt").run().await?.ensure_success()?;
    let text = job.read_output_up_to("out.txt", MAX_REPLY_BYTES).await?;
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8")], text).into_response())
}

async fn thumbnail(State(sandbox): State<Sandbox>, pdf: Bytes) -> Result<Response, Failure> {
    let mut job = sandbox.job().await?;
    let input = job.add_input("upload.pdf", pdf).await?;
    let mut render = job.command("pdftoppm");
    render.args(["-png", "-singlefile", "-scale-to", "256"]).arg(input).arg("out");
    render.run().await?.ensure_success()?;
    let image = job.read_output_up_to("out.png", MAX_REPLY_BYTES).await?;
    Ok(([(CONTENT_TYPE, "image/png")], image).into_response())
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        use ErrorKind::{OutputMissing, OutputTooLarge, OutputUnsafe, ToolFailed};
        // The details may name the host's paths, so they go to the log and not to the client.
        eprintln!("{}", self.0);
        let status = match self.0.kind() {
            ToolFailed | OutputMissing | OutputUnsafe | OutputTooLarge => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            _ if self.0.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, self.0.kind().code()).into_response()
    }
}
