//! The flags that several subcommands share.

mod connect;
mod files;
mod parallelism;
mod policy;

pub use connect::ConnectArgs;
pub use files::FileArgs;
pub use parallelism::Parallelism;
pub use policy::PolicyArgs;
