//! Bloom filters that cost one cache line a key. Each line ends in a checksum of its own, because a
//! damaged filter would say "absent" of a key that is there.

use crate::env::cpu::CACHE_LINE;
use crate::format::encoding::{CHECKSUM_LEN, Place};
use crate::key::hash::KeyHash;

pub(super) const LINE_LEN: usize = CACHE_LINE;
const LINE_BITS: u32 = 8 * (LINE_LEN - CHECKSUM_LEN) as u32;
const BITS_PER_KEY: usize = 10;
const PROBES: usize = 6;

/// The bits of its line that a key sets, from the low half of its hash.
#[inline]
fn bits(hash: KeyHash) -> impl Iterator<Item = (usize, u8)> {
    let mut state = hash.0 as u32;
    (0..PROBES).map(move |_| {
        state = state.wrapping_mul(0x9E37_79B1);
        let bit = ((u64::from(state) * u64::from(LINE_BITS)) >> 32) as usize;
        (bit / 8, 1 << (bit % 8))
    })
}

#[inline]
pub(super) fn may_contain(line: &[u8; LINE_LEN], hash: KeyHash) -> bool {
    bits(hash).fold(true, |all, (byte, mask)| all & (line[byte] & mask != 0))
}

/// Appends the lines of one filter, with their checksums left blank.
pub(super) fn build(hashes: &[KeyHash], lines: &mut Vec<[u8; LINE_LEN]>) {
    let first = lines.len();
    let count = (hashes.len() * BITS_PER_KEY).div_ceil(LINE_BITS as usize);
    lines.resize(first + count, [0; LINE_LEN]);
    for &hash in hashes {
        let line = &mut lines[first + hash.slot(count)];
        bits(hash).for_each(|(byte, mask)| line[byte] |= mask);
    }
}

pub(super) fn seal(line: &mut [u8; LINE_LEN], place: Place) {
    let (bits, checksum) = line.split_at_mut(LINE_LEN - CHECKSUM_LEN);
    checksum.copy_from_slice(&place.checksum(bits).to_le_bytes());
}
