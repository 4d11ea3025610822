//! Decides whether what a transaction has read in one state is the same in a later one.

use crate::api::read_state::{Binding, ReadState, Reads};
use crate::env::clock::Timestamp;
use crate::error::Result;
use crate::key::hash::KeyHash;
use crate::key::order::{Direction, KeyRange, compare};
use crate::memtable::{Memtable, Revision};
use crate::read::{Found, Scan, Stack};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thoroughness {
    /// It looks only at what the memtables say has been written in between.
    ChangesOnly,
    /// Where they cannot say, it compares the whole range.
    ReadAgain,
}

pub(super) enum Finding {
    /// The read with this index.
    Changed(usize),
    /// That cannot be told from the changes alone.
    Unknown,
}

/// `None` if all is the same.
pub(super) fn validate(
    reads: &Reads,
    then: &ReadState<'_>,
    now: &ReadState<'_>,
    thoroughness: Thoroughness,
) -> Result<Option<Finding>> {
    let may_have_expired =
        now.now < then.now || reads.first_expiry.is_some_and(|time| time <= now.now);
    for (read, (keyspace, range)) in reads.ranges.iter().enumerate() {
        let stack = now.view.stack(keyspace.id, now.seq)?;
        let states = [(then.stack(keyspace)?, then.now), (stack, now.now)];
        let is_same = if !may_have_expired && memtables_hold_all_changes(keyspace, then, now) {
            changes_leave_the_same(range, states)?
        } else if thoroughness == Thoroughness::ReadAgain {
            same_in(range, states)?
        } else {
            return Ok(Some(Finding::Unknown));
        };
        if !is_same {
            return Ok(Some(Finding::Changed(read)));
        }
    }
    Ok(None)
}

/// Whether no flush in between has taken any write to the keyspace, and no filter has changed it.
fn memtables_hold_all_changes(
    keyspace: &Binding,
    then: &ReadState<'_>,
    now: &ReadState<'_>,
) -> bool {
    let generation = |state: &ReadState<'_>| Some(state.view.version.tree(keyspace.id)?.generation);
    let may_filter = |state: &ReadState<'_>| {
        state.view.catalog.get(keyspace.id).is_some_and(|it| it.filter.is_some())
    };
    now.view.version.flushed <= then.seq && !may_filter(then) && !may_filter(now)
        || generation(then).is_some_and(|it| generation(now) == Some(it))
}

/// Compares the parts of `range` that have been written to in between, or have passed a retention.
fn changes_leave_the_same(range: &KeyRange, states: [(Stack<'_>, Timestamp); 2]) -> Result<bool> {
    let [(then, _), (now, _)] = states;
    let since = then.shared.1;
    let (memtables, latest) = now.shared;
    let [start, end] = states.map(|(stack, time)| stack.retained(KeyRange::all(), time).start);
    let mut parts = Vec::new();
    if compare(&start, &end).is_ne() {
        parts.push(KeyRange { start: start.clone().min(end.clone()), end: start.max(end) });
    }
    for memtable in memtables.iter().filter(|memtable| since < latest && memtable.has_capacity()) {
        if !writes_leave_the_same(memtable, range, states)? {
            return Ok(false);
        }
        if let Some(tombstones) = memtable.ranges(now.space.id) {
            tombstones.collect_in(range, since, latest, &mut parts);
        }
        if memtable.base() <= since {
            break;
        }
    }
    for part in parts.iter().map(|part| part.intersection(range)).filter(|part| !part.is_empty()) {
        if !same_in(&part, states)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether `key` has the same entry in two states, each judged at its own time.
fn same_at(key: &[u8], states: [(Stack<'_>, Timestamp); 2]) -> Result<bool> {
    let [then, now] = states.map(|(stack, time)| stack.get_live(key, || time));
    let same = |then: Found<'_>, now: Found<'_>| {
        let same_value = then.with_value(|then| now.with_value(|now| then == now))??;
        Ok(same_value && then.entry().time == now.entry().time)
    };
    match (then?, now?) {
        (Some(then), Some(now)) => same(then, now),
        (then, now) => Ok(then.is_none() && now.is_none()),
    }
}

fn same_in(range: &KeyRange, states: [(Stack<'_>, Timestamp); 2]) -> Result<bool> {
    if let Some(key) = range.only_key() {
        return same_at(key, states);
    }
    let bounds = states.map(|(stack, time)| stack.retained(range.clone(), time));
    let [mut then, mut now] = [0, 1].map(|at| Scan::new(states[at].0, &bounds[at], states[at].1));
    loop {
        then.step(Direction::Forward)?;
        now.step(Direction::Forward)?;
        match (then.entry(), now.entry()) {
            (None, None) => return Ok(true),
            (a, b) if a != b || then.expiry() != now.expiry() => return Ok(false),
            _ => {}
        }
    }
}

/// Compares the keys in `range` that a memtable has taken between the two states.
fn writes_leave_the_same(
    memtable: &Memtable,
    range: &KeyRange,
    states: [(Stack<'_>, Timestamp); 2],
) -> Result<bool> {
    let [since, latest] = states.map(|(stack, _)| stack.shared.1);
    let space = states[1].0.space.id;
    let is_same = |key, newest: Revision<'_>| Ok(newest.seq() <= since || same_at(key, states)?);
    if let Some(key) = range.only_key() {
        let newest = memtable.get(space, key, KeyHash::of(key), latest);
        return newest.map_or(Ok(true), |newest| is_same(key, newest));
    }
    let mut cursor = memtable.cursor(space, latest);
    cursor.seek(&range.start, Direction::Forward);
    while let Some(newest) = cursor.revision().filter(|_| range.contains(cursor.key())) {
        if !is_same(cursor.key(), newest)? {
            return Ok(false);
        }
        cursor.step(Direction::Forward);
    }
    Ok(true)
}
