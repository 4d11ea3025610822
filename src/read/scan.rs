//! A scan as users see it: the live entries within bounds, with their values ready to lend.

use bytes::Bytes;

use super::skipped::{Skipped, Tally};
use super::{Merger, Stack};
use crate::env::clock::Timestamp;
use crate::error::Result;
use crate::format::number::Seq;
use crate::key::order::Direction::{self, Backward, Forward};
use crate::key::order::{KeyRange, compare_edges, is_end, successor};
use crate::table::{DecodedBatch, ValueBuffer};
use crate::version::dead_ranges::{DeadRange, Vacancy};

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Fresh,
    /// On an entry, reached in this direction.
    On(Direction),
    /// Off the end in this direction.
    Past(Direction),
}

/// What became of the merger's entry.
#[derive(Clone, Copy, PartialEq)]
enum Look {
    /// It is live, or there is none within the bounds.
    Settled,
    Dead,
    /// A range tombstone covers it, and the merger has moved on.
    Covered,
}

enum Value {
    InSource,
    InBuffer,
    Cached(Bytes),
}

pub(crate) struct Scan<'a> {
    stack: Stack<'a>,
    bounds: &'a KeyRange,
    now: Timestamp,
    /// Leaves values undecoded, and lends empty ones.
    pub keys_only: bool,
    /// The most dead entries that a move may pass. It then stops on one.
    pub(super) patience: usize,
    pub skipped: Option<Box<Skipped>>,
    /// Whether a seek has had to search all sources, as one to the head of a queue need not.
    pub has_sought_everywhere: bool,
    merger: Merger<'a>,
    position: Position,
    /// Whether the bound ahead needs checking.
    bounded: bool,
    /// While this has an entry, that is the current one, and the merger stands on its last.
    batch: DecodedBatch,
    /// Where the value of an entry that was decoded alone is.
    value: Value,
    buffer: ValueBuffer,
    expiry: Option<Timestamp>,
}

impl<'a> Scan<'a> {
    pub fn new(stack: Stack<'a>, bounds: &'a KeyRange, now: Timestamp) -> Self {
        Self {
            stack,
            bounds,
            now,
            keys_only: false,
            patience: usize::MAX,
            skipped: None,
            has_sought_everywhere: false,
            merger: Merger::new(&stack),
            position: Position::Fresh,
            bounded: true,
            batch: DecodedBatch::default(),
            value: Value::InSource,
            buffer: ValueBuffer::default(),
            expiry: None,
        }
    }

    #[inline(always)]
    pub fn key(&self) -> Option<&[u8]> {
        match (self.position, self.batch.entry()) {
            (Position::On(_), Some((key, _))) => Some(key),
            (Position::On(_), None) => self.merger.key(),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<(&[u8], &[u8])> {
        self.batch.entry().or_else(|| self.single_entry())
    }

    /// See [`DecodedBatch::place`]. `None` if the entry was decoded alone.
    #[inline(always)]
    pub fn place_in_batch(&self) -> Option<(&[u8], usize)> {
        self.batch.place()
    }

    fn single_entry(&self) -> Option<(&[u8], &[u8])> {
        let key = self.key()?;
        let value = match &self.value {
            Value::InSource => self.merger.current()?.1.body,
            Value::InBuffer => &self.buffer,
            Value::Cached(value) => value,
        };
        Some((key, value))
    }

    /// For an entry that was decoded alone: its value, if that can be kept without a copy.
    pub fn shared_value(&self) -> Option<&Bytes> {
        if let Value::Cached(value) = &self.value { Some(value) } else { None }
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.batch.expiry().unwrap_or(self.expiry)
    }

    /// Whether the next step in `direction` enters from that side's bound.
    fn is_outside(&self, direction: Direction) -> bool {
        !matches!(self.position, Position::On(_)) && self.position != Position::Past(direction)
    }

    #[inline(never)]
    pub fn seek(&mut self, target: &[u8], direction: Direction) -> Result<()> {
        let KeyRange { start, end } = self.bounds;
        let target = direction.farther(target, self.bounds.entrance(direction));
        self.bounded = if direction == Forward { !is_end(end) } else { !start.is_empty() };
        self.position = Position::Past(direction);
        self.batch.clear();
        let shortcut = |dead: &DeadRange| {
            let is_wide_enough =
                |it: &&Vacancy| direction == Forward && compare_edges(&it.end, end).is_ge();
            let vacancy = dead.vacancy.as_ref().filter(is_wide_enough);
            (dead.range.exit(direction).clone(), vacancy.map(|it| it.through))
        };
        let dead = self.dead_range_at(target, direction, shortcut);
        self.has_sought_everywhere |= !matches!(dead, Some((_, Some(_))));
        match dead {
            Some((exit, vacant)) => self.merger.seek_past(target, &exit, direction, vacant)?,
            None => self.merger.seek(target, direction)?,
        }
        self.settle(direction, Some(target))
    }

    /// Moves to the next entry in `direction`, if that has been decoded already.
    #[inline(always)]
    pub fn step_in_batch(&mut self, direction: Direction) -> bool {
        self.position == Position::On(direction) && self.batch.advance()
    }

    /// Moves to the next entry in `direction`. From outside the entries, that is the first one.
    #[inline(always)]
    pub fn step(&mut self, direction: Direction) -> Result<()> {
        if self.step_in_batch(direction) {
            return Ok(());
        }
        if self.position != Position::On(direction) {
            return self.turn(direction);
        }
        self.position = Position::Past(direction);
        self.batch.clear();
        self.merger.advance()?;
        let bound = self.bounded.then(|| &self.bounds.exit(direction)[..]);
        if self.merger.take_batch(bound, (self.now, self.keys_only), &mut self.batch)? {
            self.position = Position::On(direction);
            return Ok(());
        }
        self.settle(direction, None)
    }

    #[inline(never)]
    fn turn(&mut self, direction: Direction) -> Result<()> {
        let target = match (self.key(), direction) {
            (Some(key), Forward) => successor(key),
            (Some(key), Backward) => Bytes::copy_from_slice(key),
            (None, _) if self.is_outside(direction) => {
                return self.seek(self.bounds.entrance(direction), direction);
            }
            (None, _) => return Ok(()),
        };
        self.seek(&target, direction)
    }

    fn dead_range_at<R>(
        &self,
        edge: &[u8],
        direction: Direction,
        found: impl FnOnce(&DeadRange) -> R,
    ) -> Option<R> {
        self.stack.space.dead_ranges.entered_at(edge, direction, self.moment(), found)
    }

    fn moment(&self) -> (Seq, Timestamp) {
        (self.stack.shared.1, self.now)
    }

    #[inline(always)]
    fn is_within(&self, key: &[u8], direction: Direction) -> bool {
        !self.bounded || direction.is_short_of(key, self.bounds.exit(direction))
    }

    /// Goes on from the merger's position to the first live entry.
    #[inline(always)]
    fn settle(&mut self, direction: Direction, origin: Option<&[u8]>) -> Result<()> {
        match self.look(direction)? {
            Look::Settled => Ok(()),
            dead => self.pass(dead, direction, origin),
        }
    }

    #[inline(always)]
    fn look(&mut self, direction: Direction) -> Result<Look> {
        if !self.merger.key().is_some_and(|key| self.is_within(key, direction)) {
            return Ok(Look::Settled);
        }
        if self.merger.skip_if_covered()? {
            return Ok(Look::Covered);
        }
        if !self.load()? {
            return Ok(Look::Dead);
        }
        self.position = Position::On(direction);
        Ok(Look::Settled)
    }

    /// Passes dead entries, by way of dead ranges where there are any. `origin` is where a seek began.
    #[inline(never)]
    fn pass(&mut self, mut look: Look, direction: Direction, origin: Option<&[u8]>) -> Result<()> {
        let Some(first_key) = self.merger.key() else { return Ok(()) };
        let mut tally = Tally::new(origin, first_key, direction);
        while look != Look::Settled
            // Beyond the bounds, the merger may have left out sources that have live keys.
            && let Some(key) = self.merger.key().filter(|key| self.is_within(key, direction))
        {
            let should_look = tally.reach(key, look == Look::Dead);
            if tally.entries > self.patience {
                self.position = Position::On(direction);
                break;
            }
            let exit = |dead: &DeadRange| dead.range.exit(direction).clone();
            match should_look.then(|| self.dead_range_at(&tally.to, direction, exit)).flatten() {
                Some(exit) => {
                    tally.note_leap();
                    // A transaction's own tombstone would stay where it is.
                    if look == Look::Dead && self.merger.has_own_writes() {
                        self.merger.advance()?;
                    }
                    self.merger.leap_shared(&exit)?;
                }
                None if look == Look::Dead => self.merger.advance()?,
                None => {}
            }
            look = self.look(direction)?;
        }
        self.skipped = tally.finish(self.key(), self.moment());
        if self.merger.has_own_writes() {
            self.skipped.iter_mut().for_each(|skipped| skipped.is_of_shared_state = false);
            return Ok(());
        }
        if let Some(skipped) = self.skipped.as_mut().filter(|_| direction == Forward) {
            let end = &self.bounds.end;
            let through = self.merger.vacant_through(end);
            skipped.dead.vacancy = through.map(|through| Vacancy { end: end.clone(), through });
        }
        Ok(())
    }

    /// Readies the merger's entry for lending, if it is live.
    #[inline(always)]
    fn load(&mut self) -> Result<bool> {
        let Some((_, entry, table)) = self.merger.current() else { return Ok(false) };
        if entry.needs_merging() {
            return self.load_folded();
        }
        if entry.is_dead(|| self.now) {
            return Ok(false);
        }
        self.expiry = entry.time;
        self.value = match table.filter(|_| !entry.is_plain()) {
            _ if self.keys_only => {
                self.buffer.set(&[]);
                Value::InBuffer
            }
            Some(table) => table
                .expand_or_share(entry, &mut self.buffer)?
                .map_or(Value::InBuffer, Value::Cached),
            None => Value::InSource,
        };
        Ok(true)
    }

    #[inline(never)]
    fn load_folded(&mut self) -> Result<bool> {
        let found = self.merger.key().map_or(Ok(None), |key| self.stack.get(key))?;
        let folded = found.as_ref().map(|found| found.entry());
        let Some(folded) = folded.filter(|folded| !folded.is_dead(|| self.now)) else {
            return Ok(false);
        };
        self.buffer.set(if self.keys_only { &[] } else { folded.body });
        self.value = Value::InBuffer;
        self.expiry = folded.time;
        Ok(true)
    }
}
