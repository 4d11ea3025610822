//! A database's duties in the process's pool of threads, and the close that ends them.
//!
//! They find their work from the engine's state, and only do early what a caller would otherwise
//! have to do itself. A flush never waits behind a compaction, nor a timed sync behind either.

mod compactions;
mod courier;
mod flushes;
mod supplies;
mod wal_syncer;
mod watch;

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use compactions::Compactions;
pub(crate) use courier::Courier;
use flushes::Flushes;
use supplies::Supplies;
use tempfile::TempDir;
use wal_syncer::WalSyncer;
pub(crate) use watch::Watch;
use watch::Watchers;

use super::Engine;
use super::compactor::{Observer, Scope};
use crate::env::clock::millis;
use crate::env::lock::Mutex;
use crate::env::memory::{Charge, Item};
use crate::env::pool::{Alarm, Alarms, Duty, Lane, Work, is_in_pool};
use crate::error::{Context, Error, ErrorKind, Result};

/// How often the time is looked at, while the database is awake.
const TICK: Duration = Duration::from_millis(100);
/// After this long without a commit, large logs are flushed and runs are merged.
const AT_REST: Duration = Duration::from_millis(150);
/// After this long, deletes are flushed too, and the database may go to sleep.
const LONG_REST: Duration = Duration::from_secs(1);
const LARGE_LOGS: u64 = 1 << 20;

trait Recurring: Send + 'static {
    /// The pause after a turn that has failed.
    const RETRY_AFTER: Duration = Duration::from_secs(1);

    /// Does a bounded share of what is due. Returns the pause until the next turn, or `None` if
    /// only an alarm can bring more work.
    fn turn(&mut self, engine: &Engine, rest: &Rest) -> Result<Option<Duration>>;
}

/// An open database. Every public handle shares one, and the last to drop closes it.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    pub courier: Arc<Courier>,
    watchers: Arc<Watchers>,
    companion: Arc<CompanionSlot>,
    attachments: Mutex<Attachments>,
}

/// Work that reads from the database and must end before it closes: a continuous backup.
pub(crate) trait Companion: Any + Send + Sync {
    /// Returns once it has done what can be done in a short while. It does nothing after that.
    fn finish(&self);
    /// Has no commit kept for it that it can do without.
    fn let_go_of_history(&self);
}

pub(crate) type CompanionSlot = Mutex<Option<Arc<dyn Companion>>>;

/// What ends with the database.
#[derive(Default)]
struct Attachments {
    courier: Option<Duty>,
    duties: Vec<Duty>,
    /// Its part of a memory limit that it shares.
    claim: Option<Charge>,
    /// Outlasts a close, and goes with the last handle.
    temporary: Option<TempDir>,
}

impl Running {
    pub fn start(engine: Engine) -> Result<Self> {
        let engine = Arc::new(engine);
        let courier = Arc::new(Courier::new(engine.clone()));
        let running = Self {
            engine,
            courier,
            watchers: Arc::default(),
            companion: Arc::default(),
            attachments: Mutex::default(),
        };
        let engine = &running.engine;
        if engine.config.read_only {
            return Ok(running);
        }
        running.attachments.lock().claim = Some(engine.store().memory.charge(Item::Writers, 1));
        if engine.config.threads {
            let rest = Arc::new(Rest::default());
            let Alarms { log, supply, flush, compaction } = &*engine.parts.alarms;
            running.add_duty(Lane::Flush, flush, &rest, Flushes::default())?;
            running.add_duty(Lane::Compaction, compaction, &rest, Compactions::default())?;
            running.add_duty(Lane::Log, log, &rest, WalSyncer::new(engine))?;
            running.add_duty(Lane::Log, supply, &rest, Supplies::default())?;
            running.add_courier()?;
        }
        Ok(running)
    }

    /// It goes on after a failure, since each of its commits must get an answer.
    fn add_courier(&self) -> Result<()> {
        let courier = self.courier.clone();
        let turn = move || {
            courier.turn();
            None
        };
        let duty = self.start_duty(Lane::Commit, &self.courier.alarm, Box::new(turn))?;
        self.attachments.lock().courier = Some(duty);
        self.courier.open();
        Ok(())
    }

    fn start_duty(&self, lane: Lane, alarm: &Alarm, work: Work) -> Result<Duty> {
        Duty::start(lane, alarm, work)
            .context("start a thread for", &self.engine.store().folder.dir)
    }

    fn add_duty<W: Recurring>(
        &self,
        lane: Lane,
        alarm: &Alarm,
        rest: &Arc<Rest>,
        mut work: W,
    ) -> Result<()> {
        let engine = self.engine.clone();
        let rest = rest.clone();
        let turn = move || {
            engine.health().check_writable().ok()?;
            engine.health().guarded(|| work.turn(&engine, &rest)).unwrap_or_else(|error| {
                report(&engine, error);
                Some(W::RETRY_AFTER)
            })
        };
        let duty = self.start_duty(lane, alarm, Box::new(turn))?;
        alarm.ring();
        self.attachments.lock().duties.push(duty);
        Ok(())
    }

    pub fn companion(&self) -> &CompanionSlot {
        &self.companion
    }

    /// As [`Engine::compact`], once the companion is out of its way.
    pub fn compact(&self, scope: Scope, observer: &mut Observer<'_>) -> Result<ControlFlow<()>> {
        self.engine.health().check_writable()?;
        let companion = self.companion.lock().clone();
        companion.inspect(|companion| companion.let_go_of_history());
        self.engine.compact(scope, observer)
    }

    /// Has the database's folder deleted when this drops.
    pub fn delete_at_the_end(&self, dir: TempDir) {
        self.attachments.lock().temporary = Some(dir);
    }

    pub fn close(&self) -> Result<()> {
        if self.engine.health().is_forked() {
            return Err(Error::forked());
        }
        // Holding this makes a second caller wait until the database really is closed.
        self.attachments.lock().close(&self.engine, &self.courier, &self.companion)
    }
}

impl Attachments {
    fn close(
        &mut self,
        engine: &Engine,
        courier: &Courier,
        companion: &CompanionSlot,
    ) -> Result<()> {
        // Async commits that are under way come first.
        courier.close(self.courier.take());
        let companion = companion.lock().take();
        companion.inspect(|companion| companion.finish());
        if !engine.health().begin_closing() {
            return Ok(());
        }
        let closed = engine.shut_down();
        self.duties.clear();
        self.claim = None;
        closed
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut attachments = std::mem::take(self.attachments.get_mut());
        let engine = self.engine.clone();
        let courier = self.courier.clone();
        let companion = self.companion.clone();
        if engine.health().is_forked() {
            // All of it is the parent's to clean up, and its threads do not exist here.
            return std::mem::forget((engine, courier, companion, attachments));
        }
        let mut close = move || {
            if let Err(error) = attachments.close(&engine, &courier, &companion) {
                log::error!("closing the database failed: {error}");
            }
        };
        // The last handle may belong to a future that nobody awaits any more.
        if is_in_pool() { outside_the_pool(close) } else { close() }
    }
}

/// A close waits for the database's duties, so none of those can do it.
fn outside_the_pool(close: impl FnMut() + Send + 'static) {
    // Dropping it here would wait too, so without a thread the database stays open.
    let close = ManuallyDrop::new(close);
    let thread = std::thread::Builder::new().name("firndb-close".into());
    if let Err(cause) = thread.spawn(move || ManuallyDrop::into_inner(close)()) {
        log::error!("the database stays open, for want of a thread to close it: {cause}");
    }
}

fn report(engine: &Engine, error: Error) {
    if error.kind() != ErrorKind::Closed {
        log::warn!("background work failed: {error}");
        let errors = &mut *engine.background_errors.lock();
        *errors = (errors.0 + 1, Some(error));
    }
}

/// For how many milliseconds nothing has been committed.
#[derive(Default)]
struct Rest(AtomicU64);

impl Rest {
    fn set(&self, duration: Duration) {
        self.0.store(millis(duration), Relaxed);
    }

    fn lasted(&self, duration: Duration) -> bool {
        self.0.load(Relaxed) >= millis(duration)
    }
}
