//! Arranges a table's file: the data blocks, then all filters, all index blocks and the meta block.

use super::block::BlockBuilder;
use super::filter::{self, LINE_LEN};
use super::meta::{self, Contents, Label};
use super::partitions::Listed;
use super::summary::Census;
use super::symbols::Symbols;
use crate::env::fs::FileWriter;
use crate::error::Result;
use crate::format::encoding::{CHECKSUM_LEN, Decoder, Encode};
use crate::format::entry::{Entry, Kind};
use crate::key::hash::KeyHash;
use crate::key::order::{KeyRange, shared_len};

// The most entries and bytes in a block. A get checks a whole data block.
const DATA_BLOCK: (usize, usize) = (32, 640);
const DENSE_BLOCK: (usize, usize) = (1024, 16 << 10);
const INDEX_BLOCK: (usize, usize) = (32, 4096);
const DEFLATE_LEVEL: u8 = 3;

pub(super) struct Layout {
    file: FileWriter,
    deflated: bool,
    pub entries: u64,
    pub census: Census,
    data: BlockBuilder,
    index: BlockBuilder,
    first_key: Vec<u8>,
    /// The last key of the data blocks written so far.
    last_key: Vec<u8>,
    /// Of the keys in this partition, and then of those in the open data block.
    hashes: Vec<KeyHash>,
    partition_keys: usize,
    partition_len: usize,
    filters: Vec<[u8; LINE_LEN]>,
    indexes: Vec<u8>,
    /// Their list, encoded.
    partitions: Vec<u8>,
    partition_count: usize,
    scratch: (Vec<u8>, Vec<u8>),
}

impl Layout {
    pub fn new(file: FileWriter, deflated: bool) -> Self {
        let (entries, bytes) = if deflated { DENSE_BLOCK } else { DATA_BLOCK };
        Self {
            file,
            deflated,
            entries: 0,
            census: Census::default(),
            data: BlockBuilder::new(entries, bytes),
            index: BlockBuilder::new(INDEX_BLOCK.0, INDEX_BLOCK.1),
            first_key: Vec::new(),
            last_key: Vec::new(),
            hashes: Vec::new(),
            partition_keys: 0,
            partition_len: 0,
            filters: Vec::new(),
            indexes: Vec::new(),
            partitions: Vec::new(),
            partition_count: 0,
            scratch: Default::default(),
        }
    }

    #[inline]
    pub fn data_len(&self) -> u64 {
        self.file.place().offset
    }

    /// What is held in memory until the end.
    #[inline]
    pub fn index_len(&self) -> usize {
        self.filters.len() * LINE_LEN + self.indexes.len() + 2 * self.partitions.len()
    }

    #[inline]
    pub fn add(&mut self, key: &[u8], entry: Entry<'_>) -> Result<()> {
        while !self.data.try_add(key, entry.encoded_len(), |out| entry.encode(out)) {
            self.write_data_block()?;
        }
        let hash = KeyHash::of(key);
        self.hashes.push(hash);
        self.entries += 1;
        self.census.digest.toggle(hash);
        self.census.has_unmerged |= entry.kind == Kind::Unmerged;
        if let Some(expiry) = entry.time {
            let first = self.census.first_expiry.get_or_insert(expiry);
            *first = expiry.min(*first);
        }
        Ok(())
    }

    fn write_data_block(&mut self) -> Result<()> {
        let (mut fence, mut extent) = std::mem::take(&mut self.scratch);
        let first = self.data.first_key();
        if self.data_len() == 0 {
            first.clone_into(&mut self.first_key);
            first.clone_into(&mut fence);
        } else {
            // The shortest key that parts this block from the one before.
            first[..first.len().min(shared_len(&self.last_key, first) + 1)].clone_into(&mut fence);
        }
        self.data.last_key().clone_into(&mut self.last_key);

        let block = self.data.finish();
        let (offset, len) = match self.deflated {
            true => {
                self.file.write_sealed(&miniz_oxide::deflate::compress_to_vec(block, DEFLATE_LEVEL))
            }
            false => self.file.write_sealed(block),
        }?;
        extent.clear();
        extent.extend_from_slice(&u32::try_from(offset).expect("tables are bounded").to_le_bytes());
        extent.varint(len as u64);
        while !self.index.try_add(&fence, extent.len(), |out| out.extend_from_slice(&extent)) {
            self.close_partition();
        }
        self.partition_keys = self.hashes.len();
        self.partition_len += len;
        self.scratch = (fence, extent);
        Ok(())
    }

    fn close_partition(&mut self) {
        let fence = self.index.first_key().to_vec();
        let earlier_lines = self.filters.len();
        filter::build(&self.hashes[..self.partition_keys], &mut self.filters);
        self.hashes.drain(..self.partition_keys);
        let index = self.index.finish();
        self.indexes.extend_from_slice(index);
        let listed = Listed {
            fence: &fence,
            data_len: std::mem::take(&mut self.partition_len) as u32,
            filter_len: ((self.filters.len() - earlier_lines) * LINE_LEN) as u32,
            index_len: (index.len() + CHECKSUM_LEN) as u32,
        };
        listed.encode(&mut self.partitions);
        self.partition_count += 1;
    }

    /// Ends the entries, and returns the range of their keys if there are any.
    pub fn close_data(&mut self) -> Result<Option<KeyRange>> {
        if self.data.is_empty() {
            return Ok(None);
        }
        self.write_data_block()?;
        self.close_partition();
        Ok(Some(KeyRange::inclusive(&self.first_key, &self.last_key)))
    }

    pub fn finish(
        mut self,
        label: &Label,
        ranges: &[KeyRange],
        symbols: Option<&Symbols>,
    ) -> Result<FileWriter> {
        self.file.align(LINE_LEN)?;
        let filters_at = self.data_len();
        for line in &mut self.filters {
            filter::seal(line, self.file.place());
            self.file.write(line)?;
        }
        let mut indexes = &self.indexes[..];
        let mut list = Decoder(&self.partitions);
        while let Some(partition) = Listed::decode(&mut list) {
            let (index, rest) = indexes.split_at(partition.index_len as usize - CHECKSUM_LEN);
            self.file.write_sealed(index)?;
            indexes = rest;
        }
        let contents = Contents {
            ranges,
            deflated: self.deflated,
            symbols,
            filters_at,
            partition_count: self.partition_count,
            partitions: &self.partitions,
        };
        meta::write(&mut self.file, label, &contents)?;
        Ok(self.file)
    }
}
