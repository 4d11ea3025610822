//! Ranges of a keyspace that are known to hold only dead entries, so that scans can jump them.
//! This is what keeps finding the head of a queue cheap, however many tombstones precede it.
//!
//! They live in memory only. They change under the writer's lock, and a commit cuts its keys out of
//! them before it becomes visible. So one that a reader loads after choosing its read state was
//! empty from its `since` up to that state.
//!
//! Forgetting them is always safe, and costs one more pass over their entries. That happens only
//! after so many changes that each bears a small share of the pass: when writes have cut them into
//! more pieces than they are worth, when a large commit writes among them, or when they fill their part of
//! the memory limit.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::{ArcSwap, ArcSwapOption};
use bytes::Bytes;
use immutable_chunkmap::map::Map;

use super::catalog::Catalog;
use crate::env::clock::Timestamp;
use crate::env::memory::{Account, Charge, Item};
use crate::format::number::Seq;
use crate::key::order::{Direction, KeyRange, compare_edges, head, is_end, successor};
use crate::table::Store;

/// Keeping one more piece costs about as much as passing this many dead entries again.
const ENTRIES_PER_PIECE: usize = 8;
/// The heap that a dead range takes besides its keys.
const OVERHEAD_BYTES: usize = 288;
/// A change copies this many pointers at most, and shares the rest with the readers.
const CHUNK_LEN: usize = 8;

pub(crate) struct DeadRange {
    pub range: KeyRange,
    /// Readers of an earlier commit or an earlier time may still see entries here.
    pub since: (Seq, Timestamp),
    pub vacancy: Option<Vacancy>,
    /// A part that it has grown from, for readers that are only a little too old.
    former: Option<Box<DeadRange>>,
}

impl DeadRange {
    pub fn new(range: KeyRange, since: (Seq, Timestamp)) -> Self {
        Self { range, since, vacancy: None, former: None }
    }

    /// Whether it holds the first key which a scan from `edge` could meet.
    fn is_entered_at(&self, edge: &[u8], direction: Direction) -> bool {
        is_above(compare_edges(&self.range.end, edge), direction) && self.starts_by(edge, direction)
    }

    #[inline]
    fn starts_by(&self, edge: &[u8], direction: Direction) -> bool {
        !is_above(compare_edges(&self.range.start, edge), direction)
    }
}

/// Whether a bound that compares so with an edge lies above the first key that a scan from there meets.
#[inline]
fn is_above(order: Ordering, direction: Direction) -> bool {
    match direction {
        Direction::Forward => order.is_gt(),
        Direction::Backward => order.is_ge(),
    }
}

/// No operation up to `through` has left a live entry between a dead range's end and this one. So a
/// scan of a short queue need not search the older memtables, nor any table.
#[derive(Clone)]
pub(crate) struct Vacancy {
    pub end: Bytes,
    pub through: Seq,
}

#[derive(Default)]
pub(crate) struct DeadRanges {
    /// Spares most keyspaces the load of `known`.
    any: AtomicBool,
    known: ArcSwap<Known>,
    /// The latest that a reader of the past has found. It holds for that reader's moment alone.
    of_one_moment: ArcSwapOption<DeadRange>,
}

#[derive(Clone, Default)]
struct Known {
    /// Disjoint, and none is empty.
    ranges: Map<ByEnd, (), CHUNK_LEN>,
    /// How many dead entries were passed to find them.
    entries: usize,
}

#[derive(Clone)]
struct ByEnd {
    /// The [`head`] of its end, which settles most comparisons without a cache miss.
    head: u64,
    charged: Arc<(DeadRange, Charge)>,
}

impl DeadRanges {
    #[inline]
    pub fn exist(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// If a scan from `edge` starts in a dead range that holds at the given moment, passes it to `found`.
    #[inline]
    pub fn entered_at<R>(
        &self,
        edge: &[u8],
        direction: Direction,
        (seq, now): (Seq, Timestamp),
        found: impl FnOnce(&DeadRange) -> R,
    ) -> Option<R> {
        let known = self.exist().then(|| self.known.load())?;
        let latest = known.entered_at(edge, direction).map(ByEnd::dead);
        let holds = |dead: &&DeadRange| dead.since.0 <= seq && dead.since.1 <= now;
        let is_entered = |dead: &&DeadRange| dead.is_entered_at(edge, direction);
        let former = || latest?.former.as_deref().filter(holds).filter(is_entered);
        if let Some(dead) = latest.filter(holds).or_else(former) {
            return Some(found(dead));
        }
        let past = self.of_one_moment.load();
        past.as_deref().filter(|dead| dead.since == (seq, now)).filter(is_entered).map(found)
    }

    /// Keeps what an old snapshot has found, since what is recorded of the latest state is of no use to it.
    pub fn keep_for_its_moment(&self, dead: &DeadRange) {
        self.of_one_moment.store(Some(Arc::new(DeadRange::new(dead.range.clone(), dead.since))));
        self.any.store(true, Relaxed);
    }

    /// Records a range of the latest state, joined with those that it touches. Finding it took
    /// passing `entries`.
    pub fn add(&self, mut dead: DeadRange, entries: usize, memory: &Arc<Account>) {
        let mut known = Known::clone(&self.known.load());
        while let Some(other) = known.first_touching(&dead.range).cloned() {
            known.ranges.remove_cow(&other);
            let DeadRange { range, since, vacancy, .. } = other.dead();
            // After the clock has been put back, it is of no use, and would spoil what joins it.
            if since.1 <= dead.since.1 {
                if compare_edges(&range.end, &dead.range.end).is_gt() {
                    dead.vacancy.clone_from(vacancy);
                }
                if dead.former.is_none() {
                    dead.former = Some(Box::new(DeadRange::new(range.clone(), *since)));
                }
                dead.range = KeyRange::hull([&dead.range, range]).expect("there are two");
                dead.since.0 = dead.since.0.max(since.0);
            }
        }
        known.insert(dead, memory);
        known.entries = known.entries.saturating_add(entries);
        self.store(known);
    }

    /// Takes note that `key` is about to be written. Returns whether it lay in a dead range.
    pub fn fill(&self, key: &[u8], memory: &Arc<Account>) -> bool {
        let before = self.known.load();
        let Some(around) = before.entered_at(key, Direction::Forward) else { return false };
        let mut known = Known::default();
        if before.ranges.len() <= before.entries / ENTRIES_PER_PIECE {
            known = Known::clone(&before);
            known.cut(around, key, memory);
        }
        drop(before);
        self.store(known);
        true
    }

    /// Takes note that any keys of `span` may be about to be written.
    pub fn fill_somewhere_in(&self, span: &KeyRange) {
        if self.known.load().first_touching(span).is_some() {
            self.store(Known::default());
        }
    }

    pub fn clear(&self) {
        self.of_one_moment.store(None);
        self.store(Known::default());
    }

    fn store(&self, known: Known) {
        self.any.store(known.ranges.len() > 0 || self.of_one_moment.load().is_some(), Relaxed);
        self.known.store(Arc::new(known));
    }
}

/// Forgets the dead ranges of all keyspaces, if they take more than their part of the memory limit.
/// Those that are still of use are soon found again.
pub(crate) fn forget_if_crowded(catalog: &Catalog, Store { sizes, memory, .. }: &Store) {
    if memory.own(Item::DeadRanges) as usize > sizes.dead_ranges(memory) {
        let all = catalog.iter().map(|space| &space.dead_ranges);
        all.filter(|dead_ranges| dead_ranges.exist()).for_each(DeadRanges::clear);
    }
}

impl Known {
    /// The first range for which the order of its end and `edge` passes a test, as all later do.
    fn first_ending(&self, edge: &[u8], test: impl Fn(Ordering) -> bool) -> Option<&ByEnd> {
        let edge_head = head(edge);
        let passes = |dead: &&ByEnd| test(dead.compare_end(edge_head, || edge));
        let mut first = None;
        let mut next = self.ranges.root();
        while let Some(node) = next {
            let chunk = || node.pairs().map(|(dead, ())| dead);
            if let Some(lowest) = chunk().next().filter(passes) {
                first = Some(lowest);
                next = node.left();
            } else if chunk().last().filter(passes).is_some() {
                return chunk().find(passes);
            } else {
                next = node.right();
            }
        }
        first
    }

    /// The range that holds the first key which a scan from `edge` could meet.
    fn entered_at(&self, edge: &[u8], direction: Direction) -> Option<&ByEnd> {
        let first = self.first_ending(edge, |order| is_above(order, direction))?;
        first.dead().starts_by(edge, direction).then_some(first)
    }

    fn first_touching(&self, range: &KeyRange) -> Option<&ByEnd> {
        let first = self.first_ending(&range.start, Ordering::is_ge)?;
        compare_edges(&first.dead().range.start, &range.end).is_le().then_some(first)
    }

    /// Replaces a range by what lies on either side of `key`.
    fn cut(&mut self, around: &ByEnd, key: &[u8], memory: &Arc<Account>) {
        let DeadRange { range, since, vacancy, .. } = around.dead();
        let below = KeyRange { start: range.start.clone(), end: Bytes::copy_from_slice(key) };
        let above = KeyRange { start: successor(key), end: range.end.clone() };
        self.ranges.remove_cow(around);
        for (range, vacancy) in [(below, None), (above, vacancy.clone())] {
            self.insert(DeadRange { vacancy, ..DeadRange::new(range, *since) }, memory);
        }
    }

    fn insert(&mut self, dead: DeadRange, memory: &Arc<Account>) {
        if !dead.range.is_empty() {
            let vacancy = dead.vacancy.as_ref().filter(|it| !is_end(&it.end));
            let key_bytes = dead.range.heap_bytes() + vacancy.map_or(0, |it| it.end.len());
            let former = dead.former.as_ref();
            let former_bytes =
                former.map_or(0, |it| size_of::<DeadRange>() + it.range.heap_bytes());
            let bytes = OVERHEAD_BYTES + key_bytes + former_bytes;
            let charge = memory.charge(Item::DeadRanges, bytes as u64);
            let head = head(&dead.range.end);
            self.ranges.insert_cow(ByEnd { head, charged: Arc::new((dead, charge)) }, ());
        }
    }
}

impl ByEnd {
    fn dead(&self) -> &DeadRange {
        &self.charged.0
    }

    #[inline]
    fn compare_end<'e>(&self, edge_head: u64, edge: impl FnOnce() -> &'e [u8]) -> Ordering {
        self.head.cmp(&edge_head).then_with(|| compare_edges(&self.dead().range.end, edge()))
    }
}

impl Ord for ByEnd {
    fn cmp(&self, other: &Self) -> Ordering {
        self.compare_end(other.head, || &other.dead().range.end)
    }
}

impl PartialOrd for ByEnd {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByEnd {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByEnd {}
