//! The body of an unmerged entry: a key's whole history as sized, plain payloads, oldest first.
//! That is perhaps a value, and then operands.
//!
//! If the value was behind damage, a step of the unmerged kind stands in its place, and says where.

use std::path::Path;

use super::encoding::{Decoder, Encode};
use super::entry::{Entry, Kind};
use crate::error::Error;

pub(crate) fn decode(body: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut input = Decoder(body);
    std::iter::from_fn(move || input.sized().map(Entry::decode))
}

/// Adds operands, which are given newest first.
pub(crate) fn push_operands(body: &mut Vec<u8>, operands: &[&[u8]]) {
    operands.iter().rev().for_each(|operand| body.sized(operand));
}

/// A history that starts with a value that was lost at this place.
pub(crate) fn after_loss(file: &Path, offset: u64) -> Vec<u8> {
    let mut place = Vec::new();
    place.varint(offset);
    place.sized(file.file_name().unwrap_or_default().as_encoded_bytes());
    let mut body = Vec::new();
    body.sized(&Entry::plain(Kind::Unmerged, None, &place).to_payload());
    body
}

/// The error for a history that comes from [`after_loss`].
pub(crate) fn loss(body: &[u8]) -> Option<Error> {
    let mut place = Decoder(decode(body).next().filter(|step| step.kind == Kind::Unmerged)?.body);
    let offset = place.varint().unwrap_or_default();
    let file = place.text().unwrap_or_default();
    Some(Error::corrupt(file.as_ref(), offset, "it held a value that has been merged into since"))
}
