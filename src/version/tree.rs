//! The tables of one keyspace: a list of runs, newest first.
//!
//! The top level may hold many runs, one for each flush, and every other level at most one. Beneath
//! the bottom level lies the *quarantine*: damaged tables, and the older ones under them. They are
//! read like any others, but no ordinary compaction touches them.

use std::sync::Arc;

use super::run::{Run, beneath, overlapping};
use crate::format::number::Level;
use crate::table::Table;
use crate::uid::Uid64;

#[derive(Clone, Default)]
pub(crate) struct Tree {
    pub runs: Arc<[Arc<Run>]>,
    /// No key that a retention has deleted is above this.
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

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.expired_through.is_none()
    }

    /// The position of the run that holds `table`.
    pub fn position(runs: &[Arc<Run>], table: &Arc<Table>) -> usize {
        let holds =
            |run: &Arc<Run>| run.overlapping(table.span()).iter().any(|it| Arc::ptr_eq(it, table));
        runs.iter().position(holds).expect("only the running compaction removes tables")
    }

    pub fn replace(&mut self, removed: &[Arc<Table>], added: Vec<Arc<Table>>, target: Target) {
        let mut numbers = Vec::from_iter(removed.iter().map(|table| table.id().0));
        numbers.sort_unstable();
        let stays = |table: &&Arc<Table>| numbers.binary_search(&table.id().0).is_err();
        let joined = match target {
            Target::InPlace => Some(Self::position(&self.runs, &removed[0])),
            Target::Level(Level::TOP) => None,
            Target::Level(level) => self.runs.iter().position(|run| run.level == level),
        };

        let mut added = Some(added);
        let mut runs = Vec::new();
        if let (None, Target::Level(level)) = (joined, target) {
            runs.extend(added.take().and_then(|tables| Run::new(level, tables)));
        }
        for (at, run) in self.runs.iter().enumerate() {
            let more = added.take_if(|added| joined == Some(at) && !added.is_empty());
            if more.is_none() && run.tables.iter().all(|table| stays(&table)) {
                runs.push(run.clone());
            } else {
                let tables = run.tables.iter().filter(stays).cloned();
                let run = Run::new(run.level, tables.chain(more.into_iter().flatten()).collect());
                assert!(run.iter().all(|run| run.is_disjoint()), "tables of one run overlap");
                runs.extend(run);
            }
        }
        runs.sort_by_key(|run| run.level);
        self.runs = runs.into();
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
