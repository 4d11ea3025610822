//! One compaction: some tables of one keyspace in, and an edit out.

use std::sync::Arc;

use bytes::Bytes;

use super::pick::{is_stale, sparse_blobs};
use super::rewrite::Rewrite;
use super::{Effort, Output, Policy, heal};
use crate::error::{Error, Result};
use crate::format::number::{FileNumber, Generation, Level};
use crate::key::order::{Direction, KeyRange, head};
use crate::read::{Merger, Stack};
use crate::table::pack::{PackWriter, Survivors};
use crate::table::{Draft, Store, Table};
use crate::uid::Uid64;
use crate::version::catalog::Space;
use crate::version::{Run, Target, Tree, TreeEdit, Version, beneath, tables};

/// One keyspace, as it is for the choice of a job or for one of its slices.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub store: &'a Arc<Store>,
    pub version: &'a Version,
    pub space: &'a Space,
    pub runs: &'a [Arc<Run>],
    /// Changes whenever the runs do.
    pub generation: Generation,
    pub policy: Policy,
}

impl<'a> Site<'a> {
    pub fn has_quarantine(&self) -> bool {
        !beneath(self.runs, Level::BOTTOM).is_empty()
    }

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
    /// `None` for a whole job.
    slice: Option<Slice>,
}

/// The keys of a merge that go with some of the tables that it merges into.
///
/// Only the last slice removes the newer inputs. Until then they lie over the merged copies of their
/// own entries, so every read finds what it did before.
#[derive(Clone)]
struct Slice {
    keys: KeyRange,
    /// An estimate of what it writes.
    bytes: u64,
    is_last: bool,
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
    /// Sorted: the blob files whose values move to new ones. If none, some that are half garbage do.
    pub relocate: Vec<FileNumber>,
}

/// New tables, and the last key that a retention has deleted.
pub(super) type Written = (Vec<Draft>, Option<Uid64>);

impl Job {
    pub(super) fn new(inputs: Vec<Arc<Run>>, action: Action) -> Self {
        Self { inputs, action, urgency: 0.0, slice: None }
    }

    /// A job for one table of `run`.
    pub(super) fn on(run: &Run, table: &Arc<Table>, action: Action) -> Self {
        Self::new(Vec::from_iter(run.part(std::slice::from_ref(table))), action)
    }

    pub(super) fn with_urgency(self, urgency: f64) -> Self {
        Self { urgency, ..self }
    }

    pub fn span(&self) -> KeyRange {
        span_of(&self.inputs)
    }

    pub fn input_bytes(&self) -> u64 {
        bytes_of(tables(&self.inputs))
    }

    /// Of the large values that it has been told to move.
    pub fn relocated_bytes(&self) -> u64 {
        let Action::Rewrite(Changes { relocate, .. }) = &self.action else { return 0 };
        let blobs = tables(&self.inputs).flat_map(|table| &table.summary.blobs);
        blobs
            .filter(|blob| relocate.binary_search(&blob.number).is_ok())
            .map(|blob| blob.used)
            .sum()
    }

    /// An estimate.
    pub fn output_bytes(&self) -> u64 {
        self.slice.as_ref().map_or_else(|| self.input_bytes(), |slice| slice.bytes)
    }

    pub fn only_splits(&self) -> bool {
        matches!(&self.action, Action::Rewrite(changes) if !changes.split_keys.is_empty())
    }

    /// Whether the job has just failed for damage, which the next one will deal with.
    pub fn has_found_damage(&self) -> bool {
        !matches!(self.action, Action::Mend) && tables(&self.inputs).any(|table| table.is_damaged())
    }

    /// Cuts a merge at the tables that it merges into, with about `len` bytes of those in each slice.
    /// The slices can run side by side, and must take effect in their order.
    pub fn slices(self, len: u64) -> Vec<Self> {
        let Some((newer, target)) = self.newer_and_target() else { return vec![self] };
        let groups = groups_of(&target.tables, len);
        if groups.len() < 2 {
            return vec![self];
        }
        let growth = self.input_bytes() as f64 / bytes_of(&target.tables).max(1) as f64;
        let mut rest = KeyRange::all();
        let mut slices = Vec::new();
        for (at, group) in groups.iter().enumerate() {
            let next = groups.get(at + 1).map(|next| &next[0].span().start);
            let end = next.unwrap_or(&rest.end).clone();
            let keys = KeyRange { start: std::mem::replace(&mut rest.start, end.clone()), end };
            let bytes = (growth * bytes_of(*group) as f64) as u64;
            let inputs = newer.iter().cloned().chain(target.part(group)).collect();
            let slice = Some(Slice { keys, bytes, is_last: next.is_none() });
            slices.push(Self { slice, ..Self::new(inputs, self.action.clone()) });
        }
        slices
    }

    /// For a merge into tables: the inputs that move down, and those tables.
    fn newer_and_target(&self) -> Option<(&[Arc<Run>], &Arc<Run>)> {
        let (target, newer) = self.inputs.split_last()?;
        let is_target = matches!(self.action, Action::Merge(level) if level == target.level);
        (is_target && !newer.is_empty()).then_some((newer, target))
    }

    /// `carry_on` is asked now and then, and its error ends the work.
    pub fn run(
        &self,
        site: Site<'_>,
        pack: &PackWriter,
        carry_on: impl Fn() -> Result<()>,
    ) -> Result<Vec<TreeEdit>> {
        let (job, split_keys) = self.without_untouched(site)?;
        let first = &job.inputs[0].tables[0];
        let older_than_first = || &site.runs[Tree::position(site.runs, first) + 1..];
        let (mut outputs, expired) = match job.action.clone() {
            Action::Quarantine => return Ok(vec![TreeEdit::Quarantine(first.clone())]),
            Action::Drop => (Vec::new(), None),
            Action::Expire => (Vec::new(), Some(Uid64::from(head(&job.span().end)))),
            Action::Mend => heal::mend(site, first, older_than_first(), job.output(site, None))?,
            Action::Rewrite(changes) => job.rewrite(site, older_than_first(), changes, carry_on)?,
            Action::Merge(level) => job.merge(site, level, split_keys, carry_on)?,
        };
        let inputs = Vec::from_iter(job.replaced().cloned());
        let target = job.target();
        let name = &site.space.info.name;
        if !job.has_room_for(&outputs, site.runs) {
            let what = format!("a table of keyspace {name:?} has keys out of order");
            return Err(Error::corrupt(&site.store.folder.dir, 0, what));
        }
        pack.take(site.space.id, job.level(), &mut outputs)?;
        log::debug!(
            "compacted {} tables of {name:?} into {}: {target:?}",
            inputs.len(),
            outputs.len()
        );
        let replace = TreeEdit::Replace { inputs, outputs, target };
        Ok([replace].into_iter().chain(expired.map(TreeEdit::Expire)).collect())
    }

    /// Those that it writes, of its inputs.
    pub(super) fn keys(&self) -> KeyRange {
        self.slice.as_ref().map_or_else(KeyRange::all, |slice| slice.keys.clone())
    }

    pub(super) fn target(&self) -> Target {
        if let Action::Merge(level) = self.action { Target::Level(level) } else { Target::InPlace }
    }

    /// Of the new tables.
    pub(super) fn level(&self) -> Level {
        if let Action::Merge(level) = self.action { level } else { self.inputs[0].level }
    }

    /// The inputs that its edit removes.
    pub(super) fn replaced(&self) -> impl Iterator<Item = &Arc<Table>> {
        let keeps_newer = self.slice.as_ref().is_some_and(|slice| !slice.is_last);
        let is_replaced = move |run: &&Arc<Run>| !keeps_newer || run.level == self.level();
        self.inputs.iter().filter(is_replaced).flat_map(|run| &run.tables)
    }

    /// The length at which its tables are full: even, so that a merge leaves no scrap at the end.
    pub(super) fn table_len(&self, policy: &Policy) -> u64 {
        let full = policy.table_len_at(self.level());
        match self.output_bytes().div_ceil(full) {
            ..=1 => full,
            count => (self.output_bytes() / count * 9 / 8).min(full),
        }
    }

    fn merge(
        &self,
        site: Site<'_>,
        level: Level,
        split_keys: Vec<Bytes>,
        carry_on: impl Fn() -> Result<()>,
    ) -> Result<Written> {
        // Where the file system has no hard links, the tables are written again.
        if split_keys.is_empty()
            && self.only_moves(site)
            && let Ok(links) = tables(&self.inputs).map(|table| Draft::linked_to(table)).collect()
        {
            return Ok((links, None));
        }
        let changes = Changes { split_keys, ..Changes::default() };
        self.rewrite(site, beneath(site.runs, level), changes, carry_on)
    }

    /// Whether it takes tables down to where they overlap nothing, and they hold nothing to purge.
    pub(super) fn only_moves(&self, site: Site<'_>) -> bool {
        let [run] = &self.inputs[..] else { return false };
        let sparse = sparse_blobs(site.runs, &site.policy, 0);
        let can_move = |table: &Arc<Table>| {
            table.pack().is_none()
                && table.summary.deleted_bytes == 0
                && table.summary.census.is_some_and(|census| !census.has_unmerged)
                && !table.is_damaged()
                && !is_stale(table, &site.policy, &sparse)
        };
        self.slice.is_none()
            && site.space.filter.is_none()
            && site.policy.effort != Effort::Sweep
            && run.level < self.level()
            && run.tables.iter().all(can_move)
    }

    fn rewrite(
        &self,
        site: Site<'_>,
        beneath: &[Arc<Run>],
        changes: Changes,
        carry_on: impl Fn() -> Result<()>,
    ) -> Result<Written> {
        let mut relocate = changes.relocate;
        if relocate.is_empty() {
            relocate = sparse_blobs(site.runs, &site.policy, 0);
            relocate.extend(sparse_blobs(site.runs, &site.policy, site.policy.table_len / 128));
            relocate.sort_unstable();
        }
        let model = tables(&self.inputs).max_by_key(|table| table.file.len);
        let first = &self.inputs[0].tables[0];
        let above = if changes.drops_replaced { Tree::position(site.runs, first) } else { 0 };
        let over_first = |run: &Arc<Run>| run.part(run.overlapping(first.span()));
        let newer = Vec::from_iter(site.runs[..above].iter().filter_map(over_first));
        let rewrite = Rewrite {
            inputs: Stack::of_runs(site.space, &self.inputs),
            part: self.keys(),
            beneath,
            split_keys: changes.split_keys,
            horizon: site.policy.horizon,
            floor: site.policy.floor,
            deleted: &changes.deleted,
            newer: &newer,
            relocate: &relocate,
            filter: site.space.filter.as_ref(),
            // These carry out range deletes, and rely on finding them as they were.
            unrolls_ranges: !matches!(site.policy.effort, Effort::Sweep | Effort::Reclaim)
                && !site.policy.is_beside_a_sweep
                && matches!(self.action, Action::Merge(_)),
        };
        rewrite.run(self.output(site, model), carry_on)
    }

    fn output(&self, site: Site<'_>, model: Option<&Arc<Table>>) -> Output {
        let seq = tables(&self.inputs).map(|table| table.summary.seq).max().unwrap_or_default();
        let is_replaced = |table: &Arc<Table>| self.replaced().any(|it| Arc::ptr_eq(it, table));
        let packed =
            tables(site.runs).filter(|table| table.pack().is_some() && !is_replaced(table));
        let survivors = Survivors {
            last_pack: site.version.last_pack(),
            tables: packed.map(|table| table.id.number).collect(),
        };
        Output::new(site.store, site.space, seq, model)
            .packing(site.policy.may_pack)
            .of_compaction(self.table_len(&site.policy), survivors)
    }

    /// Whether new tables can join their run, as they always can if the inputs were sound.
    fn has_room_for(&self, drafts: &[Draft], runs: &[Arc<Run>]) -> bool {
        let joined = match self.target() {
            Target::Level(level) => runs.iter().find(|run| run.level == level),
            Target::InPlace => Some(&runs[Tree::position(runs, &self.inputs[0].tables[0])]),
        };
        let is_input = |table: &Arc<Table>| tables(&self.inputs).any(|it| Arc::ptr_eq(it, table));
        let is_free = |span| joined.is_none_or(|run| run.overlapping(span).iter().all(is_input));
        let keys = self.keys();
        let mut spans = drafts.iter().map(|draft| &draft.summary.span);
        spans.clone().is_sorted_by(|a, b| a.end <= b.start)
            && spans.all(|span| !span.is_empty() && is_free(span) && keys.covers(span))
    }

    /// Takes out the sizeable tables that a merge's newer inputs pass over without touching. Also
    /// returns their starts, at which the new tables must be cut.
    fn without_untouched(&self, site: Site<'_>) -> Result<(Self, Vec<Bytes>)> {
        let is_small = |table: &Arc<Table>| table.file.len < site.policy.table_len / 32;
        let parts =
            self.newer_and_target().filter(|(_, target)| !target.tables.iter().all(is_small));
        let Some((newer, target)) = parts else { return Ok((self.clone(), Vec::new())) };
        let stack = Stack::of_runs(site.space, newer);
        let mut merger = Merger::new(&stack);
        let ranges = stack.deleted_ranges()?;
        let mut touched = Vec::new();
        let mut split_keys = Vec::new();
        for table in &target.tables {
            let span = table.span();
            merger.seek(&span.start, Direction::Forward)?;
            let next_range = ranges.get(ranges.partition_point(|range| range.end <= span.start));
            let next =
                merger.key().into_iter().chain(next_range.map(|range| &range.start[..])).min();
            if is_small(table) || next.is_some_and(|key| key < &span.end[..]) {
                touched.push(table.clone());
            } else {
                split_keys.push(span.start.clone());
            }
        }
        let inputs = newer.iter().cloned().chain(target.part(&touched)).collect();
        Ok((Self { inputs, ..self.clone() }, split_keys))
    }
}

pub(super) fn span_of(runs: &[Arc<Run>]) -> KeyRange {
    KeyRange::hull(tables(runs).map(|table| table.span())).expect("a job has inputs")
}

pub(super) fn bytes_of<'a>(tables: impl IntoIterator<Item = &'a Arc<Table>>) -> u64 {
    tables.into_iter().map(|table| table.file.len).sum()
}

/// The first tables, up to the one with which they reach `len` bytes.
pub(super) fn up_to(tables: &[Arc<Table>], len: u64) -> &[Arc<Table>] {
    first_to_reach(tables, len, |table| table.file.len)
}

/// The first items, up to the one with which their sizes reach `len`.
pub(super) fn first_to_reach<T>(items: &[T], len: u64, size: impl Fn(&T) -> u64) -> &[T] {
    let mut bytes = 0;
    let last = items.iter().position(|item| {
        bytes += size(item);
        bytes >= len
    });
    last.map_or(items, |last| &items[..=last])
}

/// Neighbours that have at least half of `len` bytes together, but for the last group.
fn groups_of(mut tables: &[Arc<Table>], len: u64) -> Vec<&[Arc<Table>]> {
    let mut groups = Vec::new();
    while !tables.is_empty() {
        let (group, rest) = tables.split_at(up_to(tables, len / 2).len());
        groups.push(group);
        tables = rest;
    }
    groups
}
