//! Turns range tombstones that delete little into point tombstones, as a merge writes them.
//!
//! A table's range tombstones stay on the heap, so their number must be bounded. If narrow ones were
//! kept, only merging them all the way down could do that, at a cost that follows the stored data.
//!
//! The point tombstones hide exactly what the range did: every key of it that lies beneath. Nothing
//! can add keys there while the merge runs. A range stays if any of that cannot be read.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Output;
use super::hidden::{estimate_within, measure_within};
use crate::error::Result;
use crate::format::entry::Kind;
use crate::format::number::Level;
use crate::key::order::{KeyRange, compare};
use crate::read::{Merger, Stack};
use crate::version::{Run, beneath};

/// Gives an [`Output`] the range tombstones of a merge, in step with its keys.
pub(super) struct NarrowRanges<'a> {
    beneath: &'a [Arc<Run>],
    older: Merger<'a>,
    /// Sorted and disjoint: those that the merge has not come to.
    ranges: VecDeque<KeyRange>,
    /// What is left of the latest narrow one.
    keys: VecDeque<Vec<u8>>,
}

impl<'a> NarrowRanges<'a> {
    /// `older` has the runs that the new tables will lie on.
    pub fn new(older: &Stack<'a>, ranges: Vec<KeyRange>) -> Self {
        Self {
            beneath: older.runs,
            older: Merger::new(older),
            ranges: ranges.into(),
            keys: VecDeque::new(),
        }
    }

    /// Writes all that comes before `key`, which gets an entry of its own next.
    #[inline]
    pub fn write_up_to(
        &mut self,
        key: &[u8],
        output: &mut Output,
        carry_on: impl Fn() -> Result<()>,
    ) -> Result<()> {
        if self.keys.is_empty() && self.ranges.is_empty() {
            return Ok(());
        }
        loop {
            while let Some(next) = self.keys.pop_front_if(|next| compare(next, key).is_le()) {
                if next != key {
                    output.add_tombstone(&next)?;
                }
            }
            let is_reached = |range: &mut KeyRange| compare(&range.start, key).is_le();
            let Some(range) = self.ranges.pop_front_if(is_reached) else { return Ok(()) };
            carry_on()?;
            debug_assert!(self.keys.is_empty(), "the ranges are disjoint");
            match self.keys_of_narrow(&range, output.narrow_range_bytes()) {
                Some(keys) => self.keys = keys,
                None => output.add_range(range),
            }
        }
    }

    /// The keys that `range` deletes, if their entries have less than `limit` bytes.
    fn keys_of_narrow(&mut self, range: &KeyRange, limit: u64) -> Option<VecDeque<Vec<u8>>> {
        // A range tombstone can heal a damaged table, whose keys are not known.
        let has_quarantine = !beneath(self.beneath, Level::BOTTOM).is_empty();
        if has_quarantine || estimate_within(self.beneath, range) >= limit {
            return None;
        }
        let mut keys = VecDeque::new();
        let bytes = measure_within(&mut self.older, range, limit, |key, entry| {
            if entry.kind != Kind::Delete {
                keys.push_back(key.to_vec());
            }
        });
        let is_in_order = keys.iter().is_sorted_by(|a, b| a < b)
            && keys.front().is_none_or(|first| range.contains(first));
        (is_in_order && bytes.is_ok_and(|bytes| bytes < limit)).then_some(keys)
    }
}
