//! `pdfx-exec`, as other programs call it.

#[path = "../support/mod.rs"]
mod support;

mod batch;
mod files;
mod manual;
mod run;
mod serve;
