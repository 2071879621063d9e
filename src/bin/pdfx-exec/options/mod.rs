//! The flags that several subcommands share.

mod files;
mod parallelism;
mod policy;

pub use files::FileArgs;
pub use parallelism::Parallelism;
pub use policy::PolicyArgs;
