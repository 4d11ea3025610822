//! Sorted keys that divide a range into parts, and the search for the part that holds a key.

use std::cmp::Ordering;

use crate::key::order::{head, shared_len, strip};

/// How many heads a search looks at, unless the keys are bunched.
const NEAR: usize = 8;

/// Searched through a dense array of the heads that follow the keys' common prefix.
#[derive(Default)]
pub(crate) struct Fences {
    prefix_len: usize,
    heads: Box<[u64]>,
    /// Cuts the numbers from the first head to the last into slots of `1 << shift`, and says how many
    /// heads lie before each. That spares a search most of its steps, and their cache misses.
    guide: Box<[u32]>,
    shift: u32,
    /// The prefix, then the rest of each key, and where each of those ends.
    bytes: Box<[u8]>,
    ends: Box<[u32]>,
}

impl Fences {
    pub fn new(keys: &[&[u8]]) -> Self {
        let Some(first) = keys.first() else { return Self::default() };
        let prefix_len = keys.iter().map(|key| shared_len(first, key)).min().unwrap_or(0);
        let mut bytes = first[..prefix_len].to_vec();
        let mut push = |key: &&[u8]| {
            bytes.extend_from_slice(&key[prefix_len..]);
            bytes.len() as u32
        };
        let ends = keys.iter().map(&mut push).collect();
        let heads: Box<[u64]> = keys.iter().map(|key| head(&key[prefix_len..])).collect();

        let past_first = |head: &u64| head.saturating_sub(heads[0]);
        let span = heads.last().map_or(0, past_first);
        let slots = heads.len() as u64 / 2 + 2;
        let shift = (span / slots).checked_ilog2().map_or(0, |log| log + 1);
        let mut before = 0;
        let count_before = |slot| {
            before +=
                heads[before..].iter().take_while(|&at| past_first(at) >> shift < slot).count();
            before as u32
        };
        let guide = (0..(span >> shift) + 2).map(count_before).collect();
        Self { prefix_len, heads, guide, shift, bytes: bytes.into(), ends }
    }

    /// How many of the keys are at or before `key`.
    #[inline]
    pub fn rank(&self, key: &[u8]) -> usize {
        let rest = match strip(key, &self.bytes[..self.prefix_len]) {
            Ok(rest) => rest,
            Err(Ordering::Less) => return 0,
            Err(_) => return self.heads.len(),
        };
        let wanted = head(rest);
        let mut high = self.heads_up_to(wanted);
        if high == 0 || self.heads[high - 1] != wanted {
            return high;
        }
        let mut low = self.heads[..high].partition_point(|&head| head < wanted);
        while low < high {
            let middle = low.midpoint(high);
            if self.suffix(middle) <= rest { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// How far `key` seems to lie from fence `at` to the next, from 0 to 1.
    #[inline]
    pub fn fraction(&self, at: usize, key: &[u8]) -> Option<f32> {
        let &[low, high] = self.heads.get(at..)?.first_chunk()?;
        let past_low = head(key.get(self.prefix_len..)?).checked_sub(low)?;
        (low < high).then(|| past_low as f32 / (high - low) as f32)
    }

    #[inline]
    fn heads_up_to(&self, wanted: u64) -> usize {
        let past_first = self.heads.first().and_then(|&first| wanted.checked_sub(first));
        let Some(slot) = past_first.map(|past| past >> self.shift) else { return 0 };
        let guide = usize::try_from(slot).ok().and_then(|slot| self.guide.get(slot..));
        let Some(&[low, high, ..]) = guide else { return self.heads.len() };
        let low = low as usize;
        let high = high as usize;
        // A search of fixed length has no branch to mispredict.
        low + match self.heads[low..].first_chunk::<NEAR>() {
            Some(near) if high - low <= NEAR => near.partition_point(|&head| head <= wanted),
            _ => self.heads[low..high].partition_point(|&head| head <= wanted),
        }
    }

    fn suffix(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(self.prefix_len, |before| self.ends[before] as _);
        &self.bytes[start..self.ends[index] as usize]
    }

    pub fn heap_bytes(&self) -> usize {
        12 * self.heads.len() + 4 * self.guide.len() + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::order::tests::random_key;

    #[test]
    fn fences_rank_like_a_linear_search() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let mut keys: Vec<_> = (0..rng.usize(..40)).map(|_| random_key(&mut rng)).collect();
            keys.sort();
            let fences = Fences::new(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
            for _ in 0..50 {
                let probe = random_key(&mut rng);
                assert_eq!(fences.rank(&probe), keys.iter().filter(|key| **key <= probe).count());
            }
        }
    }
}
