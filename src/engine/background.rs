//! The three background threads, and the close that ends them.
//!
//! They find their work from the engine's state, and only do early what a caller would otherwise
//! have to do itself. A flush never waits behind a compaction, nor a timed sync behind either.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Engine;
use crate::compaction::Effort;
use crate::env::alarm::{Alarm, Alarms};
use crate::env::clock::millis;
use crate::env::lock::Mutex;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::number::{Level, Seq};
use crate::read::View;
use crate::version::{Run, beneath, tables};

const TICK: Duration = Duration::from_millis(100);
/// The flusher and the compactor look for work that time alone brings, such as expiry, this often.
const PATROL: Duration = Duration::from_secs(1);
/// A deferred commit is synced at this age. Most reach a table first, and their log never the disk.
const SYNC_AFTER: Duration = Duration::from_millis(600);
/// The mark of a sync is synced in turn at this age, unless the next sync has come by then.
const MARK_AFTER: Duration = Duration::from_millis(800);
/// After this long without a commit, large logs are flushed and runs are merged.
const AT_REST: Duration = Duration::from_millis(150);
const LARGE_LOGS: u64 = 1 << 20;
/// Deletes are flushed, so that space can return, after a rest or at an age of this much.
const GARBAGE_REST: Duration = Duration::from_secs(1);
const GARBAGE_AGE: Duration = Duration::from_secs(20);
/// For this long after an ID was last wanted, the ceiling is kept ahead of the clock.
const IDS_IN_USE: Duration = Duration::from_secs(3);

/// An open database. Every public handle shares one, and the last to drop closes it.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Running {
    pub fn start(engine: Engine) -> Result<Self> {
        let running = Self { engine: Arc::new(engine), threads: Mutex::default() };
        if running.engine.config.threads && !running.engine.config.read_only {
            let rest = Arc::new(Rest::default());
            let mut flushes = FlushTimer::default();
            let mut compactions = CompactionLoop::default();
            let mut syncer = WalSyncer::new(&running.engine);
            let flush = move |engine: &Engine, rest: &Rest| flushes.work(engine, rest);
            let compact = move |engine: &Engine, rest: &Rest| compactions.work(engine, rest);
            let sync = move |engine: &Engine, rest: &Rest| syncer.work(engine, rest);
            running.spawn("flush", &rest, |all| &all.flush, PATROL, flush)?;
            running.spawn("compact", &rest, |all| &all.compaction, PATROL, compact)?;
            running.spawn("log", &rest, |all| &all.log, TICK, sync)?;
        }
        Ok(running)
    }

    fn spawn(
        &self,
        name: &str,
        rest: &Arc<Rest>,
        alarm: fn(&Alarms) -> &Alarm,
        period: Duration,
        mut work: impl FnMut(&Engine, &Rest) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (engine, rest) = (self.engine.clone(), rest.clone());
        let thread = std::thread::Builder::new().name(format!("firndb-{name}")).spawn(move || {
            while engine.health().check_writable().is_ok() {
                if let Err(error) = engine.health().guarded(|| work(&engine, &rest))
                    && error.kind() != ErrorKind::Closed
                {
                    log::warn!("background work failed: {error}");
                    let errors = &mut *engine.background_errors.lock();
                    *errors = (errors.0 + 1, Some(error));
                }
                alarm(&engine.parts.alarms).wait(period);
            }
        });
        self.threads
            .lock()
            .push(thread.context("start a thread for", &self.engine.store().folder.dir)?);
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        if self.engine.health().is_forked() {
            return Err(Error::forked());
        }
        // Holding this makes a second caller wait until the database really is closed.
        let mut threads = self.threads.lock();
        if !self.engine.health().begin_closing() {
            return Ok(());
        }
        let Alarms { flush, compaction, log } = &*self.engine.parts.alarms;
        [flush, compaction, log].into_iter().for_each(Alarm::ring);
        let closed = self.engine.shut_down();
        // A thread's panic has been reported as a failure already.
        threads.drain(..).for_each(|thread| drop(thread.join()));
        closed
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.engine.health().is_forked() {
            // All of it is the parent's to clean up, and its threads do not exist here.
            std::mem::forget((self.engine.clone(), std::mem::take(self.threads.get_mut())));
        } else if let Err(error) = self.close() {
            log::error!("closing the database failed: {error}");
        }
    }
}

/// For how many milliseconds nothing has been committed.
#[derive(Default)]
struct Rest(AtomicU64);

impl Rest {
    fn lasted(&self, duration: Duration) -> bool {
        self.0.load(Relaxed) >= millis(duration)
    }
}

/// Flushes when enough is sealed, and also when waiting longer would keep space or damage around.
#[derive(Default)]
struct FlushTimer {
    /// When garbage was first noticed since the flush through this operation.
    garbage: Option<(Seq, Instant)>,
}

impl FlushTimer {
    fn work(&mut self, engine: &Engine, rest: &Rest) -> Result<()> {
        while engine.flusher.is_due(&engine.parts) {
            engine.flush_for_room()?;
        }
        let view = engine.published().view();
        let flushed = view.version.flushed;
        let noticed = self.garbage.filter(|&(since, _)| since == flushed);
        self.garbage = makes_garbage(&view).then(|| noticed.unwrap_or((flushed, Instant::now())));
        drop(view);
        let is_garbage_due =
            |(_, at): (Seq, Instant)| rest.lasted(GARBAGE_REST) || at.elapsed() >= GARBAGE_AGE;
        let are_logs_due =
            rest.lasted(AT_REST) && engine.commits().status().log_bytes >= LARGE_LOGS;
        if are_logs_due || self.garbage.is_some_and(is_garbage_due) {
            engine.flush_all()
        } else {
            Ok(())
        }
    }
}

/// Whether a flush may let compaction free something: deleted data, or what damage has left.
fn makes_garbage(view: &View) -> bool {
    let may_heal = |runs: &[Arc<Run>]| {
        !beneath(runs, Level::BOTTOM).is_empty()
            || tables(runs).any(|table| table.summary.has_unmerged())
    };
    let mut damaged = view.version.trees.iter().filter(|(_, tree)| may_heal(&tree.runs));
    view.memtables.iter().any(|memtable| memtable.has_garbage())
        || damaged.any(|(&space, _)| view.memtables.iter().any(|memtable| memtable.touches(space)))
}

/// Compacts while there is a job, and at rest fits the reserve to what is left.
#[derive(Default)]
struct CompactionLoop {
    is_reserve_stale: bool,
}

impl CompactionLoop {
    fn work(&mut self, engine: &Engine, rest: &Rest) -> Result<()> {
        loop {
            // At rest, the flush that is about to come goes first, so that one pass merges it all.
            let is_settled =
                rest.lasted(AT_REST) && engine.commits().status().log_bytes < LARGE_LOGS;
            let effort = if is_settled { Effort::Idle } else { Effort::Busy };
            let has_compacted = engine.compact_step(effort)?;
            self.is_reserve_stale |= has_compacted;
            if self.is_reserve_stale && rest.lasted(AT_REST) {
                engine.logs.adjust_reserve(&engine.parts);
                self.is_reserve_stale = false;
            }
            if !has_compacted {
                return Ok(());
            }
        }
    }
}

/// Keeps time: syncs deferred commits, notices rest, and readies logs and IDs ahead of need.
struct WalSyncer {
    /// The commits seen at each look, while they are not durable.
    unsynced: VecDeque<(Seq, Instant)>,
    last_commit: (Seq, Instant),
    /// How many IDs had been handed out, and when that last changed.
    last_id: (u64, Option<Instant>),
    checked_presence: Instant,
}

impl WalSyncer {
    fn new(engine: &Engine) -> Self {
        let now = Instant::now();
        let last_commit = (engine.commits().status().last, now);
        Self { unsynced: VecDeque::new(), last_commit, last_id: (0, None), checked_presence: now }
    }

    fn work(&mut self, engine: &Engine, rest: &Rest) -> Result<()> {
        let commits = engine.commits();
        let status = commits.status();
        let now = Instant::now();
        self.note_activity(engine, status.last, rest);
        // A step of the clock is timed from when it is first seen.
        engine.clock().now();
        if now - self.checked_presence >= TICK {
            self.checked_presence = now;
            engine.check_present().map_err(|error| engine.health().fail(error))?;
        }

        self.unsynced.retain(|&(seq, _)| seq > commits.durable());
        if self.unsynced.front().is_some_and(|&(_, seen)| now - seen >= SYNC_AFTER) {
            commits.await_durable(status.last)?;
        } else if status.unsynced_mark_since.is_some_and(|written| now - written >= MARK_AFTER) {
            commits.sync_mark()?;
        }
        if self.last_id.1.is_some_and(|used| now - used < IDS_IN_USE) {
            engine.ids.renew()?;
        }
        if status.wants_spare_log && !rest.lasted(AT_REST) {
            engine.add_spare_log(0)
        } else {
            Ok(())
        }
    }

    fn note_activity(&mut self, engine: &Engine, last: Seq, rest: &Rest) {
        let now = Instant::now();
        if last != self.last_commit.0 {
            self.last_commit = (last, now);
            self.unsynced.push_back((last, now));
        }
        let handed_out = engine.ids.handed_out();
        if handed_out != self.last_id.0 {
            self.last_id = (handed_out, Some(now));
        }
        let was_at_rest = rest.lasted(AT_REST);
        rest.0.store(millis(now - self.last_commit.1), Relaxed);
        if rest.lasted(AT_REST) && !was_at_rest {
            engine.parts.alarms.flush.ring();
            engine.parts.alarms.compaction.ring();
        }
    }
}
