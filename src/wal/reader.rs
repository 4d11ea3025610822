//! Reads logs back, and tells a torn tail from damage.

use std::sync::Arc;

use super::{FILE_HEADER_LEN, MAGIC, RecordHeader};
use crate::env::clock::Timestamp;
use crate::env::fs::{File, Folder, Name};
use crate::error::{Error, Result};
use crate::format::encoding::{Decoder, Format, Place};
use crate::format::number::{FileNumber, Seq};
use crate::format::ops::{Footprint, HEADER_LEN, decode_time};

const WINDOW_LEN: usize = 128 << 10;

/// One intact commit, or a mark.
pub(crate) struct Record<'a> {
    pub offset: u64,
    pub first: Seq,
    durable: Seq,
    /// When it was committed. Format 1 does not say.
    pub time: Option<Timestamp>,
    pub ops: &'a [u8],
    pub footprint: Footprint,
}

impl Record<'_> {
    pub fn last(&self) -> Seq {
        Seq(self.first.plus(self.footprint.count).0 - 1)
    }
}

pub(crate) struct LogReader<'f> {
    folder: &'f Folder,
    pub number: FileNumber,
    file: Arc<dyn File>,
    pub len: u64,
    /// Known once the header has been checked.
    pub format: Format,
    /// Where the next record should start.
    pub offset: u64,
    /// Whether it has met bytes that are neither zeros nor a record.
    is_torn: bool,
    /// The highest operation that it has read.
    last: Seq,
    /// The last that a record has stated.
    time: Option<Timestamp>,
    window: Vec<u8>,
    window_offset: u64,
}

impl<'f> LogReader<'f> {
    pub fn open(folder: &'f Folder, number: FileNumber) -> Result<Self> {
        let (file, len) = folder.open(Name::Log(number))?;
        Ok(Self {
            folder,
            number,
            file,
            len,
            format: Format::CURRENT,
            offset: FILE_HEADER_LEN,
            is_torn: false,
            last: Seq(0),
            time: None,
            window: Vec::new(),
            window_offset: 0,
        })
    }

    pub fn corrupt(&self, offset: u64, what: impl std::fmt::Display) -> Error {
        self.folder.corrupt(Name::Log(self.number), offset, what)
    }

    /// The format and the file's length, if the header is intact.
    pub fn header(&mut self) -> Result<Option<(Format, u64)>> {
        let place = self.place(0);
        let header = self.read(0, FILE_HEADER_LEN as usize)?.and_then(|bytes| place.unseal(bytes));
        let parse = |mut input: Decoder<'_>| {
            input.array().filter(|magic| *magic == MAGIC)?;
            Some((input.format()?, input.u64()?))
        };
        Ok(header.map(Decoder).and_then(parse))
    }

    pub fn check_header(&mut self) -> Result<()> {
        match self.header()? {
            Some((format, len)) if len == self.len => {
                self.format = format;
                Ok(())
            }
            Some((_, len)) => {
                let what = format!("the file has {} bytes instead of {len}", self.len);
                Err(self.corrupt(len.min(self.len), what))
            }
            None => Err(self.corrupt(0, "the log's header is not intact")),
        }
    }

    fn place(&self, offset: u64) -> Place {
        Place { file: self.number, offset }
    }

    /// At least `len` bytes from `offset`, cut to `len`, or `None` if the file ends before.
    fn read(&mut self, offset: u64, len: usize) -> Result<Option<&[u8]>> {
        let end = offset + len as u64;
        if end > self.len {
            return Ok(None);
        }
        if offset < self.window_offset || end > self.window_offset + self.window.len() as u64 {
            let mut window = std::mem::take(&mut self.window);
            window.resize(len.max(WINDOW_LEN).min((self.len - offset) as usize), 0);
            self.folder.read_at(Name::Log(self.number), &*self.file, offset, &mut window)?;
            (self.window, self.window_offset) = (window, offset);
        }
        Ok(Some(&self.window[(offset - self.window_offset) as usize..][..len]))
    }

    fn intact_at(&mut self, offset: u64) -> Result<Option<RecordHeader>> {
        let place = self.place(offset);
        let bytes = self.read(offset, HEADER_LEN)?.unwrap_or_default();
        let Some((header, checksum)) = RecordHeader::decode(bytes, place) else { return Ok(None) };
        let record = self.read(offset, HEADER_LEN + header.len as usize)?;
        Ok(record.filter(|record| place.checksum(&record[4..]) == checksum).map(|_| header))
    }

    /// The next intact record, passing over whatever lies before it.
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        let mut offset = self.offset;
        let header = loop {
            if offset + HEADER_LEN as u64 > self.len {
                return Ok(None);
            }
            if let Some(header) = self.intact_at(offset)? {
                break header;
            }
            // A record starts with a checksum, which is never zero.
            self.read(offset, 1)?;
            let ahead = &self.window[(offset - self.window_offset) as usize..];
            self.is_torn |= ahead.iter().take(HEADER_LEN).any(|&byte| byte != 0);
            let zeros = 64 * ahead.as_chunks().0.iter().take_while(|&run| *run == [0; 64]).count();
            offset += zeros.saturating_sub(3).max(1) as u64;
        };
        let start = (offset - self.window_offset) as usize + HEADER_LEN;
        let body = &self.window[start..][..header.len as usize];
        self.offset = offset + (HEADER_LEN + body.len()) as u64;
        let malformed = || self.corrupt(offset, "a commit is malformed");
        let mut rest = Decoder(body);
        let footprint = Footprint::of(&mut rest).ok_or_else(malformed)?;
        if !rest.0.is_empty() {
            self.time = Some(decode_time(rest.0).ok_or_else(malformed)?);
        }
        let ops = &body[..body.len() - rest.0.len()];
        let RecordHeader { first, durable, .. } = header;
        let record = Record { offset, first, durable, time: self.time, ops, footprint };
        self.last = self.last.max(record.last());
        Ok(Some(record))
    }

    /// Once it has been read to its end: whether it held only zeros and commits up to `last`.
    pub fn ends_cleanly(&self, last: Seq) -> bool {
        !self.is_torn && self.last <= last
    }
}

/// Gives `apply` the unbroken series of commits after `flushed`, and returns its last operation.
///
/// Commits that are missing from the series were torn off by a power cut, unless something says
/// that they had been synced: a later record or mark, or `sealed`, the end that a clean close recorded.
pub(crate) fn replay(
    logs: &mut [LogReader<'_>],
    flushed: Seq,
    sealed: Option<Seq>,
    mut apply: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<Seq> {
    let mut last = flushed;
    let mut durable = sealed.unwrap_or_default();
    // Since `last`, the places (a log and an offset) where a record was looked for in vain.
    let mut holes: Vec<(usize, u64)> = Vec::new();
    let mut broken = false;
    for (index, log) in logs.iter_mut().enumerate() {
        log.check_header()?;
        loop {
            let expected = log.offset;
            let record = log.next()?;
            if !broken && record.as_ref().is_none_or(|record| record.offset != expected) {
                holes.push((index, expected));
            }
            let Some(record) = record else { break };
            durable = durable.max(record.durable);
            broken |= record.first > last.plus(1);
            if !broken {
                holes.clear();
                if record.first == last.plus(1) && !record.ops.is_empty() {
                    last = record.last();
                    apply(record)?;
                }
            }
        }
        log.window = Vec::new();
    }
    if durable <= last {
        return Ok(last);
    }
    let mut blamed = holes.first().copied();
    for &(index, offset) in holes.iter().rev() {
        let log = &mut logs[index];
        // A hole that has filled since is where another process was still writing.
        if log.intact_at(offset)?.is_some() {
            return Ok(last);
        }
        if log.read(offset, HEADER_LEN)?.is_some_and(|bytes| bytes != [0; HEADER_LEN]) {
            blamed = Some((index, offset));
        }
    }
    let what = format!("operations {} to {} were synced and are not intact", last.0 + 1, durable.0);
    let (index, offset) = blamed.unwrap_or((0, 0));
    logs.get(index).map_or(Ok(last), |log| Err(log.corrupt(offset, what)))
}
