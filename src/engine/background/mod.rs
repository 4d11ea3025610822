//! A database's three duties in the process's pool of threads, and the close that ends them.
//!
//! They find their work from the engine's state, and only do early what a caller would otherwise
//! have to do itself. A flush never waits behind a compaction, nor a timed sync behind either.

mod compactions;
mod flushes;
mod wal_syncer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use compactions::Compactions;
use flushes::Flushes;
use wal_syncer::WalSyncer;

use super::Engine;
use crate::env::clock::millis;
use crate::env::lock::Mutex;
use crate::env::memory::{Charge, Item};
use crate::env::pool::{Alarm, Alarms, Duty, Lane};
use crate::error::{Context, Error, ErrorKind, Result};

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
    duties: Mutex<Vec<Duty>>,
    /// Claims its part of a memory limit that it shares, until it closes.
    claim: Mutex<Option<Charge>>,
}

impl Running {
    pub fn start(engine: Engine) -> Result<Self> {
        let claim =
            (!engine.config.read_only).then(|| engine.store().memory.charge(Item::Writers, 1));
        let running =
            Self { engine: Arc::new(engine), duties: Mutex::default(), claim: Mutex::new(claim) };
        let engine = &running.engine;
        if engine.config.threads && !engine.config.read_only {
            let rest = Arc::new(Rest::default());
            let Alarms { log, flush, compaction } = &*engine.parts.alarms;
            running.add_duty(Lane::Flush, flush, &rest, Flushes::default())?;
            running.add_duty(Lane::Compaction, compaction, &rest, Compactions::default())?;
            running.add_duty(Lane::Log, log, &rest, WalSyncer::new(engine))?;
        }
        Ok(running)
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
        let duty = Duty::start(lane, alarm, Box::new(turn));
        let duty = duty.context("start a thread for", &self.engine.store().folder.dir)?;
        self.duties.lock().push(duty);
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        if self.engine.health().is_forked() {
            return Err(Error::forked());
        }
        // Holding this makes a second caller wait until the database really is closed.
        let mut duties = self.duties.lock();
        if !self.engine.health().begin_closing() {
            return Ok(());
        }
        let closed = self.engine.shut_down();
        duties.clear();
        *self.claim.lock() = None;
        closed
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.engine.health().is_forked() {
            // All of it is the parent's to clean up, and its threads do not exist here.
            std::mem::forget((self.engine.clone(), std::mem::take(self.duties.get_mut())));
        } else if let Err(error) = self.close() {
            log::error!("closing the database failed: {error}");
        }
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
