//! What the tool sees of the host: programs in every layout, views, policy files and the network.

#[path = "../support/mod.rs"]
mod support;

mod build;
mod callers_data;
mod children;
mod explain;
mod layouts;
mod network;
mod policy_files;
mod prefixes;
mod system;
mod views;
mod workspace;
