//! Walks a table's entries in either direction.

use std::borrow::Cow;
use std::ops::Range;

use super::block::Block;
use super::meta::Meta;
use super::partitions::Partition;
use super::{DecodedBatch, Extent, Table};
use crate::env::clock::Timestamp;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::key::order::Direction::{self, Backward, Forward};
use crate::key::order::{compare, strip};

/// A scan reads ahead twice as much as it has read, from this size up to the next.
const READ_AHEAD: Range<u64> = 32 << 10..4 << 20;

/// A position in a block.
#[derive(Default)]
struct Spot<'a> {
    bytes: Cow<'a, [u8]>,
    at: usize,
    count: usize,
}

impl Spot<'_> {
    #[inline(always)]
    fn step(&mut self, direction: Direction) -> bool {
        step(&mut self.at, self.count, direction)
    }
}

/// Moves `at` by one, if that keeps it below `count`.
#[inline(always)]
fn step(at: &mut usize, count: usize, direction: Direction) -> bool {
    let next = if direction == Forward { *at + 1 } else { at.wrapping_sub(1) };
    if next < count {
        *at = next;
    }
    next < count
}

/// A move returns whether it found an entry. After an error, a step goes on past the damaged block.
pub(crate) struct TableCursor<'a> {
    pub table: &'a Table,
    meta: &'a Meta,
    partition: Partition,
    index: Spot<'a>,
    data: Spot<'a>,
    data_at: Extent,
    key: Vec<u8>,
    prefix_len: usize,
    payload: Range<usize>,
    /// The bytes of data blocks read since the last seek, the count up to which they have been
    /// asked for, and the count at which to ask for more.
    scanned: u64,
    requested: u64,
    read_ahead_at: u64,
}

impl<'a> TableCursor<'a> {
    pub fn new(table: &'a Table) -> Result<Self> {
        Ok(Self {
            table,
            meta: table.meta()?,
            partition: Partition::default(),
            index: Spot::default(),
            data: Spot::default(),
            data_at: Extent { offset: 0, len: 0 },
            key: Vec::new(),
            prefix_len: 0,
            payload: 0..0,
            scanned: 0,
            requested: 0,
            read_ahead_at: 0,
        })
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        &self.data.bytes[self.payload.clone()]
    }

    pub fn partition_number(&self) -> usize {
        self.partition.number
    }

    pub fn seek(&mut self, target: &[u8], direction: Direction) -> Result<bool> {
        self.scanned = 0;
        self.requested = 0;
        self.read_ahead_at = READ_AHEAD.start;
        let partitions = &self.meta.partitions;
        self.partition = match partitions.find(&self.table.file, target)? {
            Some(partition) => partition,
            None if partitions.count == 0 => return Ok(false),
            None => partitions.get(&self.table.file, 0)?,
        };
        self.table.prefetch_data(&self.partition);
        self.load_index(direction)?;
        let rank = |spot: &Spot<'_>| Block::new(&spot.bytes)?.rank(target);
        let (blocks, _) = rank(&self.index).ok_or_else(|| self.table.malformed(self.index_at()))?;
        self.index.at = blocks.saturating_sub(1);
        self.load_data(direction)?;
        let (rank, found) = rank(&self.data).ok_or_else(|| self.table.malformed(self.data_at))?;
        let before = rank - usize::from(found);
        let at = if direction == Forward { before } else { before.wrapping_sub(1) };
        if at >= self.data.count {
            return self.next_block(direction);
        }
        self.data.at = at;
        self.land()
    }

    /// Moves to the first entry of one of the table's partitions.
    pub fn seek_partition(&mut self, partition: usize) -> Result<bool> {
        if partition >= self.meta.partitions.count {
            return Ok(false);
        }
        self.partition = self.meta.partitions.get(&self.table.file, partition)?;
        self.load_index(Forward)?;
        self.load_data(Forward)?;
        self.land()
    }

    #[inline(always)]
    pub fn step(&mut self, direction: Direction) -> Result<bool> {
        if self.data.step(direction) { self.land() } else { self.next_block(direction) }
    }

    /// Decodes the values from this one on, for as long as they are in this block, short of
    /// `limit`, small and live. Says whether there were any, and then stands on the last of them.
    pub fn take_batch(
        &mut self,
        (direction, limit): (Direction, Option<&[u8]>),
        (now, keys_only): (Timestamp, bool),
        out: &mut DecodedBatch,
    ) -> Result<bool> {
        let bytes = &*self.data.bytes;
        let ahead = direction.ahead();
        let Some((block, prefix)) = Block::new(bytes).and_then(|b| Some((b, b.prefix()?))) else {
            return Ok(false);
        };
        let limit = match limit.map(|limit| strip(limit, prefix)) {
            Some(Err(side)) if side != ahead => return Ok(false),
            rest => rest.and_then(|rest| rest.ok()),
        };
        let mut at = self.data.at;
        let stride = ahead as isize;
        // What a short scan never gets to is decoded in vain.
        let mut left = 4 + self.scanned / 512;
        let next = || {
            left = left.checked_sub(1)?;
            let (suffix, payload) = (at < block.len()).then(|| block.entry(at))??;
            let entry = Entry::decode_live(bytes.get(payload)?, now)?;
            let is_within = limit.is_none_or(|limit| compare(limit, suffix) == ahead);
            at = at.wrapping_add_signed(stride);
            is_within.then(|| (block.onward(suffix), entry))
        };
        match out.fill(block.onward(prefix), self.meta.symbols.as_deref(), keys_only, next) {
            0 => Ok(false),
            1 => Ok(true),
            taken => {
                self.data.at = self.data.at.wrapping_add_signed(stride * (taken as isize - 1));
                self.land()
            }
        }
    }

    #[inline(never)]
    fn next_block(&mut self, direction: Direction) -> Result<bool> {
        if !self.index.step(direction) {
            let partitions = &self.meta.partitions;
            if !step(&mut self.partition.number, partitions.count, direction) {
                return Ok(false);
            }
            self.partition = partitions.get(&self.table.file, self.partition.number)?;
            self.load_index(direction)?;
        }
        self.scanned += self.data_at.len as u64;
        if self.scanned >= self.read_ahead_at {
            self.read_ahead(direction);
        }
        self.load_data(direction)?;
        self.land()
    }

    #[cold]
    fn read_ahead(&mut self, direction: Direction) {
        let window = self.scanned.clamp(READ_AHEAD.start, READ_AHEAD.end);
        let ahead = |at: u64, part: Range<u64>| match direction {
            Forward => at + part.start..at + part.end,
            Backward => at.saturating_sub(part.end)..at.saturating_sub(part.start),
        };
        let wanted = self.requested.saturating_sub(self.scanned)..2 * window;
        self.table.file.read_ahead(ahead(self.data_at.offset, wanted));
        self.read_ahead_at = self.scanned + window / 2;
        self.requested = self.scanned + 2 * window;
    }

    fn index_at(&self) -> Extent {
        Extent::of_index_block(&self.partition)
    }

    fn load_index(&mut self, direction: Direction) -> Result<()> {
        (self.index.count, self.data.count) = (0, 0);
        self.table.prefetch(self.index_at());
        self.index = self.enter(self.table.read(self.index_at())?, self.index_at(), direction)?;
        Ok(())
    }

    #[inline]
    fn load_data(&mut self, direction: Direction) -> Result<()> {
        self.data.count = 0;
        let at =
            Block::new(&self.index.bytes).and_then(|b| Extent::of_data_block(b, self.index.at));
        self.data_at = at.ok_or_else(|| self.table.malformed(self.index_at()))?;
        self.prefetch(direction);
        self.data =
            self.enter(self.table.read_data(self.meta, self.data_at)?, self.data_at, direction)?;
        let prefix = Block::new(&self.data.bytes).and_then(Block::prefix);
        prefix.ok_or_else(|| self.table.malformed(self.data_at))?.clone_into(&mut self.key);
        self.prefix_len = self.key.len();
        Ok(())
    }

    /// Starts loading the block after next and, just after a seek, the two before it.
    #[inline]
    fn prefetch(&self, direction: Direction) {
        let Extent { offset, len } = self.data_at;
        for ahead in if self.scanned == 0 { 0..3 } else { 2..3 } {
            let ahead = ahead * len as u64;
            let offset =
                if direction == Forward { offset + ahead } else { offset.saturating_sub(ahead) };
            self.table.prefetch(Extent { offset, len });
        }
    }

    /// The first entry of a block that a scan in `direction` meets.
    #[inline]
    fn enter(&self, bytes: Cow<'a, [u8]>, from: Extent, direction: Direction) -> Result<Spot<'a>> {
        let count = Block::new(&bytes).ok_or_else(|| self.table.malformed(from))?.len();
        Ok(Spot { bytes, at: if direction == Forward { 0 } else { count - 1 }, count })
    }

    #[inline(always)]
    fn land(&mut self) -> Result<bool> {
        let bytes = &*self.data.bytes;
        match Block::new(bytes).and_then(|block| block.entry(self.data.at)) {
            Some((suffix, payload)) if Entry::is_valid(&bytes[payload.clone()]) => {
                self.key.truncate(self.prefix_len);
                self.key.extend_from_slice(suffix);
                self.payload = payload;
                Ok(true)
            }
            _ => Err(self.table.malformed(self.data_at)),
        }
    }
}
