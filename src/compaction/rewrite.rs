//! Writes the contents of some sources as new tables, less all that no reader can want any more.
//! Flushes, compactions and checkpoints share this.

use std::sync::Arc;

use bytes::Bytes;

use super::Output;
use crate::env::clock::Timestamp;
use crate::error::{ErrorKind, Result};
use crate::format::entry::{Entry, Kind};
use crate::format::number::FileNumber;
use crate::key::order::{Direction, KeyRange, is_end};
use crate::read::{Merger, Stack};
use crate::table::Draft;
use crate::version::Run;

pub(super) struct Rewrite<'a> {
    pub inputs: Stack<'a>,
    /// The keys to write.
    pub part: KeyRange,
    /// Everything that is older than the inputs.
    pub beneath: &'a [Arc<Run>],
    /// Ascending keys that no new table may straddle.
    pub fences: Vec<Bytes>,
    /// Values that expired by this time are deleted.
    pub horizon: Timestamp,
    /// Sorted: the blob files whose values move to new ones.
    pub relocate: &'a [FileNumber],
}

impl Rewrite<'_> {
    /// `carry_on` is asked now and then, and its error ends the work.
    pub fn run(self, output: Output, carry_on: impl Fn() -> Result<()>) -> Result<Vec<Draft>> {
        let Self { inputs, part, beneath, fences, horizon, relocate } = self;
        let ranges = inputs.deleted_ranges()?.into_iter().map(|range| range.intersection(&part));
        let mut output = output.over(beneath, ranges.filter(|range| !range.is_empty()), fences);
        let end = Some(&part.end).filter(|end| !is_end(end));
        // Operands in memtables are folded with what lies beneath, so that tables hold whole values.
        let history =
            if inputs.runs.is_empty() { Stack { runs: beneath, ..inputs } } else { inputs };
        let mut merger = Merger::new(&inputs);
        merger.seek(&part.start, Direction::Forward)?;
        for count in 0_u64.. {
            if count.is_multiple_of(256) {
                carry_on()?;
            }
            if merger.skip_if_covered()? {
                continue;
            }
            let Some((key, mut entry, mut table)) = merger.current() else { break };
            if end.is_some_and(|end| key >= &end[..]) {
                break;
            }
            let folded;
            if entry.needs_merging() {
                folded = fold(&history, key)?;
                (entry, table) = (Entry::decode(&folded), None);
            }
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
        output.finish()
    }
}

/// The payload of `key`'s value or, if its operator is missing or refuses, of its operands.
fn fold(history: &Stack<'_>, key: &[u8]) -> Result<Vec<u8>> {
    match history.get(key) {
        Ok(found) => {
            Ok(found.as_ref().map_or(Entry::TOMBSTONE, |found| found.entry()).to_payload())
        }
        Err(error) if error.kind() == ErrorKind::Merge => {
            Ok(Entry::plain(Kind::Unmerged, None, &history.unmerged(key)?).to_payload())
        }
        Err(error) => Err(error),
    }
}
