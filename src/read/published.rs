//! What readers see: the current view, and the last commit that is visible in it.
//!
//! A writer puts a memtable in the view before it writes to it, and writes before it reveals. A
//! reader loads in the opposite order, so its view holds every commit up to its sequence number.
//! If a flush came between the two loads, the view's tables are newer than that number. The reader
//! then sees the moment of that flush, which is durable and just as consistent.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use arc_swap::Guard;

use crate::env::cpu::Padded;
use crate::env::process::Origin;
use crate::env::sync::atomic::{
    AtomicU64, AtomicUsize,
    Ordering::{Acquire, Release, SeqCst},
};
use crate::env::sync::{ArcSwap, Condvar, Mutex, in_total_order};
use crate::format::number::Seq;
use crate::read::View;
use crate::version::Version;

pub(crate) struct Published {
    view: ArcSwap<View>,
    /// Held while the view is replaced, never by a reader.
    changing: Mutex<()>,
    progress: Padded<Progress>,
    /// Threads and tasks that wait for a commit. While there are none, a commit wakes nobody.
    followers: AtomicUsize,
    waiting: Mutex<Tasks>,
    changed: Condvar,
    /// A forked child may have inherited a task, and with it a lock that is held for good.
    origin: Origin,
}

struct Progress {
    visible: AtomicU64,
    /// The last operation in the memtables, which may still wait for its sync.
    written: AtomicU64,
}

/// The tasks that wait for a commit.
#[derive(Default)]
struct Tasks {
    wakers: BTreeMap<u64, Waker>,
    last_key: u64,
}

/// Counts as a follower until it drops.
struct Following<'a> {
    published: &'a Published,
    /// Where its task's waker is kept.
    key: Option<u64>,
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.published.followers.fetch_sub(1, SeqCst);
        let key = self.key.filter(|_| !self.published.origin.is_forked());
        let waker = key.and_then(|key| self.published.waiting.lock().wakers.remove(&key));
        drop(waker);
    }
}

impl Published {
    pub fn new(view: View) -> Self {
        let visible = AtomicU64::new(view.version.flushed.0);
        Self {
            view: ArcSwap::from_pointee(view),
            changing: Mutex::default(),
            progress: Padded(Progress { visible, written: AtomicU64::new(0) }),
            followers: AtomicUsize::new(0),
            waiting: Mutex::default(),
            changed: Condvar::default(),
            origin: Origin::here(),
        }
    }

    #[inline]
    pub fn load(&self) -> (Seq, Guard<Arc<View>>) {
        self.load_after(self.visible())
    }

    /// Like [`Self::load`], with the commits that a power cut could still take back.
    pub fn load_ahead(&self) -> (Seq, Guard<Arc<View>>) {
        self.load_after(self.visible().max(Seq(self.progress.0.written.load(Acquire))))
    }

    #[inline]
    fn load_after(&self, seq: Seq) -> (Seq, Guard<Arc<View>>) {
        let view = self.view.load();
        (seq.max(view.version.flushed), view)
    }

    /// For the holder of the writer's lock.
    #[inline]
    pub fn note_written(&self, seq: Seq) {
        self.progress.0.written.store(seq.0, Release);
    }

    #[inline]
    pub fn visible(&self) -> Seq {
        Seq(self.progress.0.visible.load(SeqCst))
    }

    #[inline]
    pub fn view(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// Replaces the view with a changed copy.
    pub fn change(&self, change: impl FnOnce(&mut View)) {
        let changing = self.changing.lock();
        let mut view = View::clone(&self.view.load());
        change(&mut view);
        let old = self.view.swap(Arc::new(view));
        drop(changing);
        self.wake_followers();
        // This may unmap and delete files, which is slow.
        drop(old);
    }

    /// Shows a version, unless a later one is shown already, in place of the memtables that it holds.
    pub fn install(&self, version: Arc<Version>) {
        let flushed = version.flushed;
        self.change(|view| {
            if version.generation > view.version.generation {
                view.version = version;
                let sealed = view.memtables.iter().skip(1);
                let unflushed = sealed.take_while(|memtable| memtable.base() >= flushed).count();
                view.memtables.truncate(1 + unflushed);
            }
        });
        self.reveal(flushed);
    }

    /// Makes all operations up to `seq` visible.
    #[inline]
    pub fn reveal(&self, seq: Seq) {
        self.progress.0.visible.fetch_max(seq.0, SeqCst);
        in_total_order();
        if self.followers.load(SeqCst) > 0 {
            self.wake_followers();
        }
    }

    /// Has those who wait for a commit look again.
    #[cold]
    pub fn wake_followers(&self) {
        // Under the lock, no follower is between its check and its wait.
        let wakers = std::mem::take(&mut self.waiting.lock().wakers);
        self.changed.notify_all();
        wakers.into_values().for_each(Waker::wake);
    }

    /// Waits for a commit after `seen`, or for `give_up`, which is asked at each waking.
    /// False if time ran out.
    pub fn await_commit(
        &self,
        seen: Seq,
        deadline: Option<Instant>,
        give_up: impl Fn() -> bool,
    ) -> bool {
        let _following = self.follow();
        let is_unchanged = |_: &mut Tasks| self.visible() <= seen && !give_up();
        drop(self.changed.wait_while(self.waiting.lock(), deadline, is_unchanged));
        deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    /// The same for a task, with no deadline.
    pub async fn next_commit(&self, seen: Seq, give_up: impl Fn() -> bool) {
        let mut following = self.follow();
        poll_fn(|context| {
            if self.origin.is_forked() {
                return Poll::Ready(());
            }
            let mut tasks = self.waiting.lock();
            if self.visible() > seen || give_up() {
                return Poll::Ready(());
            }
            tasks.last_key += 1;
            let key = *following.key.get_or_insert(tasks.last_key);
            tasks.wakers.insert(key, context.waker().clone());
            Poll::Pending
        })
        .await
    }

    fn follow(&self) -> Following<'_> {
        self.followers.fetch_add(1, SeqCst);
        in_total_order();
        Following { published: self, key: None }
    }
}
