//! Runs: tables of one keyspace that do not overlap, and so read as one sorted list.

use std::sync::Arc;

use crate::format::number::Level;
use crate::key::order::{KeyRange, compare};
use crate::table::Table;
use crate::table::fences::Fences;

pub(crate) fn tables(runs: &[Arc<Run>]) -> impl Iterator<Item = &Arc<Table>> {
    runs.iter().flat_map(|run| &run.tables)
}

pub(crate) fn overlapping<'a>(
    runs: &'a [Arc<Run>],
    range: &'a KeyRange,
) -> impl Iterator<Item = &'a Arc<Table>> {
    runs.iter().flat_map(|run| run.overlapping(range))
}

pub(crate) fn top_runs(runs: &[Arc<Run>]) -> &[Arc<Run>] {
    &runs[..runs.partition_point(|run| run.level == Level::TOP)]
}

/// The runs at levels deeper than `level`.
pub(crate) fn beneath(runs: &[Arc<Run>], level: Level) -> &[Arc<Run>] {
    &runs[runs.partition_point(|run| run.level <= level)..]
}

/// Tells a run from the others of its keyspace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RunId {
    pub level: Level,
    /// Higher for the newer runs of the top level, and 0 in all other levels.
    pub ordinal: u64,
}

/// One or more tables of one level, in key order.
pub(crate) struct Run {
    pub level: Level,
    pub tables: Vec<Arc<Table>>,
    /// Whether any table has a range tombstone.
    pub has_ranges: bool,
    ordinal: u64,
    starts: Fences,
}

impl Run {
    /// `None` if there are no tables.
    pub fn new(level: Level, tables: Vec<Arc<Table>>) -> Option<Arc<Self>> {
        Self::with_id(RunId { level, ordinal: 0 }, tables)
    }

    pub(super) fn with_id(id: RunId, mut tables: Vec<Arc<Table>>) -> Option<Arc<Self>> {
        tables.first()?;
        tables.sort_by(|a, b| a.span().start.cmp(&b.span().start));
        let starts: Vec<_> = tables.iter().map(|table| &table.span().start[..]).collect();
        let starts = Fences::new(&starts);
        let has_ranges = tables.iter().any(|table| table.summary.range_tombstones > 0);
        Some(Arc::new(Self { level: id.level, tables, has_ranges, ordinal: id.ordinal, starts }))
    }

    pub(super) fn id(&self) -> RunId {
        RunId { level: self.level, ordinal: self.ordinal }
    }

    /// Some of this run's tables, as a run of the same level.
    pub fn part(&self, tables: &[Arc<Table>]) -> Option<Arc<Self>> {
        Self::new(self.level, tables.to_vec())
    }

    pub fn is_disjoint(&self) -> bool {
        self.tables.is_sorted_by(|a, b| a.span().end <= b.span().start)
    }

    /// How many tables start at or before `key`.
    #[inline]
    pub fn rank(&self, key: &[u8]) -> usize {
        self.starts.rank(key)
    }

    /// The table whose span holds `key`.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<&Table> {
        let table = self.tables[..self.rank(key)].last()?;
        compare(key, &table.span().end).is_lt().then_some(table)
    }

    pub fn overlapping(&self, range: &KeyRange) -> &[Arc<Table>] {
        let first =
            self.tables.partition_point(|table| compare(&table.span().end, &range.start).is_le());
        let rest = &self.tables[first..];
        &rest[..rest.partition_point(|table| compare(&table.span().start, &range.end).is_lt())]
    }
}
