//! Writes the contents of some sources as new tables, less all that no reader can want any more.
//! Flushes, compactions and checkpoints share this.

use std::sync::Arc;

use bytes::Bytes;

use super::Output;
use super::job::Written;
use super::narrow_ranges::NarrowRanges;
use crate::env::clock::Timestamp;
use crate::error::{ErrorKind, Result};
use crate::format::entry::{Entry, Kind};
use crate::format::filter::{Filter, Verdict};
use crate::format::number::FileNumber;
use crate::format::ops::check_sizes;
use crate::key::order::{Direction, END, KeyRange, containing, head, is_end};
use crate::read::{Merger, Stack, fold_steps};
use crate::table::{Table, ValueBuffer};
use crate::uid::Uid64;
use crate::version::Run;
use crate::version::catalog::Space;

pub(super) struct Rewrite<'a> {
    pub inputs: Stack<'a>,
    /// The keys to write.
    pub part: KeyRange,
    /// Everything that is older than the inputs.
    pub beneath: &'a [Arc<Run>],
    /// Ascending keys that no new table may straddle.
    pub split_keys: Vec<Bytes>,
    /// Values that expired by this time are deleted.
    pub horizon: Timestamp,
    /// So are the keys before this, by their retention.
    pub floor: Option<[u8; 8]>,
    /// Sorted and disjoint: what range tombstones that are newer than the inputs delete.
    pub deleted: &'a [KeyRange],
    /// Runs that are newer than the inputs. Their keys are left out.
    pub newer: &'a [Arc<Run>],
    /// Sorted: the blob files whose values move to new ones.
    pub relocate: &'a [FileNumber],
    pub filter: Option<&'a Filter>,
    /// Whether range tombstones that delete little become point tombstones.
    pub unrolls_ranges: bool,
}

impl Rewrite<'_> {
    /// `carry_on` is asked now and then, and its error ends the work.
    pub fn run(self, output: Output, carry_on: impl Fn() -> Result<()>) -> Result<Written> {
        let Self {
            inputs,
            part,
            beneath,
            split_keys,
            horizon,
            floor,
            deleted,
            newer,
            relocate,
            filter,
            unrolls_ranges,
        } = self;
        let ranges = inputs.deleted_ranges()?.into_iter().map(|range| range.intersection(&part));
        let mut ranges = Vec::from_iter(ranges.filter(|range| !range.is_empty()));
        let mut output = output.over(beneath, split_keys);
        if !unrolls_ranges {
            ranges.drain(..).for_each(|range| output.add_range(range));
        }
        let mut ranges = NarrowRanges::new(&Stack::of_runs(inputs.space, beneath), ranges);
        let end = Some(&part.end).filter(|end| !is_end(end));
        // Operands in memtables are folded with what lies beneath, so that tables hold whole values.
        let history = Stack { runs: beneath, ..inputs };
        let mut merger = Merger::new(&inputs);
        merger.seek(&part.start, Direction::Forward)?;
        let newer = Stack::of_runs(inputs.space, newer);
        let mut replacements = Merger::new(&newer);
        replacements.seek(merger.key().unwrap_or_default(), Direction::Forward)?;
        let mut expired = None;
        let mut value = ValueBuffer::default();
        for count in 0_u64.. {
            if count.is_multiple_of(256) {
                carry_on()?;
            }
            if end.is_some_and(|end| merger.key() >= Some(end)) {
                break;
            }
            if merger.skip_if_covered()? {
                continue;
            }
            let Some((key, mut entry, mut table)) = merger.current() else { break };
            if let Some(range) = containing(deleted, |range| range, key) {
                merger.leap(0, &range.end)?;
                continue;
            }
            while replacements.key().is_some_and(|replaced| replaced < key) {
                replacements.advance()?;
            }
            if replacements.key() == Some(key) {
                merger.advance()?;
                continue;
            }
            if entry.kind != Kind::Delete && floor.is_some_and(|floor| key < &floor[..]) {
                expired = Some(Uid64::from(head(key)));
                entry = Entry::TOMBSTONE;
            }
            let folded;
            if entry.needs_merging() {
                // A table's operands come with their whole history, which only has to be read.
                folded = match table {
                    Some(table) => fold_unmerged(inputs.space, table, entry)?,
                    None => fold(&history, key)?,
                };
                (entry, table) = (Entry::decode(&folded), None);
            }
            let replacement;
            if let Some(filter) =
                filter.filter(|_| entry.kind == Kind::Put && !entry.is_dead(|| horizon))
            {
                match judge(filter, key, entry, table, &mut value)? {
                    Verdict::Keep => {}
                    Verdict::Remove => entry = Entry::TOMBSTONE,
                    Verdict::Replace(new) => {
                        check_sizes(key, &new)?;
                        replacement = new;
                        entry = Entry::plain(Kind::Put, entry.time, &replacement);
                        table = None;
                    }
                }
            }
            ranges.write_up_to(key, &mut output, &carry_on)?;
            match table {
                _ if entry.is_dead(|| horizon) => output.add_tombstone(key)?,
                None => output.builder_for(key)?.add(key, entry)?,
                Some(table) => {
                    let relocate = |blob| relocate.binary_search(&blob).is_ok();
                    output.builder_for(key)?.copy(key, entry, table, relocate)?;
                }
            }
            merger.advance()?;
        }
        ranges.write_up_to(&END, &mut output, &carry_on)?;
        Ok((output.finish()?, expired))
    }
}

fn judge(
    filter: &Filter,
    key: &[u8],
    entry: Entry<'_>,
    table: Option<&Table>,
    buffer: &mut ValueBuffer,
) -> Result<Verdict> {
    let Some(table) = table else { return Ok(filter(key, entry.body)) };
    table.expand(entry, buffer)?;
    Ok(filter(key, buffer))
}

/// The payload of `key`'s value or, of its operands if they cannot be folded: their operator is
/// missing or refuses, or the value beneath them is damaged.
fn fold(history: &Stack<'_>, key: &[u8]) -> Result<Vec<u8>> {
    match history.get(key) {
        Ok(found) => {
            Ok(found.as_ref().map_or(Entry::TOMBSTONE, |found| found.entry()).to_payload())
        }
        Err(error) if matches!(error.kind(), ErrorKind::Merge | ErrorKind::Corruption) => {
            Ok(Entry::plain(Kind::Unmerged, None, &history.unmerged(key)?).to_payload())
        }
        Err(error) => Err(error),
    }
}

/// The same for an entry of `table`.
fn fold_unmerged(space: &Space, table: &Table, entry: Entry<'_>) -> Result<Vec<u8>> {
    if entry.kind != Kind::Unmerged {
        return Err(table.bad_value());
    }
    let mut steps = ValueBuffer::default();
    table.expand(entry, &mut steps)?;
    let unfolded = |_| Entry::plain(Kind::Unmerged, None, &steps).to_payload();
    Ok(fold_steps(space, &steps).unwrap_or_else(unfolded))
}
