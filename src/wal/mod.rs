//! The write-ahead log: a series of files, each holding one record for each commit.
//!
//! A log file gets its whole length, and is synced and listed in the manifest, before its first
//! record is written. So a listed log that is missing, or has another length than its header says,
//! is damaged, never merely torn. After a reopen, a file is appended to only if a clean close left
//! it and nothing has been written to it since.
//!
//! A record with no operations is a *mark*. One follows each sync and says how far that reached, so
//! that damage to the last synced commits cannot pass for a torn tail.

pub(crate) mod group_sync;
mod kept;
mod logs;
mod reader;
mod replay;
mod writer;

pub(crate) use kept::KeptWriter;
pub(crate) use logs::{LogState, Logs, RetiredLog};
pub(crate) use reader::{LogReader, ReadPoint, Record};
pub(crate) use replay::replay;
pub(crate) use writer::{Log, LogFile, Stamp};

use crate::format::encoding::{Decoder, Format, Place};
use crate::format::number::{FileNumber, Seq};
use crate::format::ops::HEADER_LEN;

const MAGIC: [u8; 8] = *b"firn-wal";
/// The magic, the format version, the file's length and a checksum.
const FILE_HEADER_LEN: u64 = 24;

fn file_header(number: FileNumber, len: u64) -> Vec<u8> {
    let mut header = [&MAGIC[..], &Format::CURRENT.to_bytes(), &len.to_le_bytes()].concat();
    Place { file: number, offset: 0 }.seal(&mut header, 0);
    header
}

/// What precedes a commit's operations.
#[derive(Clone, Copy)]
struct RecordHeader {
    /// Of the operations and their trailer, in bytes.
    len: u32,
    /// The sequence number of the first operation.
    first: Seq,
    /// The last operation known to be durable when this record was written, or an earlier one.
    durable: Seq,
}

impl RecordHeader {
    /// Fills in the first [`HEADER_LEN`] bytes of `record`.
    #[inline]
    fn seal(self, record: &mut [u8], place: Place) {
        let lag = u32::try_from(self.first.0 - self.durable.0).unwrap_or(0);
        record[4..8].copy_from_slice(&self.check(place).to_le_bytes());
        record[8..16].copy_from_slice(&self.first.0.to_le_bytes());
        record[16..20].copy_from_slice(&self.len.to_le_bytes());
        record[20..24].copy_from_slice(&lag.to_le_bytes());
        let checksum = place.checksum(&record[4..]);
        record[..4].copy_from_slice(&checksum.to_le_bytes());
    }

    /// Vouches for the length alone, so that a search for records can try every offset cheaply.
    #[inline]
    fn check(self, place: Place) -> u32 {
        place.mix(self.first.0 ^ u64::from(self.len) << 32)
    }

    /// Reads a header that is plausible at `place`, and the checksum that it claims.
    #[inline]
    fn decode(bytes: &[u8], place: Place) -> Option<(Self, u32)> {
        let mut input = Decoder(bytes.get(..HEADER_LEN)?);
        let checksum = input.u32()?;
        let check = input.u32()?;
        let first = Seq(input.u64()?);
        let len = input.u32()?;
        let lag = u64::from(input.u32()?);
        let durable = Seq(if lag == 0 { 0 } else { first.0.checked_sub(lag)? });
        let header = Self { len, first, durable };
        let is_plausible = (Seq(1)..Seq::MAX).contains(&first) && check == header.check(place);
        is_plausible.then_some((header, checksum))
    }
}
