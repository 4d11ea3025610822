//! The write path. Every change but a bulk load is a commit, and every commit comes through here:
//! lock, decide, make room, log, apply, unlock, sync if asked, reveal. A large commit builds its
//! memtable before all that.
//!
//! The [`Pipeline`] owns the writer's lock. It never waits for a flush, a compaction or a new log.
//! A commit that needs one gets a [`WriteStall`], and its caller sees to that and tries again.

mod ids;
mod lines;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

pub(crate) use ids::{IdAllocator, Minter};
pub(crate) use lines::{LineId, Lines, Place};

use writer::Writer;
pub(crate) use writer::{Context, Cut, Privileges, Relief, Sealed, Status, WriteStall};

use crate::env::cpu::Padded;
use crate::env::fs::Name;
use crate::env::lock::{FairGuard, FairMutex, Mutex};
use crate::env::meters::Stopwatch;
use crate::error::{Error, Result};
use crate::format::number::{FileNumber, KeyspaceId, Seq};
use crate::format::ops::Ops;
use crate::memtable::{MemtableWriter, Prebuilt};
use crate::read::{Published, Skipped, Stack, View};
use crate::version::catalog::Catalog;
use crate::version::{Version, dead_ranges};
use crate::wal::group_sync::GroupSync;
use crate::wal::{Log, Logs, Record};

/// What a commit has achieved when it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// It is on the disk, and survives a power cut. Concurrent commits share one sync.
    #[default]
    Synced,
    /// The operating system has it, so it survives a killed process, and a sync follows within a
    /// second. A power cut may take the newest commits, but never one from the middle.
    Deferred,
}

/// Every commit so far, even those that readers cannot see yet. It lasts for one decision.
#[derive(Clone, Copy)]
pub(crate) struct Latest<'a> {
    published: &'a Published,
    pub seq: Seq,
}

impl Latest<'_> {
    pub fn view(self) -> arc_swap::Guard<Arc<View>> {
        self.published.view()
    }

    pub fn with_stack<T>(
        self,
        space: KeyspaceId,
        with: impl FnOnce(Stack<'_>) -> Result<T>,
    ) -> Result<T> {
        with(self.view().stack(space, self.seq)?)
    }
}

pub(crate) enum Attempt<T> {
    Written(Receipt, T),
    Stalled(WriteStall),
    /// Another thread has the writer's lock, and it may not wait.
    Busy,
}

/// A commit that has its place in the order, and is yet to be synced and shown.
#[must_use]
pub(crate) struct Receipt {
    last: Seq,
    /// This must be durable before the commit may be seen.
    awaited: Seq,
    /// Those that it has written to.
    keyspaces: SmallVec<KeyspaceId, 2>,
    /// How long its thread should pause afterwards.
    pub delay: Duration,
    /// Keys that now end in so many operands that folding them may pay.
    pub to_fold: BTreeSet<(KeyspaceId, Vec<u8>)>,
    /// For appends that have run ahead of the clock: until when its thread should pause.
    pub paused_until: Option<Instant>,
    /// If it is one of those that are timed.
    pub stopwatch: Option<Stopwatch>,
}

/// Whether a commit may wait: for the writer's lock, or for what has stalled it.
#[derive(Clone, Copy)]
pub(crate) enum Wait<'a> {
    Allowed,
    /// It is not made at all if this is set before it has the lock. So it cannot come after a commit
    /// that is made once it has been set.
    UnlessWithdrawn(&'a AtomicBool),
    Never,
}

impl Wait<'_> {
    #[inline]
    pub fn is_allowed(self) -> bool {
        !matches!(self, Self::Never)
    }
}

impl Receipt {
    /// For a call that has written nothing, and has nothing to wait for.
    pub const NONE: Self = Self {
        last: Seq(0),
        awaited: Seq(0),
        keyspaces: SmallVec::new(),
        delay: Duration::ZERO,
        to_fold: BTreeSet::new(),
        paused_until: None,
        stopwatch: None,
    };

    /// The last operation that its decision could see, or its own.
    pub fn last(&self) -> Seq {
        self.last
    }
}

pub(crate) struct Pipeline {
    context: Context,
    writer: Padded<Mutex<Writer>>,
    large_turn: FairMutex<()>,
    sync: GroupSync,
    stalled_nanos: AtomicU64,
}

impl Pipeline {
    /// A pipeline whose next operation follows those in `version`. It starts with a replay.
    pub fn new(context: Context, version: &Version, catalog: Arc<Catalog>) -> Self {
        let writer = Padded(Mutex::new(Writer::new(&context, version, catalog)));
        let sync = GroupSync::new(version.flushed);
        Self { context, writer, large_turn: FairMutex::default(), sync, stalled_nanos: 0.into() }
    }

    /// Whether a commit would fill a memtable. It should then bring a [`Prebuilt`] one.
    #[inline]
    pub fn needs_prebuilding(&self, ops: &Ops) -> bool {
        MemtableWriter::bytes_for(&ops.footprint) > self.context.store.sizes.memtable
    }

    /// Large commits take turns from before they build their memtables, so that a database has only
    /// one of those outside its budget at a time.
    #[cold]
    pub fn await_large_turn(&self) -> Result<FairGuard<'_, ()>> {
        // In a forked child the lock may be held for good.
        self.context.health.check_writable()?;
        Ok(self.large_turn.lock())
    }

    /// Logs and applies `ops` as one atomic step, if there is room. It then takes `prebuilt`.
    ///
    /// `decide` runs first, under the writer's lock, and may change or clear `ops`. Its result may
    /// be used only after [`Self::finish`], when all that it could see is visible to readers.
    #[inline]
    pub fn write<T>(
        &self,
        ops: &mut Ops,
        prebuilt: &mut Option<Box<Prebuilt>>,
        durability: Durability,
        privileges: Privileges,
        wait: Wait<'_>,
        decide: impl FnOnce(Latest<'_>, &mut Ops) -> Result<T>,
    ) -> Result<Attempt<T>> {
        let context = &self.context;
        context.health.check_open()?;
        let writer = match wait {
            Wait::Allowed | Wait::UnlessWithdrawn(_) => Some(self.writer.0.lock_with_backoff()),
            Wait::Never => self.writer.0.lock_soon(),
        };
        let Some(mut writer) = writer else { return Ok(Attempt::Busy) };
        let hold = Stopwatch::sample();
        context.health.check_writable()?;
        if matches!(wait, Wait::UnlessWithdrawn(flag) if flag.load(Relaxed)) {
            return Err(Error::invalid("the commit's future has been dropped"));
        }
        if let Some(stall) = writer.standing_stall() {
            return Ok(Attempt::Stalled(stall));
        }
        let decision = decide(Latest { published: &context.published, seq: writer.last() }, ops)?;
        debug_assert!(prebuilt.is_some() || !ops.is_prebuilt, "room is made for one or the other");
        let durable = self.sync.durable();
        if let Some(stall) = writer.make_room(context, ops, privileges, durable)? {
            return Ok(Attempt::Stalled(stall));
        }
        // If it fails and is tried again, it goes the way of any other commit.
        let prebuilt = prebuilt.take_if(|_| std::mem::take(&mut ops.is_prebuilt));
        let receipt = writer.commit(context, ops, prebuilt, durability, durable)?;
        hold.inspect(|hold| hold.stop(&context.store.meters.lock_holds));
        Ok(Attempt::Written(receipt, decision))
    }

    /// Waits for the disk if the commit must, and shows it to readers.
    #[inline]
    pub fn finish(&self, receipt: &Receipt) -> Result<()> {
        self.await_durable(receipt.awaited)?;
        self.context.published.reveal(receipt.last);
        self.context.published.listeners.wake(&receipt.keyspaces);
        Ok(())
    }

    pub fn is_durable_enough(&self, receipt: &Receipt) -> bool {
        self.sync.durable() >= receipt.awaited
    }

    /// Every operation up to this one survives a power cut.
    pub fn durable(&self) -> Seq {
        self.sync.durable()
    }

    /// Returns once `seq` survives a power cut, syncing the logs if need be.
    #[inline]
    pub fn await_durable(&self, seq: Seq) -> Result<()> {
        if self.sync.durable() >= seq {
            return Ok(());
        }
        self.sync.await_durable(seq, || self.sync_logs())
    }

    /// Syncs the logs even if every commit is durable, for the sake of the last mark.
    pub fn sync_mark(&self) -> Result<()> {
        self.await_durable(Seq::MAX)
    }

    fn sync_logs(&self) -> Result<Seq> {
        let Context { health, store, .. } = &self.context;
        // A failed sync may have dropped the pages, and a second one would then succeed falsely.
        health.check_sound()?;
        let durable = self.sync.durable();
        let (last, unsynced) = self.writer.0.lock().begin_sync(durable);
        for log in unsynced {
            let stopwatch = Stopwatch::start();
            log.sync(&store.folder).map_err(|error| health.fail(error))?;
            stopwatch.stop(&store.meters.syncs);
        }
        // A close has the manifest vouch for the log instead.
        if last > durable && health.is_open() {
            self.writer.0.lock().mark_synced(&self.context, last);
        }
        Ok(last)
    }

    /// An error if something else has deleted a log that is in use.
    pub fn check_logs_present(&self) -> Result<()> {
        let files = self.writer.0.lock().log_files();
        let lost = files.iter().find_map(|log| {
            Some((log.number, log.check_present(&self.context.store.folder).err()?))
        });
        // A flush may have made it obsolete meanwhile.
        let is_in_use =
            |number| self.writer.0.lock().log_files().iter().any(|it| it.number == number);
        lost.filter(|(number, _)| is_in_use(*number)).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Records a series of dead entries that a reader met, unless that would mean waiting.
    #[cold]
    pub fn note_skipped(&self, space: KeyspaceId, skipped: Skipped) {
        if let Some(writer) = self.writer.0.try_lock().filter(|writer| !writer.is_paused()) {
            let latest = Latest { published: &self.context.published, seq: writer.last() };
            let Context { clock, store, .. } = &self.context;
            dead_ranges::forget_if_crowded(&latest.view().catalog, store);
            // This is only a shortcut, and readers will meet the same error for themselves.
            let _ = latest.with_stack(space, |it| skipped.record(it, clock.now(), &store.memory));
        }
    }

    pub fn status(&self) -> Status {
        self.writer.0.lock().status()
    }

    /// The state after the latest commit.
    pub fn cut(&self) -> Cut {
        self.writer.0.lock().cut(&self.context)
    }

    /// Leaves every commit so far, and every log, to the next flush.
    pub fn seal_all(&self) {
        self.writer.0.lock().seal_all(&self.context);
    }

    /// What the next flush is to write, if one is owed.
    pub fn sealed(&self) -> Option<Sealed> {
        self.writer.0.lock().sealed(&self.context)
    }

    /// Shows a version that the manifest has, and deletes `obsolete_logs`, which it no longer lists.
    pub fn install(&self, version: Arc<Version>, obsolete_logs: &[FileNumber]) {
        self.sync.advance(version.flushed);
        self.context.published.install(version);
        let logs = self.writer.0.lock().catch_up_with_tables(&self.context, obsolete_logs);
        for log in logs {
            let name = Name::Log(log.number);
            // Windows keeps the space of a file that is still open.
            drop(log);
            self.context.store.folder.remove(name);
        }
        self.context.alarms.compaction.ring();
        // The memtables may hold what heals a table that has just gone into quarantine.
        self.context.alarms.flush.ring();
    }

    /// Has the next commit call [`Self::wake`], unless there is one after `seen` or a mark to sync.
    /// Returns whether it will.
    pub fn sleep(&self, seen: Seq) -> bool {
        self.writer.0.lock().sleep(seen)
    }

    pub fn wake(&self) {
        self.writer.0.lock().wake();
        self.context.alarms.log.ring();
    }

    /// Holds back all commits, and seals those so far, for a bulk load of `space`.
    pub fn pause(&self, space: KeyspaceId) -> Result<()> {
        self.writer.0.lock().pause(&self.context, space)
    }

    pub fn resume(&self) {
        self.writer.0.lock().resume();
    }

    /// The length that a new spare log should grow from, or `None` if none is needed for `bytes`.
    pub fn log_to_outgrow(&self, bytes: usize) -> Option<u64> {
        self.writer.0.lock().log_to_outgrow(bytes)
    }

    /// While it is lacking, commits that store anything get [`WriteStall::Reserve`].
    pub fn set_reserve_lacking(&self, is_lacking: bool) {
        self.writer.0.lock().lacks_reserve = is_lacking;
    }

    /// Takes a log that the manifest lists.
    pub fn add_spare_log(&self, log: Log) {
        self.writer.0.lock().add_spare_log(log);
    }

    /// Makes room for a logged commit. Returns whether a flush should come before it.
    pub fn make_room_to_replay(&self, record: &Record<'_>) -> bool {
        self.writer.0.lock().make_room_to_replay(&self.context, &record.footprint)
    }

    /// Applies a logged commit, as if it were being made again.
    pub fn replay(&self, record: &Record<'_>) {
        self.writer.0.lock().replay(&self.context, record);
    }

    /// For a reader: a pipeline that nobody sees, in which to replay the logs of a newer manifest.
    pub fn successor(&self, version: Arc<Version>, catalog: Arc<Catalog>) -> Self {
        let view =
            View { memtables: Arc::default(), version: version.clone(), catalog: catalog.clone() };
        let context = Context { published: Arc::new(Published::new(view)), ..self.context.clone() };
        Self::new(context, &version, catalog)
    }

    /// Goes on with the state of a [`Self::successor`], and shows it all at once.
    pub fn give_way_to(&self, successor: Self) {
        let mut writer = self.writer.0.lock();
        *writer = successor.writer.0.into_inner();
        let view = View::clone(&successor.context.published.view());
        self.context.published.change(|former| *former = view);
    }

    /// For a reader: shows all that has been replayed, of which the writer has synced up to `durable`.
    pub fn reveal_replayed(&self, durable: Seq) {
        let last = self.writer.0.lock().last();
        let published = &self.context.published;
        if last > published.visible() || durable.min(last) > self.durable() {
            self.sync.advance(durable.min(last));
            published.reveal(last);
            published.listeners.wake_all();
        }
    }

    /// Takes over the replayed logs. Unless they are `clean`, commits wait until they are flushed.
    pub fn finish_replay(&self, logs: Logs, clean: bool) {
        let last = self.writer.0.lock().finish_replay(&self.context, logs, clean);
        self.context.published.reveal(last);
        if clean {
            self.sync.advance(last);
        }
    }

    /// Says that the commits to come are copies of old ones, with operands of any age.
    pub fn expect_old_operands(&self) {
        self.writer.0.lock().expect_old_operands();
    }

    /// Counts the time that `wait` takes as a stall.
    pub fn stall<T>(&self, wait: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = wait();
        let took = began.elapsed();
        self.stalled_nanos.fetch_add(took.as_nanos() as u64, Relaxed);
        self.context.store.meters.stalls.add(took, 1);
        result
    }

    pub fn stall_time(&self) -> Duration {
        Duration::from_nanos(self.stalled_nanos.load(Relaxed))
    }

    /// Lets go of all memtables and logs.
    pub fn close(&self) {
        self.writer.0.lock().close(&self.context);
        self.context.published.listeners.wake_all();
    }
}
