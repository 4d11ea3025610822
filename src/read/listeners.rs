//! Threads and tasks that wait for a commit. A commit wakes only those that listen to its keyspaces.
//!
//! A waiter starts to listen, looks once more, and then sleeps. A commit shows itself, and then wakes
//! who listens. So either the look finds the commit, or the commit finds the listener.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use smallvec::SmallVec;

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
    /// Only one of those who listen is woken. See [`Listeners::wait_in_line`].
    Line(KeyspaceId),
    /// Comes a few times a second while there are commits.
    Progress,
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
    topics: &'a [Topic],
    number: u64,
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
            let topics = keyspaces.iter().flat_map(|&it| [Topic::Keyspace(it), Topic::Line(it)]);
            self.wake_topics(topics.chain([Topic::Any]));
        }
    }

    #[cold]
    pub fn wake_topics(&self, topics: impl IntoIterator<Item = Topic>) {
        let mut woken = Vec::new();
        let mut asleep = self.asleep.lock();
        for topic in topics {
            let listening = asleep.wakers.extract_if((topic, 0)..=(topic, u64::MAX), |_, _| true);
            let most = if matches!(topic, Topic::Line(_)) { 1 } else { usize::MAX };
            woken.extend(listening.take(most));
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

    pub fn listen<'a>(&'a self, topics: &'a [Topic]) -> Listener<'a> {
        self.count.fetch_add(1, SeqCst);
        in_total_order();
        let mut asleep = self.asleep.lock();
        asleep.last_number += 1;
        let listener = Listener { listeners: self, topics, number: asleep.last_number };
        asleep.wakers.extend(listener.keys().map(|key| (key, Waker::noop().clone())));
        listener
    }

    /// Calls `look` until it finds something or fails, or the deadline has passed. Its first call must
    /// fail in a forked child.
    pub fn wait_for<T>(
        &self,
        topics: &[Topic],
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
            let listener = self.listen(topics);
            if let Some(found) = look()? {
                return Ok(Some(found));
            }
            listener.block(deadline);
        }
    }

    /// As [`Self::wait_for`], for threads that all look for the same thing in a keyspace. A commit wakes one
    /// of them. If that finds nothing, so would the others. If it leaves, it wakes the next.
    pub fn wait_in_line<T>(
        &self,
        space: KeyspaceId,
        deadline: Option<Instant>,
        look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let place = PlaceInLine { listeners: self, topic: [Topic::Line(space)] };
        self.wait_for(&place.topic, deadline, look)
    }

    /// The same for a task, with no deadline.
    pub async fn until<T>(
        &self,
        topics: &[Topic],
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(found) = look()? {
                return Ok(found);
            }
            let listener = self.listen(topics);
            if let Some(found) = look()? {
                return Ok(found);
            }
            listener.await;
        }
    }
}

impl Listener<'_> {
    fn keys(&self) -> impl Iterator<Item = (Topic, u64)> {
        self.topics.iter().map(|&topic| (topic, self.number))
    }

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
        if !self.keys().all(|key| asleep.wakers.contains_key(&key)) {
            return Poll::Ready(());
        }
        let replace = |key| asleep.wakers.insert(key, context.waker().clone());
        let former: SmallVec<_, 2> = self.keys().map(replace).collect();
        drop(asleep);
        drop(former);
        Poll::Pending
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.listeners.count.fetch_sub(1, SeqCst);
        if !self.listeners.origin.is_forked() {
            let mut asleep = self.listeners.asleep.lock();
            let wakers: SmallVec<_, 2> =
                self.keys().map(|key| asleep.wakers.remove(&key)).collect();
            drop(asleep);
            drop(wakers);
        }
    }
}

/// Wakes the next in line when it drops, even in a panic.
struct PlaceInLine<'a> {
    listeners: &'a Listeners,
    topic: [Topic; 1],
}

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        if self.listeners.count.load(SeqCst) > 0 && !self.listeners.origin.is_forked() {
            self.listeners.wake_topics(self.topic);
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
