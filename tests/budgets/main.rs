//! Budgets for the job as a whole, and a workspace that survives a hostile tool.
//!
//! With `PDFX_TEST_CGROUP` set to a delegated folder, the same tests run on the cgroup back end.

#[path = "../support/mod.rs"]
mod support;

mod causes;
mod hoarding;
mod innocent;
mod limits;
mod outputs;
mod removal;

fn cgroup() -> Option<String> {
    std::env::var("PDFX_TEST_CGROUP").ok()
}

/// `options`, on the back end under test.
fn with(options: &str) -> String {
    cgroup().map_or(options.into(), |folder| format!("{options} --cgroup {folder}"))
}
