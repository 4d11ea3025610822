//! A segment: a stretch of the log. No segment is much longer than its limit, so a large commit lies
//! in *pieces* over several.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::Moment;
use super::storage::{Shelf, Storage, begin_frame, end_frame};
use crate::engine::{Engine, Step, Tail};
use crate::env::clock::Timestamp;
use crate::env::fs::ObjectId;
use crate::error::Result;
use crate::format::encoding::{Decoder, Encode};
use crate::format::number::Seq;
use crate::version::{IdLease, Identity};

/// A piece starts with these flags.
const IS_LOAD: u8 = 1;
const HAS_MORE: u8 = 2;
const HAS_OFFSET: u8 = 4;
const HAS_TIME: u8 = 8;

/// Names a run of segments that lacks no commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Series(pub Identity);

/// Who writes a segment, and as part of what.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub owner: Option<Identity>,
    /// `None` for one that belongs to a point.
    pub series: Option<Series>,
    /// Chosen anew by each start of a continuous backup.
    pub writer: Option<Identity>,
}

/// The last whole commit of a series so far. A database that has it too can go on with that series.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Landmark {
    /// The position before it. It is `position` if the series has no commit yet.
    pub before: Seq,
    pub position: Seq,
    pub time: Timestamp,
    digest: u64,
}

impl Landmark {
    pub fn start(position: Seq) -> Self {
        Self { before: position, position, ..Self::default() }
    }

    #[inline]
    pub fn of(step: &Step<'_>) -> Self {
        match step {
            Step::Logged(record) => Self {
                before: record.first.previous(),
                position: record.last(),
                time: record.time.unwrap_or_default(),
                digest: xxh3_64(record.ops),
            },
            Step::Loaded(load) => Self {
                before: load.position.previous(),
                position: load.position,
                time: load.time,
                digest: 0,
            },
        }
    }
}

#[derive(Clone)]
pub(super) struct Header {
    pub origin: Origin,
    /// The position that the segment before has reached.
    pub after: Seq,
    pub last: Landmark,
    /// The position of `last`, or the end of a gap that follows it.
    pub through: Seq,
    /// They cover all IDs in it.
    pub id_leases: Vec<IdLease>,
}

pub(super) struct Segment {
    pub header: Header,
    pieces: Bytes,
}

/// Some of the bytes of one commit's operations.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    /// The commit's first operation, or a bulk load's position.
    pub first: Seq,
    pub time: Timestamp,
    pub is_load: bool,
    pub offset: u64,
    pub is_last: bool,
    pub bytes: &'a [u8],
}

impl Segment {
    pub fn read(storage: &dyn Storage, shelf: Shelf, id: ObjectId) -> Result<Self> {
        storage.read_framed(shelf, id, |body| {
            let (rest, pieces_len) = body.split_last_chunk()?;
            let (pieces, header) =
                rest.split_at_checked(u32::from_le_bytes(*pieces_len) as usize)?;
            Some(Self { header: Header::decode(Decoder(header))?, pieces: body.slice_ref(pieces) })
        })
    }

    /// `None` stands for one that is malformed.
    pub fn pieces(&self) -> impl Iterator<Item = Option<Piece<'_>>> {
        let mut input = Decoder(&self.pieces);
        let mut first = Seq(0);
        let mut time = Timestamp(0);
        std::iter::from_fn(move || {
            let flags = input.byte()?;
            let mut decode = || {
                first = Some(Seq(first.0 + input.seq()?.0)).filter(|&first| first < Seq::MAX)?;
                time = if flags & HAS_TIME == 0 { time } else { Timestamp(input.varint()?) };
                let offset = if flags & HAS_OFFSET == 0 { 0 } else { input.amount()? };
                let is_load = flags & IS_LOAD != 0;
                Some(Piece {
                    first,
                    time,
                    is_load,
                    offset,
                    is_last: flags & HAS_MORE == 0,
                    bytes: input.sized()?,
                })
            };
            Some(decode())
        })
    }
}

impl Header {
    pub fn moment(&self) -> Moment {
        Moment::new(self.through, self.last.time)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let Origin { owner, series, writer } = self.origin;
        [owner, series.map(|series| series.0), writer]
            .into_iter()
            .for_each(|it| Identity::encode(it, out));
        let Landmark { before, position, time, digest } = self.last;
        [self.after.0, before.0, position.0, time.0, digest, self.through.0]
            .into_iter()
            .for_each(|it| out.varint(it));
        out.list(self.id_leases.iter(), IdLease::encode);
    }

    fn decode(mut input: Decoder<'_>) -> Option<Self> {
        let owner = Identity::decode(&mut input)?;
        let series = Identity::decode(&mut input)?.map(Series);
        let origin = Origin { owner, series, writer: Identity::decode(&mut input)? };
        let after = input.seq()?;
        let last = Landmark {
            before: input.seq()?,
            position: input.seq()?,
            time: Timestamp(input.varint()?),
            digest: input.varint()?,
        };
        Some(Self {
            origin,
            after,
            last,
            through: input.seq()?,
            id_leases: input.list(IdLease::decode)?,
        })
    }
}

/// A segment that lacks only its checksum.
pub(super) struct Packed {
    frame: Vec<u8>,
    pub last: Landmark,
}

impl Packed {
    pub fn sealed(self, number: u64) -> Bytes {
        end_frame(self.frame, number)
    }
}

/// Turns commits into segments, and gives each to `emit`.
pub(super) struct Packer<'a, E> {
    engine: &'a Engine,
    origin: Origin,
    emit: E,
    after: Seq,
    last: Landmark,
    frame: Vec<u8>,
    /// Where the pieces start in `frame`, and where it counts as full.
    room: std::ops::Range<usize>,
    /// The first operation and the time of the last piece in `frame`.
    previous: (Seq, Timestamp),
}

impl<'a, E: FnMut(Packed) -> Result<()>> Packer<'a, E> {
    pub fn new(engine: &'a Engine, origin: Origin, last: Landmark, emit: E) -> Self {
        let frame = begin_frame(Shelf::Segments);
        let room = frame.len()..engine.store().sizes.backup_object();
        Self {
            engine,
            origin,
            emit,
            after: last.position,
            last,
            frame,
            room,
            previous: Default::default(),
        }
    }

    /// Emits all that `tail` reaches.
    pub fn pack(mut self, tail: &mut Tail) -> Result<()> {
        let start = tail.position();
        while tail.peek(self.engine)? {
            let (step, _) = tail.take();
            let landmark = Landmark::of(&step);
            let first = landmark.before.plus(1);
            let whole = Piece {
                first,
                time: landmark.time,
                is_load: false,
                offset: 0,
                is_last: true,
                bytes: &[],
            };
            match step {
                Step::Logged(record) => self.add(Piece { bytes: record.ops, ..whole })?,
                Step::Loaded(mut load) => {
                    let mut next = Piece { is_load: true, ..whole };
                    while let Some(bytes) = load.next_part()? {
                        self.add(Piece { bytes, is_last: false, ..next })?;
                        next.offset += bytes.len() as u64;
                    }
                    self.add(next)?;
                }
            }
            self.last = landmark;
        }
        if tail.position() > start { self.emit(tail.position()) } else { Ok(()) }
    }

    #[inline]
    fn add(&mut self, mut piece: Piece<'_>) -> Result<()> {
        if self.frame.len() >= self.room.end {
            self.emit(self.last.position)?;
        }
        while let Some(bytes) = piece.bytes.split_off(..self.room.end) {
            self.push(Piece { bytes, is_last: false, ..piece });
            piece.offset += bytes.len() as u64;
            self.emit(self.last.position)?;
        }
        self.push(piece);
        Ok(())
    }

    #[inline]
    fn push(&mut self, piece: Piece<'_>) {
        let (first, time) = std::mem::replace(&mut self.previous, (piece.first, piece.time));
        let flag = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
        let has_time = piece.time != time;
        let shape = flag(IS_LOAD, piece.is_load) | flag(HAS_MORE, !piece.is_last);
        self.frame.push(shape | flag(HAS_OFFSET, piece.offset > 0) | flag(HAS_TIME, has_time));
        self.frame.varint(piece.first.0 - first.0);
        if has_time {
            self.frame.varint(piece.time.0);
        }
        if piece.offset > 0 {
            self.frame.varint(piece.offset);
        }
        self.frame.sized(piece.bytes);
    }

    /// Emits what it has, even if that is nothing.
    pub fn emit(&mut self, through: Seq) -> Result<()> {
        let mut next = begin_frame(Shelf::Segments);
        next.reserve(self.frame.len() + 4096);
        let mut frame = std::mem::replace(&mut self.frame, next);
        let pieces_len = (frame.len() - self.room.start) as u32;
        let id_leases = self.engine.manifest().id_leases.clone();
        self.engine.health().check_open()?;
        Header { origin: self.origin, after: self.after, last: self.last, through, id_leases }
            .encode(&mut frame);
        frame.extend_from_slice(&pieces_len.to_le_bytes());
        self.after = self.last.position;
        self.previous = Default::default();
        (self.emit)(Packed { frame, last: self.last })
    }
}
