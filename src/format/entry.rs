//! What is stored under a key. Logs, memtables and tables share one encoding, the *payload*:
//! a tag byte, a time if the tag says so, and the body.

use crate::env::clock::Timestamp;
use crate::format::encoding::Decoder;

/// The most bytes that a value may have: 1 GiB.
pub const MAX_VALUE_LEN: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A value. The time is its expiry.
    Put,
    /// A tombstone.
    Delete,
    /// A merge operand, in logs and memtables only. The time is that of its commit.
    Operand,
    /// In tables only: operands that a flush could not fold, with the value beneath them. In that
    /// value's place, it says that the value was behind damage.
    Unmerged,
}

/// How a table compressed the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Plain,
    /// FSST, with the table's symbols.
    Symbols,
    Lz4,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<'a> {
    pub kind: Kind,
    pub codec: Codec,
    /// The body points into a blob file, which holds the real body.
    pub in_blob: bool,
    pub time: Option<Timestamp>,
    pub body: &'a [u8],
}

const TIMED: u8 = 1 << 2;
const CODEC_SHIFT: u8 = 3;
const IN_BLOB: u8 = 1 << 5;

impl<'a> Entry<'a> {
    pub const TOMBSTONE: Self = Self::plain(Kind::Delete, None, &[]);

    pub const fn plain(kind: Kind, time: Option<Timestamp>, body: &'a [u8]) -> Self {
        Self { kind, codec: Codec::Plain, in_blob: false, time, body }
    }

    pub fn put(value: &'a [u8]) -> Self {
        Self::plain(Kind::Put, None, value)
    }

    /// Its time is set again at commit.
    pub fn operand(operand: &'a [u8], time: Timestamp) -> Self {
        Self::plain(Kind::Operand, Some(time), operand)
    }

    /// Whether the body is the value itself.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.codec == Codec::Plain && !self.in_blob
    }

    /// Whether this is a tombstone, or a value whose time has come.
    #[inline(always)]
    pub fn is_dead(&self, now: impl FnOnce() -> Timestamp) -> bool {
        match self.kind {
            Kind::Put => self.time.is_some_and(|expiry| expiry <= now()),
            kind => kind == Kind::Delete,
        }
    }

    #[inline]
    pub fn needs_merging(&self) -> bool {
        matches!(self.kind, Kind::Operand | Kind::Unmerged)
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        1 + self.time.map_or(0, |_| 8) + self.body.len()
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flags = self.time.map_or(0, |_| TIMED) | if self.in_blob { IN_BLOB } else { 0 };
        out.push(self.kind as u8 | (self.codec as u8) << CODEC_SHIFT | flags);
        if let Some(time) = self.time {
            out.extend_from_slice(&time.0.to_le_bytes());
        }
        out.extend_from_slice(self.body);
    }

    pub fn to_payload(self) -> Vec<u8> {
        let mut payload = Vec::with_capacity(self.encoded_len());
        self.encode(&mut payload);
        payload
    }

    #[inline(always)]
    pub fn is_valid(payload: &[u8]) -> bool {
        payload.first().is_some_and(|&tag| {
            tag < IN_BLOB << 1
                && (tag >> CODEC_SHIFT) & 3 != 3
                && (tag & TIMED == 0 || payload.len() > 8)
        })
    }

    /// Reads a payload that has passed [`Self::is_valid`]. Any other gives nonsense, but no panic.
    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Self {
        let mut input = Decoder(payload);
        let tag = input.byte().unwrap_or(0);
        let time = if tag & TIMED == 0 { None } else { input.u64().map(Timestamp) };
        Self {
            kind: match tag & 3 {
                0 => Kind::Put,
                1 => Kind::Delete,
                2 => Kind::Operand,
                _ => Kind::Unmerged,
            },
            codec: match (tag >> CODEC_SHIFT) & 3 {
                0 => Codec::Plain,
                1 => Codec::Symbols,
                _ => Codec::Lz4,
            },
            in_blob: tag & IN_BLOB != 0,
            time,
            body: input.0,
        }
    }

    /// The entry of a payload that need not be valid, if it is a live value that lies in place,
    /// plain or as symbols.
    #[inline(always)]
    pub fn decode_live(payload: &'a [u8], now: Timestamp) -> Option<Self> {
        let mut input = Decoder(payload);
        let tag = input.byte().filter(|tag| tag & !(TIMED | 1 << CODEC_SHIFT) == 0)?;
        let time = if tag & TIMED == 0 { None } else { Some(Timestamp(input.u64()?)) };
        let codec = if tag >> CODEC_SHIFT == 0 { Codec::Plain } else { Codec::Symbols };
        Some(Self { codec, ..Self::plain(Kind::Put, time, input.0) }).filter(|e| !e.is_dead(|| now))
    }

    /// Overwrites the time in a payload that has one.
    pub fn restamp(payload: &mut [u8], time: Timestamp) {
        payload[1..9].copy_from_slice(&time.0.to_le_bytes());
    }
}
