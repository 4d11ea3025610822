//! The background threads, which all databases of a process share.
//!
//! A *duty* is recurring work that runs in turns, and says after each when it wants the next. One
//! free thread watches for the next turn and the others sleep, so nothing wakes while nothing is
//! due. Threads start as they are needed, and end when the last duty does.

mod queue;

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, MutexGuard, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use queue::{DutyId, Queue};

use crate::env::lock::{Condvar, Mutex};
use crate::env::process::PerProcess;

const THREADS: usize = 12;

thread_local!(static IS_IN_POOL: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is one of the pool's, and so must not wait for a duty to end.
pub(crate) fn is_in_pool() -> bool {
    IS_IN_POOL.get()
}

/// One turn of a duty. It returns the pause until the next, or `None` to wait for its [`Alarm`].
pub(crate) type Work = Box<dyn FnMut() -> Option<Duration> + Send>;

/// Work of one kind never takes all threads from the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Log,
    /// Async commits.
    Commit,
    Flush,
    Compaction,
}

/// The alarms of a database's background work.
#[derive(Default)]
pub(crate) struct Alarms {
    pub log: Alarm,
    /// For the next log.
    pub supply: Alarm,
    pub flush: Alarm,
    pub compaction: Alarm,
}

/// Tells a duty to look at the state again. It carries no message, and does nothing without a duty.
#[derive(Default)]
pub(crate) struct Alarm(OnceLock<(Arc<Crew>, DutyId)>);

impl Alarm {
    pub fn ring(&self) {
        if let Some((crew, id)) = self.0.get() {
            let is_news = crew.state.lock().queue.schedule(*id, Instant::now());
            if is_news {
                crew.queue_changed.notify_one();
            }
        }
    }
}

/// Has turns until it drops. The drop waits for a turn that is under way.
pub(crate) struct Duty {
    pool: Arc<Pool>,
    id: DutyId,
}

impl Duty {
    /// It has no turn until its alarm rings.
    pub fn start(lane: Lane, alarm: &Alarm, work: Work) -> io::Result<Self> {
        let pool = Pool::of_this_process()?;
        let id = pool.0.state.lock().queue.add(lane, work);
        alarm.0.get_or_init(|| (pool.0.clone(), id));
        Ok(Self { pool, id })
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        let crew = &self.pool.0;
        let is_running = |state: &mut State| state.queue.is_running(self.id);
        let mut state = crew.turn_ended.wait_while(crew.state.lock(), None, is_running);
        let work = state.queue.remove(self.id);
        drop(state);
        drop(work);
    }
}

/// The duties' share in the threads, which end when it drops.
struct Pool(Arc<Crew>);

impl Pool {
    fn of_this_process() -> io::Result<Arc<Self>> {
        static CURRENT: PerProcess<Mutex<Weak<Pool>>> = PerProcess::new();
        let mut current = CURRENT.get(Mutex::default).lock();
        if let Some(pool) = current.upgrade() {
            return Ok(pool);
        }
        let pool = Arc::new(Self(Arc::default()));
        pool.0.hire(&mut pool.0.state.lock())?;
        *current = Arc::downgrade(&pool);
        Ok(pool)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_dismissed = true;
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        self.0.queue_changed.notify_all();
        self.0.watch_ended.notify_all();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

/// What the threads share. Its lock is the last that anyone takes.
#[derive(Default)]
struct Crew {
    state: Mutex<State>,
    /// The watching thread waits for this.
    queue_changed: Condvar,
    /// The other free threads wait for this.
    watch_ended: Condvar,
    turn_ended: Condvar,
}

#[derive(Default)]
struct State {
    queue: Queue,
    threads: Vec<JoinHandle<()>>,
    /// How many threads are in a turn.
    busy: usize,
    has_watcher: bool,
    is_dismissed: bool,
}

impl Crew {
    fn hire(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let crew = self.clone();
        let thread =
            thread::Builder::new().name("firndb-pool".into()).spawn(move || crew.serve())?;
        state.threads.push(thread);
        Ok(())
    }

    fn serve(self: &Arc<Self>) {
        IS_IN_POOL.set(true);
        while let Some((id, mut work)) = self.next_turn() {
            // A duty that panics has no more turns of its own accord, and takes no thread with it.
            let pause = catch_unwind(AssertUnwindSafe(&mut work)).unwrap_or(None);
            let mut state = self.state.lock();
            state.queue.end_turn(id, work, pause.map(|pause| Instant::now() + pause));
            state.busy -= 1;
            drop(state);
            self.queue_changed.notify_one();
            self.turn_ended.notify_all();
        }
    }

    /// `None` when the thread is to end.
    fn next_turn(self: &Arc<Self>) -> Option<(DutyId, Work)> {
        let must_sleep = |state: &mut State| state.has_watcher && !state.is_dismissed;
        let state = self.watch_ended.wait_while(self.state.lock(), None, must_sleep);
        let (mut state, turn @ (_, id)) = self.watch(state)?;
        let work = state.queue.begin_turn(turn);
        state.busy += 1;
        if state.busy < state.threads.len() {
            self.watch_ended.notify_one();
        } else if state.threads.len() < THREADS
            && let Err(cause) = self.hire(&mut state)
        {
            drop(state);
            log::warn!("background work goes on with the threads that it has: {cause}");
        }
        Some((id, work))
    }

    /// Waits until a turn is due.
    fn watch<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
    ) -> Option<(MutexGuard<'a, State>, (Instant, DutyId))> {
        state.has_watcher = true;
        while !state.is_dismissed {
            let first = state.queue.first();
            if let Some(turn) = first.filter(|&(time, _)| time <= Instant::now()) {
                state.has_watcher = false;
                return Some((state, turn));
            }
            let is_unchanged = |now: &mut State| now.queue.first() == first && !now.is_dismissed;
            state = self.queue_changed.wait_while(state, first.map(|(time, _)| time), is_unchanged);
        }
        None
    }
}
