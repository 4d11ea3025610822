//! Room for a commit, in the memtable and the log, and back-pressure when it is running short.
//!
//! Room is made before anything is logged, so a logged commit can always be applied. A prebuilt
//! memtable is its own room.

use std::time::Duration;

use super::{Context, Writer, growth};
use crate::error::Result;
use crate::format::number::Seq;
use crate::format::ops::{Footprint, Ops, TRAILER_LEN};
use crate::memtable::MemtableWriter;
use crate::read::View;

/// Writers are slowed once for each this many bytes, by up to the longest delay.
const PACE_BYTES: u64 = 16 << 10;
const LONGEST_DELAY: Duration = Duration::from_millis(1);
/// Writers stop when a keyspace's top level has this many times the runs that call for compaction.
const STOP_FACTOR: usize = 3;
/// Each holds a descriptor.
const MAX_LOGS: usize = 16;

/// Work that a commit must see done, without the writer's lock, before it tries again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WriteStall {
    /// Background work has stopped, for want of commits.
    Asleep,
    BulkLoad,
    Flush,
    FlushAll,
    Compaction,
    /// The reserve, which has been spent, must be held again before anything is stored.
    Reserve,
    /// A log with room for this many bytes.
    Log(usize),
}

/// The bounds that a commit may go past, because waiting again would not help.
#[derive(Clone, Copy, Default)]
pub(crate) struct Privileges {
    /// It has already seen everything flushed for its sake.
    pub has_flushed: bool,
    /// It only deletes, and compaction is failing.
    pub skips_compaction: bool,
    /// It frees space on a disk that is too full to compact.
    pub relief: Option<Relief>,
}

/// How sure a commit that only deletes is to free space.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Relief {
    Possible,
    /// It clears or drops a keyspace.
    Certain,
}

impl Relief {
    pub fn by(deletes: &Ops) -> Self {
        if deletes.empties_a_keyspace() { Self::Certain } else { Self::Possible }
    }
}

impl Writer {
    /// What holds up every commit just now.
    #[inline]
    pub fn standing_stall(&self) -> Option<WriteStall> {
        match (self.asleep, self.paused, self.recovering) {
            (false, false, false) => None,
            (true, ..) => Some(WriteStall::Asleep),
            (_, true, _) => Some(WriteStall::BulkLoad),
            (.., true) => Some(WriteStall::Flush),
        }
    }

    #[inline]
    pub fn make_room(
        &mut self,
        context: &Context,
        ops: &mut Ops,
        privileges: Privileges,
        durable: Seq,
    ) -> Result<Option<WriteStall>> {
        if ops.is_empty() {
            return Ok(None);
        }
        if self.lacks_reserve && !ops.only_deletes() {
            return Ok(Some(WriteStall::Reserve));
        }
        let fits = !ops.is_prebuilt && self.memtable.has_room(&ops.footprint);
        if !fits && let Some(stall) = self.stall_before_growth(context, &ops.footprint, privileges)
        {
            return Ok(Some(stall));
        }
        let bytes = ops.record().len();
        if !self.logs.has_room(bytes)
            && let Some(stall) = self.rotate_log(context, bytes, durable)?
        {
            return Ok(Some(stall));
        }
        // This comes last, so that no other commit can take the room that is made to measure.
        if !fits && !ops.is_prebuilt {
            self.grow(context, &ops.footprint);
            context.alarms.flush.ring();
        }
        Ok(None)
    }

    /// Returns whether the memtables are then over their budget.
    pub fn make_room_to_replay(&mut self, context: &Context, needed: &Footprint) -> bool {
        if self.memtable.has_room(needed) {
            return false;
        }
        let is_over_budget = self.is_over_budget(context, needed);
        self.grow(context, needed);
        is_over_budget
    }

    #[cold]
    fn stall_before_growth(
        &self,
        context: &Context,
        needed: &Footprint,
        privileges: Privileges,
    ) -> Option<WriteStall> {
        if self.top_runs >= self.stop_runs(context) && !privileges.skips_compaction {
            return Some(WriteStall::Compaction);
        }
        let is_large = is_large(context, needed);
        // Small commits refill the memtables during each flush, and would starve a large one.
        let view = context.published.view();
        let is_within_budget = view.memtable_bytes() <= view.memtable_budget(&context.store);
        let has_its_turn = is_large && privileges.has_flushed && is_within_budget;
        if has_its_turn || !self.is_over_budget(context, needed) {
            return None;
        }
        Some(if is_large || self.boundary.is_none() {
            WriteStall::FlushAll
        } else {
            WriteStall::Flush
        })
    }

    fn stop_runs(&self, context: &Context) -> usize {
        STOP_FACTOR * context.store.sizes.top_runs(self.catalog.len())
    }

    /// Whether a flush has to come before another memtable. A commit that is over the budget by
    /// itself is let in once it is alone.
    fn is_over_budget(&self, context: &Context, needed: &Footprint) -> bool {
        let next = self.ramped(growth::full_len(context)).max(MemtableWriter::bytes_for(needed));
        let is_flushable = self.boundary.is_some() || !self.memtable.is_empty();
        let view = context.published.view();
        let budget = view.memtable_budget(&context.store);
        let taken = match is_large(context, needed) {
            true => view.memtable_bytes(),
            false => counted_against_small_commits(&view, budget),
        };
        is_flushable && taken + next > budget
    }

    #[cold]
    fn rotate_log(
        &mut self,
        context: &Context,
        bytes: usize,
        durable: Seq,
    ) -> Result<Option<WriteStall>> {
        if self.logs.retired_count() >= MAX_LOGS {
            return Ok(Some(WriteStall::FlushAll));
        }
        // Each log restates the keyspaces, so that repair and the feed can name them from it alone.
        let mut catalog = Ops::restating(self.catalog.iter().map(|space| (space.id, &space.info)))?;
        let bytes = bytes + catalog.record().len() + TRAILER_LEN;
        if !self.logs.rotate(bytes) {
            return Ok(Some(WriteStall::Log(bytes)));
        }
        if !catalog.is_empty() {
            self.log(context, &mut catalog, context.durability, durable)?;
            self.last = self.last.plus(catalog.footprint.count);
        }
        Ok(None)
    }

    /// How long the committing thread should pause. The delay rises smoothly as memtables, the log
    /// or top-level runs near the point where writers would have to stop.
    #[inline]
    pub(super) fn back_pressure(&mut self, context: &Context) -> Duration {
        let steps = (self.logged - self.paced_at) / PACE_BYTES;
        if steps == 0 || !context.is_paced {
            return Duration::ZERO;
        }
        self.paced_at = self.logged;
        if self.logs.wants_spare() {
            context.alarms.supply.ring();
        }
        let runs = self.top_runs as f64 / self.stop_runs(context) as f64;
        delay(steps, [memory_share(context), runs, self.logs.share_used()])
    }
}

fn is_large(context: &Context, needed: &Footprint) -> bool {
    MemtableWriter::bytes_for(needed) > growth::full_len(context)
}

/// No memtable counts as more than half the budget, so that small commits go on while a huge one is flushed.
fn counted_against_small_commits(view: &View, budget: usize) -> usize {
    view.memtables.iter().map(|memtable| memtable.heap_bytes().min(budget / 2)).sum()
}

/// How much of their budget the memtables take.
fn memory_share(context: &Context) -> f64 {
    let view = context.published.view();
    let budget = view.memtable_budget(&context.store);
    counted_against_small_commits(&view, budget) as f64 / budget as f64
}

/// The delay for some steps of [`PACE_BYTES`], given the share in use of each kind of room.
fn delay(steps: u64, [memory, runs, log]: [f64; 3]) -> Duration {
    // A large commit may have had its log made to measure, which is then nearly full and no sign of a backlog.
    let room = if steps == 1 { memory.max(log) } else { memory };
    // A compaction takes far longer than a flush, so its brake starts earlier.
    let pressure = (4.0 * room - 3.0).max(2.0 * runs - 1.0).clamp(0.0, 1.0);
    LONGEST_DELAY.mul_f64(pressure * pressure * steps.min(64) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_slows_only_small_commits() {
        assert_eq!(delay(1, [0.1, 0.0, 1.0]), LONGEST_DELAY);
        assert_eq!(delay(64, [0.1, 0.0, 1.0]), Duration::ZERO);
        assert_eq!(delay(64, [1.0, 0.0, 0.0]), 64 * LONGEST_DELAY);
    }
}
