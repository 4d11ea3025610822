//! Ranges of a keyspace that are known to hold only dead entries, so that scans can jump them.
//! This is what keeps finding the head of a queue cheap, however many tombstones precede it.
//!
//! They live in memory only. They change under the writer's lock, and a commit shrinks any that it
//! writes into before it becomes visible. So one that a reader loads after choosing its read state
//! was empty from its `since` up to that state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use bytes::Bytes;

use crate::env::clock::Timestamp;
use crate::format::number::Seq;
use crate::key::order::{KeyRange, compare, containing};

const MAX_DEAD_RANGES: usize = 64;

#[derive(Clone)]
pub(crate) struct DeadRange {
    pub range: KeyRange,
    /// Readers of an earlier commit or an earlier time may still see entries here.
    pub since: (Seq, Timestamp),
}

#[derive(Default)]
pub(crate) struct DeadRanges {
    /// Spares most keyspaces the load of `sorted`.
    any: AtomicBool,
    sorted: ArcSwap<Vec<DeadRange>>,
}

impl DeadRanges {
    #[inline]
    pub fn exist(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Passes `found` the dead range around `key`, if there is one that holds at the given moment.
    #[inline]
    pub fn around<R>(
        &self,
        key: &[u8],
        (seq, now): (Seq, Timestamp),
        found: impl FnOnce(&KeyRange) -> R,
    ) -> Option<R> {
        let sorted = self.exist().then(|| self.sorted.load())?;
        let dead = containing(&sorted, |dead| &dead.range, key)?;
        (dead.since.0 <= seq && dead.since.1 <= now).then(|| found(&dead.range))
    }

    /// Records a dead range, joined with those that it touches. The oldest makes room if need be.
    pub fn add(&self, mut dead: DeadRange) {
        let mut sorted = Vec::clone(&self.sorted.load());
        // After the clock has been put back, these are of no use, and would spoil what joins them.
        sorted.retain(|other| other.since.1 <= dead.since.1);
        let first =
            sorted.partition_point(|other| compare(&other.range.end, &dead.range.start).is_lt());
        let after =
            sorted.partition_point(|other| compare(&other.range.start, &dead.range.end).is_le());
        let joined = sorted[first..after].iter().map(|other| &other.range).chain([&dead.range]);
        dead.range = KeyRange::hull(joined).expect("the new dead is among them");
        for DeadRange { since, .. } in &sorted[first..after] {
            dead.since = (dead.since.0.max(since.0), dead.since.1.max(since.1));
        }
        sorted.splice(first..after, [dead]);
        if sorted.len() > MAX_DEAD_RANGES {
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
            sorted.retain_mut(|dead| {
                if dead.range.contains(key) {
                    dead.range.end = Bytes::copy_from_slice(key);
                }
                !dead.range.is_empty()
            });
            self.store(sorted);
        }
    }

    pub fn clear(&self) {
        self.store(Vec::new());
    }

    fn store(&self, sorted: Vec<DeadRange>) {
        self.any.store(!sorted.is_empty(), Relaxed);
        self.sorted.store(Arc::new(sorted));
    }
}
