//! The three background threads, and the close that ends them.
//!
//! They find their work from the engine's state, and only do early what a caller would otherwise
//! have to do itself. A flush never waits behind a compaction, nor a timed sync behind either.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::compaction::Effort;
use crate::engine::{Alarm, Alarms, Engine};
use crate::env::clock::millis;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::number::{Seq, Tick};

const TICK: Duration = Duration::from_millis(100);
/// The flusher and the compactor look for work that time alone brings, such as expiry, this often.
const PATROL: Duration = Duration::from_secs(1);
/// A deferred commit is synced at this age. Most reach a table first, and their log never the disk.
const SYNC_AFTER: Duration = Duration::from_millis(600);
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
            let (mut flusher, mut keeper) = (Flusher::default(), Keeper::new(&running.engine));
            running.spawn(
                "flush",
                &rest,
                |all| &all.flusher,
                PATROL,
                move |e, rest| flusher.work(e, rest),
            )?;
            running.spawn("compact", &rest, |all| &all.compactor, PATROL, compact)?;
            running.spawn(
                "log",
                &rest,
                |all| &all.keeper,
                TICK,
                move |e, rest| keeper.work(e, rest),
            )?;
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
            while engine.check_writable().is_ok() {
                if let Err(error) = engine.guarded(|| work(&engine, &rest))
                    && error.kind() != ErrorKind::Closed
                {
                    log::warn!("background work failed: {error}");
                    let errors = &mut *engine.background_errors.lock();
                    *errors = (errors.0 + 1, Some(error));
                }
                alarm(&engine.alarms).wait(period);
            }
        });
        self.threads.lock().push(thread.context("start a thread for", &self.engine.folder().dir)?);
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        if self.engine.origin.is_forked() {
            return Err(Error::forked());
        }
        // Holding this makes a second caller wait until the database really is closed.
        let mut threads = self.threads.lock();
        if !self.engine.begin_closing() {
            return Ok(());
        }
        let Alarms { flusher, compactor, keeper } = &self.engine.alarms;
        [flusher, compactor, keeper].into_iter().for_each(Alarm::ring);
        let closed = self.engine.shut_down();
        // A thread's panic has been reported as a failure already.
        threads.drain(..).for_each(|thread| drop(thread.join()));
        closed
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.engine.origin.is_forked() {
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

#[derive(Default)]
struct Flusher {
    /// When deletes were first noticed since the flush through this operation.
    garbage: Option<(Seq, Instant)>,
}

impl Flusher {
    fn work(&mut self, engine: &Engine, rest: &Rest) -> Result<()> {
        while engine.is_flush_due() {
            engine.flush_for_room()?;
        }
        let view = engine.published.view();
        let (flushed, garbage) =
            (view.version.flushed, view.memtables.iter().any(|m| m.has_garbage()));
        drop(view);
        let noticed = self.garbage.filter(|&(since, _)| since == flushed);
        self.garbage = garbage.then(|| noticed.unwrap_or((flushed, Instant::now())));
        let garbage_due =
            |(_, at): (Seq, Instant)| rest.lasted(GARBAGE_REST) || at.elapsed() >= GARBAGE_AGE;
        let logs_due = rest.lasted(AT_REST) && engine.writer.0.lock().logs.len() >= LARGE_LOGS;
        if logs_due || self.garbage.is_some_and(garbage_due) { engine.flush_all() } else { Ok(()) }
    }
}

fn compact(engine: &Engine, rest: &Rest) -> Result<()> {
    loop {
        // At rest, the flush that is about to come goes first, so that one pass merges it all.
        let settled = rest.lasted(AT_REST) && engine.writer.0.lock().logs.len() < LARGE_LOGS;
        if !engine.compact_step(if settled { Effort::Idle } else { Effort::Busy })? {
            return Ok(());
        }
    }
}

/// Keeps time: syncs deferred commits, notices rest, and readies logs and IDs ahead of need.
struct Keeper {
    /// The commits seen at each look, while they are not durable.
    unsynced: VecDeque<(Seq, Instant)>,
    last_commit: (Seq, Instant),
    last_id: (Tick, Option<Instant>),
}

impl Keeper {
    fn new(engine: &Engine) -> Self {
        let writer = engine.writer.0.lock();
        let (last_commit, last_id) = ((writer.last, Instant::now()), (writer.ids.next, None));
        Self { unsynced: VecDeque::new(), last_commit, last_id }
    }

    fn work(&mut self, engine: &Engine, rest: &Rest) -> Result<()> {
        let writer = engine.writer.0.lock();
        let (last, next_id, wants_log) = (writer.last, writer.ids.next, writer.logs.wants_spare());
        let wants_log = wants_log && writer.paced_at > 0;
        drop(writer);
        let now = Instant::now();
        if last != self.last_commit.0 {
            self.last_commit = (last, now);
            self.unsynced.push_back((last, now));
        }
        if next_id != self.last_id.0 {
            self.last_id = (next_id, Some(now));
        }

        let was_at_rest = rest.lasted(AT_REST);
        rest.0.store(millis(now - self.last_commit.1), Relaxed);
        if rest.lasted(AT_REST) && !was_at_rest {
            engine.alarms.flusher.ring();
            engine.alarms.compactor.ring();
        }
        self.unsynced.retain(|&(seq, _)| seq > engine.sync.durable());
        if self.unsynced.front().is_some_and(|&(_, seen)| now - seen >= SYNC_AFTER) {
            engine.await_durable(last)?;
        }
        if self.last_id.1.is_some_and(|used| now - used < IDS_IN_USE) {
            engine.raise_id_ceiling(0)?;
        }
        if wants_log && !rest.lasted(AT_REST) { engine.add_spare_log(0) } else { Ok(()) }
    }
}
