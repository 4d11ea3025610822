//! Frees space on a full disk, by jobs that write less than one table.
//!
//! An ordinary compaction needs room for all that it merges. These rewrite one table where it lies,
//! without what has expired and what newer tables have deleted or replaced.

use std::sync::Arc;

use super::job::{Action, Changes, Job, Site};
use super::pick::{is_stale, sparse_blobs};
use crate::error::Result;
use crate::key::order::{Direction, KeyRange};
use crate::read::{Merger, Stack};
use crate::table::{Table, TableCursor};
use crate::version::{Run, overlapping};

/// A table is worth rewriting if that frees one part in this many.
const WORTH_FREEING: u64 = 8;
/// The search ends when it has found this many such tables.
const CANDIDATES: usize = 16;
/// How many of a table's keys are looked up in the newer tables, at most.
const SAMPLES: usize = 64;

/// Starts where that costs least. `has_news` says that the keyspace has changed since a
/// search last found nothing.
pub(crate) fn pick(site: Site<'_>, has_news: bool) -> Result<Option<Job>> {
    let sparse = sparse_blobs(site.runs, &site.policy, 0);
    let mut candidates = Vec::new();
    for (at, run) in site.runs.iter().enumerate() {
        let newer = Stack::of_runs(site.space, &site.runs[..at]);
        let deleted = newer.deleted_ranges()?;
        let is_gone = |table: &&Arc<Table>| deleted.iter().any(|range| range.covers(table.span()));
        if let Some(gone) =
            Run::new(run.level, run.tables.iter().filter(is_gone).cloned().collect())
        {
            return Ok(Some(Job::new(vec![gone], Action::Drop)));
        }
        for table in run.tables.iter().filter(|table| !table.is_damaged()) {
            if candidates.len() == CANDIDATES {
                break;
            }
            let expired =
                if is_stale(table, &site.policy, &sparse) { table.weight() / 4 } else { 0 };
            let drops_replaced = overlapping(newer.runs, table.span()).all(|it| !it.is_damaged());
            let replaced = match has_news && drops_replaced {
                true => weight_replaced(table, &newer).unwrap_or(0),
                false => 0,
            };
            let freed = weight_deleted(table, &deleted)?.max(expired).max(replaced);
            if WORTH_FREEING * freed >= table.weight() {
                let changes =
                    Changes { deleted: deleted.clone(), drops_replaced, ..Changes::default() };
                let kept = table.weight().saturating_sub(freed);
                candidates.push((kept, Job::on(run, table, Action::Rewrite(changes))));
            }
        }
    }
    Ok(candidates.into_iter().min_by_key(|&(kept, _)| kept).map(|(_, job)| job))
}

/// An estimate of how much of `table` has a value or a tombstone in `newer`, which is 0 if none has.
fn weight_replaced(table: &Table, newer: &Stack<'_>) -> Result<u64> {
    if overlapping(newer.runs, table.span()).next().is_none() {
        return Ok(0);
    }
    let partitions = table.partition_count()? as usize;
    let sampled = (0..partitions).step_by(partitions.div_ceil(SAMPLES));
    let share = table.weight() / sampled.len() as u64;
    let mut cursor = TableCursor::new(table)?;
    let mut merger = Merger::new(newer);
    let mut weight = 0;
    for partition in sampled {
        if cursor.seek_partition(partition)? {
            merger.seek(cursor.key(), Direction::Forward)?;
            weight += if merger.key() == Some(cursor.key()) { share } else { 0 };
        }
    }
    Ok(weight)
}

/// An estimate, which is 0 if `deleted` holds no key of the table.
fn weight_deleted(table: &Table, deleted: &[KeyRange]) -> Result<u64> {
    let mut weight = 0;
    for range in deleted.iter().filter(|range| range.overlaps(table.span())) {
        let mut cursor = TableCursor::new(table)?;
        if cursor.seek(&range.start, Direction::Forward)? && range.contains(cursor.key()) {
            weight += table.weight_in(range).max(table.weight() / table.partition_count()?);
        }
    }
    Ok(weight)
}
