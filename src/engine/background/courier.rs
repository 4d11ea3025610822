//! Does the waiting of async commits, on a thread of the pool.
//!
//! A commit is tried on its task's own thread first. Whatever of it would wait is left here. Each turn
//! writes all that has been left and then finishes it all, so those commits share one sync.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::thread;

use crate::engine::write::waited;
use crate::engine::{Engine, Wait, Written};
use crate::env::lock::Mutex;
use crate::env::pool::{Alarm, Duty};
use crate::env::process::Origin;
use crate::error::{Error, Result};

/// Writes a commit, and returns the work that finishes it.
type Errand = Box<dyn FnOnce(&Engine) -> Finish + Send>;
type Finish = Box<dyn FnOnce(&Engine)>;
type Undo = Box<dyn FnOnce(&Courier) + Send>;

pub(crate) struct Courier {
    engine: Arc<Engine>,
    pub(super) alarm: Alarm,
    /// `None` while it has no duty. Callers then do their own waiting.
    errands: Mutex<Option<Vec<Errand>>>,
    uncollected: Mutex<Uncollected>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ParcelId(u64);

#[derive(Default)]
struct Uncollected {
    undos: BTreeMap<ParcelId, Option<Undo>>,
    last: ParcelId,
}

/// Stands for a result that its task has yet to collect. Dropping it undoes the commit.
pub(crate) struct Parcel {
    courier: Arc<Courier>,
    pub id: ParcelId,
}

impl Parcel {
    /// An error if a close has come first, and has undone the commit.
    pub fn collect(self) -> Result<()> {
        self.take_undo().map(drop).ok_or_else(Error::closed)
    }

    fn take_undo(&self) -> Option<Option<Undo>> {
        let is_ours = !self.courier.engine.health().is_forked();
        is_ours.then(|| self.courier.uncollected.lock().undos.remove(&self.id))?
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if let Some(undo) = self.take_undo().flatten() {
            undo(&self.courier);
        }
    }
}

impl Courier {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            alarm: Alarm::default(),
            errands: Mutex::new(None),
            uncollected: Mutex::default(),
        }
    }

    pub(super) fn open(&self) {
        *self.errands.lock() = Some(Vec::new());
    }

    /// Takes no more errands, runs those that are left, and undoes what no task has collected.
    pub(super) fn close(&self, duty: Option<Duty>) {
        let errands = self.errands.lock().take();
        drop(duty);
        self.run(errands.unwrap_or_default());
        let undos = std::mem::take(&mut self.uncollected.lock().undos);
        undos.into_values().flatten().for_each(|undo| undo(self));
    }

    /// For a commit whose result must not be lost.
    pub fn parcel(self: &Arc<Self>) -> Result<Parcel> {
        self.engine.health().check_open()?;
        let mut uncollected = self.uncollected.lock();
        uncollected.last.0 += 1;
        let id = uncollected.last;
        uncollected.undos.insert(id, None);
        Ok(Parcel { courier: self.clone(), id })
    }

    /// Says that a parcel's commit is written. Unless the parcel is collected, `undo` is run.
    pub fn pack(&self, parcel: ParcelId, undo: impl FnOnce(&Self) + Send + 'static) {
        let mut uncollected = self.uncollected.lock();
        match uncollected.undos.get_mut(&parcel) {
            Some(place) => *place = Some(Box::new(undo)),
            None => {
                drop(uncollected);
                undo(self);
            }
        }
    }

    pub(super) fn turn(&self) {
        let errands = self.errands.lock().as_mut().map(std::mem::take);
        self.run(errands.unwrap_or_default());
    }

    /// The async twin of [`Engine::commit_by`]. Dropping the result withdraws a commit that is not
    /// yet written.
    pub fn commit_by<T: Send + 'static>(
        &self,
        mut write: impl FnMut(&Engine, Wait<'_>) -> Result<Option<Written<T>>> + Send + 'static,
    ) -> Reply<T> {
        // In a forked child, this comes before any lock.
        match self.engine.health().check_open().and_then(|()| write(&self.engine, Wait::Never)) {
            Err(error) => Reply::Ready(Some(Err(error))),
            Ok(Some(written)) if self.engine.can_finish_at_once(&written.0) => {
                Reply::Ready(Some(self.engine.finish(written)))
            }
            Ok(Some(written)) => self.send(move |_, _| Ok(written)),
            Ok(None) => self.send(move |engine, wait| waited(write(engine, wait))),
        }
    }

    fn send<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Engine, Wait<'_>) -> Result<Written<T>> + Send + 'static,
    ) -> Reply<T> {
        let slot = Slot::new();
        let reply = Reply::Awaited(slot.clone(), Origin::here());
        let errand: Errand = Box::new(move |engine| {
            // A panic in a user's closure or codec belongs to the task that awaits the commit.
            let written = catch_unwind(AssertUnwindSafe(|| {
                write(engine, Wait::UnlessWithdrawn(&slot.is_withdrawn))
            }));
            Box::new(move |engine| {
                let result = written.map(|written| engine.finish(written?));
                let waker = slot.answer.lock().fill(result);
                // The result may hold a handle, and the task must be the one to drop that.
                drop(slot);
                waker.into_iter().for_each(Waker::wake);
            })
        });
        let mut errands = self.errands.lock();
        match &mut *errands {
            Some(queue) => {
                queue.push(errand);
                let is_first = queue.len() == 1;
                drop(errands);
                if is_first {
                    self.alarm.ring();
                }
            }
            None => {
                drop(errands);
                self.run(vec![errand]);
            }
        }
        reply
    }

    fn run(&self, errands: Vec<Errand>) {
        let finishes = Vec::from_iter(errands.into_iter().map(|errand| errand(&self.engine)));
        finishes.into_iter().for_each(|finish| finish(&self.engine));
    }
}

/// The result of a commit that is under way.
pub(crate) enum Reply<T> {
    Ready(Option<Result<T>>),
    Awaited(Arc<Slot<T>>, Origin),
}

impl<T> Reply<T> {
    /// Lets the commit go ahead with nobody to await it.
    pub fn detach(mut self) {
        if let Self::Awaited(slot, _) = &mut self {
            *slot = Slot::new();
        }
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if let Self::Awaited(slot, _) = self {
            slot.is_withdrawn.store(true, Relaxed);
        }
    }
}

pub(crate) struct Slot<T> {
    is_withdrawn: AtomicBool,
    answer: Mutex<Answer<T>>,
}

impl<T> Slot<T> {
    fn new() -> Arc<Self> {
        let answer = Mutex::new(Answer { result: None, waker: None });
        Arc::new(Self { is_withdrawn: AtomicBool::new(false), answer })
    }
}

struct Answer<T> {
    result: Option<thread::Result<Result<T>>>,
    waker: Option<Waker>,
}

impl<T> Answer<T> {
    fn fill(&mut self, result: thread::Result<Result<T>>) -> Option<Waker> {
        self.result = Some(result);
        self.waker.take()
    }
}

/// Nothing in it is ever pinned.
impl<T> Unpin for Reply<T> {}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let result = match self.get_mut() {
            Self::Ready(result) => result.take(),
            Self::Awaited(_, origin) if origin.is_forked() => Some(Err(Error::forked())),
            Self::Awaited(slot, _) => {
                let mut answer = slot.answer.lock();
                if answer.result.is_none() {
                    answer.waker = Some(context.waker().clone());
                }
                answer
                    .result
                    .take()
                    .map(|result| result.unwrap_or_else(|panic| resume_unwind(panic)))
            }
        };
        result.map_or(Poll::Pending, Poll::Ready)
    }
}
