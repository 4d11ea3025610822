//! The tables of one keyspace: a list of runs, newest first.
//!
//! The top level may hold many runs, one for each flush, and every other level at most one. Beneath
//! the bottom level lies the *quarantine*: damaged tables, and the older ones under them. They are
//! read like any others, but no ordinary compaction touches them.

use std::collections::HashSet;
use std::sync::Arc;

use super::run::{Run, RunId, beneath, overlapping, top_runs};
use crate::format::number::{Generation, KeyspaceId, Level};
use crate::table::Table;
use crate::uid::Uid64;

#[derive(Clone, Default)]
pub(crate) struct Tree {
    pub runs: Arc<[Arc<Run>]>,
    /// No key that a retention has deleted is above this.
    pub expired_through: Option<Uid64>,
    /// Of the version in which it last changed.
    pub generation: Generation,
}

/// How a tree differs from the one before. A table that has changed its run is in both lists.
pub(super) struct TreeChange {
    pub space: KeyspaceId,
    pub removed: Vec<Arc<Table>>,
    pub added: Vec<(RunId, Arc<Table>)>,
    pub expired_through: Option<Uid64>,
}

/// Where new tables go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    /// Into the run of this level or, for the top level, as its newest run.
    Level(Level),
    /// Into the run of the tables that they replace.
    InPlace,
}

impl Target {
    pub const TOP: Self = Self::Level(Level::TOP);

    /// The level of the tables that take the place of `replaced`.
    pub fn level(self, runs: &[Arc<Run>], replaced: &[Arc<Table>]) -> Level {
        match self {
            Self::Level(level) => level,
            Self::InPlace => runs[Tree::position(runs, &replaced[0])].level,
        }
    }
}

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.expired_through.is_none()
    }

    /// Whether it has tables in quarantine, or operands that could not be folded.
    pub(super) fn is_ailing(&self) -> bool {
        !beneath(&self.runs, Level::BOTTOM).is_empty()
            || super::tables(&self.runs).any(|table| table.summary.has_unmerged())
    }

    /// The position of the run that holds `table`.
    pub fn position(runs: &[Arc<Run>], table: &Arc<Table>) -> usize {
        let holds =
            |run: &Arc<Run>| run.overlapping(table.span()).iter().any(|it| Arc::ptr_eq(it, table));
        runs.iter().position(holds).expect("only the running compaction removes tables")
    }

    pub fn replace(&mut self, removed: &[Arc<Table>], added: Vec<Arc<Table>>, target: Target) {
        let mut numbers = Vec::from_iter(removed.iter().map(|table| table.id.number));
        numbers.sort_unstable();
        let stays = |table: &&Arc<Table>| numbers.binary_search(&table.id.number).is_err();
        let joined = match target {
            Target::InPlace => Some(Self::position(&self.runs, &removed[0])),
            Target::Level(Level::TOP) => None,
            Target::Level(level) => self.runs.iter().position(|run| run.level == level),
        };

        let mut added = Some(added);
        let mut runs = Vec::new();
        if let (None, Target::Level(level)) = (joined, target) {
            let newest = top_runs(&self.runs).first().filter(|_| level == Level::TOP);
            let id = RunId { level, ordinal: newest.map_or(0, |run| run.id().ordinal + 1) };
            runs.extend(added.take().and_then(|tables| Run::with_id(id, tables)));
        }
        for (at, run) in self.runs.iter().enumerate() {
            let more = added.take_if(|added| joined == Some(at) && !added.is_empty());
            if more.is_none() && run.tables.iter().all(|table| stays(&table)) {
                runs.push(run.clone());
            } else {
                let tables = run.tables.iter().filter(stays).cloned();
                let run =
                    Run::with_id(run.id(), tables.chain(more.into_iter().flatten()).collect());
                assert!(run.iter().all(|run| run.is_disjoint()), "tables of one run overlap");
                runs.extend(run);
            }
        }
        runs.sort_by_key(|run| run.level);
        self.runs = runs.into();
    }

    /// Replaces each table for which `twin_of` has another with the same contents.
    pub(super) fn swap(&mut self, mut twin_of: impl FnMut(&Table) -> Option<Arc<Table>>) {
        let swap_in = |run: &Arc<Run>| {
            let tables =
                run.tables.iter().map(|table| twin_of(table).unwrap_or_else(|| table.clone()));
            Run::with_id(run.id(), tables.collect())
        };
        self.runs = self.runs.iter().filter_map(swap_in).collect();
    }

    pub(super) fn change_from(&self, space: KeyspaceId, old: &Self) -> TreeChange {
        let removed = old.tables_not_in(self).map(|(_, table)| table.clone());
        let added = self.tables_not_in(old).map(|(run, table)| (run, table.clone()));
        TreeChange {
            space,
            removed: removed.collect(),
            added: added.collect(),
            expired_through: self.expired_through.filter(|&key| Some(key) != old.expired_through),
        }
    }

    /// Each table that `other` does not have in the same run.
    fn tables_not_in(&self, other: &Self) -> impl Iterator<Item = (RunId, &Arc<Table>)> {
        let counterpart = |run: &Run| other.runs.iter().find(|it| it.id() == run.id());
        let is_changed =
            move |run: &&Arc<Run>| counterpart(run).is_none_or(|it| !Arc::ptr_eq(it, run));
        self.runs.iter().filter(is_changed).flat_map(move |run| {
            let others = counterpart(run).into_iter().flat_map(|it| &it.tables);
            let others = HashSet::<_>::from_iter(others.map(Arc::as_ptr));
            let own = run.tables.iter().filter(move |table| !others.contains(&Arc::as_ptr(table)));
            own.map(|table| (run.id(), table))
        })
    }

    /// Moves a table beneath the bottom level, along with all that must stay older than it.
    /// False if there are not enough levels.
    pub fn quarantine(&mut self, damaged: &Arc<Table>) -> bool {
        let at = Self::position(&self.runs, damaged);
        let old_quarantine = beneath(&self.runs, Level::BOTTOM);
        let live = &self.runs[..self.runs.len() - old_quarantine.len()];

        let mut moved = Vec::from_iter(Run::new(live[at].level, vec![damaged.clone()]));
        for run in &live[at + 1..] {
            let is_under = |table: &&Arc<Table>| overlapping(&moved, table.span()).next().is_some();
            let under = Run::new(run.level, run.tables.iter().filter(is_under).cloned().collect());
            moved.extend(under);
        }
        let Some(quarantine) = pack(moved.iter().chain(old_quarantine)) else { return false };

        let mut rest = Self { runs: live.into(), ..Self::default() };
        let removed = Vec::from_iter(super::tables(&moved).cloned());
        rest.replace(&removed, Vec::new(), Target::InPlace);
        self.runs = rest.runs.iter().cloned().chain(quarantine).collect();
        true
    }
}

/// Gives the tables of `runs`, which come newest first, the first levels beneath the bottom that
/// keep their order. So the runs that a read must visit stay few.
fn pack<'a>(runs: impl Iterator<Item = &'a Arc<Run>>) -> Option<Vec<Arc<Run>>> {
    let mut packed = Tree::default();
    for run in runs {
        let level_for = |table: &Arc<Table>| {
            let above = packed.runs.iter().rfind(|run| !run.overlapping(table.span()).is_empty());
            above.map_or(Level::BOTTOM, |run| run.level).0.checked_add(1).map(Level)
        };
        let placed = run.tables.iter().map(|table| Some((level_for(table)?, table.clone())));
        let mut placed: Vec<_> = placed.collect::<Option<_>>()?;
        placed.sort_by_key(|(level, _)| *level);
        for group in placed.chunk_by(|a, b| a.0 == b.0) {
            let tables = group.iter().map(|(_, table)| table.clone()).collect();
            packed.replace(&[], tables, Target::Level(group[0].0));
        }
    }
    Some(packed.runs.to_vec())
}
