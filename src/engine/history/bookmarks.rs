//! Where this process's readers of the log stand. What lies ahead of any of them is kept.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::env::lock::Mutex;
use crate::format::number::Seq;

#[derive(Default)]
pub(in crate::engine) struct Bookmarks {
    all: Mutex<Vec<Weak<Bookmark>>>,
    suspensions: AtomicUsize,
}

/// While one of these lives, no claim on history counts.
pub(in crate::engine) struct Suspension<'a>(&'a Bookmarks);

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        self.0.suspensions.fetch_sub(1, Relaxed);
    }
}

/// It only moves forward, so a value that is read late keeps more and never less.
pub(super) struct Bookmark(AtomicU64);

impl Bookmark {
    #[inline]
    pub fn set(&self, position: Seq) {
        self.0.store(position.0, Relaxed);
    }
}

impl Bookmarks {
    /// A bookmark at the position that `choose` gives. Nobody reads the bookmarks in between.
    pub(super) fn add(&self, choose: impl FnOnce() -> Seq) -> (Seq, Arc<Bookmark>) {
        let mut all = self.all.lock();
        all.retain(|other| other.strong_count() > 0);
        let position = choose();
        let bookmark = Arc::new(Bookmark(position.0.into()));
        all.push(Arc::downgrade(&bookmark));
        (position, bookmark)
    }

    pub(super) fn suspend(&self) -> Suspension<'_> {
        self.suspensions.fetch_add(1, Relaxed);
        Suspension(self)
    }

    pub(super) fn are_suspended(&self) -> bool {
        self.suspensions.load(Relaxed) > 0
    }

    pub(super) fn positions(&self) -> Vec<Seq> {
        let all = self.all.lock();
        all.iter().filter_map(Weak::upgrade).map(|bookmark| Seq(bookmark.0.load(Relaxed))).collect()
    }
}
