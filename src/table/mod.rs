//! SSTables: immutable sorted files, each with part of one keyspace.
//!
//! A table has at most one entry for a key and no sequence numbers. Which of two tables is newer
//! follows from their levels, and a snapshot keeps its moment by holding on to the tables of it.
//!
//! The entries are in data blocks of a few hundred bytes. A *partition* is up to 32 of them, with an
//! index block and a filter. Only the list of partitions is kept on the heap, as far as memory allows.
//! All else is read from the file each time, and checked whenever an answer rests on it, so there is
//! no block cache to size or to go bad.

pub(crate) mod blob;
mod block;
mod builder;
mod checksums;
mod cursor;
mod decoded_batch;
mod draft;
mod encoder;
pub(crate) mod fences;
mod filter;
mod layout;
mod meta;
pub(crate) mod pack;
mod partitions;
mod salvage;
mod shared_files;
mod staging;
mod store;
mod summary;
mod survey;
mod symbols;
mod training;
mod value;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use block::Block;
pub(crate) use builder::{Blueprint, TableBuilder};
pub(crate) use cursor::TableCursor;
pub(crate) use decoded_batch::DecodedBatch;
pub(crate) use draft::Draft;
pub(crate) use encoder::Sample;
pub(crate) use meta::Label;
use meta::Meta;
use partitions::Partition;
pub(crate) use salvage::{Finding, salvage};
pub(crate) use shared_files::SharedFiles;
pub(crate) use store::Store;
#[cfg(all(test, not(miri)))]
pub(crate) use summary::Census;
pub(crate) use summary::Summary;
use survey::Survey;
pub(crate) use symbols::Symbols;
pub(crate) use value::ValueBuffer;

use crate::env::cpu;
use crate::env::fs::{DataFile, Footer, Magic, Name, StoredFile};
use crate::env::lock::Mutex;
use crate::env::memory::{Charge, Item};
use crate::error::{Error, Result};
use crate::format::encoding::{CHECKSUM_LEN, Decoder};
use crate::format::entry::Entry;
use crate::format::number::{FileNumber, Level};
use crate::key::hash::KeyHash;
use crate::key::order::{KeyRange, containing};

/// No data block is larger: it has 16 KiB of entries or one entry, and a key has at most 64 KiB.
const MAX_BLOCK_LEN: usize = 128 << 10;

/// Between two and three data blocks.
const GUESS_LEN: usize = 1536;

/// What a table's name says, or its pack's directory. It orders tables for a repair.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TableId {
    pub number: FileNumber,
    /// That of its run, but in quarantine, where the run has a deeper one.
    pub level: Level,
}

impl TableId {
    fn new(number: FileNumber, level: Level) -> Self {
        Self { number, level: level.min(Level::BOTTOM) }
    }
}

pub(crate) struct Table {
    meta: OnceLock<Meta>,
    pub file: DataFile,
    pub summary: Summary,
    pub id: TableId,
    /// In the order of `summary.blobs`.
    pub blobs: Box<[Arc<DataFile>]>,
    /// The bytes of older tables that it replaces or deletes, once that has been measured.
    pub hidden_bytes: OnceLock<u64>,
    survey: Mutex<Option<Arc<Survey>>>,
    store: Arc<Store>,
    _charges: [Charge; 2],
}

/// Where a block lies, checksum included.
#[derive(Clone, Copy, PartialEq)]
struct Extent {
    offset: u64,
    len: usize,
}

/// Where a key may be, according to an index block that has not been checked.
#[derive(Clone, Copy)]
pub(crate) struct Lead {
    index_at: Extent,
    data_at: Extent,
}

/// An index block that is on its way into the cache.
pub(crate) struct SeekLead<'a> {
    table: &'a Table,
    index_at: Extent,
}

impl SeekLead<'_> {
    /// Starts loading the data block. This is only a hint, so the index block is not checked.
    pub fn prefetch_block(&self, key: &[u8]) {
        let Extent { offset, len } = self.index_at;
        let index = self.table.file.peek(offset, len.saturating_sub(CHECKSUM_LEN));
        index.and_then(|it| Extent::for_key(it, key)).inspect(|&at| self.table.prefetch(at));
    }
}

impl Extent {
    /// Reads the value of an index block's entry.
    #[inline(always)]
    fn of_data_block(index: Block<'_>, at: usize) -> Option<Self> {
        let mut input = Decoder(index.value(at)?);
        Some(Self { offset: input.u32()?.into(), len: input.varint::<u32>()? as usize })
    }

    /// The only one of an index block's data blocks that can hold `key`.
    #[inline(always)]
    fn for_key(index: &[u8], key: &[u8]) -> Option<Self> {
        let index = Block::new(index)?;
        Self::of_data_block(index, index.rank(key)?.0.saturating_sub(1))
    }

    #[inline]
    fn of_index_block(Partition { start, end, .. }: &Partition) -> Self {
        Self { offset: start.index.into(), len: (end.index - start.index) as usize }
    }

    #[inline]
    fn of_filter_line(Partition { start, end, .. }: &Partition, hash: KeyHash) -> Self {
        let line = hash.slot((end.filter - start.filter) as usize / filter::LINE_LEN);
        let offset = u64::from(start.filter) + (line * filter::LINE_LEN) as u64;
        Self { offset, len: filter::LINE_LEN }
    }
}

impl Table {
    fn new(
        store: &Arc<Store>,
        id: TableId,
        file: DataFile,
        summary: Summary,
        blobs: Box<[Arc<DataFile>]>,
    ) -> Self {
        // Its run and its index each keep a copy of a key.
        let keys = 2 * (summary.span.start.len() + summary.span.end.len());
        let heap = size_of::<Self>() + 256 + keys + 32 * blobs.len();
        let _charges = [
            store.memory.charge(Item::Tables, heap as u64),
            store.memory.charge(Item::TableFiles, file.len),
        ];
        let store = store.clone();
        let survey = Mutex::default();
        let hidden_bytes = OnceLock::new();
        Self {
            meta: OnceLock::new(),
            file,
            summary,
            id,
            blobs,
            hidden_bytes,
            survey,
            store,
            _charges,
        }
    }

    /// Opens the tables of a file of which only the name is known: one table, or a pack.
    pub fn discover(store: &Arc<Store>, name: Name) -> Vec<Result<(Label, Self)>> {
        let locate = || {
            let stored = Arc::new(StoredFile::find(&store.folder, name)?);
            Ok(match name {
                Name::Table(number, level) => {
                    vec![(TableId { number, level }, Footer::open(stored, Magic::TABLE)?.0)]
                }
                _ => pack::members(&stored)?.iter().map(|it| (it.id, it.within(&stored))).collect(),
            })
        };
        let open = |(id, file): (TableId, DataFile)| {
            let (label, _) = meta::read(&file, store)?;
            let table = SharedFiles::new(store).table(id, file, label.summary.clone());
            Ok((label, table))
        };
        match locate() {
            Ok(found) => found.into_iter().map(open).collect(),
            Err(error) => vec![Err(error)],
        }
    }

    /// Whether its index takes more of the heap than it would get now. A damaged table keeps its own.
    pub fn has_oversized_index(&self) -> bool {
        let allowed = self.store.sizes.index(&self.store.memory, self.file.len);
        self.meta.get().is_some_and(|meta| meta.partitions.is_oversized(allowed))
            && !self.is_damaged()
    }

    /// The same table, with nothing of its file on the heap.
    pub fn unloaded(&self) -> Self {
        let file = self.file.reopened(self.file.stored.clone());
        Self::new(&self.store, self.id, file, self.summary.clone(), self.blobs.clone())
    }

    /// Whether a read has met damage in it, or in a large value that it points to.
    pub fn is_damaged(&self) -> bool {
        self.file.damage().is_some()
    }

    /// The number of the pack that it lies in.
    pub fn pack(&self) -> Option<FileNumber> {
        if let Name::Pack(number) = self.file.stored.name { Some(number) } else { None }
    }

    pub fn span(&self) -> &KeyRange {
        &self.summary.span
    }

    /// Its own bytes and those of the large values that it points to.
    pub fn weight(&self) -> u64 {
        self.summary.blobs.iter().fold(self.file.len, |sum, blob| sum.saturating_add(blob.used))
    }

    /// The file that it lies in, and its blob files.
    pub fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        [&self.file.stored].into_iter().chain(self.blobs.iter().map(|blob| &blob.stored))
    }

    #[inline]
    pub fn meta(&self) -> Result<&Meta> {
        self.meta.get().map_or_else(|| self.load_meta(), Ok)
    }

    #[cold]
    fn load_meta(&self) -> Result<&Meta> {
        let (_, meta) = meta::read(&self.file, &self.store)?;
        Ok(self.meta.get_or_init(|| meta))
    }

    /// The range tombstone that deletes `key` from older tables.
    #[inline]
    pub fn covering(&self, key: &[u8]) -> Result<Option<&KeyRange>> {
        Ok(containing(&self.meta()?.ranges, |range| range, key))
    }

    /// At least 1.
    pub fn partition_count(&self) -> Result<u64> {
        Ok(self.meta()?.partitions.count.max(1) as u64)
    }

    /// An estimate of how much of the weight lies in `range`.
    pub fn weight_in(&self, range: &KeyRange) -> u64 {
        if range.covers(self.span()) {
            return self.weight();
        }
        if self.summary.entries == 0 {
            return 0;
        }
        let Ok(Meta { partitions, .. }) = self.meta() else { return 0 };
        let rank =
            |key| partitions.find(&self.file, key).ok().flatten().map_or(0, |it| it.number + 1);
        let within = rank(&range.end).saturating_sub(rank(&range.start));
        self.weight() / partitions.count.max(1) as u64 * within as u64
    }

    /// The partition for `key`, if finding it takes no read of the file.
    #[inline]
    fn peek_partition(&self, key: &[u8]) -> Option<Partition> {
        let partitions = Some(&self.meta.get()?.partitions).filter(|it| !it.is_thinned())?;
        partitions.find(&self.file, key).ok()?
    }

    /// Starts loading the filter line and index block that [`Self::locate`] will read.
    pub fn prefetch_index(&self, key: &[u8], hash: KeyHash) {
        if let Some(partition) = self.peek_partition(key) {
            self.prefetch(Extent::of_filter_line(&partition, hash));
            self.prefetch(Extent::of_index_block(&partition));
        }
    }

    /// Starts loading the index block that a seek to `key` will read.
    pub fn prefetch_seek(&self, key: &[u8]) -> Option<SeekLead<'_>> {
        let partition = self.peek_partition(key)?;
        let index_at = Extent::of_index_block(&partition);
        self.prefetch(index_at);
        self.prefetch_data(&partition);
        Some(SeekLead { table: self, index_at })
    }

    /// Starts loading that index block, and the data blocks that a short scan from `key` would read if the
    /// keys around it were evenly spread. Where they are, that spares a seek one wait for memory.
    pub fn prefetch_by_guess(&self, key: &[u8]) {
        if let (Some(meta), Some(partition)) = (self.meta.get(), self.peek_partition(key)) {
            self.prefetch(Extent::of_index_block(&partition));
            let offset =
                meta.partitions.guess(&partition, key).saturating_sub(GUESS_LEN as u64 / 3);
            self.prefetch(Extent { offset, len: GUESS_LEN });
        }
    }

    #[inline]
    fn prefetch(&self, at: Extent) {
        self.file.prefetch(at.offset, at.len);
    }

    /// Touches the middle of a partition's data blocks before it is known which of them is wanted.
    /// That loads their page table entries, which takes as long as loading a block.
    #[inline]
    fn prefetch_data(&self, Partition { start, end, .. }: &Partition) {
        let middle = self.file.peek(start.data.midpoint(end.data).into(), 1);
        middle.inspect(|byte| cpu::prefetch(byte.as_ptr()));
    }

    /// The only data block that can hold `key`, which is then on its way into the cache. If the key
    /// is `likely` to be here, its index block is loaded without waiting for the filter's answer.
    #[inline]
    pub fn locate(&self, key: &[u8], hash: KeyHash, likely: bool) -> Result<Option<Lead>> {
        let partitions = &self.meta()?.partitions;
        let Some(partition) = partitions.find(&self.file, key)? else { return Ok(None) };
        let line_at = Extent::of_filter_line(&partition, hash);
        let index_at = Extent::of_index_block(&partition);
        if likely {
            self.prefetch(index_at);
        }
        if !self.may_contain(line_at, hash)? {
            self.store.meters.count_filter_hit();
            return Ok(None);
        }
        self.prefetch_data(&partition);
        let sealed = self.file.read_raw(index_at.offset, index_at.len)?;
        let index = &sealed[..sealed.len().saturating_sub(CHECKSUM_LEN)];
        match Extent::for_key(index, key).filter(|at| at.offset < partitions.filters().start) {
            Some(data_at) => {
                self.prefetch(data_at);
                Ok(Some(Lead { index_at, data_at }))
            }
            None => Err(self.read(index_at).err().unwrap_or_else(|| self.malformed(index_at))),
        }
    }

    pub fn read_ahead(&self, Lead { data_at, .. }: Lead) {
        self.file.read_ahead(data_at.offset..data_at.offset + data_at.len as u64);
    }

    /// The payload of the entry for `key`, from the block that [`Self::locate`] gave.
    #[inline]
    pub fn get(&self, key: &[u8], lead: Lead) -> Result<Option<Cow<'_, [u8]>>> {
        let found = self.find_in(key, lead.data_at);
        // An intact data block that has the key is the right one, whatever led to it.
        if !matches!(found, Ok(Some(_)))
            && Extent::for_key(&self.read(lead.index_at)?, key) != Some(lead.data_at)
        {
            return Err(self.file.corrupt(lead.index_at.offset, "two reads of a block differ"));
        }
        found
    }

    #[inline(always)]
    fn find_in(&self, key: &[u8], data_at: Extent) -> Result<Option<Cow<'_, [u8]>>> {
        let data = self.read_data(self.meta()?, data_at)?;
        let find = || {
            let block = Block::new(&data)?;
            let (rank, true) = block.rank(key)? else { return Some(None) };
            let (_, payload) = block.entry(rank - 1)?;
            Entry::is_valid(&data[payload.clone()]).then_some(Some(payload))
        };
        let payload = find().ok_or_else(|| self.malformed(data_at))?;
        Ok(payload.map(|payload| match data {
            Cow::Borrowed(data) => Cow::Borrowed(&data[payload]),
            Cow::Owned(data) => Cow::Owned(data[payload].to_vec()),
        }))
    }

    /// False only if an intact filter says that `key` is not here.
    pub fn may_hold(&self, key: &[u8]) -> bool {
        !matches!(self.locate(key, KeyHash::of(key), false), Ok(None))
    }

    #[inline]
    fn may_contain(&self, at: Extent, hash: KeyHash) -> Result<bool> {
        let line = self.file.read_raw(at.offset, at.len)?;
        // A wrong "maybe" does no harm, so only a "no" is checked.
        if line.first_chunk().is_some_and(|line| filter::may_contain(line, hash)) {
            return Ok(true);
        }
        self.file.check(at.offset, &line).map(|()| false)
    }

    #[inline]
    fn read(&self, at: Extent) -> Result<Cow<'_, [u8]>> {
        self.file.read(at.offset, at.len)
    }

    #[inline]
    fn read_data(&self, meta: &Meta, at: Extent) -> Result<Cow<'_, [u8]>> {
        let stored = self.read(at)?;
        if !meta.deflated {
            return Ok(stored);
        }
        let inflated = miniz_oxide::inflate::decompress_to_vec_with_limit(&stored, MAX_BLOCK_LEN);
        inflated.map(Cow::Owned).map_err(|_| self.malformed(at))
    }

    #[cold]
    fn malformed(&self, at: Extent) -> Error {
        self.file.corrupt(at.offset, "a block is malformed")
    }

    /// Checks what a scan does not read: that the filters are intact.
    pub fn check_filters(&self, mut damaged: impl FnMut(Error)) -> Result<()> {
        let lines = self.meta()?.partitions.filters();
        self.file.read_ahead(lines.start..self.file.len);
        for offset in lines.step_by(filter::LINE_LEN) {
            self.file.read(offset, filter::LINE_LEN).map(drop).unwrap_or_else(&mut damaged);
        }
        Ok(())
    }
}
