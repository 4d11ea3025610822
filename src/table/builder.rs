//! Writes one table, and the blob file for its large values, from ascending entries.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::blob::BlobWriter;
use super::draft::Body;
use super::encoder::{Encoder, LONG_VALUE, Sample};
use super::layout::Layout;
use super::meta::Label;
use super::pack::Survivors;
use super::staging::Staging;
use super::summary::{BlobUse, ExpirySample};
use super::symbols::Usage;
use super::value::ValueBuffer;
use super::{Draft, Store, Summary, Symbols, Table};
use crate::env::fs::{DataFile, FileWriter};
use crate::error::Result;
use crate::format::entry::{Codec, Entry, Kind};
use crate::format::number::{FileNumber, KeyspaceId, Seq};
use crate::key::order::{KeyRange, copy_edge};
use crate::version::catalog::{Compression, KeyspaceInfo};

/// A deflated block must stay within its limit with such a value in it.
const LARGEST_DENSE_VALUE: usize = 32 << 10;

/// What the tables of one flush or compaction have in common.
#[derive(Clone)]
pub(crate) struct Blueprint {
    pub space: KeyspaceId,
    pub info: KeyspaceInfo,
    pub seq: Seq,
    pub survivors: Survivors,
    /// The length at which a table is full.
    pub table_len: u64,
    /// A table that is shorter than this, with its large values, is left for a pack to take.
    pub packed_len: u64,
    pub symbols: Option<Arc<Symbols>>,
    pub sample: Sample,
}

pub(crate) struct TableBuilder {
    store: Arc<Store>,
    blueprint: Blueprint,
    layout: Layout,
    encoder: Encoder,
    staging: Staging,
    long_value: Vec<u8>,
    /// A value has been copied in the form that the inherited symbols gave it.
    symbols_fixed: bool,
    symbol_usage: Usage,
    expanded: ValueBuffer,
    blob: Option<BlobWriter>,
    /// The older blob files that it points into, and how much of each it uses.
    older_blobs: BTreeMap<FileNumber, (Arc<DataFile>, u64)>,
    expiry: ExpirySample,
}

impl TableBuilder {
    pub fn new(store: &Arc<Store>, blueprint: Blueprint) -> Self {
        let file = FileWriter::new(&store.folder, store.sizes.write_buffer);
        let compression = blueprint.info.compression;
        Self {
            store: store.clone(),
            layout: Layout::new(file, compression == Compression::Dense),
            encoder: Encoder::new(compression, blueprint.symbols.clone(), blueprint.sample.clone()),
            blueprint,
            staging: Staging::default(),
            long_value: Vec::new(),
            symbols_fixed: false,
            symbol_usage: Usage::new(),
            expanded: ValueBuffer::default(),
            blob: None,
            older_blobs: BTreeMap::new(),
            expiry: ExpirySample::new(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        let blob_len = self.blob.as_ref().map_or(0, BlobWriter::len);
        self.layout.data_len() + blob_len >= self.blueprint.table_len || self.is_index_full()
    }

    #[inline]
    fn is_index_full(&self) -> bool {
        self.layout.index_len() >= self.store.sizes.table_index
    }

    /// A table that may yet go into a pack keeps its large values, which would need a file.
    #[inline]
    fn belongs_in_blob(&self, value: &[u8]) -> bool {
        let Blueprint { info, packed_len, .. } = &self.blueprint;
        let len_with_it =
            || self.layout.data_len() + (self.staging.heap_bytes() + value.len()) as u64;
        let overfills_block =
            info.compression == Compression::Dense && value.len() > LARGEST_DENSE_VALUE;
        value.len() >= LONG_VALUE
            && (self.blob.is_some() || overfills_block || len_with_it() >= *packed_len)
    }

    /// Adds an entry whose body is plain.
    #[inline]
    pub fn add(&mut self, key: &[u8], entry: Entry<'_>) -> Result<()> {
        if entry.body.len() < LONG_VALUE {
            return self.stage(key, entry, !entry.body.is_empty(), 0);
        }
        let mut buffer = take(&mut self.long_value);
        let large = self.belongs_in_blob(entry.body);
        let entry = match self.encoder.compress_long(entry.body, !large, &mut buffer) {
            true => Entry { codec: Codec::Lz4, body: &buffer, ..entry },
            false => entry,
        };
        if large { self.add_to_blob(key, entry) } else { self.stage(key, entry, false, 0) }?;
        self.long_value = buffer;
        Ok(())
    }

    /// Adds an entry of another table, without decoding it where that is possible. A large value
    /// stays where it is unless `relocate` names its blob file.
    #[inline]
    pub fn copy(
        &mut self,
        key: &[u8],
        entry: Entry<'_>,
        from: &Table,
        relocate: impl FnOnce(FileNumber) -> bool,
    ) -> Result<()> {
        if entry.in_blob {
            let (pointer, file) = from.follow(entry.body)?;
            if relocate(pointer.number) {
                let body = &from.read_blob(entry.body)?;
                return self.add_to_blob(key, Entry { body, ..entry });
            }
            let used = &mut self.older_blobs.entry(pointer.number).or_insert((file.clone(), 0)).1;
            *used = file.len.min(*used + pointer.len as u64);
            return self.stage(key, entry, false, pointer.len);
        }
        if self.encoder.accepts(entry.codec, &from.meta()?.symbols) {
            if let (Codec::Symbols, Some(symbols)) = (entry.codec, &self.encoder.symbols) {
                self.symbols_fixed = true;
                self.symbol_usage.note(entry.body, symbols);
            }
            if entry.codec == Codec::Lz4 && self.belongs_in_blob(entry.body) {
                return self.add_to_blob(key, entry);
            }
            return self.stage(key, entry, false, 0);
        }
        let mut value = take(&mut self.expanded);
        from.expand(entry, &mut value)?;
        self.add(key, Entry { codec: Codec::Plain, body: &value, ..entry })?;
        self.expanded = value;
        Ok(())
    }

    fn add_to_blob(&mut self, key: &[u8], entry: Entry<'_>) -> Result<()> {
        let blob = self.blob.get_or_insert_with(|| BlobWriter::new(&self.store, key));
        let pointer = blob.add(key, entry.body)?;
        let mut body = Vec::new();
        pointer.encode(&mut body);
        self.stage(key, Entry { in_blob: true, body: &body, ..entry }, false, pointer.len)
    }

    #[inline]
    fn stage(
        &mut self,
        key: &[u8],
        entry: Entry<'_>,
        to_compress: bool,
        blob_len: usize,
    ) -> Result<()> {
        let expiry = entry.time.filter(|_| entry.kind == Kind::Put);
        self.expiry.add(expiry, (key.len() + entry.encoded_len() + blob_len) as u64);
        if !to_compress && self.staging.is_empty() {
            return self.layout.add(key, entry);
        }
        self.staging.push(key, entry, to_compress);
        if self.staging.heap_bytes() >= self.store.sizes.staging { self.drain() } else { Ok(()) }
    }

    /// Compresses the staged entries and lays them out.
    fn drain(&mut self) -> Result<()> {
        let Self { store, encoder, staging, .. } = self;
        let may_retrain = !self.symbols_fixed;
        let codec =
            staging.compress(|values, out| encoder.compress_short(store, values, may_retrain, out));
        for (key, entry, is_newly_compressed) in staging.iter(codec) {
            let has_new_codes = is_newly_compressed && entry.codec == Codec::Symbols;
            if let Some(symbols) = encoder.symbols.as_ref().filter(|_| has_new_codes) {
                self.symbol_usage.note(entry.body, symbols);
            }
            self.layout.add(key, entry)?;
        }
        staging.clear();
        Ok(())
    }

    /// Writes and syncs the files, unless a pack is to take the table. There must be an entry or a range tombstone.
    /// Also returns the symbols, for the next table to inherit.
    pub fn finish(
        mut self,
        ranges: &[KeyRange],
        deleted_bytes: u64,
    ) -> Result<(Draft, Option<Arc<Symbols>>)> {
        self.drain()?;
        self.layout.census.is_full = self.is_index_full();
        let Blueprint { space, info, seq, survivors, packed_len, .. } = self.blueprint;
        let mut used = take(&mut self.older_blobs);
        if let Some(blob) = self.blob.take() {
            let file = Arc::new(blob.finish()?);
            used.insert(file.salt, (file.clone(), file.len));
        }
        let keys = self.layout.close_data()?;
        let blob_use = |(&number, (file, used)): (_, &(Arc<DataFile>, u64))| BlobUse {
            number,
            file_len: file.len,
            used: *used,
        };
        let span = KeyRange::hull(keys.iter().chain(ranges)).expect("a table is not empty");
        let summary = Summary {
            span: KeyRange { start: copy_edge(&span.start), end: copy_edge(&span.end) },
            seq,
            entries: self.layout.entries,
            range_tombstones: ranges.len() as u64,
            deleted_bytes: deleted_bytes.min(1 << 46),
            stale_at: self.expiry.stale_at(),
            blobs: used.iter().map(blob_use).collect(),
            census: Some(self.layout.census),
        };
        let label = Label { space, info, summary, survivors };
        let symbols = self.encoder.symbols.as_ref().and_then(|all| self.symbol_usage.used_of(all));
        let file = self.layout.finish(&label, ranges, symbols.as_ref())?;
        let end = file.place();
        let in_blobs: u64 = label.summary.blobs.iter().map(|blob| blob.used).sum();
        let body = match end.offset + in_blobs < packed_len {
            true => Body::Unwritten(file.into_bytes()),
            false => Body::File(file.finish()?),
        };
        let blobs = used.into_values().map(|(file, _)| file).collect();
        Ok((Draft { body, salt: end.file, summary: label.summary, blobs }, self.encoder.symbols))
    }
}
