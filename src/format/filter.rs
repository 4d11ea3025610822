//! Compaction filters, with which a program has entries removed or changed as they are rewritten.

use std::sync::Arc;

/// What a compaction filter wants done with an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It stays as it is.
    Keep,
    /// It is deleted.
    Remove,
    /// It gets this value, and keeps its expiry.
    Replace(Vec<u8>),
}

/// Is given an encoded key and its value.
pub(crate) type Filter = Arc<dyn Fn(&[u8], &[u8]) -> Verdict + Send + Sync>;
