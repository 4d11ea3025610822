//! A small sorted map of bytes to bytes: the format of both data blocks and index blocks.
//!
//! `count: u16`, then a `u16` start for each entry, then the prefix that all keys share, then the
//! entries. An entry is the rest of its key, with a varint length, and a value that runs up to the
//! next start. Any entry can be read by itself, so searches bisect and scans go either way.

use std::cmp::Ordering;
use std::ops::Range;

use crate::format::encoding::{Decoder, Encode};
use crate::key::order::{compare, head, shared_len, strip};

/// With this, and blocks of at most 16 KiB beyond their prefix, every start fits its `u16`.
const MAX_PREFIX_LEN: usize = 32 << 10;

/// By a key's length, the bits of a word that it fills.
const MASKS: [u64; 0x80] = {
    let (mut masks, mut len) = ([u64::MAX; _], 0);
    while len < 8 {
        masks[len] = !(u64::MAX >> (8 * len));
        len += 1;
    }
    masks
};

/// A block's bytes, which may be malformed: a method then gives `None` or nonsense, and never panics.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    bytes: &'a [u8],
    starts: &'a [[u8; 2]],
}

impl<'a> Block<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let starts = rest.as_chunks().0.get(..usize::from(u16::from_le_bytes(*count)))?;
        (!starts.is_empty()).then_some(Self { bytes, starts })
    }

    #[inline]
    pub fn len(self) -> usize {
        self.starts.len()
    }

    #[inline]
    fn start(self, index: usize) -> usize {
        self.starts.get(index).map_or(self.bytes.len(), |start| u16::from_le_bytes(*start).into())
    }

    #[inline]
    pub fn prefix(self) -> Option<&'a [u8]> {
        self.bytes.get(2 + 2 * self.len()..self.start(0))
    }

    /// The length of a part of this block, and all the block's bytes from its start on.
    #[inline(always)]
    pub fn onward(self, part: &'a [u8]) -> (usize, &'a [u8]) {
        let start = part.as_ptr().addr().wrapping_sub(self.bytes.as_ptr().addr());
        (part.len(), self.bytes.get(start..).unwrap_or(part))
    }

    /// An entry's key, less the prefix, and where its value lies in the block.
    #[inline(always)]
    pub fn entry(self, index: usize) -> Option<(&'a [u8], Range<usize>)> {
        let end = self.start(index + 1);
        let mut input = Decoder(self.bytes.get(self.start(index)..end)?);
        Some((input.sized()?, end - input.0.len()..end))
    }

    #[inline]
    pub fn value(self, index: usize) -> Option<&'a [u8]> {
        self.bytes.get(self.entry(index)?.1)
    }

    /// The [`head`] of the key, less the prefix, of the entry at `start`.
    #[inline(always)]
    fn head_at(self, start: [u8; 2]) -> u64 {
        let start = usize::from(u16::from_le_bytes(start));
        match self.bytes.get(start..start + 9).and_then(<[u8]>::first_chunk::<9>) {
            // Masking a whole word spares a branch on the length.
            Some(&[len @ ..0x80, ref word @ ..]) => u64::from_be_bytes(*word) & MASKS[len as usize],
            _ => self.head_near_end(start),
        }
    }

    #[cold]
    fn head_near_end(self, start: usize) -> u64 {
        self.bytes.get(start..).and_then(|entry| Decoder(entry).sized()).map_or(0, head)
    }

    /// How many keys are at or before `key`, and whether the last of those is `key`.
    #[inline]
    pub fn rank(self, key: &[u8]) -> Option<(usize, bool)> {
        let rest = match strip(key, self.prefix()?) {
            Ok(rest) => rest,
            Err(Ordering::Less) => return Some((0, false)),
            Err(_) => return Some((self.len(), false)),
        };
        let wanted = head(rest);
        let mut high = self.starts.partition_point(|&start| self.head_at(start) <= wanted);
        if self.starts[..high].last().is_none_or(|&last| self.head_at(last) != wanted) {
            return Some((high, false));
        }
        // Heads seldom tie, so the last key that has this one is tried first.
        let mut low = 0;
        let mut tried = high - 1;
        while low < high {
            match compare(self.entry(tried)?.0, rest) {
                Ordering::Equal => return Some((tried + 1, true)),
                Ordering::Less => low = tried + 1,
                Ordering::Greater => high = tried,
            }
            tried = low.midpoint(high);
        }
        Some((low, false))
    }
}

/// Collects ascending entries until they fill a block.
pub(super) struct BlockBuilder {
    max_entries: usize,
    max_len: usize,
    /// Whole keys, each followed by its value.
    staged: Vec<u8>,
    /// Where each key and each value ends.
    ends: Vec<(usize, usize)>,
    prefix_len: usize,
    encoded: Vec<u8>,
}

impl BlockBuilder {
    /// A block exceeds `max_len` only by its prefix, or when it has a single entry.
    pub fn new(max_entries: usize, max_len: usize) -> Self {
        let (staged, ends, encoded) = Default::default();
        Self { max_entries, max_len, staged, ends, prefix_len: 0, encoded }
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn first_key(&self) -> &[u8] {
        &self.staged[..self.ends[0].0]
    }

    pub fn last_key(&self) -> &[u8] {
        let start = self.ends.iter().nth_back(1).map_or(0, |&(_, end)| end);
        &self.staged[start..self.ends[self.ends.len() - 1].0]
    }

    /// Adds an entry whose value of `value_len` bytes `write` appends, unless the block is full.
    #[inline]
    pub fn try_add(
        &mut self,
        key: &[u8],
        value_len: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        let count = self.ends.len() + 1;
        let prefix_len = match count {
            1 => key.len().min(MAX_PREFIX_LEN),
            _ => shared_len(&self.staged[..self.prefix_len], key),
        };
        let len = self.staged.len() + key.len() + value_len + 4 * count - count * prefix_len;
        if count > 1 && (count > self.max_entries || len > self.max_len) {
            return false;
        }
        self.prefix_len = prefix_len;
        self.staged.extend_from_slice(key);
        let key_end = self.staged.len();
        write(&mut self.staged);
        self.ends.push((key_end, self.staged.len()));
        true
    }

    /// Encodes the entries, of which there must be some, and starts an empty block.
    pub fn finish(&mut self) -> &[u8] {
        let out = &mut self.encoded;
        out.clear();
        out.extend_from_slice(&(self.ends.len() as u16).to_le_bytes());
        out.resize(2 + 2 * self.ends.len(), 0);
        out.extend_from_slice(&self.staged[..self.prefix_len]);
        let mut start = 0;
        for (index, &(key_end, end)) in self.ends.iter().enumerate() {
            let at = u16::try_from(out.len()).expect("blocks are bounded");
            out[2 + 2 * index..][..2].copy_from_slice(&at.to_le_bytes());
            out.varint((key_end - start - self.prefix_len) as u64);
            out.extend_from_slice(&self.staged[start + self.prefix_len..end]);
            start = end;
        }
        self.staged.clear();
        self.ends.clear();
        out
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::key::order::tests::random_key;

    #[test]
    fn blocks_rank_like_a_linear_search() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut builder = BlockBuilder::new(40, 16 << 10);
            let count = rng.usize(1..=40);
            // From 128 bytes, a key's length takes two.
            let mut key =
                || [random_key(&mut rng), vec![1; rng.choice([0, 0, 130]).unwrap()]].concat();
            let keys: BTreeSet<_> = (0..count).map(|_| key()).collect();
            assert!(keys.iter().all(|key| builder.try_add(key, 1, |out| out.push(0xFF))));
            let block = Block::new(builder.finish()).unwrap();
            for probe in (0..40).map(|_| key()).chain(keys.clone()) {
                let rank = keys.iter().filter(|key| **key <= probe).count();
                assert_eq!(block.rank(&probe), Some((rank, keys.contains(&probe))));
            }
        }
    }
}
