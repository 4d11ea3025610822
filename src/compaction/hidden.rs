//! Finds out how many bytes of older tables lie hidden under newer entries.
//!
//! Summaries cannot tell: a few bytes may replace or delete a value of any size. So at rest the newer
//! keys are looked up beneath. The answers only guide the choice of flushes and compactions.

use std::sync::Arc;

use super::job::{Site, bytes_of};
use super::pick::IDLE_RATIO;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::number::Seq;
use crate::key::hash::KeyHash;
use crate::key::order::{Direction, KeyRange, compare};
use crate::read::{Merger, Stack, View};
use crate::table::{Table, TableCursor};
use crate::version::{Run, overlapping};

/// The fewest and the most keys of one table that are looked up. In between there is one for each
/// [`BLOB_BYTES_PER_LOOKUP`] beneath it, since a few keys may hide all of those.
const FEWEST_LOOKUPS: u64 = 256;
const MOST_LOOKUPS: u64 = 1 << 14;
const BLOB_BYTES_PER_LOOKUP: u64 = 16 << 10;
/// Of a long table, only so many partitions are read that each gives this many keys.
const LOOKUPS_PER_PARTITION: u64 = 4;
/// Looking up more of the memtables' keys than this would cost more than flushing them.
const MOST_MEMTABLE_LOOKUPS: usize = 1024;

/// Gives some of the tables that lack it their [`Table::hidden_bytes`]. Returns whether there were any.
pub(crate) fn measure_tables<'a>(
    sites: impl Iterator<Item = Site<'a>>,
    carry_on: impl Fn() -> Result<()>,
) -> Result<bool> {
    let mut lookups = 0;
    for site in sites {
        let runs = site.above_quarantine();
        for (at, run) in runs.iter().enumerate().take(runs.len().saturating_sub(1)) {
            let older = Stack::of_runs(site.space, &runs[at + 1..]);
            for table in run.tables.iter().filter(|table| table.hidden_bytes.get().is_none()) {
                if lookups >= MOST_LOOKUPS {
                    return Ok(true);
                }
                carry_on()?;
                let wanted = lookups_for(table, older.runs);
                // What cannot be read is left to the jobs that deal with damage.
                table.hidden_bytes.get_or_init(|| measure(table, &older, wanted).unwrap_or(0));
                lookups += wanted + table.summary.range_tombstones;
            }
        }
    }
    Ok(lookups > 0)
}

fn lookups_for(table: &Table, older: &[Arc<Run>]) -> u64 {
    let in_blobs = overlapping(older, table.span()).map(|it| it.weight() - it.file.len);
    (in_blobs.sum::<u64>() / BLOB_BYTES_PER_LOOKUP).clamp(FEWEST_LOOKUPS, MOST_LOOKUPS)
}

/// It stops counting at what is enough to have the table merged.
fn measure(table: &Table, older: &Stack<'_>, lookups: u64) -> Result<u64> {
    let enough = bytes_of(overlapping(older.runs, table.span())).div_ceil(IDLE_RATIO);
    if enough == 0 {
        return Ok(0);
    }
    let mut bytes = sample_entries(table, older, lookups)?;
    let mut merger = Merger::new(older);
    for range in &table.meta()?.ranges {
        let Some(lacking @ 1..) = enough.checked_sub(bytes) else { break };
        // Only a range within one partition is read, so the time does not follow the stored data.
        bytes += match estimate_within(older.runs, range) {
            0 => measure_within(&mut merger, range, lacking, |_, _| {})?,
            estimate => estimate,
        };
    }
    Ok(bytes)
}

/// An estimate of what a table's entries hide, from about `lookups` of them.
fn sample_entries(table: &Table, older: &Stack<'_>, lookups: u64) -> Result<u64> {
    let entries = table.summary.entries;
    let partitions = table.partition_count()?;
    let partition_stride = partitions.div_ceil(lookups / LOOKUPS_PER_PARTITION);
    let key_stride = (entries / partition_stride / lookups).max(1);
    let mut cursor = TableCursor::new(table)?;
    let mut sampled = 0;
    let mut bytes = 0;
    for partition in (0..partitions as usize).step_by(partition_stride as usize) {
        let mut has_entry = cursor.seek_partition(partition)?;
        while has_entry && cursor.partition_number() == partition {
            // By their hashes, so that no pattern in the keys keeps in step with the sample.
            if KeyHash::of(cursor.key()).0.is_multiple_of(key_stride) {
                sampled += 1;
                bytes += older.stored_len(cursor.key())?;
            }
            has_entry = cursor.step(Direction::Forward)?;
        }
    }
    Ok((bytes as f64 * entries as f64 / f64::from(sampled.max(1))) as u64)
}

/// What the memtables' entries after `since`, and up to `seq`, hide in the tables. `None` if they
/// are too many to look up.
pub(crate) fn under_memtables(view: &View, since: Seq, seq: Seq) -> Option<u64> {
    let mut lookups_left = MOST_MEMTABLE_LOOKUPS;
    let mut bytes = 0;
    for (id, tree) in view.version.trees() {
        let Some(space) = view.catalog.get(id) else { continue };
        let older = Stack::of_runs(space, &tree.runs);
        for memtable in view.memtables.iter().filter(|memtable| memtable.touches(id)) {
            let mut cursor = memtable.cursor(id, seq);
            cursor.seek(&[], Direction::Forward);
            while let Some(revision) = cursor.revision() {
                let key = cursor.key();
                if revision.seq() > since && tree.runs.iter().any(|run| run.find(key).is_some()) {
                    lookups_left = lookups_left.checked_sub(1)?;
                    bytes += older.stored_len(key).unwrap_or(0);
                }
                cursor.step(Direction::Forward);
            }
        }
    }
    Some(bytes)
}

/// The bytes of `runs` in `range`, from their indexes alone: to the nearest partition.
pub(super) fn estimate_within(runs: &[Arc<Run>], range: &KeyRange) -> u64 {
    overlapping(runs, range).map(|table| table.weight_in(range)).sum()
}

/// Shows `visit` the entries in `range` until they have `limit` bytes, and returns their bytes.
pub(super) fn measure_within(
    tables: &mut Merger<'_>,
    range: &KeyRange,
    limit: u64,
    mut visit: impl FnMut(&[u8], Entry<'_>),
) -> Result<u64> {
    let mut bytes = 0;
    tables.seek(&range.start, Direction::Forward)?;
    while let Some((key, entry, Some(table))) = tables.current()
        && compare(key, &range.end).is_lt()
        && bytes < limit
    {
        bytes += key.len() as u64 + table.stored_len(entry)?;
        visit(key, entry);
        tables.advance()?;
    }
    Ok(bytes)
}
