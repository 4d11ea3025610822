//! The hash of a key, computed once for all the filters that a read asks.

/// XXH3-64 with seed 0. Tables store filters built from it, so it can never change.
#[derive(Clone, Copy)]
pub(crate) struct KeyHash(pub u64);

impl KeyHash {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// Picks one of `slots` by the high half of the hash.
    #[inline]
    pub fn slot(self, slots: usize) -> usize {
        (((self.0 >> 32) * slots as u64) >> 32) as usize
    }
}
