//! Runs flushes, one at a time. A bulk load's tables join the database by way of one.

use std::time::{Duration, Instant};

use super::history::keeper;
use super::{LogSupply, Parts};
use crate::compaction::{Haste, write_memtables};
use crate::env::lock::FairMutex;
use crate::error::Result;
use crate::format::number::KeyspaceId;
use crate::table::Draft;
use crate::version::{Edit, TreeEdit};

#[derive(Default)]
pub(super) struct Flusher {
    /// Held for a flush.
    running: FairMutex<Backlog>,
}

/// When the last flush for room began, and for how long commits had been stalled by then.
#[derive(Default)]
struct Backlog(Option<(Instant, Duration)>);

impl Backlog {
    /// For a flush that begins now. Short stalls leave no core idle that it could use.
    fn haste(&mut self, stalled: Duration) -> Haste {
        match self.0.replace((Instant::now(), stalled)) {
            Some((then, before)) if stalled - before > then.elapsed() / 4 => Haste::Awaited,
            _ => Haste::Steady,
        }
    }
}

impl Flusher {
    /// Whether enough is sealed for a flush to be efficient, or commits wait for one.
    pub fn is_due(&self, parts: &Parts) -> bool {
        let view = parts.published.view();
        let sealed: usize = view.memtables.iter().skip(1).map(|it| it.heap_bytes()).sum();
        sealed >= view.memtable_budget(&parts.store) / 3 || parts.commits.status().recovering
    }

    pub fn await_running(&self) {
        self.running.await_turns();
    }

    /// Does `work` while no flush runs, unless the database takes no more writes.
    pub fn exclusive<T>(&self, parts: &Parts, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _running = self.running.lock();
        parts.health.check_writable()?;
        work()
    }

    /// Waits for the flush that is running or, if there is none, flushes the sealed memtables.
    pub fn flush_for_room(&self, parts: &Parts) -> Result<()> {
        let Some(mut backlog) = self.running.try_lock() else {
            self.await_running();
            return Ok(());
        };
        parts.health.check_open()?;
        spill_snapshots(parts);
        flush_sealed(parts, backlog.haste(parts.commits.stall_time()))
    }

    /// Moves every commit so far into tables, and leaves no log.
    pub fn flush_all(&self, parts: &Parts) -> Result<()> {
        self.exclusive(parts, || {
            spill_snapshots(parts);
            seal_and_flush(parts)
        })
    }

    /// Like [`Self::flush_all`], for a database that is closing.
    pub fn flush_at_close(&self, parts: &Parts) -> Result<()> {
        let _running = self.running.lock();
        seal_and_flush(parts)
    }

    pub fn ingest(
        &self,
        parts: &Parts,
        logs: &LogSupply,
        space: KeyspaceId,
        drafts: Vec<Draft>,
    ) -> Result<()> {
        let copy = keeper::copy_load_ahead(parts, space, &drafts)?;
        self.exclusive(parts, || {
            // Commits go on during this flush, which leaves little for the one that they wait for.
            seal_and_flush(parts)?;
            // A log that is being added must arrive first, to be retired with the others.
            logs.between_logs(|| parts.commits.pause(space))?;
            let ingested = flush_sealed(parts, Haste::Awaited).and_then(|()| {
                let place = parts.commits.status().last.plus(1);
                let kept = Some(keeper::keep_load(parts, space, &drafts, place, copy)?);
                let trees = vec![(space, TreeEdit::Add(drafts))];
                parts.apply(Edit { flushed: Some(place), trees, kept, ..Edit::default() })
            });
            parts.commits.resume();
            ingested
        })
    }
}

/// As part of a flush, so that commits cannot run ahead of it.
fn spill_snapshots(parts: &Parts) {
    // On a full disk, what room there is must go to freeing more.
    if parts.commits.status().lacks_reserve {
        return;
    }
    if let Err(error) = parts.health.guarded(|| parts.snapshots.spill(parts)) {
        log::warn!("snapshots keep their memtables for now: {error}");
    }
}

fn seal_and_flush(parts: &Parts) -> Result<()> {
    parts.commits.seal_all();
    flush_sealed(parts, Haste::Awaited)
}

fn flush_sealed(parts: &Parts, haste: Haste) -> Result<()> {
    parts.health.check_sound()?;
    let Some(sealed) = parts.commits.sealed() else { return Ok(()) };
    let cut = &sealed.cut;
    let write = || write_memtables(&parts.store, &cut.view, cut.seq, cut.horizon, haste);
    let flushed = sealed.gap.map_or(cut.seq, |gap| gap.through);
    let mut edit = parts.health.guarded(write)?.into_edit(flushed, cut.view.catalog.clone());
    keeper::keep_logs(parts, &sealed, &mut edit)?;
    edit.removed_logs.clone_from(&sealed.logs);
    log::debug!("flushed {} memtables, through operation {}", cut.view.memtables.len(), cut.seq.0);
    drop(sealed);
    parts.apply(edit)
}
