//! Which tables make up the database, as an immutable value.
//!
//! Each keyspace has a *tree*: a list of *runs*, newest first. A run's tables do not overlap. The
//! top level may hold many runs, one for each flush, and every other level at most one.

pub(crate) mod catalog;
pub(crate) mod gaps;
pub(crate) mod manifest;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::env::fs::DataFile;
use crate::format::number::{KeyspaceId, Level, Seq};
use crate::key::order::{KeyRange, compare};
use crate::table::Table;
use crate::table::fences::Fences;

#[derive(Clone, Default)]
pub(crate) struct Version {
    /// The tables hold the effects of all operations up to this one, and of no later one.
    pub flushed: Seq,
    /// A keyspace without tables has no tree.
    pub trees: BTreeMap<KeyspaceId, Tree>,
}

impl Version {
    #[inline]
    pub fn runs(&self, space: KeyspaceId) -> &[Arc<Run>] {
        self.trees.get(&space).map_or(&[], |tree| &tree.runs)
    }

    /// Every table and blob file. A blob file may come more than once.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.trees.values().flat_map(|tree| tables(&tree.runs)).flat_map(|table| table.files())
    }

    /// The most runs in any keyspace's top level.
    pub fn top_runs(&self) -> usize {
        self.trees.values().map(|tree| top_runs(&tree.runs).len()).max().unwrap_or(0)
    }

    /// Removes some of a keyspace's tables and adds others, each at the level in its name. Those
    /// for the top level become its newest run.
    pub fn replace(&mut self, space: KeyspaceId, removed: &[Arc<Table>], added: Vec<Arc<Table>>) {
        let mut removed: Vec<_> = removed.iter().map(|table| table.id()).collect();
        removed.sort_unstable();
        let mut by_level: BTreeMap<Level, Vec<Arc<Table>>> = BTreeMap::new();
        added.into_iter().for_each(|table| by_level.entry(table.id().1).or_default().push(table));

        let mut runs = Vec::from_iter(by_level.remove(&Level::TOP).and_then(Run::new));
        for run in self.runs(space) {
            let stays = |table: &&Arc<Table>| removed.binary_search(&table.id()).is_err();
            let mut tables: Vec<_> = run.tables.iter().filter(stays).cloned().collect();
            match by_level.remove(&run.level) {
                None if tables.len() == run.tables.len() => runs.push(run.clone()),
                more => {
                    tables.extend(more.into_iter().flatten());
                    runs.extend(Run::new(tables));
                }
            }
        }
        runs.extend(by_level.into_values().filter_map(Run::new));
        runs.sort_by_key(|run| run.level);
        assert!(runs.iter().all(|run| run.is_disjoint()), "tables of one run overlap");
        match runs.is_empty() {
            true => self.trees.remove(&space),
            false => self.trees.insert(space, Tree { runs: runs.into() }),
        };
    }
}

#[derive(Clone)]
pub(crate) struct Tree {
    pub runs: Arc<[Arc<Run>]>,
}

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

/// One or more tables of one level, in key order.
pub(crate) struct Run {
    pub level: Level,
    pub tables: Vec<Arc<Table>>,
    /// Whether any table has a range tombstone.
    pub has_ranges: bool,
    starts: Fences,
}

impl Run {
    /// `None` if there are no tables.
    pub fn new(mut tables: Vec<Arc<Table>>) -> Option<Arc<Self>> {
        tables.sort_by(|a, b| a.span().start.cmp(&b.span().start));
        let starts: Vec<_> = tables.iter().map(|table| &table.span().start[..]).collect();
        let (level, starts) = (tables.first()?.id().1, Fences::new(&starts));
        let has_ranges = tables.iter().any(|table| table.summary.range_tombstones > 0);
        Some(Arc::new(Self { level, tables, has_ranges, starts }))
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
        let first = self.tables.partition_point(|table| table.span().end <= range.start);
        let rest = &self.tables[first..];
        &rest[..rest.partition_point(|table| table.span().start < range.end)]
    }
}
