//! Merges a stack's sources into one series of keys, each with its newest entry.

use std::cmp::Ordering;

use bytes::Bytes;
use smallvec::SmallVec;

use super::source::Source;
use super::{Layer, Stack};
use crate::env::clock::Timestamp;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::number::Seq;
use crate::key::order::{Direction, KeyRange, compare, head};
use crate::table::{DecodedBatch, Table};

/// A source, and the [`head`] of its key, which settles most comparisons. Going backward, the
/// head's bits are flipped.
#[derive(Clone, Copy)]
struct Slot {
    head: u64,
    source: u32,
}

/// Yields tombstones and operands too. Turning round takes a seek.
pub(crate) struct Merger<'a> {
    /// Newest first.
    sources: Vec<Source<'a>>,
    /// How many of them are a transaction's own writes, of which dead ranges know nothing.
    own: u32,
    /// The sources that have an entry, in the order that those entries come. Among equal keys, the
    /// newest is first. A step that stays on the winning source costs one comparison.
    order: SmallVec<Slot, 8>,
    /// The sources that have range tombstones, each with what [`Source::clear_to`] last said.
    with_ranges: Vec<(u32, Bytes)>,
    direction: Direction,
    /// Whether the first two of `order` are at the same key.
    tied: bool,
    /// The key at which the last leap since the last seek began.
    leapt_from: Option<Vec<u8>>,
    /// A seek has found its very target, so it has left the sources from this one on where they were.
    unsought: Option<u32>,
    /// How many sources take part until the next seek.
    depth: u32,
}

impl<'a> Merger<'a> {
    pub fn new(stack: &Stack<'a>) -> Self {
        let space = stack.space.id;
        let memtables_of = |(memtables, snapshot): Layer<'a>| {
            let touching = memtables.iter().filter(move |memtable| memtable.touches(space));
            touching.map(move |memtable| Source::Memtable {
                cursor: memtable.cursor(space, snapshot),
                ranges: memtable.ranges(space),
                snapshot,
            })
        };
        let mut sources = Vec::with_capacity(stack.memtables().count() + stack.runs.len());
        sources.extend(memtables_of(stack.own));
        let own = sources.len() as u32;
        sources.extend(memtables_of(stack.shared));
        sources.extend(stack.runs.iter().map(|run| Source::Run { run, at: 0, cursor: None }));
        let with_ranges = (0..).zip(&sources).filter(|(_, source)| source.has_ranges());
        let with_ranges = with_ranges.map(|(at, _)| (at, Bytes::new())).collect();
        let order = SmallVec::new();
        let direction = Direction::Forward;
        Self {
            sources,
            own,
            order,
            with_ranges,
            direction,
            tied: false,
            leapt_from: None,
            unsought: None,
            depth: 0,
        }
    }

    #[inline(always)]
    fn source(&self, at: u32) -> &Source<'a> {
        &self.sources[at as usize]
    }

    #[inline(always)]
    fn winner(&self) -> Option<u32> {
        Some(self.order.first()?.source)
    }

    /// The current key, its newest entry, and the table that this came from.
    #[inline(always)]
    pub fn current(&self) -> Option<(&[u8], Entry<'_>, Option<&'a Table>)> {
        let source = self.source(self.winner()?);
        let (payload, table) = source.payload();
        Some((source.key(), Entry::decode(payload), table))
    }

    #[inline(always)]
    pub fn key(&self) -> Option<&[u8]> {
        Some(self.source(self.winner()?).key())
    }

    pub fn has_own_writes(&self) -> bool {
        self.own > 0
    }

    pub fn seek(&mut self, target: &[u8], direction: Direction) -> Result<()> {
        self.restart(direction, self.sources.len());
        self.prefetch(target);
        self.seek_from(0, target)
    }

    /// A seek to `target`, from which the shared sources are dead up to `exit`. Their entries from there
    /// on may be left out too, as far as they are of operations up to `vacant`.
    pub fn seek_past(
        &mut self,
        target: &[u8],
        exit: &[u8],
        direction: Direction,
        vacant: Option<Seq>,
    ) -> Result<()> {
        let own = self.own as usize;
        let reaches_back = |seq| {
            let mut bases = self.sources[own..].iter().map(Source::base);
            bases.position(|base| base.is_some_and(|base| base <= seq))
        };
        let oldest = vacant.and_then(reaches_back);
        self.restart(direction, oldest.map_or(self.sources.len(), |at| own + at + 1));
        for at in 0..self.own {
            self.enter(at, target)?;
        }
        self.seek_from(self.own, exit)
    }

    /// Moves the shared sources to `exit`, unless the current key is that far already.
    pub fn leap_shared(&mut self, exit: &[u8]) -> Result<()> {
        let is_short = self.key().is_some_and(|key| self.direction.is_short_of(key, exit));
        if is_short || self.own == 0 { self.leap(self.own, exit) } else { Ok(()) }
    }

    /// Going forward: an operation up to which none has left a live entry between here and `end`.
    /// That must be known already of what the last seek has left out.
    pub fn vacant_through(&self, end: &[u8]) -> Option<Seq> {
        let sources = self.order.iter().map(|slot| slot.source);
        let within = sources.filter(|&at| compare(self.source(at).key(), end).is_lt());
        let oldest =
            if self.unsought.is_some() { self.depth - 1 } else { within.max().unwrap_or(0) };
        self.sources.get(oldest as usize)?.base()
    }

    /// Readies a seek in the newest `depth` sources.
    fn restart(&mut self, direction: Direction, depth: usize) {
        self.direction = direction;
        self.depth = depth as u32;
        self.leapt_from = None;
        self.order.clear();
        for (_, clear_to) in &mut self.with_ranges {
            *clear_to = KeyRange::all().entrance(direction).clone();
        }
    }

    /// Lets the cache misses of all runs overlap, with each other and with the search of the memtables.
    fn prefetch(&self, target: &[u8]) {
        // A guess in each of several runs costs more than it saves.
        if let [only] = &self.sources[..] {
            only.table_at(target).inspect(|table| table.prefetch_by_guess(target));
            return;
        }
        let tables = self.sources.iter().filter_map(|source| source.table_at(target));
        let leads: SmallVec<_, 16> = tables.filter_map(|it| it.prefetch_seek(target)).collect();
        leads.iter().for_each(|lead| lead.prefetch_block(target));
    }

    /// Moves the sources from `first` on to `target`, which lies ahead of the current key.
    pub fn leap(&mut self, first: u32, target: &[u8]) -> Result<()> {
        debug_assert!(
            self.unsought.is_none_or(|it| it >= first),
            "those that stay have their places"
        );
        let mut from = self.leapt_from.take();
        if let Some((key, _, table)) = self.current() {
            // A table whose keys are out of order could lead back to the same leap for ever.
            if let (Some(table), Some(last)) = (table, &from)
                && compare(key, last) != self.direction.ahead()
            {
                return Err(table.disordered());
            }
            key.clone_into(from.get_or_insert_default());
        }
        self.leapt_from = from;
        self.order.retain(|slot| slot.source < first);
        self.seek_from(first, target)
    }

    /// Moves the sources from `first` on to `target`. None of them may be in `order`.
    fn seek_from(&mut self, first: u32, target: &[u8]) -> Result<()> {
        self.unsought = None;
        for at in first..self.depth {
            if !self.enter(at, target)? {
                continue;
            }
            // No older source can come before this entry, and it may be all that is wanted.
            if first == 0 && at + 1 < self.depth && compare(self.source(at).key(), target).is_eq() {
                self.unsought = Some(at + 1);
                break;
            }
        }
        self.note_tie();
        Ok(())
    }

    /// Moves one source to `target`, and gives it its place in the order if it has an entry there.
    #[inline]
    fn enter(&mut self, at: u32, target: &[u8]) -> Result<bool> {
        let has_entry = self.sources[at as usize].seek(target, self.direction)?;
        if has_entry {
            let slot = self.slot(at);
            let position = self.order.partition_point(|&other| self.precedes(other, slot));
            self.order.insert(position, slot);
        }
        Ok(has_entry)
    }

    #[cold]
    fn finish_seek(&mut self, first: u32) -> Result<()> {
        let target = SmallVec::<u8, 48>::from(self.key().unwrap_or_default());
        self.seek_from(first, &target)
    }

    #[inline(always)]
    fn slot(&self, source: u32) -> Slot {
        let head = head(self.source(source).key());
        Slot { head: if self.direction == Direction::Forward { head } else { !head }, source }
    }

    /// How two sources' keys compare, in the direction of travel.
    #[inline(always)]
    fn compare(&self, a: Slot, b: Slot) -> Ordering {
        a.head.cmp(&b.head).then_with(|| {
            let order = compare(self.source(a.source).key(), self.source(b.source).key());
            if self.direction == Direction::Forward { order } else { order.reverse() }
        })
    }

    #[inline(always)]
    fn precedes(&self, a: Slot, b: Slot) -> bool {
        self.compare(a, b).then(a.source.cmp(&b.source)).is_lt()
    }

    #[inline(always)]
    fn note_tie(&mut self) {
        self.tied = matches!(self.order[..], [a, b, ..] if self.compare(a, b).is_eq());
    }

    /// Moves to the next key.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<()> {
        if let Some(first) = self.unsought {
            self.finish_seek(first)?;
        }
        loop {
            let (Some(first), more) = (self.winner(), self.tied) else { return Ok(()) };
            let moved = self.sources[first as usize].step(self.direction)?;
            if !moved || self.order.len() > 1 {
                self.reorder(moved);
            }
            if !more {
                return Ok(());
            }
        }
    }

    /// Finds the first source its new place, or drops it if it has no more entries.
    fn reorder(&mut self, has_entry: bool) {
        if has_entry {
            let slot = self.slot(self.order[0].source);
            let mut at = 0;
            while let Some(&next) = self.order.get(at + 1).filter(|&&n| self.precedes(n, slot)) {
                self.order[at] = next;
                at += 1;
            }
            self.order[at] = slot;
        } else {
            self.order.remove(0);
        }
        self.note_tie();
    }

    /// If the current entry is a table's, decodes it along with those after it that no other source
    /// interrupts and that are short of `bound`. See [`TableCursor::take_batch`].
    ///
    /// [`TableCursor::take_batch`]: crate::table::TableCursor::take_batch
    #[inline(always)]
    pub fn take_batch(
        &mut self,
        bound: Option<&[u8]>,
        reading: (Timestamp, bool),
        out: &mut DecodedBatch,
    ) -> Result<bool> {
        debug_assert!(self.unsought.is_none(), "a batch follows a step");
        let (Some(at), direction) = (self.winner(), self.direction) else { return Ok(false) };
        let (winner, rival) = match self.order.get(1) {
            Some(rival) => {
                let both = self.sources.get_disjoint_mut([at as usize, rival.source as usize]);
                let [winner, rival] = both.expect("a source is in the order once");
                (winner, Some(rival.key()))
            }
            None => (&mut self.sources[at as usize], None),
        };
        let Some(cursor) = winner.table_cursor() else { return Ok(false) };
        let newer = self.with_ranges.iter().take_while(|&&(source, _)| source < at);
        let edges = newer.map(|(_, clear_to)| &clear_to[..]).chain(rival).chain(bound);
        cursor.take_batch((direction, edges.reduce(|a, b| direction.nearer(a, b))), reading, out)
    }

    /// If a range tombstone deletes the current entry, moves on and returns true.
    #[inline(always)]
    pub fn skip_if_covered(&mut self) -> Result<bool> {
        if self.with_ranges.is_empty() { Ok(false) } else { self.check_ranges() }
    }

    fn check_ranges(&mut self) -> Result<bool> {
        let Some(winner) = self.winner() else { return Ok(false) };
        let sources = &self.sources;
        let direction = self.direction;
        let key = sources[winner as usize].key();
        for (at, clear_to) in self.with_ranges.iter_mut().take_while(|(at, _)| *at <= winner) {
            let (at, source) = (*at, &sources[*at as usize]);
            if !direction.is_short_of(key, clear_to) {
                *clear_to = source.clear_to(key, direction)?;
            }
            if direction.is_short_of(key, clear_to) {
                continue;
            }
            if at == winner {
                let covered = source.covers_own();
                return if covered { self.advance().map(|()| true) } else { Ok(false) };
            }
            if let Some(exit) = source.covering(key)?.map(|range| range.exit(direction).clone()) {
                return self.leap(at + 1, &exit).map(|()| true);
            }
        }
        Ok(false)
    }
}
