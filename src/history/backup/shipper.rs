//! The thread of a continuous backup. No commit ever waits for it.
//!
//! It has a thread of its own, and a second for each point, since a repository may keep either
//! waiting for minutes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::shipment::{CONSUMER, PointJob, Shipment};
use super::{Repository, RestorePoint};
use crate::commit::Durability;
use crate::engine::Engine;
use crate::engine::background::{Companion, Watch};
use crate::env::lock::{Condvar, Mutex};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::number::{Position, Seq};
use crate::format::policy::Amendment;
use crate::read::Topic;

/// From the start of one round to that of the next, at least. A reader has already waited for a sync.
const INTERVAL: Duration = Duration::from_millis(500);
const READERS_INTERVAL: Duration = Duration::from_millis(250);
/// The pause after an error doubles, within these bounds.
const RETRY_AFTER: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(5);
const RETRY_POINT_AFTER: Duration = Duration::from_secs(10);
/// A round looks at the repository if none has for this long.
const RECONNECT_AFTER: Duration = Duration::from_secs(60);
/// How long a close waits for the last commits to be shipped.
const LONGEST_FINISH: Duration = Duration::from_secs(10);
/// How long an erasure waits for them.
const LONGEST_LETTING_GO: Duration = Duration::from_secs(10);

/// How a continuous backup is doing.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BackupStats {
    /// The repository can restore the database up to here. `None` while its first point is being taken.
    pub position: Option<Position>,
    /// For how long the oldest commit that it lacks may have waited. It is zero if it lacks none.
    pub lag: Duration,
    /// Why it is failing. It tries again by itself.
    pub error: Option<Error>,
    /// How many times it has failed.
    pub failures: u64,
}

pub(crate) struct Shipper {
    engine: Arc<Engine>,
    state: Mutex<State>,
    changed: Condvar,
    cancellation: Arc<AtomicBool>,
}

struct State {
    shipped: Option<Seq>,
    done_with: Option<Seq>,
    /// No commit from before this is lacking.
    complete_at: Instant,
    round_error: Option<Error>,
    point_error: Option<Error>,
    failures: u64,
    /// Somebody waits, so the next round comes at once.
    is_urged: bool,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    Finishing,
    Ended,
}

/// What only the thread uses.
struct Worker {
    shipper: Arc<Shipper>,
    shipment: Shipment,
    point: Option<(PointJob, JoinHandle<Result<RestorePoint>>)>,
    no_point_before: Instant,
    connected_at: Instant,
    _watch: Option<Watch>,
}

impl Shipper {
    /// An error if the repository refuses the database. One that is out of reach is tried again.
    pub fn start(
        engine: Arc<Engine>,
        repository: &Repository,
        watch: Option<Watch>,
    ) -> Result<Arc<Self>> {
        let mut shipment = Shipment::new(engine.clone(), repository.clone());
        let round_error = shipment.connect().err();
        if let Some(error) = round_error.as_ref().filter(|error| error.kind() != ErrorKind::Io) {
            return Err(error.clone());
        }
        let now = Instant::now();
        let state = State {
            shipped: None,
            done_with: None,
            complete_at: now,
            failures: round_error.is_some().into(),
            round_error,
            point_error: None,
            is_urged: false,
            phase: Phase::Running,
        };
        let shipper = Arc::new(Self {
            engine,
            state: Mutex::new(state),
            changed: Condvar::default(),
            cancellation: shipment.cancellation(),
        });
        let worker = Worker {
            shipper: shipper.clone(),
            shipment,
            point: None,
            no_point_before: now,
            connected_at: now,
            _watch: watch,
        };
        shipper.spawn(move || worker.run())?;
        Ok(shipper)
    }

    pub fn stats(&self) -> BackupStats {
        let state = self.state.lock();
        let is_complete = state.shipped >= Some(self.engine.published().visible());
        BackupStats {
            position: state.shipped.map(Position::of),
            lag: if is_complete { Duration::ZERO } else { state.complete_at.elapsed() },
            error: state.error(),
            failures: state.failures,
        }
    }

    /// Waits until the repository has all commits so far.
    pub fn sync(&self, timeout: Duration) -> Result<()> {
        self.engine.catch_up()?;
        let wanted = Some(self.engine.published().visible());
        self.change(|state| state.is_urged = true);
        let is_behind = |state: &mut State| state.shipped < wanted && state.phase < Phase::Ended;
        let deadline = Instant::now().checked_add(timeout);
        let state = self.changed.wait_while(self.state.lock(), deadline, is_behind);
        if state.shipped >= wanted {
            return Ok(());
        }
        self.engine.health().check_open()?;
        let dir = &self.engine.store().folder.dir;
        let late = || Error::io("back up", dir, std::io::ErrorKind::TimedOut.into());
        Err(state.error().unwrap_or_else(late))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
        self.engine.published().listeners.wake_all();
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let thread = thread::Builder::new().name("firndb-backup".into());
        thread.spawn(work).context("start a thread for", &self.engine.store().folder.dir)
    }

    fn phase(&self) -> Phase {
        self.state.lock().phase
    }
}

impl Companion for Shipper {
    fn finish(&self) {
        self.change(|state| state.phase = state.phase.max(Phase::Finishing));
        let deadline = Some(Instant::now() + LONGEST_FINISH);
        let mut state =
            self.changed.wait_while(self.state.lock(), deadline, |it| it.phase < Phase::Ended);
        if state.phase < Phase::Ended || state.error().is_some() {
            log::warn!("the continuous backup has ended, and may lack the last commits");
        }
        self.cancellation.store(true, SeqCst);
        state.phase = Phase::Ended;
    }

    fn let_go_of_history(&self) {
        let advance = || {
            let position = self.state.lock().done_with.unwrap_or_default();
            self.engine.amend_policy(CONSUMER, Amendment::Advance(position), Durability::Deferred)
        };
        // It needs the last commit that it has shipped, so the first advance is there to be that.
        if advance().is_ok() && self.state.lock().error().is_none() {
            let _then_the_rest_stays = self.sync(LONGEST_LETTING_GO).and_then(|()| advance());
        }
    }
}

impl State {
    fn error(&self) -> Option<Error> {
        self.round_error.clone().or(self.point_error.clone())
    }

    /// Counts and logs a failure, unless it goes on from the one before.
    fn note(&mut self, error: Option<&Error>) {
        if let Some(error) = error {
            self.failures += 1;
            if self.error().is_none_or(|former| former.kind() != error.kind()) {
                log::error!("the continuous backup is failing: {error}");
            }
        }
    }
}

impl Worker {
    fn run(mut self) {
        let shipper = self.shipper.clone();
        let is_reader = shipper.engine.config().read_only;
        let mut backoff = *RETRY_AFTER.start();
        while shipper.phase() == Phase::Running && shipper.engine.health().is_open() {
            let began = Instant::now();
            if self.round() {
                backoff = *RETRY_AFTER.start();
                self.pause_until(began + if is_reader { READERS_INTERVAL } else { INTERVAL });
                self.await_news();
            } else {
                self.pause_until(Instant::now() + backoff);
                backoff = (2 * backoff).min(*RETRY_AFTER.end());
            }
        }
        if shipper.phase() == Phase::Finishing && self.round() {
            self.collect_point(true);
            // At worst the logs are kept for longer.
            let _ = self.shipment.let_go_of_history(true);
        }
        drop(self);
        shipper.change(|state| state.phase = Phase::Ended);
    }

    /// Returns whether all went well.
    fn round(&mut self) -> bool {
        let began = Instant::now();
        self.shipper.state.lock().is_urged = false;
        self.collect_point(false);
        if began - self.connected_at >= RECONNECT_AFTER && self.point.is_none() {
            self.shipment.disconnect();
            self.connected_at = began;
        }
        let engine = self.shipper.engine.clone();
        let error = engine.health().guarded(|| self.shipment.round().and(self.start_point())).err();
        let shipped = self.shipment.shipped();
        let is_well = error.is_none();
        let mut state = self.shipper.state.lock();
        state.note(error.as_ref());
        state.round_error = error;
        state.done_with = self.shipment.done_with().or(state.done_with);
        // Once it is connected, that is what the repository says.
        state.shipped = if is_well { shipped } else { shipped.or(state.shipped) };
        if is_well && shipped.is_some() {
            state.complete_at = began;
        }
        self.shipper.changed.notify_all();
        is_well
    }

    fn start_point(&mut self) -> Result<()> {
        let may_start = self.point.is_none() && Instant::now() >= self.no_point_before;
        let Some(job) = self.shipment.due_point().filter(|_| may_start) else { return Ok(()) };
        let own_job = job.clone();
        let shipper = self.shipper.clone();
        let thread =
            self.shipper.spawn(move || shipper.engine.health().guarded(|| own_job.run()))?;
        self.point = Some((job, thread));
        Ok(())
    }

    fn collect_point(&mut self, may_wait: bool) {
        let Some((job, thread)) = self.point.take_if(|(_, it)| may_wait || it.is_finished()) else {
            return;
        };
        let taken = thread.join().expect("its work is guarded");
        match &taken {
            Ok(point) => self.shipment.note_taken(&job, point),
            Err(_) => self.no_point_before = Instant::now() + RETRY_POINT_AFTER,
        }
        let error = taken.err();
        let mut state = self.shipper.state.lock();
        state.note(error.as_ref());
        state.point_error = error;
    }

    /// It ends early for a caller who waits, and for a point that has been taken.
    fn pause_until(&self, end: Instant) {
        const LOOK_AT_POINT: Duration = Duration::from_millis(5);
        let is_calm = |state: &mut State| !state.is_urged && state.phase == Phase::Running;
        while !self.point.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            let now = Instant::now();
            let until = if self.point.is_some() { end.min(now + LOOK_AT_POINT) } else { end };
            let mut state =
                self.shipper.changed.wait_while(self.shipper.state.lock(), Some(until), is_calm);
            if until == end || !is_calm(&mut state) {
                return;
            }
        }
    }

    /// Sleeps for as long as there is nothing to ship.
    fn await_news(&self) {
        let Shipper { engine, state, .. } = &*self.shipper;
        let Some(sent) = self.shipment.sent().filter(|_| self.point.is_none()) else { return };
        if self.shipment.due_point().is_some() || engine.published().visible() > sent {
            return;
        }
        let look = || {
            engine.check_commits_can_come()?;
            let state = state.lock();
            let is_called = state.is_urged || state.phase > Phase::Running;
            Ok((is_called || engine.published().visible() > sent).then_some(()))
        };
        let _met_again_by_the_next_round =
            engine.published().listeners.wait_for(&[Topic::Any], None, look);
        state.lock().complete_at = Instant::now();
    }
}
