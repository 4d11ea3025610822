//! Room for a commit, in the memtable and the log, and back-pressure when it is running short.
//!
//! Room is made before anything is logged, so a logged commit can always be applied.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::compaction::Effort;
use crate::engine::{Engine, Writer};
use crate::env::fs::Name;
use crate::error::Result;
use crate::format::ops::Ops;
use crate::version::manifest::Manifest;
use crate::wal::Log;

/// Writers are slowed once for each this many bytes, by up to the longest delay.
const PACE_BYTES: u64 = 16 << 10;
const LONGEST_DELAY: Duration = Duration::from_millis(1);
/// Writers stop when a keyspace's top level has this many times the runs that call for compaction.
const STOP_FACTOR: usize = 3;
/// Each holds a descriptor.
const MAX_LOGS: usize = 16;

/// Work that a commit must see done, without the writer's lock, before it tries again.
pub(super) enum Obstacle {
    BulkLoad,
    Flush,
    FlushAll,
    Compaction,
    /// A log with room for this many bytes.
    Log(usize),
    /// A ceiling that leaves room for this many IDs.
    Ids(u64),
}

impl Writer {
    #[inline]
    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        match (self.paused, self.recovering) {
            (false, false) => None,
            (true, _) => Some(Obstacle::BulkLoad),
            (_, true) => Some(Obstacle::Flush),
        }
    }
}

impl Engine {
    /// `has_flushed` says that this commit has already seen everything flushed for its sake.
    #[inline]
    pub(super) fn make_room(
        &self,
        writer: &mut Writer,
        ops: &mut Ops,
        has_flushed: bool,
    ) -> Result<Option<Obstacle>> {
        if ops.is_empty() {
            return Ok(None);
        }
        let (fits, bytes) = (writer.memtable.has_room(&ops.footprint), ops.record().len());
        if !fits
            && let Some(obstacle) =
                self.hindrance_to_growth(writer, ops.footprint.bytes, has_flushed)
        {
            return Ok(Some(obstacle));
        }
        if writer.logs.current.as_ref().is_none_or(|log| !log.has_room(bytes))
            && let Some(obstacle) = self.switch_log(writer, bytes)?
        {
            return Ok(Some(obstacle));
        }
        // This comes last, so that no other commit can take the room that is made to measure.
        if !fits {
            writer.grow(&self.published, self.sizes(), &ops.footprint);
            self.alarms.flusher.ring();
        }
        Ok(None)
    }

    #[cold]
    fn hindrance_to_growth(
        &self,
        writer: &Writer,
        needed: usize,
        has_flushed: bool,
    ) -> Option<Obstacle> {
        if writer.top_runs >= self.stop_runs(writer) {
            return Some(Obstacle::Compaction);
        }
        let large = needed > self.sizes().memtable;
        // Small commits refill the memtables during each flush, and would starve a large one.
        let has_its_turn = large
            && has_flushed
            && self.published.view().memtable_bytes() <= self.memtable_budget();
        let flush =
            if large || writer.boundary.is_none() { Obstacle::FlushAll } else { Obstacle::Flush };
        (!has_its_turn && self.is_over_budget(writer, needed)).then_some(flush)
    }

    fn stop_runs(&self, writer: &Writer) -> usize {
        STOP_FACTOR * self.sizes().top_runs(writer.catalog.len())
    }

    /// Whether a flush has to come before another memtable. A commit that is over the budget by
    /// itself is let in once it is alone.
    pub fn is_over_budget(&self, writer: &Writer, needed: usize) -> bool {
        let next = writer.next_memtable_len(self.sizes()).max(needed);
        let flushable = writer.boundary.is_some() || !writer.memtable.is_empty();
        flushable && self.published.view().memtable_bytes() + next > self.memtable_budget()
    }

    #[cold]
    fn switch_log(&self, writer: &mut Writer, bytes: usize) -> Result<Option<Obstacle>> {
        if writer.logs.retired.len() >= MAX_LOGS {
            return Ok(Some(Obstacle::FlushAll));
        }
        // Each log restates the keyspaces, so that repair can name them without the manifest.
        let mut catalog = Ops::default();
        writer.catalog.iter().try_for_each(|space| catalog.define(space.id, &space.info))?;
        let bytes = bytes + catalog.record().len();
        let Some(next) = writer.logs.spare.take_if(|spare| spare.has_room(bytes)) else {
            return Ok(Some(Obstacle::Log(bytes)));
        };
        let full = writer.logs.current.replace(next);
        writer.logs.retire(full);
        if !catalog.is_empty() {
            self.log(writer, &mut catalog, self.config.durability)?;
            writer.last = writer.last.plus(catalog.footprint.count);
        }
        Ok(None)
    }

    #[cold]
    pub(super) fn remove(&self, obstacle: Obstacle) -> Result<()> {
        self.stall(|| match obstacle {
            Obstacle::BulkLoad => {
                drop(self.flushing.lock());
                Ok(())
            }
            Obstacle::Flush => self.flush_for_room(),
            Obstacle::FlushAll => self.flush_all(),
            Obstacle::Compaction => {
                // The runs of a dropped keyspace are not compacted, but go with the next flush.
                let compacted = self.compact_step(Effort::Urgent)?;
                if compacted || !self.holds_dropped_tables() { Ok(()) } else { self.flush_all() }
            }
            Obstacle::Log(bytes) => self.add_spare_log(bytes),
            Obstacle::Ids(count) => self.raise_id_ceiling(count),
        })
    }

    fn holds_dropped_tables(&self) -> bool {
        let view = self.published.view();
        view.version.trees.keys().any(|&space| view.catalog.get(space).is_none())
    }

    pub(super) fn stall<T>(&self, wait: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = wait();
        self.stalled_nanos.fetch_add(began.elapsed().as_nanos() as u64, Ordering::Relaxed);
        result
    }

    /// Makes sure of a spare log with room for `bytes`. Logs grow sixteenfold, up to full size.
    pub fn add_spare_log(&self, bytes: usize) -> Result<()> {
        let mut files = self.files.lock();
        self.check_writable()?;
        let writer = self.writer.0.lock();
        // A bulk load has no record. To a reader of a manifest from before it, a log that went on
        // after it would seem to have lost a commit.
        if writer.paused || writer.logs.spare.as_ref().is_some_and(|spare| spare.has_room(bytes)) {
            return Ok(());
        }
        let grown = writer.logs.current.as_ref().map_or(0, |log| 16 * log.len);
        drop(writer);

        let least = Log::len_for(bytes);
        let mut len = grown.min(self.sizes().log).max(least);
        let log = loop {
            match Log::create(self.folder(), len) {
                Err(error) if error.is_disk_full() && len > least => len = (len / 8).max(least),
                created => break created?,
            }
        };
        let mut next = Manifest { sealed: None, ..files.manifest.clone() };
        next.logs.push(log.file.number);
        if let Err(error) = self.amend(&mut files, next) {
            if self.check_healthy().is_ok() {
                self.folder().remove(Name::Log(log.file.number));
            }
            return Err(error);
        }
        let logs = &mut self.writer.0.lock().logs;
        let too_small = logs.spare.replace(log);
        logs.retire(too_small);
        Ok(())
    }

    /// How long the committing thread should pause. The delay rises smoothly as memtables, the log
    /// or top-level runs near the point where writers would have to stop.
    #[inline]
    pub(super) fn back_pressure(&self, writer: &mut Writer) -> Duration {
        let steps = (writer.logged - writer.paced_at) / PACE_BYTES;
        if steps == 0 || !self.config.threads {
            return Duration::ZERO;
        }
        writer.paced_at = writer.logged;
        if writer.logs.wants_spare() {
            self.alarms.keeper.ring();
        }
        let memory = self.published.view().memtable_bytes() as f64 / self.memtable_budget() as f64;
        let runs = writer.top_runs as f64 / self.stop_runs(writer) as f64;
        delay(steps, [memory, runs, writer.logs.share_used()])
    }
}

/// The delay for some steps of [`PACE_BYTES`], given the share in use of each kind of room.
fn delay(steps: u64, [memory, runs, log]: [f64; 3]) -> Duration {
    // A large commit may have had its log made to measure, which is then full and no sign of a backlog.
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
