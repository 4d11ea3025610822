//! One step of compaction: some tables of one keyspace in, and an edit out.

use std::sync::Arc;

use bytes::Bytes;

use super::pick::{Policy, sparse_blobs};
use super::rewrite::Rewrite;
use super::{Output, heal};
use crate::error::{Error, Result};
use crate::format::number::{FileNumber, Level};
use crate::key::order::{Direction, KeyRange, head};
use crate::read::{Merger, Stack};
use crate::table::{Draft, Store, Table};
use crate::uid::Uid64;
use crate::version::catalog::Space;
use crate::version::{Run, Target, Tree, TreeEdit, beneath, tables};

/// One keyspace, as it was when its job was chosen.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub store: &'a Arc<Store>,
    pub space: &'a Space,
    pub runs: &'a [Arc<Run>],
    pub policy: Policy,
}

impl<'a> Site<'a> {
    /// The runs down to the bottom level.
    pub(super) fn above_quarantine(&self) -> &'a [Arc<Run>] {
        &self.runs[..self.runs.partition_point(|run| run.level <= Level::BOTTOM)]
    }
}

#[derive(Clone)]
pub(crate) struct Job {
    /// Parts of runs, newest first.
    pub inputs: Vec<Arc<Run>>,
    pub(super) action: Action,
    /// 1 and above for a level that is over its size.
    pub urgency: f64,
}

#[derive(Clone)]
pub(super) enum Action {
    /// Into this level.
    Merge(Level),
    /// Where they are. They are neighbours in one run.
    Rewrite(Changes),
    /// They are past their retention, and go unread.
    Expire,
    /// Newer range tombstones delete all that they hold.
    Drop,
    /// One table, less the damaged parts that newer tables have replaced.
    Mend,
    /// One table, whose damage still matters.
    Quarantine,
}

#[derive(Clone, Default)]
pub(super) struct Changes {
    /// Ascending keys that no new table may straddle.
    pub split_keys: Vec<Bytes>,
    /// Sorted and disjoint: what newer range tombstones delete.
    pub deleted: Vec<KeyRange>,
    /// Leaves out the keys that newer tables have too.
    pub drops_replaced: bool,
    /// The blob files whose values move to new ones, besides those that are half garbage.
    pub relocate: Vec<FileNumber>,
}

impl Job {
    pub(super) fn new(inputs: Vec<Arc<Run>>, action: Action) -> Self {
        Self { inputs, action, urgency: 0.0 }
    }

    /// A job for one table of `run`.
    pub(super) fn on(run: &Run, table: &Arc<Table>, action: Action) -> Self {
        Self::new(Vec::from_iter(run.part(std::slice::from_ref(table))), action)
    }

    pub fn span(&self) -> KeyRange {
        span_of(&self.inputs)
    }

    pub fn input_bytes(&self) -> u64 {
        tables(&self.inputs).map(|table| table.file.len).sum()
    }

    pub fn only_splits(&self) -> bool {
        matches!(&self.action, Action::Rewrite(changes) if !changes.split_keys.is_empty())
    }

    /// Whether the job has just failed for damage, which the next one will deal with.
    pub fn has_found_damage(&self) -> bool {
        !matches!(self.action, Action::Mend) && tables(&self.inputs).any(|table| table.is_damaged())
    }

    /// `carry_on` is asked now and then, and its error ends the work.
    pub fn run(
        mut self,
        site: Site<'_>,
        carry_on: impl Fn() -> Result<()>,
    ) -> Result<Vec<TreeEdit>> {
        let first = self.inputs[0].tables[0].clone();
        let older_than_first = &site.runs[Tree::position(site.runs, &first) + 1..];
        let mut target = Target::InPlace;
        let (outputs, expired) = match self.action.clone() {
            Action::Quarantine => return Ok(vec![TreeEdit::Quarantine(first)]),
            Action::Drop => (Vec::new(), None),
            Action::Expire => (Vec::new(), Some(Uid64::from(head(&self.span().end)))),
            Action::Mend => heal::mend(site, &first, older_than_first)?,
            Action::Rewrite(changes) => self.rewrite(site, older_than_first, changes, carry_on)?,
            Action::Merge(level) => {
                target = Target::Level(level);
                let split_keys = self.spare_untouched(site, level)?;
                let changes = Changes { split_keys, ..Changes::default() };
                self.rewrite(site, beneath(site.runs, level), changes, carry_on)?
            }
        };
        if !self.has_room_for(&outputs, target, site.runs) {
            let what =
                format!("a table of keyspace {:?} has keys out of order", site.space.info.name);
            return Err(Error::corrupt(&site.store.folder.dir, 0, what));
        }
        let inputs = Vec::from_iter(tables(&self.inputs).cloned());
        let name = &site.space.info.name;
        log::debug!(
            "compacted {} tables of {name:?} into {}: {target:?}",
            inputs.len(),
            outputs.len()
        );
        let replace = TreeEdit::Replace { inputs, outputs, target };
        Ok([replace].into_iter().chain(expired.map(TreeEdit::Expire)).collect())
    }

    fn rewrite(
        &self,
        site: Site<'_>,
        beneath: &[Arc<Run>],
        changes: Changes,
        carry_on: impl Fn() -> Result<()>,
    ) -> Result<(Vec<Draft>, Option<Uid64>)> {
        let mut relocate = sparse_blobs(site.runs, site.policy.table_len / 128);
        relocate.extend(changes.relocate);
        relocate.sort_unstable();
        let seq = tables(&self.inputs).map(|table| table.summary.seq).max().unwrap_or_default();
        let model = tables(&self.inputs).max_by_key(|table| table.file.len);
        let first = &self.inputs[0].tables[0];
        let above = if changes.drops_replaced { Tree::position(site.runs, first) } else { 0 };
        let over_first = |run: &Arc<Run>| run.part(run.overlapping(first.span()));
        let newer = Vec::from_iter(site.runs[..above].iter().filter_map(over_first));
        let rewrite = Rewrite {
            inputs: Stack::of_runs(site.space, &self.inputs),
            part: KeyRange::all(),
            beneath,
            split_keys: changes.split_keys,
            horizon: site.policy.horizon,
            floor: site.policy.floor,
            deleted: &changes.deleted,
            newer: &newer,
            relocate: &relocate,
        };
        rewrite.run(Output::new(site.store, site.space, seq, model), carry_on)
    }

    /// Whether new tables can join their run, as they always can if the inputs were sound.
    fn has_room_for(&self, drafts: &[Draft], target: Target, runs: &[Arc<Run>]) -> bool {
        let joined = match target {
            Target::Level(level) => runs.iter().find(|run| run.level == level),
            Target::InPlace => Some(&runs[Tree::position(runs, &self.inputs[0].tables[0])]),
        };
        let is_input = |table: &Arc<Table>| tables(&self.inputs).any(|it| Arc::ptr_eq(it, table));
        let is_free = |span| joined.is_none_or(|run| run.overlapping(span).iter().all(is_input));
        let mut spans = drafts.iter().map(|draft| &draft.summary.span);
        spans.clone().is_sorted_by(|a, b| a.end <= b.start)
            && spans.all(|span| !span.is_empty() && is_free(span))
    }

    /// Takes out the sizeable tables of `level` that the newer inputs pass over without touching.
    /// Returns their starts, at which the new tables must be cut.
    fn spare_untouched(&mut self, site: Site<'_>, level: Level) -> Result<Vec<Bytes>> {
        let has_newer = self.inputs.len() > 1;
        let Some(target) = self.inputs.pop_if(|run| has_newer && run.level == level) else {
            return Ok(Vec::new());
        };
        let newer = Stack::of_runs(site.space, &self.inputs);
        let mut merger = Merger::new(&newer);
        let ranges = newer.deleted_ranges()?;
        let mut touched = Vec::new();
        let mut split_keys = Vec::new();
        for table in &target.tables {
            let span = table.span();
            merger.seek(&span.start, Direction::Forward)?;
            let next_range = ranges.get(ranges.partition_point(|range| range.end <= span.start));
            let next =
                merger.key().into_iter().chain(next_range.map(|range| &range.start[..])).min();
            let is_small = table.file.len < site.policy.table_len / 32;
            if is_small || next.is_some_and(|key| key < &span.end[..]) {
                touched.push(table.clone());
            } else {
                split_keys.push(span.start.clone());
            }
        }
        drop(merger);
        self.inputs.extend(target.part(&touched));
        Ok(split_keys)
    }
}

pub(super) fn span_of(runs: &[Arc<Run>]) -> KeyRange {
    KeyRange::hull(tables(runs).map(|table| table.span())).expect("a job has inputs")
}
