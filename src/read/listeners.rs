//! Threads and tasks that wait for a commit. A commit wakes only those that listen to its keyspaces.
//!
//! A waiter starts to listen, looks once more, and then sleeps. A commit shows itself, and then wakes
//! who listens. So either the look finds the commit, or the commit finds the listener.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use crate::env::process::Origin;
use crate::env::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use crate::env::sync::{Condvar, Mutex, in_total_order};
use crate::error::Result;
use crate::format::number::KeyspaceId;

/// Which commits are of interest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Any,
    Keyspace(KeyspaceId),
}

pub(crate) struct Listeners {
    /// While it is 0, a commit takes no lock here.
    count: AtomicUsize,
    asleep: Mutex<Asleep>,
    /// A forked child may have inherited a task, and with it a lock that is held for good.
    origin: Origin,
}

/// A listener is woken by being taken out.
#[derive(Default)]
struct Asleep {
    wakers: BTreeMap<(Topic, u64), Waker>,
    last_number: u64,
}

/// Ready from the first commit or other news after it was made.
pub(crate) struct Listener<'a> {
    listeners: &'a Listeners,
    key: (Topic, u64),
}

impl Listeners {
    pub fn new() -> Self {
        Self { count: AtomicUsize::new(0), asleep: Mutex::default(), origin: Origin::here() }
    }

    /// For a commit that has been shown.
    #[inline]
    pub fn wake(&self, keyspaces: &[KeyspaceId]) {
        in_total_order();
        if self.count.load(SeqCst) > 0 && !keyspaces.is_empty() {
            self.wake_topics(keyspaces);
        }
    }

    #[cold]
    fn wake_topics(&self, keyspaces: &[KeyspaceId]) {
        let mut woken = Vec::new();
        let mut asleep = self.asleep.lock();
        for topic in keyspaces.iter().map(|&space| Topic::Keyspace(space)).chain([Topic::Any]) {
            woken.extend(asleep.wakers.extract_if((topic, 0)..=(topic, u64::MAX), |_, _| true));
        }
        drop(asleep);
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Has everybody look again.
    #[cold]
    pub fn wake_all(&self) {
        let wakers = std::mem::take(&mut self.asleep.lock().wakers);
        wakers.into_values().for_each(Waker::wake);
    }

    pub fn listen(&self, topic: Topic) -> Listener<'_> {
        self.count.fetch_add(1, SeqCst);
        in_total_order();
        let mut asleep = self.asleep.lock();
        asleep.last_number += 1;
        let key = (topic, asleep.last_number);
        asleep.wakers.insert(key, Waker::noop().clone());
        Listener { listeners: self, key }
    }

    /// Calls `look` until it finds something or fails, or the deadline has passed. Its first call must
    /// fail in a forked child.
    pub fn wait_for<T>(
        &self,
        topic: Topic,
        deadline: Option<Instant>,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            if let Some(found) = look()? {
                return Ok(Some(found));
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(None);
            }
            let listener = self.listen(topic);
            if let Some(found) = look()? {
                return Ok(Some(found));
            }
            listener.block(deadline);
        }
    }

    /// The same for a task, with no deadline.
    pub async fn until<T>(
        &self,
        topic: Topic,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(found) = look()? {
                return Ok(found);
            }
            let listener = self.listen(topic);
            if let Some(found) = look()? {
                return Ok(found);
            }
            listener.await;
        }
    }
}

impl Listener<'_> {
    fn block(mut self, deadline: Option<Instant>) {
        let bell = Arc::new(Bell::default());
        let waker = Waker::from(bell.clone());
        if Pin::new(&mut self).poll(&mut Context::from_waker(&waker)).is_pending() {
            drop(bell.rung.wait_while(bell.has_rung.lock(), deadline, |has_rung| !*has_rung));
        }
    }
}

impl Future for Listener<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.listeners.origin.is_forked() {
            return Poll::Ready(());
        }
        let mut asleep = self.listeners.asleep.lock();
        let Some(waker) = asleep.wakers.get_mut(&self.key) else { return Poll::Ready(()) };
        let former = std::mem::replace(waker, context.waker().clone());
        drop(asleep);
        drop(former);
        Poll::Pending
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.listeners.count.fetch_sub(1, SeqCst);
        if !self.listeners.origin.is_forked() {
            let waker = self.listeners.asleep.lock().wakers.remove(&self.key);
            drop(waker);
        }
    }
}

/// Wakes a thread.
#[derive(Default)]
struct Bell {
    has_rung: Mutex<bool>,
    rung: Condvar,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        *self.has_rung.lock() = true;
        self.rung.notify_all();
    }
}
