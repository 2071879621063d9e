//! `pdfx-exec serve --socket` and its clients.

#[allow(dead_code, reason = "the other part is for the tests of hosts")]
#[path = "../hosts/filter.rs"]
mod filter;
#[path = "../support/mod.rs"]
mod support;

mod harness;
mod jobs;
mod lifetime;
mod load;
mod php;
mod rights;
