//! Folds merge operands into a value.
//!
//! The result does not depend on when this happens. An operand applies to the value that was live
//! at its commit and keeps that value's expiry. If there was none, it starts a value with no expiry.

use std::time::Instant;

use super::Found;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::Encode;
use crate::format::entry::{Entry, Kind};
use crate::format::steps;
use crate::version::catalog::Space;

/// Gathering an operand for a read takes about as long as writing this many bytes of a value.
const OPERAND_BYTES: usize = 64;
/// The first may have to move the value to make room, and the thread may lose its core.
const TIMED_OPERANDS: usize = 4;
/// Timing them takes a copy of the value. A longer value is spared that once it has so many operands: its
/// operator was quick when they were fewer, unless they came all at once.
const LONGEST_ALWAYS_TIMED: usize = 1 << 20;
const TRUSTED_FROM: usize = 128;

/// Whether applying `operands`, which are newest first, costs a read as much as writing their result once
/// would. Replacing them only then keeps the bytes that are logged in proportion to the operands.
pub(super) fn is_due(space: &Space, base: &Found<'_>, operands: &[&[u8]]) -> Result<bool> {
    let weight: usize = operands.iter().map(|operand| operand.len() + OPERAND_BYTES).sum();
    let stored_len =
        base.table.map_or(Ok(base.payload.len() as u64), |it| it.stored_len(base.entry()))?;
    if operands.len() >= TRUSTED_FROM && stored_len > weight.max(LONGEST_ALWAYS_TIMED) as u64 {
        return Ok(false);
    }
    let heavier = base.with_value(|value| (value.len() > weight).then(|| value.to_vec()))?;
    let Some(mut value) = heavier.filter(|_| base.entry().kind == Kind::Put) else {
        return Ok(true);
    };
    // An operator that goes through the whole value is slow however short its operands are.
    let operator = space.operator()?;
    let nanos_to_write = value.len() as u128;
    for operand in operands.iter().rev().take(TIMED_OPERANDS) {
        let began = Instant::now();
        let Ok(merged) = operator(Some(value), Entry::decode(operand).body) else { break };
        if began.elapsed().as_nanos() * (operands.len() as u128) < nanos_to_write {
            return Ok(false);
        }
        value = merged;
    }
    Ok(true)
}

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
