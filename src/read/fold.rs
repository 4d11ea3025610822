//! Folds merge operands into a value.
//!
//! The result does not depend on when this happens. An operand applies to the value that was live
//! at its commit and keeps that value's expiry. If there was none, it starts a value with no expiry.

use super::Found;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::Encode;
use crate::format::entry::{Entry, Kind};
use crate::format::steps;
use crate::version::catalog::Space;

/// A key's whole history as sized, plain payloads, oldest first: perhaps a value, then operands.
pub(super) fn steps(base: Option<Found<'_>>, operands: &[&[u8]]) -> Result<Vec<u8>> {
    let mut steps = Vec::new();
    if let Some(base) = base {
        let Entry { kind, time, .. } = base.entry();
        base.with_value(|body| match kind {
            Kind::Unmerged => steps.extend_from_slice(body),
            _ => steps.sized(&Entry::plain(kind, time, body).to_payload()),
        })?;
    }
    steps::push_operands(&mut steps, operands);
    Ok(steps)
}

/// The payload of the value that `steps` lead to.
pub(crate) fn fold(space: &Space, steps: &[u8]) -> Result<Vec<u8>> {
    if let Some(error) = steps::loss(steps) {
        return Err(error);
    }
    let operator = space.operator()?;
    let mut value = None;
    let mut expiry = None;
    for step in steps::decode(steps) {
        if step.kind != Kind::Operand {
            (value, expiry) = ((step.kind == Kind::Put).then(|| step.body.to_vec()), step.time);
            continue;
        }
        if expiry.is_some() && expiry <= step.time {
            (value, expiry) = (None, None);
        }
        value = Some(operator(value, step.body).map_err(|why| {
            let name = &space.info.name;
            Error::new(ErrorKind::Merge, format!("a merge in keyspace {name:?} failed: {why}"))
        })?);
    }
    Ok(value.map_or(Entry::TOMBSTONE.to_payload(), |value| {
        Entry::plain(Kind::Put, expiry, &value).to_payload()
    }))
}
