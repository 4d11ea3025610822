//! One sorted input of a merge: a keyspace's part of a memtable, or a run.

use std::sync::Arc;

use bytes::Bytes;

use crate::error::Result;
use crate::format::number::Seq;
use crate::key::order::{Direction, KeyRange, compare, containing_or_next};
use crate::memtable::{MemtableCursor, RangeTombstones, Revision};
use crate::table::{Table, TableCursor};
use crate::version::Run;

/// A move returns whether it found an entry. Only then may the entry be looked at.
pub(super) enum Source<'a> {
    Memtable { cursor: MemtableCursor<'a>, ranges: Option<Arc<RangeTombstones>>, snapshot: Seq },
    Run { run: &'a Run, at: usize, cursor: Option<TableCursor<'a>> },
}

impl<'a> Source<'a> {
    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Memtable { cursor, .. } => cursor.key(),
            Self::Run { cursor, .. } => cursor.as_ref().map_or(&[], TableCursor::key),
        }
    }

    #[inline(always)]
    pub fn payload(&self) -> (&[u8], Option<&'a Table>) {
        match self {
            Self::Memtable { cursor, .. } => {
                (cursor.revision().map_or(&[], Revision::payload), None)
            }
            Self::Run { cursor: Some(cursor), .. } => (cursor.payload(), Some(cursor.table)),
            Self::Run { cursor: None, .. } => (&[], None),
        }
    }

    pub fn seek(&mut self, target: &[u8], direction: Direction) -> Result<bool> {
        match self {
            Self::Memtable { cursor, .. } => {
                cursor.seek(target, direction);
                Ok(cursor.revision().is_some())
            }
            Self::Run { run, at, cursor } => {
                *at = run.rank(target).wrapping_sub(1);
                let passed = |table: &Arc<Table>| compare(&table.span().end, target).is_le();
                if direction == Direction::Forward && run.tables.get(*at).is_none_or(passed) {
                    *at = at.wrapping_add(1);
                }
                enter(run, at, cursor, Some(target), direction)
            }
        }
    }

    #[inline(always)]
    pub fn step(&mut self, direction: Direction) -> Result<bool> {
        match self {
            Self::Memtable { cursor, .. } => {
                cursor.step(direction);
                Ok(cursor.revision().is_some())
            }
            Self::Run { run, at, cursor } => {
                if cursor.as_mut().map_or(Ok(false), |cursor| cursor.step(direction))? {
                    return Ok(true);
                }
                *at = neighbour(*at, direction);
                enter(run, at, cursor, None, direction)
            }
        }
    }

    #[inline(always)]
    pub fn table_cursor(&mut self) -> Option<&mut TableCursor<'a>> {
        if let Self::Run { cursor, .. } = self { cursor.as_mut() } else { None }
    }

    /// For a run: the table whose span holds `key`.
    #[inline]
    pub fn table_at(&self, key: &[u8]) -> Option<&'a Table> {
        if let Self::Run { run, .. } = self { Some(run.find(key)?) } else { None }
    }

    /// For a memtable: older sources have no operation after this one, and it has none up to it.
    pub fn base(&self) -> Option<Seq> {
        if let Self::Memtable { cursor, .. } = self { cursor.base() } else { None }
    }

    pub fn has_ranges(&self) -> bool {
        match self {
            Self::Memtable { ranges, .. } => ranges.is_some(),
            Self::Run { run, .. } => run.has_ranges,
        }
    }

    /// An edge short of which no key from `key` on lies in a range tombstone of this source.
    pub fn clear_to(&self, key: &[u8], direction: Direction) -> Result<Bytes> {
        let edge = match self {
            Self::Memtable { ranges, snapshot, .. } => {
                ranges.as_ref().and_then(|all| all.next_edge(key, *snapshot, direction))
            }
            Self::Run { run, .. } => {
                match containing_or_next(&run.tables, |table| table.span(), key, direction) {
                    Some(table) if table.summary.range_tombstones > 0 => {
                        let next =
                            containing_or_next(&table.meta()?.ranges, |it| it, key, direction);
                        Some(next.map_or(table.span().exit(direction), |it| it.entrance(direction)))
                    }
                    table => table.map(|table| table.span().exit(direction)),
                }
            }
        };
        Ok(edge.unwrap_or(KeyRange::all().exit(direction)).clone())
    }

    /// A range around `key` that this source deletes from all older ones.
    #[inline]
    pub fn covering(&self, key: &[u8]) -> Result<Option<&KeyRange>> {
        match self {
            Self::Memtable { ranges, snapshot, .. } => Ok(ranges
                .as_ref()
                .and_then(|all| all.covering(key, *snapshot))
                .map(|(range, _)| &**range)),
            Self::Run { run, .. } => run.find(key).map_or(Ok(None), |table| table.covering(key)),
        }
    }

    /// Whether a later range tombstone of this source deletes its own current entry.
    #[inline]
    pub fn covers_own(&self) -> bool {
        let Self::Memtable { cursor, ranges: Some(ranges), snapshot } = self else { return false };
        let deleted_at = ranges.covering(cursor.key(), *snapshot).map(|&(_, seq)| seq);
        deleted_at > cursor.revision().map(Revision::seq)
    }
}

fn neighbour(at: usize, direction: Direction) -> usize {
    if direction == Direction::Forward { at.wrapping_add(1) } else { at.wrapping_sub(1) }
}

/// Finds the first entry from `target`, in table `at` or those beyond it.
fn enter<'a>(
    run: &'a Run,
    at: &mut usize,
    cursor: &mut Option<TableCursor<'a>>,
    target: Option<&[u8]>,
    direction: Direction,
) -> Result<bool> {
    while let Some(table) = run.tables.get(*at) {
        let reused = cursor.take().filter(|cursor| std::ptr::eq(cursor.table, &**table));
        let cursor = cursor.insert(reused.map_or_else(|| TableCursor::new(table), Ok)?);
        if cursor.seek(target.unwrap_or(table.span().entrance(direction)), direction)? {
            return Ok(true);
        }
        *at = neighbour(*at, direction);
    }
    Ok(false)
}
