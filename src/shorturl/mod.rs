//! Short-URL codes, and a link shortener that keeps them in a database.
//!
//! A [`Coder`] computes the [`Code`]s of a URL under one of three [`Scheme`]s. Different URLs can
//! share a code, so a [`Shortener`] records which URL each code was issued for.

mod claim;
mod code;
mod scheme;
mod shortener;

pub use code::Code;
pub use scheme::{Coder, Scheme};
pub use shortener::Shortener;

use crate::{Error, ErrorKind};

#[cold]
fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
