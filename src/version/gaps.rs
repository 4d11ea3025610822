//! Ranges of a keyspace that are known to hold only dead entries, so that scans can jump them.
//! This is what keeps finding the head of a queue cheap, however many tombstones precede it.
//!
//! Gaps live in memory only. They change under the writer's lock, and a commit shrinks any gap that
//! it writes into before it becomes visible. So a gap that a reader loads after choosing its moment
//! was empty from the gap's `since` up to that moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use bytes::Bytes;

use crate::env::clock::Timestamp;
use crate::format::number::Seq;
use crate::key::order::{KeyRange, compare, containing};

const MAX_GAPS: usize = 64;

#[derive(Clone)]
pub(crate) struct Gap {
    pub range: KeyRange,
    /// Readers of an earlier commit or an earlier time may still see entries here.
    pub since: (Seq, Timestamp),
}

#[derive(Default)]
pub(crate) struct Gaps {
    /// Spares most keyspaces the load of `sorted`.
    any: AtomicBool,
    sorted: ArcSwap<Vec<Gap>>,
}

impl Gaps {
    #[inline]
    pub fn exist(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Passes `found` the gap around `key`, if there is one that holds at the given moment.
    #[inline]
    pub fn around<R>(
        &self,
        key: &[u8],
        (seq, now): (Seq, Timestamp),
        found: impl FnOnce(&KeyRange) -> R,
    ) -> Option<R> {
        let sorted = self.exist().then(|| self.sorted.load())?;
        let gap = containing(&sorted, |gap| &gap.range, key)?;
        (gap.since.0 <= seq && gap.since.1 <= now).then(|| found(&gap.range))
    }

    /// Records a gap, joined with those that it touches. The oldest makes room if need be.
    pub fn add(&self, mut gap: Gap) {
        let mut sorted = Vec::clone(&self.sorted.load());
        // After the clock has been put back, these are of no use, and would spoil what joins them.
        sorted.retain(|other| other.since.1 <= gap.since.1);
        let first =
            sorted.partition_point(|other| compare(&other.range.end, &gap.range.start).is_lt());
        let after =
            sorted.partition_point(|other| compare(&other.range.start, &gap.range.end).is_le());
        let joined = sorted[first..after].iter().map(|other| &other.range).chain([&gap.range]);
        gap.range = KeyRange::hull(joined).expect("the new gap is among them");
        for Gap { since, .. } in &sorted[first..after] {
            gap.since = (gap.since.0.max(since.0), gap.since.1.max(since.1));
        }
        sorted.splice(first..after, [gap]);
        if sorted.len() > MAX_GAPS {
            let oldest = (0..sorted.len()).min_by_key(|&at| sorted[at].since);
            sorted.remove(oldest.unwrap_or(0));
        }
        self.store(sorted);
    }

    /// Takes note that `key` is about to be written.
    #[inline]
    pub fn fill(&self, key: &[u8]) {
        if self.around(key, (Seq::MAX, Timestamp(u64::MAX)), |_| ()).is_some() {
            let mut sorted = Vec::clone(&self.sorted.load());
            sorted.retain_mut(|gap| {
                if gap.range.contains(key) {
                    gap.range.end = Bytes::copy_from_slice(key);
                }
                !gap.range.is_empty()
            });
            self.store(sorted);
        }
    }

    pub fn clear(&self) {
        self.store(Vec::new());
    }

    fn store(&self, sorted: Vec<Gap>) {
        self.any.store(!sorted.is_empty(), Relaxed);
        self.sorted.store(Arc::new(sorted));
    }
}
