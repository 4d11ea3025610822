//! Flushes when enough is sealed, and also when waiting longer would keep space or damage around.

use std::time::{Duration, Instant};

use super::{AT_REST, LARGE_LOGS, LONG_REST, Recurring, Rest};
use crate::compaction::hidden;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::number::Seq;
use crate::read::View;
use crate::table::Store;

/// Deletes are flushed at this age, so that space returns even if there is no rest.
const GARBAGE_AGE: Duration = Duration::from_secs(20);

/// What stands in for a memtable after a flush takes less than this.
const IDLE_MEMTABLE: usize = 1024;

#[derive(Default)]
pub(super) struct Flushes {
    /// When garbage was first noticed since the flush through this operation.
    garbage: Option<(Seq, Instant)>,
    replaced: Replaced,
}

/// The bytes of tables that the operations after `flushed`, and up to `seen`, have replaced.
#[derive(Default)]
struct Replaced {
    flushed: Seq,
    seen: Seq,
    bytes: u64,
}

impl Replaced {
    /// Whether they keep as much on the disk as logs that are worth a flush.
    fn are_large(&mut self, engine: &Engine) -> bool {
        let (seq, view) = engine.published().load();
        let flushed = view.version.flushed;
        if flushed != self.flushed {
            *self = Self { flushed, seen: flushed, bytes: 0 };
        }
        if seq > self.seen {
            self.bytes += hidden::under_memtables(&view, self.seen, seq).unwrap_or(LARGE_LOGS);
            self.seen = seq;
        }
        self.bytes >= LARGE_LOGS
    }
}

impl Recurring for Flushes {
    fn turn(&mut self, engine: &Engine, rest: &Rest) -> Result<Option<Duration>> {
        if engine.flusher.is_due(&engine.parts) {
            engine.flush_for_room()?;
            return Ok(Some(Duration::ZERO));
        }
        let view = engine.published().view();
        let flushed = view.version.flushed;
        let noticed = self.garbage.filter(|&(since, _)| since == flushed);
        self.garbage = makes_garbage(&view).then(|| noticed.unwrap_or((flushed, Instant::now())));
        let Store { sizes, memory, .. } = &**engine.store();
        let is_memory_wanted =
            view.memtable_bytes() > sizes.resting_memtables(memory).max(IDLE_MEMTABLE);
        drop(view);
        let is_garbage_due =
            |(_, at): (Seq, Instant)| rest.lasted(LONG_REST) || at.elapsed() >= GARBAGE_AGE;
        let are_logs_due =
            rest.lasted(AT_REST) && engine.commits().status().all_log_bytes() >= LARGE_LOGS;
        let is_memory_due = is_memory_wanted && rest.lasted(LONG_REST);
        let is_due = are_logs_due || is_memory_due || self.garbage.is_some_and(is_garbage_due);
        if is_due || rest.lasted(LONG_REST) && self.replaced.are_large(engine) {
            engine.flush_all()?;
        }
        engine.trim_history()?;
        Ok(None)
    }
}

/// Whether a flush may let compaction free something: deleted data, or what damage has left.
fn makes_garbage(view: &View) -> bool {
    view.memtables.iter().any(|memtable| memtable.has_garbage())
        || view
            .version
            .ailing()
            .any(|space| view.memtables.iter().any(|memtable| memtable.touches(space)))
}
