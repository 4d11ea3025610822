//! Keeps snapshots within the memory limit.
//!
//! A snapshot holds the memtables of its moment, even after they have been flushed. When those take too
//! much, its part of them is *spilled*: written to temporary tables, which it reads from then on.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};

use super::Parts;
use crate::compaction::{Haste, write_memtables};
use crate::env::clock::Timestamp;
use crate::env::cpu::Striped;
use crate::env::lock::Mutex;
use crate::env::memory::Item;
use crate::error::Result;
use crate::format::number::Seq;
use crate::read::{Horizon, View};
use crate::version::Version;

/// Each spill costs as much as a flush, and memtables go only with their last snapshot. So many are
/// spilled to free the memtables of one flush: ordinarily, and when the limit is at stake.
const SPILLS_PER_FLUSH: usize = 4;
const MOST_SPILLS_PER_FLUSH: usize = 64;

/// The view of one snapshot and its clones. Whichever it is, it has the same contents as of `seq`.
pub(crate) struct PinnedView {
    pub seq: Seq,
    view: ArcSwap<View>,
    taken: Instant,
}

impl PinnedView {
    #[inline]
    pub fn load(&self) -> Guard<Arc<View>> {
        self.view.load()
    }
}

#[derive(Default)]
pub(super) struct Snapshots {
    /// Some may have been dropped.
    pinned: Striped<Mutex<Vec<Weak<PinnedView>>>>,
}

/// Snapshots of one moment. It does not keep them alive, so those that end meanwhile cost nothing.
struct Moment {
    seq: Seq,
    /// Tells which flush has made its memtables obsolete.
    flushed: Seq,
    view: Weak<View>,
    snapshots: Vec<Weak<PinnedView>>,
}

impl Snapshots {
    pub fn pin(&self, parts: &Parts) -> Arc<PinnedView> {
        let (seq, view) = parts.published.load();
        let view = ArcSwap::new(Guard::into_inner(view));
        let pin = Arc::new(PinnedView { seq, view, taken: Instant::now() });
        // In a forked child the lock may be held for good.
        if parts.health.is_open() {
            let mut pinned = self.pinned.own().lock();
            if pinned.len() == pinned.capacity() {
                pinned.retain(|other| other.strong_count() > 0);
                let live = pinned.len();
                pinned.reserve(live);
            }
            pinned.push(Arc::downgrade(&pin));
        }
        pin
    }

    /// How many there are, and the age of the oldest.
    pub fn census(&self) -> (usize, Option<Duration>) {
        let pinned = self.all();
        let taken = Vec::from_iter(pinned.iter().filter_map(|pin| Some(pin.upgrade()?.taken)));
        (taken.len(), taken.iter().min().map(Instant::elapsed))
    }

    /// Spills snapshots that have outlived a whole flush, while their memtables take too much.
    pub fn spill(&self, parts: &Parts) -> Result<()> {
        let allowed = parts.store.sizes.held_memtables();
        let held = || {
            let all = parts.store.memory.own(Item::Memtables) as usize;
            all.saturating_sub(parts.published.view().memtable_bytes())
        };
        if held() <= allowed {
            return Ok(());
        }
        let moments = self.moments_through(parts.published.view().version.flushed);
        let mut groups = Vec::from_iter(moments.chunk_by(|a, b| a.flushed == b.flushed));
        groups.sort_by_key(|group| group.len());
        for group in groups {
            let tolerated = match group.len() {
                ..=SPILLS_PER_FLUSH => allowed,
                count if count <= MOST_SPILLS_PER_FLUSH => 3 * allowed,
                _ => usize::MAX,
            };
            if held() > tolerated {
                group.iter().try_for_each(|moment| moment.spill(parts))?;
            }
        }
        Ok(())
    }

    fn all(&self) -> Vec<Weak<PinnedView>> {
        self.pinned.iter().flat_map(|stripe| stripe.lock().clone()).collect()
    }

    /// Oldest first: those that still have memtables, with nothing in them after `flushed`.
    fn moments_through(&self, flushed: Seq) -> Vec<Moment> {
        let pinned = self.all();
        let mut moments = Vec::new();
        for pin in pinned.iter().filter_map(Weak::upgrade).filter(|pin| pin.seq <= flushed) {
            let view = pin.load();
            if !view.memtables.is_empty() {
                moments.push(Moment {
                    seq: pin.seq,
                    flushed: view.version.flushed,
                    view: Arc::downgrade(&view),
                    snapshots: vec![Arc::downgrade(&pin)],
                });
            }
        }
        moments.sort_by_key(|moment| (moment.flushed, moment.seq));
        moments.dedup_by(|later, kept| {
            let is_same = later.seq == kept.seq && later.view.ptr_eq(&kept.view);
            if is_same {
                kept.snapshots.append(&mut later.snapshots);
            }
            is_same
        });
        moments
    }
}

impl Moment {
    fn spill(&self, parts: &Parts) -> Result<()> {
        parts.health.check_open()?;
        let is_read = self.snapshots.iter().any(|pin| pin.strong_count() > 0);
        let Some(view) = self.view.upgrade().filter(|_| is_read) else { return Ok(()) };
        // A snapshot judges expiry by its own time, so nothing is purged.
        let horizon = Horizon { vouched: Timestamp(0), first_operand: Timestamp(0) };
        let written = write_memtables(&parts.store, &view, self.seq, horizon, Haste::Steady)?;
        let pack = written.pack.map(Arc::new);
        let mut version = Version::clone(&view.version);
        for (space, drafts) in written.tables {
            let tables = drafts.into_iter().map(|it| it.into_private(&parts.store, pack.as_ref()));
            version.add_private(space, tables.collect());
        }
        let catalog = view.catalog.clone();
        let spilled =
            Arc::new(View { memtables: Arc::default(), version: version.into(), catalog });
        for pin in self.snapshots.iter().filter_map(Weak::upgrade) {
            pin.view.store(spilled.clone());
        }
        Ok(())
    }
}
