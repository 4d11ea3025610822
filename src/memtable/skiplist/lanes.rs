//! Lanes: copies of one level of a list as sorted arrays, so that a search can skip the levels above.
//!
//! Each node that a search visits is a cache miss, and a lane has four to a line. Nodes never move or go,
//! so a lane stays true as its list grows, and only lacks the newer nodes.

use super::{Index, zeros};
use crate::env::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The lanes of all lists, end to end: each its length, and then a rank and a node for each stop. A lane is
/// complete before a release store gives it to its list, and never changes.
pub(super) struct Lanes(Box<[AtomicU64]>);

#[derive(Clone, Copy, Default)]
pub(super) struct Lane<'a>(&'a [[AtomicU64; 2]]);

impl Lanes {
    pub fn new(words: usize) -> Self {
        Self(zeros(words))
    }

    pub fn heap_bytes(&self) -> usize {
        8 * self.0.len()
    }

    /// Adds a lane of `len` stops after the `used` words, if there is room. Returns where they start.
    pub fn add(
        &self,
        used: &mut usize,
        len: usize,
        stops: impl Iterator<Item = (u64, Index)>,
    ) -> Option<u32> {
        let words = self.0.get(*used..*used + 1 + 2 * len)?;
        let values = stops.flat_map(|(rank, node)| [rank, node.into()]);
        for (word, value) in words.iter().zip([len as u64].into_iter().chain(values)) {
            word.store(value, Relaxed);
        }
        let start = *used + 1;
        *used += words.len();
        Some(start as u32)
    }

    /// None starts at 0, which gives an empty one.
    #[inline]
    pub fn get(&self, start: u32) -> Lane<'_> {
        let (before, stops) = self.0.split_at(start as usize);
        let len = before.last().map_or(0, |len| len.load(Relaxed));
        Lane(&stops.as_chunks().0[..len as usize])
    }
}

impl Lane<'_> {
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// The last node before a position of this rank. `is_before` settles ties. `None` if the position is
    /// off either end, where ascending or descending keys leave a long way to go.
    #[inline]
    pub fn last_before(self, rank: u64, is_before: impl Fn(Index) -> bool) -> Option<Index> {
        let node = |[_, node]: &[AtomicU64; 2]| node.load(Relaxed) as Index;
        let passed = self.0.partition_point(|stop| match stop[0].load(Relaxed) {
            same if same == rank => is_before(node(stop)),
            other => other < rank,
        });
        (1..self.len()).contains(&passed).then(|| node(&self.0[passed - 1]))
    }
}
