//! Does the waiting of async commits, on a thread of the pool.
//!
//! A commit is tried on its task's own thread first. Whatever of it would wait is left here. Each turn
//! writes all that has been left and then finishes it all, so those commits share one sync.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;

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

#[derive(Default)]
struct Uncollected {
    undos: BTreeMap<u64, Undo>,
    last_key: u64,
}

/// Stands for a result that its task has yet to collect. Dropping it undoes the commit.
pub(crate) struct Parcel {
    courier: Arc<Courier>,
    key: u64,
}

impl Parcel {
    /// An error if a close has come first, and has undone the commit.
    pub fn collect(self) -> Result<()> {
        self.take_undo().map(drop).ok_or_else(Error::closed)
    }

    fn take_undo(&self) -> Option<Undo> {
        let is_ours = !self.courier.engine.health().is_forked();
        is_ours.then(|| self.courier.uncollected.lock().undos.remove(&self.key))?
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if let Some(undo) = self.take_undo() {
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
        undos.into_values().for_each(|undo| undo(self));
    }

    /// Notes a commit whose result must not be lost. Unless that is collected, `undo` is run.
    pub fn hold(self: &Arc<Self>, undo: impl FnOnce(&Self) + Send + 'static) -> Parcel {
        let mut uncollected = self.uncollected.lock();
        uncollected.last_key += 1;
        let key = uncollected.last_key;
        uncollected.undos.insert(key, Box::new(undo));
        Parcel { courier: self.clone(), key }
    }

    pub(super) fn turn(&self) {
        let errands = self.errands.lock().as_mut().map(std::mem::take);
        self.run(errands.unwrap_or_default());
    }

    /// The async twin of [`Engine::commit_by`]. The commit goes ahead even if the result is dropped.
    pub fn commit_by<T: Send + 'static>(
        &self,
        mut write: impl FnMut(&Engine, Wait) -> Result<Option<Written<T>>> + Send + 'static,
    ) -> Reply<T> {
        // In a forked child, this comes before any lock.
        match self.engine.health().check_open().and_then(|()| write(&self.engine, Wait::Never)) {
            Err(error) => Reply::Ready(Some(Err(error))),
            Ok(Some(written)) if self.engine.can_finish_at_once(&written.0) => {
                Reply::Ready(Some(self.engine.finish(written)))
            }
            Ok(Some(written)) => self.send(move |_| Ok(written)),
            Ok(None) => self.send(move |engine| engine.write_by(write)),
        }
    }

    fn send<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Engine) -> Result<Written<T>> + Send + 'static,
    ) -> Reply<T> {
        let slot = Arc::new(Mutex::new(Slot { result: None, waker: None }));
        let reply = Reply::Awaited(slot.clone(), Origin::here());
        let errand: Errand = Box::new(move |engine| {
            // A panic in a user's closure or codec belongs to the task that awaits the commit.
            let written = catch_unwind(AssertUnwindSafe(|| write(engine)));
            Box::new(move |engine| {
                let result = written.map(|written| engine.finish(written?));
                let waker = slot.lock().fill(result);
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
    Awaited(Arc<Mutex<Slot<T>>>, Origin),
}

pub(crate) struct Slot<T> {
    result: Option<thread::Result<Result<T>>>,
    waker: Option<Waker>,
}

impl<T> Slot<T> {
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
                let mut slot = slot.lock();
                if slot.result.is_none() {
                    slot.waker = Some(context.waker().clone());
                }
                slot.result.take().map(|result| result.unwrap_or_else(|panic| resume_unwind(panic)))
            }
        };
        result.map_or(Poll::Pending, Poll::Ready)
    }
}
