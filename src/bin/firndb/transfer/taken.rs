//! Finds the duplicates among an import's keys, exactly and in fixed memory.
//!
//! A lookup for each key would cost more than storing it. So a Bloom filter remembers the keys of
//! this import, and the database is asked only about those that it may have seen. As the filter
//! fills up, more keys are looked up, and the answers stay the same. Ascending keys need no
//! filter, whose false alarms would interrupt their bulk load.

use std::cmp::Ordering;

use anyhow::Result;
use firndb::{Bytes, Keyspace};
use xxhash_rust::xxh3::xxh3_64;

use super::loader::Loader;

/// 16 MiB. It spares most lookups up to tens of millions of keys.
const FILTER_WORDS: usize = 1 << 21;

pub struct TakenKeys {
    keyspace: Keyspace,
    /// The last key from before the import. The filter knows none of those.
    last_old: Option<Bytes>,
    /// The highest key that has been asked about.
    highest: Option<Vec<u8>>,
    filter: Vec<u64>,
}

impl TakenKeys {
    pub fn new(keyspace: &Keyspace) -> Result<Self> {
        let last_old = keyspace.iter().keys().next_back().transpose()?;
        let filter = vec![0; FILTER_WORDS];
        Ok(Self { keyspace: keyspace.clone(), last_old, highest: None, filter })
    }

    /// Says whether `key` is free. If it is, it must be given to `loader` next.
    pub fn claim(&mut self, key: &[u8], loader: &mut Loader<'_>) -> Result<bool> {
        let is_in_filter = self.insert(key);
        let maybe_seen = match Some(key).cmp(&self.highest.as_deref()) {
            Ordering::Equal => return Ok(false),
            Ordering::Less => is_in_filter,
            Ordering::Greater => {
                key.clone_into(self.highest.get_or_insert_default());
                false
            }
        };
        if maybe_seen {
            // The earlier record may still be waiting to be committed.
            loader.commit()?;
        }
        let maybe_old = Some(key) <= self.last_old.as_deref();
        Ok(!((maybe_seen || maybe_old) && self.keyspace.contains(key)?))
    }

    /// Adds `key` to the filter, and says whether it may have been there.
    fn insert(&mut self, key: &[u8]) -> bool {
        // All of a key's bits are in one word, so it costs one cache miss.
        let hash = xxh3_64(key);
        let word = &mut self.filter[hash as usize % FILTER_WORDS];
        let bits = [40, 46, 52, 58].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
        let was_there = *word & bits == bits;
        *word |= bits;
        was_there
    }
}
