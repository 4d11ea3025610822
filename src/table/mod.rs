//! SSTables: immutable sorted files, each with part of one keyspace.
//!
//! A table has at most one entry for a key and no sequence numbers. Which of two tables is newer
//! follows from their levels, and a snapshot keeps its moment by holding on to the tables of it.
//!
//! The entries are in data blocks of a few hundred bytes. A *partition* is up to 32 of them, with an
//! index block and a filter. Only the list of partitions is kept on the heap. All else is read from
//! the file each time, and checked whenever an answer rests on it, so there is no cache to size or
//! to go bad.

pub(crate) mod blob;
mod block;
mod builder;
mod cursor;
mod decoded_batch;
mod encoder;
pub(crate) mod fences;
mod filter;
mod footer;
mod layout;
mod meta;
mod salvage;
mod store;
mod summary;
mod survey;
mod symbols;
mod value;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use block::Block;
pub(crate) use builder::{Draft, TableBuilder};
pub(crate) use cursor::TableCursor;
pub(crate) use decoded_batch::DecodedBatch;
pub(crate) use encoder::{LONG_VALUE, Sample};
use footer::Footer;
pub(crate) use meta::Label;
use meta::Meta;
pub(crate) use salvage::{Finding, salvage};
use store::Charge;
pub(crate) use store::Store;
pub(crate) use summary::Summary;
use survey::Survey;
pub(crate) use symbols::Symbols;
pub(crate) use value::ValueBuffer;

use crate::env::cpu;
use crate::env::fs::{DataFile, Name};
use crate::env::lock::Mutex;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::{CHECKSUM_LEN, Decoder};
use crate::format::entry::Entry;
use crate::format::number::{FileNumber, Level};
use crate::key::hash::KeyHash;
use crate::key::order::{KeyRange, containing};

/// No data block is larger: it has 16 KiB of entries or one entry, and a key has at most 64 KiB.
const MAX_BLOCK_LEN: usize = 128 << 10;

/// The blob files of the tables being opened, so that each gets one handle.
pub(crate) type BlobFiles = HashMap<FileNumber, Arc<DataFile>>;

pub(crate) struct Table {
    meta: OnceLock<(Meta, Charge)>,
    pub file: DataFile,
    pub summary: Summary,
    /// In the order of `summary.blobs`.
    pub blobs: Box<[Arc<DataFile>]>,
    survey: Mutex<Option<Arc<Survey>>>,
    charge: Charge,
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
    fn of_index_block(meta: &Meta, partition: usize) -> Self {
        let [this, next] = [partition, partition + 1].map(|at| meta.partitions[at].index);
        Self { offset: this.into(), len: (next - this) as usize }
    }

    #[inline]
    fn of_filter_line(meta: &Meta, partition: usize, hash: KeyHash) -> Self {
        let [this, next] = [partition, partition + 1].map(|at| meta.partitions[at].filter as usize);
        let line = hash.slot((next - this) / filter::LINE_LEN);
        Self { offset: (this + line * filter::LINE_LEN) as u64, len: filter::LINE_LEN }
    }
}

impl Table {
    /// Describes a table without touching its file.
    pub fn new(
        store: &Arc<Store>,
        file: DataFile,
        summary: Summary,
        blobs: &mut BlobFiles,
    ) -> Self {
        let blob = |blob: &summary::BlobUse| {
            let folder = store.folder.clone();
            let name = Name::Blob(blob.number);
            let file = || Arc::new(DataFile::new(folder, name, blob.number, blob.file_len));
            blobs.entry(blob.number).or_insert_with(file).clone()
        };
        let blobs: Box<[_]> = summary.blobs.iter().map(blob).collect();
        let keys = 2 * (summary.span.start.len() + summary.span.end.len());
        let charge = store.charge(size_of::<Self>() + 256 + keys + 32 * blobs.len());
        Self { meta: OnceLock::new(), file, summary, blobs, survey: Mutex::default(), charge }
    }

    /// Opens a table of which only the name is known.
    pub fn discover(store: &Arc<Store>, name: Name) -> Result<(Label, Self)> {
        let (_, len) = store.folder.open(name)?;
        let mut file = DataFile::new(store.folder.clone(), name, FileNumber(0), len);
        file.salt = Footer::read(&file, meta::MAGIC)?.salt;
        let (label, _) = meta::read(&file, store)?;
        let table = Self::new(store, file, label.summary.clone(), &mut BlobFiles::new());
        Ok((label, table))
    }

    /// Whether the table or blob file of this name ends as only ours do.
    pub fn has_our_footer(store: &Store, name: Name) -> Result<bool> {
        let (_, len) = store.folder.open(name)?;
        let file = DataFile::new(store.folder.unmapped(), name, FileNumber(0), len);
        let magic = if matches!(name, Name::Blob(_)) { blob::MAGIC } else { meta::MAGIC };
        match Footer::read(&file, magic) {
            Err(error) if error.kind() == ErrorKind::Corruption => Ok(false),
            read => read.map(|_| true),
        }
    }

    /// A handle on the files of the same names in another store.
    pub fn reopened(&self, store: &Arc<Store>, blobs: &mut BlobFiles) -> Self {
        Self::new(store, self.file.reopened(&store.folder), self.summary.clone(), blobs)
    }

    /// Whether a read has met damage in it, or in a large value that it points to.
    pub fn is_damaged(&self) -> bool {
        self.file.damage().is_some()
    }

    /// Its number, and the level in its name. In quarantine, its run has a deeper one.
    pub fn id(&self) -> (FileNumber, Level) {
        let Name::Table(number, level) = self.file.name else { unreachable!("named when placed") };
        (number, level)
    }

    pub fn span(&self) -> &KeyRange {
        &self.summary.span
    }

    /// Its own bytes and those of the large values that it points to.
    pub fn weight(&self) -> u64 {
        self.summary.blobs.iter().fold(self.file.len, |sum, blob| sum.saturating_add(blob.used))
    }

    /// The table's file and its blob files.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        [&self.file].into_iter().chain(self.blobs.iter().map(|blob| &**blob))
    }

    #[inline]
    pub fn meta(&self) -> Result<&Meta> {
        self.meta.get().map_or_else(|| self.load_meta(), |(meta, _)| Ok(meta))
    }

    #[cold]
    fn load_meta(&self) -> Result<&Meta> {
        let store = &self.charge.store;
        let (_, meta) = meta::read(&self.file, store)?;
        let charge = store.charge(meta.heap_bytes());
        Ok(&self.meta.get_or_init(|| (meta, charge)).0)
    }

    /// The range tombstone that deletes `key` from older tables.
    #[inline]
    pub fn covering(&self, key: &[u8]) -> Result<Option<&KeyRange>> {
        Ok(containing(&self.meta()?.ranges, |range| range, key))
    }

    /// At least 1.
    pub fn partition_count(&self) -> Result<u64> {
        Ok(self.meta()?.partition_count().max(1) as u64)
    }

    /// An estimate of how much of the weight lies in `range`.
    pub fn weight_in(&self, range: &KeyRange) -> u64 {
        if range.intersection(self.span()) == *self.span() {
            return self.weight();
        }
        self.meta().map_or(0, |meta| {
            let partitions =
                meta.fences.rank(&range.end).saturating_sub(meta.fences.rank(&range.start));
            self.weight() / meta.partition_count().max(1) as u64 * partitions as u64
        })
    }

    /// Starts loading the filter line and index block that [`Self::locate`] will read.
    pub fn prefetch_index(&self, key: &[u8], hash: KeyHash) {
        if let Ok(meta) = self.meta()
            && let Some(partition) = meta.fences.rank(key).checked_sub(1)
        {
            self.prefetch(Extent::of_filter_line(meta, partition, hash));
            self.prefetch(Extent::of_index_block(meta, partition));
        }
    }

    #[inline]
    fn prefetch(&self, at: Extent) {
        self.file.prefetch(at.offset, at.len);
    }

    /// Touches the middle of a partition's data blocks before it is known which of them is wanted.
    /// That loads their page table entries, which takes as long as loading a block.
    #[inline]
    fn prefetch_data(&self, meta: &Meta, partition: usize) {
        let [this, next] = [partition, partition + 1].map(|at| meta.partitions[at].data);
        self.file.peek(this.midpoint(next).into(), 1).inspect(|byte| cpu::prefetch(byte.as_ptr()));
    }

    /// The only data block that can hold `key`, which is then on its way into the cache. If the key
    /// is `likely` to be here, its index block is loaded without waiting for the filter's answer.
    #[inline]
    pub fn locate(&self, key: &[u8], hash: KeyHash, likely: bool) -> Result<Option<Lead>> {
        let meta = self.meta()?;
        let Some(partition) = meta.fences.rank(key).checked_sub(1) else { return Ok(None) };
        let line_at = Extent::of_filter_line(meta, partition, hash);
        let index_at = Extent::of_index_block(meta, partition);
        if likely {
            self.prefetch(index_at);
        }
        if !self.may_contain(line_at, hash)? {
            return Ok(None);
        }
        self.prefetch_data(meta, partition);
        let sealed = self.file.read_raw(index_at.offset, index_at.len)?;
        let index = &sealed[..sealed.len().saturating_sub(CHECKSUM_LEN)];
        match Extent::for_key(index, key).filter(|at| at.offset < meta.partitions[0].filter.into())
        {
            Some(data_at) => {
                self.prefetch(data_at);
                Ok(Some(Lead { index_at, data_at }))
            }
            None => Err(self.read(index_at).err().unwrap_or_else(|| self.malformed(index_at))),
        }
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
        let partitions = &self.meta()?.partitions;
        let lines = partitions[0].filter..partitions[partitions.len() - 1].filter;
        self.file.read_ahead(lines.start.into()..self.file.len);
        for offset in lines.step_by(filter::LINE_LEN) {
            self.file.read(offset.into(), filter::LINE_LEN).map(drop).unwrap_or_else(&mut damaged);
        }
        Ok(())
    }
}
