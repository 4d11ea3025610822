//! Reads one log: by searching it for all that is intact, or by following it as it is written.

use std::ops::Range;
use std::sync::Arc;

use super::{FILE_HEADER_LEN, MAGIC, RecordHeader};
use crate::env::clock::Timestamp;
use crate::env::fs::{File, Folder, Name};
use crate::error::{Error, Result};
use crate::format::encoding::{Decoder, Format, Place};
use crate::format::number::{FileNumber, Seq};
use crate::format::ops::{Footprint, HEADER_LEN, Trailer};

/// Each read is twice as long as the one before, within these bounds. So a look at a log's end is cheap.
const WINDOW_LENS: Range<usize> = 2 << 10..128 << 10;

/// One intact commit, or a mark.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub offset: u64,
    /// Where the next one starts.
    end: u64,
    pub first: Seq,
    pub(super) durable: Seq,
    /// When it was committed. Format 1 does not say.
    pub time: Option<Timestamp>,
    pub is_internal: bool,
    pub ops: &'a [u8],
    pub footprint: Footprint,
}

impl<'a> Record<'a> {
    /// A commit that comes from somewhere other than a log. `None` if `ops` are malformed.
    pub fn of(first: Seq, time: Timestamp, ops: &'a [u8]) -> Option<Self> {
        let mut input = Decoder(ops);
        let footprint =
            Footprint::of(&mut input).filter(|it| it.count > 0 && input.0.is_empty())?;
        let time = Some(time);
        Some(Self {
            offset: 0,
            end: 0,
            first,
            durable: Seq(0),
            time,
            is_internal: false,
            ops,
            footprint,
        })
    }

    #[inline]
    pub fn last(&self) -> Seq {
        self.first.plus(self.footprint.count).previous()
    }
}

/// A record whose operations lie in the window.
#[derive(Clone, Copy)]
struct Found {
    record: Record<'static>,
    ops_len: usize,
}

/// How far a reader has followed a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ReadPoint {
    name: Name,
    taken: (u64, Option<Timestamp>),
}

pub(crate) struct LogReader {
    folder: Arc<Folder>,
    name: Name,
    pub number: FileNumber,
    file: Arc<dyn File>,
    pub len: u64,
    /// Known once the header has been checked.
    pub format: Format,
    /// Where a search for the next record starts.
    pub offset: u64,
    /// The end of the last commit that has been taken, and its time.
    taken: (u64, Option<Timestamp>),
    /// The commit after that, once it has been seen.
    peeked: Option<Found>,
    /// Where it has last looked for a commit in vain.
    pub end: u64,
    /// Whether it has met bytes that are neither zeros nor a record.
    is_torn: bool,
    /// The highest operation that it has read.
    last: Seq,
    /// The highest that any record says is durable.
    pub durable: Seq,
    /// The last that a record has stated.
    time: Option<Timestamp>,
    window: Vec<u8>,
    window_offset: u64,
}

impl LogReader {
    pub fn open(folder: &Arc<Folder>, number: FileNumber) -> Result<Self> {
        Self::open_named(folder, Name::Log(number))
    }

    pub fn open_named(folder: &Arc<Folder>, name: Name) -> Result<Self> {
        let (file, len) = folder.open(name)?;
        Ok(Self::new(folder.clone(), name, file, len))
    }

    /// Another reader of the same file, from its start. The file need not have a name any more.
    pub fn rewound(&self) -> Self {
        Self::new(self.folder.clone(), self.name, self.file.clone(), self.len)
    }

    fn new(folder: Arc<Folder>, name: Name, file: Arc<dyn File>, len: u64) -> Self {
        Self {
            folder,
            name,
            number: name.number().unwrap_or_default(),
            file,
            len,
            format: Format::CURRENT,
            offset: FILE_HEADER_LEN,
            taken: (FILE_HEADER_LEN, None),
            peeked: None,
            end: FILE_HEADER_LEN,
            is_torn: false,
            last: Seq(0),
            durable: Seq(0),
            time: None,
            window: Vec::new(),
            window_offset: 0,
        }
    }

    pub fn corrupt(&self, offset: u64, what: impl std::fmt::Display) -> Error {
        self.folder.corrupt(self.name, offset, what)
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
        let (format, len) =
            self.header()?.ok_or_else(|| self.corrupt(0, "the log's header is not intact"))?;
        self.format = format;
        self.check_len(len)
    }

    pub fn check_len(&self, len: u64) -> Result<()> {
        if len == self.len {
            return Ok(());
        }
        let what = format!("the file has {} bytes instead of {len}", self.len);
        Err(self.corrupt(len.min(self.len), what))
    }

    fn place(&self, offset: u64) -> Place {
        Place { file: self.number, offset }
    }

    /// At least `len` bytes from `offset`, cut to `len`, or `None` if the file ends before.
    #[inline(always)]
    fn read(&mut self, offset: u64, len: usize) -> Result<Option<&[u8]>> {
        let end = offset + len as u64;
        if end > self.len {
            return Ok(None);
        }
        if offset < self.window_offset || end > self.window_offset + self.window.len() as u64 {
            self.move_window(offset, len)?;
        }
        Ok(Some(&self.window[(offset - self.window_offset) as usize..][..len]))
    }

    #[cold]
    fn move_window(&mut self, offset: u64, least_len: usize) -> Result<()> {
        let mut window = std::mem::take(&mut self.window);
        let usual_len = (2 * window.len()).clamp(WINDOW_LENS.start, WINDOW_LENS.end);
        let len = least_len.max(usual_len).min((self.len - offset) as usize);
        window.resize(len, 0);
        window.shrink_to(len.max(WINDOW_LENS.end));
        self.folder.read_at(self.name, &*self.file, offset, &mut window)?;
        self.window = window;
        self.window_offset = offset;
        Ok(())
    }

    pub fn forget_window(&mut self) {
        self.window = Vec::new();
        self.peeked = None;
    }

    /// Whether there is anything but zeros where a record's header would be.
    pub fn is_written_at(&mut self, offset: u64) -> Result<bool> {
        Ok(self.read(offset, HEADER_LEN)?.is_some_and(|bytes| bytes != [0; HEADER_LEN]))
    }

    #[inline(always)]
    pub(super) fn intact_at(&mut self, offset: u64) -> Result<Option<RecordHeader>> {
        let place = self.place(offset);
        let bytes = self.read(offset, HEADER_LEN)?.unwrap_or_default();
        let Some((header, checksum)) = RecordHeader::decode(bytes, place) else { return Ok(None) };
        let record = self.read(offset, HEADER_LEN + header.len as usize)?;
        Ok(record.filter(|record| place.checksum(&record[4..]) == checksum).map(|_| header))
    }

    /// Parses an intact record. `time` is that of the one before.
    #[inline(always)]
    fn parse(
        &mut self,
        offset: u64,
        header: RecordHeader,
        time: Option<Timestamp>,
    ) -> Result<Found> {
        let RecordHeader { len, first, durable } = header;
        let body = self.body(offset, len as usize);
        let malformed = || self.corrupt(offset, "a commit is malformed");
        let mut rest = Decoder(body);
        let footprint = Footprint::of(&mut rest).ok_or_else(malformed)?;
        let trailer = Trailer::decode(rest.0).ok_or_else(malformed)?;
        let record = Record {
            offset,
            end: offset + (HEADER_LEN + body.len()) as u64,
            first,
            durable,
            time: trailer.time.or(time),
            is_internal: trailer.is_internal,
            ops: &[],
            footprint,
        };
        let ops_len = body.len() - rest.0.len();
        self.durable = self.durable.max(durable);
        Ok(Found { record, ops_len })
    }

    #[inline]
    fn body(&self, offset: u64, len: usize) -> &[u8] {
        &self.window[(offset - self.window_offset) as usize + HEADER_LEN..][..len]
    }

    #[inline]
    fn lend(&self, Found { record, ops_len }: Found) -> Record<'_> {
        Record { ops: self.body(record.offset, ops_len), ..record }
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
        self.offset = offset + HEADER_LEN as u64 + u64::from(header.len);
        let found = self.parse(offset, header, self.time)?;
        self.time = found.record.time;
        self.last = self.last.max(found.record.last());
        Ok(Some(self.lend(found)))
    }

    /// Counts all that [`Self::next`] has given as taken.
    pub(super) fn go_on_from_here(&mut self) {
        self.taken = (self.offset, self.time);
    }

    /// Just after the last commit that has been taken.
    pub fn point(&self) -> ReadPoint {
        ReadPoint { name: self.name, taken: self.taken }
    }

    pub fn has(&self, point: &ReadPoint) -> bool {
        point.name == self.name
    }

    /// Goes on from where another reader of the file has been.
    pub fn move_to(&mut self, point: ReadPoint) {
        debug_assert!(self.has(&point));
        self.taken = point.taken;
        self.peeked = None;
    }

    /// Once it has been read to its end: whether it held only zeros and commits up to `last`.
    pub fn ends_cleanly(&self, last: Seq) -> bool {
        !self.is_torn && self.last <= last
    }

    /// The first and last operation of the commit that directly follows the last one taken, if that
    /// has been written by now.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<(Seq, Seq)>> {
        if self.peeked.is_none() {
            let had_window = !self.window.is_empty();
            self.peeked = self.find_commit()?;
            if self.peeked.is_none() && had_window {
                self.window.clear();
                self.peeked = self.find_commit()?;
            }
        }
        Ok(self.peeked.as_ref().map(|Found { record, .. }| (record.first, record.last())))
    }

    /// Marks are read again each time, since a commit takes the place of one whose write has failed.
    #[inline(always)]
    fn find_commit(&mut self) -> Result<Option<Found>> {
        let (mut offset, time) = self.taken;
        while let Some(header) = self.intact_at(offset)? {
            let found = self.parse(offset, header, time)?;
            if found.ops_len > 0 {
                return Ok(Some(found));
            }
            offset = found.record.end;
        }
        self.end = offset;
        Ok(None)
    }

    /// After a [`Self::peek`] that has found nothing: goes on at the next intact record, if there is one.
    pub fn skip_hole(&mut self) -> Result<bool> {
        if self.peeked.is_some() {
            return Ok(false);
        }
        self.offset = self.end + 1;
        let Some(offset) = self.next()?.map(|record| record.offset) else { return Ok(false) };
        self.taken.0 = offset;
        Ok(true)
    }

    #[inline]
    pub fn has_times(&self) -> bool {
        self.peeked.as_ref().is_none_or(|found| found.record.time.is_some())
    }

    /// Moves past the commit that [`Self::peek`] has found.
    #[inline(always)]
    pub fn take(&mut self) -> Record<'_> {
        let found = self.peeked.take().expect("a commit has been found");
        self.taken = (found.record.end, found.record.time);
        self.lend(found)
    }
}
