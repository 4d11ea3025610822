//! The state behind the writer's lock: the head of the order of commits.
//!
//! The view's first memtable and its catalog are this writer's, and change only under its lock.

mod apply;
mod growth;
mod room;
mod stamps;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use apply::stamp_operands;
use growth::Mix;
pub(crate) use room::{Privileges, Relief, WriteStall};
use stamps::Stamps;

use super::{Durability, Receipt};
use crate::env::clock::Timestamp;
use crate::env::health::Health;
use crate::env::pool::Alarms;
use crate::env::timekeeper::Timekeeper;
use crate::error::{Error, Result};
use crate::format::number::{FileNumber, KeyspaceId, Seq};
use crate::format::operator::Operators;
use crate::format::ops::{self, Ops};
use crate::memtable::{MemtableWriter, Prebuilt};
use crate::read::{Horizon, Published, View};
use crate::table::Store;
use crate::version::catalog::Catalog;
use crate::version::{Gap, Version};
use crate::wal::{Log, LogFile, LogState, Logs, RetiredLog, Stamp};

/// Once this many operations await a sync, more are likely to come before it. Those are logged as deferred
/// ones are, which is quicker for all but the first.
const CROWD: u64 = 64;

/// All that the write path is given.
#[derive(Clone)]
pub(crate) struct Context {
    pub store: Arc<Store>,
    pub health: Arc<Health>,
    pub clock: Arc<Timekeeper>,
    pub published: Arc<Published>,
    pub alarms: Arc<Alarms>,
    pub operators: Operators,
    /// That of the database's own commits, unless they choose another.
    pub durability: Durability,
    /// Whether there is background work for commits to slow down for.
    pub is_paced: bool,
    pub has_own_clock: bool,
}

/// The database after one commit, and how far it may be purged.
pub(crate) struct Cut {
    pub seq: Seq,
    pub view: View,
    pub horizon: Horizon,
}

/// The work of one flush.
pub(crate) struct Sealed {
    /// It has only the sealed memtables.
    pub cut: Cut,
    /// The logs that it makes obsolete.
    pub logs: Vec<FileNumber>,
    /// All logs that hold records. It is empty during the replay at an open.
    pub all_logs: Vec<LogState>,
    /// If it ends a recovery: the numbers that the logs may have used up in vain.
    pub gap: Option<Gap>,
}

#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub last: Seq,
    /// Commits wait for a flush: the logs cannot be built on, after a crash or a failed append.
    pub recovering: bool,
    pub lacks_reserve: bool,
    /// A bulk load is taking its place in the order.
    pub paused: bool,
    /// The length of the logs that hold records.
    pub log_bytes: u64,
    /// The spare log and its length.
    pub spare_log: Option<(FileNumber, u64)>,
    pub wants_spare_log: bool,
    /// Seeks are so frequent that fewer runs are worth more rewriting.
    pub is_seek_heavy: bool,
    /// Bytes of commits, since the open.
    pub logged: u64,
    pub commits: u64,
    pub unsynced_mark_since: Option<Instant>,
}

impl Status {
    /// With the spare, which may have been made just after a flush.
    pub fn all_log_bytes(&self) -> u64 {
        self.log_bytes + self.spare_log.map_or(0, |(_, len)| len)
    }
}

pub(super) struct Writer {
    /// The last operation in the log and the memtable. It may not be visible yet.
    last: Seq,
    /// The last operation of a synced commit. Until that is durable, nothing later may be seen.
    last_synced: Seq,
    memtable: MemtableWriter,
    catalog: Arc<Catalog>,
    /// Where the sealed memtables end, if a flush is owed.
    boundary: Option<Boundary>,
    logs: Logs,
    stamps: Stamps,
    mix: Mix,
    /// The next commit must wake the WAL syncer.
    asleep: bool,
    /// A bulk load is taking its place in the order.
    paused: bool,
    recovering: bool,
    /// There may be no room to flush the log, so it takes only deletes.
    pub lacks_reserve: bool,
    /// Commits of the past are being applied again, so operands of any age may be yet to come.
    replaying: bool,
    /// The most runs in any keyspace's top level.
    top_runs: usize,
    /// Log bytes in all, and when back-pressure was last considered.
    logged: u64,
    paced_at: u64,
    commits: u64,
}

struct Boundary {
    seq: Seq,
    catalog: Arc<Catalog>,
}

impl Writer {
    pub fn new(context: &Context, version: &Version, catalog: Arc<Catalog>) -> Self {
        let memtable = MemtableWriter::empty();
        context.published.change(|view| view.memtables = [memtable.memtable.clone()].into());
        Self {
            last: version.flushed,
            last_synced: version.flushed,
            memtable,
            catalog,
            boundary: None,
            logs: Logs::default(),
            stamps: Stamps::new(context.has_own_clock),
            mix: Mix::default(),
            asleep: false,
            paused: false,
            recovering: false,
            lacks_reserve: false,
            replaying: true,
            top_runs: version.top_runs(),
            logged: 0,
            paced_at: 0,
            commits: 0,
        }
    }

    #[inline]
    pub fn last(&self) -> Seq {
        self.last
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    pub fn status(&self) -> Status {
        Status {
            last: self.last,
            recovering: self.recovering,
            lacks_reserve: self.lacks_reserve,
            paused: self.paused,
            log_bytes: self.logs.len(),
            spare_log: self.logs.spare().map(|log| (log.file.number, log.len)),
            wants_spare_log: self.logs.wants_spare() && self.paced_at > 0,
            is_seek_heavy: self.mix.is_seek_heavy,
            logged: self.logged,
            commits: self.commits,
            unsynced_mark_since: self.logs.unsynced_mark_since(),
        }
    }

    /// Logs and applies `ops`, for which room has been made.
    #[inline]
    pub fn commit(
        &mut self,
        context: &Context,
        ops: &mut Ops,
        prebuilt: Option<Box<Prebuilt>>,
        durability: Durability,
        durable: Seq,
    ) -> Result<Receipt> {
        let mut to_fold = BTreeSet::new();
        let mut delay = Duration::ZERO;
        let keyspaces = match &prebuilt {
            Some(prebuilt) => prebuilt.all_keyspaces(ops.encoded()).collect(),
            None => ops.keyspaces(),
        };
        if !ops.is_empty() {
            match &prebuilt {
                Some(prebuilt) => self.admit_prebuilt(context, ops, prebuilt)?,
                None => self.admit(context, ops::decode(ops.encoded()), ops.has_new_operands)?,
            }
            stamp_operands(context, ops);
            self.log(context, ops, durability, durable)?;
            let note_fold = |space, key: &[u8]| _ = to_fold.insert((space, key.to_vec()));
            match prebuilt {
                Some(prebuilt) => self.apply_prebuilt(context, ops, *prebuilt, note_fold),
                None => self.apply_all(context, ops.encoded(), note_fold),
            }
            self.commits += 1;
            context.published.note_written(self.last);
            if durability == Durability::Synced {
                self.last_synced = self.last;
            }
            delay = self.back_pressure(context);
        }
        let awaited = if durability == Durability::Synced { self.last } else { self.last_synced };
        Ok(Receipt {
            last: self.last,
            awaited,
            keyspaces,
            delay,
            to_fold,
            paused_until: None,
            stopwatch: None,
        })
    }

    #[inline]
    fn log(
        &mut self,
        context: &Context,
        ops: &mut Ops,
        durability: Durability,
        durable: Seq,
    ) -> Result<()> {
        let time = self.stamps.next(&context.clock, ops.footprint.is_sweeping);
        let stamp = Stamp { first: self.last.plus(1), durable, time };
        let log = self.logs.current().expect("room was made");
        let is_in_a_crowd = self.last.0.saturating_sub(durable.0) >= CROWD;
        let is_last_before_sync = durability == Durability::Synced && !is_in_a_crowd;
        let appended = log.append(&context.store.folder, ops, stamp, is_last_before_sync);
        self.logged += ops.record().len() as u64;
        appended.map_err(|error| self.abandon_logs(context, error))
    }

    /// A record whose write failed may be intact all the same, and a replay would take it for the
    /// next commit, which has the same number. So no commit follows until the log is gone.
    #[cold]
    fn abandon_logs(&mut self, context: &Context, error: Error) -> Error {
        self.recovering = true;
        self.seal_all(context);
        context.health.fail_unless_full(error)
    }

    /// The last operation that a sync of the returned files makes durable.
    pub fn begin_sync(&mut self, durable: Seq) -> (Seq, Vec<LogFile>) {
        (self.last, self.logs.begin_sync(durable))
    }

    pub fn mark_synced(&mut self, context: &Context, durable: Seq) {
        // The commits are durable all the same, and the next record takes the mark's place.
        if let Err(error) = self.logs.mark(&context.store.folder, durable) {
            log::warn!("a sync went unrecorded: {error}");
        }
    }

    pub fn log_files(&self) -> Vec<LogFile> {
        self.logs.files().chain(self.logs.spare()).map(|log| log.file.clone()).collect()
    }

    pub fn log_to_outgrow(&self, bytes: usize) -> Option<u64> {
        // A bulk load has no record. To a reader of a manifest from before it, a log that went on
        // after it would seem to have lost a commit.
        let is_needed = !self.paused && self.logs.spare().is_none_or(|log| !log.has_room(bytes));
        is_needed.then(|| self.logs.current_len())
    }

    pub fn add_spare_log(&mut self, log: Log) {
        debug_assert!(!self.paused, "a bulk load waits for a log that is being made");
        self.logs.set_spare(log);
    }

    /// The lock keeps out any operand that is older than the horizon.
    pub fn cut(&self, context: &Context) -> Cut {
        let view = View::clone(&context.published.view());
        let vouched = context.clock.reading().vouched;
        let to_come = if self.replaying { Timestamp(0) } else { vouched };
        // A bulk load shows in the view a moment before the writer hears of it.
        let seq = self.last.max(view.version.flushed);
        Cut { seq, horizon: Horizon::new(vouched, to_come, &view.memtables), view }
    }

    pub fn sealed(&self, context: &Context) -> Option<Sealed> {
        let boundary = self.boundary.as_ref()?;
        let mut cut = Cut { seq: boundary.seq, ..self.cut(context) };
        cut.view.memtables = cut.view.memtables[1..].into();
        cut.view.catalog = boundary.catalog.clone();
        // An operation takes more than a byte of a log.
        let gap = Gap { after: self.last, through: Seq(self.last.0 + self.logs.len()) };
        Some(Sealed {
            cut,
            logs: self.logs.ending_by(boundary.seq),
            all_logs: self.logs.states(),
            gap: self.recovering.then_some(gap),
        })
    }

    /// Takes note of the view's tables, and gives up the logs that they have made obsolete.
    pub fn catch_up_with_tables(
        &mut self,
        context: &Context,
        obsolete_logs: &[FileNumber],
    ) -> Vec<RetiredLog> {
        let view = context.published.view();
        let flushed = view.version.flushed;
        self.top_runs = view.version.top_runs();
        self.last = self.last.max(flushed);
        let logs = self.logs.take(obsolete_logs);
        self.recovering &= self.logs.retired_count() > 0;
        if self.logs.ending_by(flushed).is_empty() {
            self.boundary.take_if(|boundary| boundary.seq <= flushed);
        }
        logs
    }

    pub fn sleep(&mut self, seen: Seq) -> bool {
        self.asleep = self.last == seen && self.logs.unsynced_mark_since().is_none();
        self.asleep
    }

    pub fn wake(&mut self) {
        self.asleep = false;
    }

    pub fn pause(&mut self, context: &Context, space: KeyspaceId) -> Result<()> {
        self.catalog.require(space)?.dead_ranges.clear();
        self.paused = true;
        self.seal_all(context);
        Ok(())
    }

    pub fn resume(&mut self) {
        self.paused = false;
    }

    /// Returns the last operation.
    pub fn finish_replay(&mut self, context: &Context, logs: Logs, clean: bool) -> Seq {
        self.replaying = false;
        self.logs = logs;
        if !clean {
            self.recovering = true;
            self.seal_all(context);
        }
        self.last
    }

    pub fn expect_old_operands(&mut self) {
        self.replaying = true;
    }

    pub fn close(&mut self, context: &Context) {
        context.published.change(|view| *view = View::default());
        self.memtable = MemtableWriter::empty();
        self.logs = Logs::default();
    }

    /// Leaves everything, logs included, to the next flush.
    pub fn seal_all(&mut self, context: &Context) {
        self.logs.retire_all();
        self.replace_memtable(context, MemtableWriter::empty());
        if self.logs.retired_count() > 0 {
            self.mark_boundary();
        }
    }

    fn replace_memtable(&mut self, context: &Context, next: MemtableWriter) {
        let sealed = std::mem::replace(&mut self.memtable, next);
        context.published.change(|view| {
            let kept = view.memtables.iter().skip(sealed.is_empty().into());
            view.memtables = [&self.memtable.memtable].into_iter().chain(kept).cloned().collect();
        });
        if !sealed.is_empty() {
            self.mark_boundary();
        }
    }

    fn mark_boundary(&mut self) {
        self.boundary = Some(Boundary { seq: self.last, catalog: self.catalog.clone() });
    }
}
