//! How much a range holds, as far as that can be told without reading it.

use super::Keyspace;
use crate::api::read_state::ReadState;
use crate::error::Result;
use crate::key::order::KeyRange;
use crate::key::{KeyBounds, KeyType};
use crate::version::overlapping;

/// About how much a range of keys holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// How many entries.
    pub entries: u64,
    /// What they take in tables or, if they are in none yet, uncompressed.
    pub bytes: u64,
}

impl<K: KeyType, V> Keyspace<K, V> {
    /// About how much `range` holds. It reads no data, so a range of any size takes microseconds once
    /// the indexes at its two ends are loaded.
    ///
    /// What is overwritten, deleted or expired counts until compaction has removed it. Each end of the
    /// range may be off by some hundred entries in each run.
    ///
    /// ```
    /// let numbers = firndb::Db::temporary()?.typed_keyspace::<u64>("numbers")?;
    /// (0..20).try_for_each(|n| numbers.put(n, "value"))?;
    /// assert_eq!(numbers.estimate(..)?.entries, 20);
    /// # Ok::<(), firndb::Error>(())
    /// ```
    pub fn estimate(&self, range: impl KeyBounds<K>) -> Result<Estimate> {
        let state = ReadState::latest(self.engine());
        let stack = state.stack(&self.binding)?;
        let range = stack.retained(KeyRange::bounded(range.encode()), state.now);
        let mut estimate = Estimate::default();
        if range.is_empty() {
            return Ok(estimate);
        }
        for memtable in stack.shared.0 {
            let (entries, bytes) = memtable.estimate(stack.space.id, &range);
            estimate.entries += entries;
            estimate.bytes += bytes;
        }
        for table in overlapping(stack.runs, &range) {
            let bytes = table.weight_in(&range);
            let share = bytes as f64 / table.weight() as f64;
            estimate.entries += (share * table.summary.entries as f64).round() as u64;
            estimate.bytes += bytes;
        }
        Ok(estimate)
    }
}
