//! What is built on the log: commits as the change feed shows them, and backups.

pub(crate) mod backup;
mod commit;

pub use commit::{Change, Changes, Commit, Operation};
