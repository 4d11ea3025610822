//! Encodings and plain values, with no I/O.

pub(crate) mod encoding;
pub(crate) mod entry;
pub(crate) mod filter;
pub(crate) mod number;
pub(crate) mod operator;
pub(crate) mod ops;
pub(crate) mod policy;
pub(crate) mod steps;
