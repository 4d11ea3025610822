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

/// Stands for a set of keys. It is the exclusive or of their digests, so keys can be taken out again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyDigest(pub u128);

impl KeyDigest {
    /// With more keys than this, some of them might match a digest by chance. With this many, the
    /// odds are 2^-48.
    pub const MAX_CANDIDATES: usize = 80;

    /// Adds a key to the set, or takes it out if it is there.
    #[inline]
    pub fn toggle(&mut self, hash: KeyHash) {
        let mixed = (hash.0 ^ hash.0 >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
        self.0 ^= u128::from(hash.0) << 64 | u128::from(mixed ^ mixed >> 32);
    }

    /// Whether `candidates` include all keys of the set. Among too many, they must be just those.
    pub fn is_among(self, candidates: &[KeyHash]) -> bool {
        let digests = candidates.iter().map(|&hash| {
            let mut digest = Self::default();
            digest.toggle(hash);
            digest.0
        });
        if candidates.len() > Self::MAX_CANDIDATES {
            return digests.fold(self.0, |rest, digest| rest ^ digest) == 0;
        }
        // Gaussian elimination over bits: each row clears its highest bit from all that follow.
        let reduce = |rows: &[u128], digest| rows.iter().fold(digest, |d: u128, r| d.min(d ^ r));
        let mut rows = Vec::new();
        for digest in digests {
            rows.push(reduce(&rows, digest));
        }
        reduce(&rows, self.0) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_among_candidates_only_if_none_of_its_keys_is_missing() {
        let hashes = Vec::from_iter((0..200_u32).map(|n| KeyHash::of(&n.to_be_bytes())));
        for (count, extra) in [(1, 0), (1, 79), (7, 30), (80, 0), (200, 0)] {
            let mut digest = KeyDigest::default();
            hashes[..count].iter().for_each(|&hash| digest.toggle(hash));
            assert!(digest.is_among(&hashes[..count + extra]));
            assert!(!digest.is_among(&hashes[1..count + extra]));
        }
    }
}
