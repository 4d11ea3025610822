//! What readers see: the current view, and the last commit that is visible in it.
//!
//! A writer puts a memtable in the view before it writes to it, and writes before it reveals. A
//! reader loads in the opposite order, so its view holds every commit up to its sequence number.
//! If a flush came between the two loads, the view's tables are newer than that number. The reader
//! then sees the moment of that flush, which is durable and just as consistent.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::Guard;

use crate::env::cpu::Padded;
use crate::env::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use crate::env::sync::{ArcSwap, Condvar, Mutex, in_total_order};
use crate::format::number::Seq;
use crate::read::View;
use crate::version::Version;

pub(crate) struct Published {
    view: ArcSwap<View>,
    /// Held while the view is replaced, never by a reader.
    changing: Mutex<()>,
    visible: Padded<AtomicU64>,
    /// Threads that wait for a commit. While there are none, a commit wakes nobody.
    followers: AtomicUsize,
    waiting: Mutex<()>,
    changed: Condvar,
}

impl Published {
    pub fn new(view: View) -> Self {
        let visible = Padded(AtomicU64::new(view.version.flushed.0));
        Self {
            view: ArcSwap::from_pointee(view),
            changing: Mutex::default(),
            visible,
            followers: AtomicUsize::new(0),
            waiting: Mutex::default(),
            changed: Condvar::default(),
        }
    }

    #[inline]
    pub fn load(&self) -> (Seq, Guard<Arc<View>>) {
        let seq = self.visible();
        let view = self.view.load();
        (seq.max(view.version.flushed), view)
    }

    #[inline]
    pub fn visible(&self) -> Seq {
        Seq(self.visible.0.load(SeqCst))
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
        self.visible.0.fetch_max(seq.0, SeqCst);
        in_total_order();
        if self.followers.load(SeqCst) > 0 {
            self.wake_followers();
        }
    }

    /// Has the threads that wait for a commit look again.
    #[cold]
    pub fn wake_followers(&self) {
        let _no_follower_is_between_check_and_wait = self.waiting.lock();
        self.changed.notify_all();
    }

    /// Waits for a commit after `seen`, or for `give_up`, which is asked at each waking.
    /// False if time ran out.
    pub fn await_commit(
        &self,
        seen: Seq,
        deadline: Option<Instant>,
        give_up: impl Fn() -> bool,
    ) -> bool {
        self.followers.fetch_add(1, SeqCst);
        in_total_order();
        let is_unchanged = |(): &mut ()| self.visible() <= seen && !give_up();
        drop(self.changed.wait_while(self.waiting.lock(), deadline, is_unchanged));
        self.followers.fetch_sub(1, SeqCst);
        deadline.is_none_or(|deadline| Instant::now() < deadline)
    }
}
