//! What is known of a table without opening it. The manifest and the table both store this.

use crate::env::clock::Timestamp;
use crate::format::encoding::{Decoder, Encode, Format};
use crate::format::number::{FileNumber, Seq};
use crate::key::hash::KeyDigest;
use crate::key::order::KeyRange;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Summary {
    /// Holds all of its entries and range tombstones.
    pub span: KeyRange,
    /// It reflects no logged operation after this one.
    pub seq: Seq,
    pub entries: u64,
    pub range_tombstones: u64,
    /// An estimate of the bytes in older tables that its tombstones delete.
    pub deleted_bytes: u64,
    /// When a quarter of its bytes will have expired.
    pub stale_at: Option<Timestamp>,
    /// Sorted by number.
    pub blobs: Vec<BlobUse>,
    /// `None` for a table that was written in format 1.
    pub census: Option<Census>,
}

/// What is known exactly of a table's entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Census {
    /// Of all their keys. After damage, it tells whether some keys are those that were lost.
    pub digest: KeyDigest,
    pub first_expiry: Option<Timestamp>,
    pub has_unmerged: bool,
    /// It was ended because it could take no more, so joining it to others would gain nothing.
    pub is_full: bool,
}

impl Census {
    fn encode(census: Option<Self>, out: &mut Vec<u8>) {
        let flags = |it: Self| 1 | u8::from(it.has_unmerged) << 1 | u8::from(it.is_full) << 2;
        out.push(census.map_or(0, flags));
        if let Some(census) = census {
            out.extend_from_slice(&census.digest.0.to_le_bytes());
            out.varint(census.first_expiry.map_or(0, |time| time.0.saturating_add(1)));
        }
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Option<Self>> {
        let flags = input.byte()?;
        if flags == 0 {
            return Some(None);
        }
        let has_unmerged = flags & 2 != 0;
        let is_full = flags & 4 != 0;
        let digest = KeyDigest(u128::from_le_bytes(input.array()?));
        let first_expiry = input.varint::<u64>()?.checked_sub(1).map(Timestamp);
        Some(Some(Self { digest, first_expiry, has_unmerged, is_full }))
    }
}

/// A table's share of a blob file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BlobUse {
    pub number: FileNumber,
    pub file_len: u64,
    pub used: u64,
}

impl Summary {
    /// Whether it is known to hold operands that could not be folded.
    pub fn has_unmerged(&self) -> bool {
        self.census.is_some_and(|census| census.has_unmerged)
    }

    pub fn is_full(&self) -> bool {
        self.census.is_some_and(|census| census.is_full)
    }

    /// `blobs` is sorted.
    pub fn uses_any(&self, blobs: &[FileNumber]) -> bool {
        self.blobs.iter().any(|used| blobs.binary_search(&used.number).is_ok())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.span.encode(out);
        let stale_at = self.stale_at.map_or(0, |time| time.0.saturating_add(1));
        let ranges = self.range_tombstones;
        let blobs = self.blobs.len() as u64;
        for number in [self.seq.0, self.entries, ranges, self.deleted_bytes, stale_at, blobs] {
            out.varint(number);
        }
        for blob in &self.blobs {
            [blob.number.0, blob.file_len, blob.used].into_iter().for_each(|n| out.varint(n));
        }
        Census::encode(self.census, out);
    }

    pub fn decode(input: &mut Decoder<'_>, format: Format) -> Option<Self> {
        Some(Self {
            span: KeyRange::decode(input)?,
            seq: input.seq()?,
            entries: input.amount()?,
            range_tombstones: input.amount()?,
            deleted_bytes: input.amount()?,
            stale_at: input.varint::<u64>()?.checked_sub(1).map(Timestamp),
            blobs: input.list(|input| {
                let number = input.file_number()?;
                Some(BlobUse { number, file_len: input.amount()?, used: input.amount()? })
            })?,
            census: if format == Format::V1 { None } else { Census::decode(input)? },
        })
    }
}

/// Finds [`Summary::stale_at`] from a bounded sample: the expiry at every `stride`th byte.
pub(super) struct ExpirySample {
    times: Vec<Option<Timestamp>>,
    stride: u64,
    bytes: u64,
}

impl ExpirySample {
    const LEN: usize = 128;

    pub fn new() -> Self {
        Self { times: Vec::new(), stride: 1, bytes: 0 }
    }

    #[inline]
    pub fn add(&mut self, expiry: Option<Timestamp>, bytes: u64) {
        self.bytes += bytes;
        while self.times.len() as u64 * self.stride < self.bytes {
            if self.times.len() == Self::LEN {
                self.times = self.times.iter().copied().step_by(2).collect();
                self.stride *= 2;
            }
            self.times.push(expiry);
        }
    }

    pub fn stale_at(&self) -> Option<Timestamp> {
        let mut times: Vec<_> = self.times.iter().flatten().copied().collect();
        times.sort_unstable();
        times.get(self.times.len() / 4).copied()
    }
}
