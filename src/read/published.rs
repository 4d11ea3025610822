//! What readers see: the current view, and the last commit that is visible in it.
//!
//! A writer puts a memtable in the view before it writes to it, and writes before it reveals. A
//! reader loads in the opposite order, so its view holds every commit up to its sequence number.
//! If a flush came between the two loads, the view's tables are newer than that number. The reader
//! then sees the moment of that flush, which is durable and just as consistent.

use std::sync::Arc;

use arc_swap::Guard;

use super::listeners::Listeners;
use crate::env::cpu::Padded;
use crate::env::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Release, SeqCst},
};
use crate::env::sync::{ArcSwap, Mutex};
use crate::format::number::Seq;
use crate::read::View;
use crate::version::Version;

pub(crate) struct Published {
    view: ArcSwap<View>,
    /// Held while the view is replaced, never by a reader.
    changing: Mutex<()>,
    progress: Padded<Progress>,
    pub listeners: Listeners,
}

struct Progress {
    visible: AtomicU64,
    /// The last operation in the memtables, which may still wait for its sync.
    written: AtomicU64,
}

impl Published {
    pub fn new(view: View) -> Self {
        let visible = AtomicU64::new(view.version.flushed.0);
        Self {
            view: ArcSwap::from_pointee(view),
            changing: Mutex::default(),
            progress: Padded(Progress { visible, written: AtomicU64::new(0) }),
            listeners: Listeners::new(),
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
                view.memtables = view.memtables.iter().take(1 + unflushed).cloned().collect();
            }
        });
        // A bulk load has no commit to do this.
        if self.reveal(flushed) {
            self.listeners.wake_all();
        }
    }

    /// Makes all operations up to `seq` visible, and says whether any was not. The caller wakes who listens.
    #[inline]
    pub fn reveal(&self, seq: Seq) -> bool {
        self.progress.0.visible.fetch_max(seq.0, SeqCst) < seq.0
    }
}
