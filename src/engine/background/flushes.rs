//! Flushes when enough is sealed, and also when waiting longer would slow seeks, or keep space or damage around.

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

/// A seek's search of one memtable takes about as long as flushing this many of its bytes.
const BYTES_PER_SEARCH: u64 = 512;
/// A flush's syncs take about as long as writing this many.
const FLUSH_OVERHEAD_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Flushes {
    /// When garbage was first noticed since the flush through this operation.
    garbage: Option<(Seq, Instant)>,
    replaced: Replaced,
    /// The count of seeks at the last turn, and the searches of sealed memtables since the last flush
    /// that another would have spared them.
    seeks: u64,
    needless_searches: (Seq, u64),
}

impl Flushes {
    /// Whether seeks have lost as much time to the sealed memtables as it takes to make one run of those.
    fn is_due_for_seeks(&mut self, engine: &Engine) -> bool {
        let view = engine.published().view();
        let sealed = view.memtables.get(1..).unwrap_or_default();
        let seeks = engine.store().meters.seeks();
        let new_seeks = seeks - std::mem::replace(&mut self.seeks, seeks);
        let (flushed, searches) = &mut self.needless_searches;
        if std::mem::replace(flushed, view.version.flushed) != view.version.flushed {
            *searches = 0;
        }
        *searches += new_seeks * sealed.len().saturating_sub(1) as u64;
        let bytes: usize = sealed.iter().map(|memtable| memtable.heap_bytes()).sum();
        *searches * BYTES_PER_SEARCH >= bytes as u64 + FLUSH_OVERHEAD_BYTES
    }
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
        let Store { sizes, memory, .. } = &**engine.store();
        memory.cache().shrink_to(sizes.cached_values(memory), memory);
        if self.is_due_for_seeks(engine) || engine.flusher.is_due(&engine.parts) {
            engine.flush_for_room()?;
            return Ok(Some(Duration::ZERO));
        }
        let view = engine.published().view();
        let flushed = view.version.flushed;
        let noticed = self.garbage.filter(|&(since, _)| since == flushed);
        self.garbage = makes_garbage(&view).then(|| noticed.unwrap_or((flushed, Instant::now())));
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
