//! The handles that programs hold.

pub(crate) mod append;
pub(crate) mod backups;
pub(crate) mod batch;
pub(crate) mod consumer;
pub(crate) mod db;
pub(crate) mod feed;
pub(crate) mod iter;
pub(crate) mod keyspace;
pub(crate) mod options;
pub(crate) mod pending;
pub(crate) mod read_state;
pub(crate) mod snapshot;
pub(crate) mod transaction;
