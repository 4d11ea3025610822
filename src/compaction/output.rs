//! Cuts one ascending stream of entries and range tombstones into tables.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::hidden::estimate_within;
use crate::env::memory::Item;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::number::Seq;
use crate::key::order::{KeyRange, compare};
use crate::table::pack::Survivors;
use crate::table::{Blueprint, Draft, Sample, Store, Table, TableBuilder};
use crate::version::catalog::Space;
use crate::version::{Run, overlapping, tables};

pub(crate) struct Output {
    store: Arc<Store>,
    blueprint: Blueprint,
    /// The runs that the new tables will lie on.
    beneath: Vec<Arc<Run>>,
    ranges: VecDeque<KeyRange>,
    /// Ascending keys that no table may straddle.
    split_keys: VecDeque<Bytes>,
    builder: Option<TableBuilder>,
    deleted_bytes: u64,
    /// Range tombstones stay on the heap, however little they delete. Counting each as this much
    /// has compaction carry them out before there is one for each kibibyte of the memory limit,
    /// over all keyspaces. Those of a flush are few enough as it is.
    least_range_bytes: u64,
    is_compaction: bool,
    drafts: Vec<Draft>,
}

impl Output {
    /// Values are compressed like those of `model`, for as long as that works well.
    pub fn new(store: &Arc<Store>, space: &Space, seq: Seq, model: Option<&Arc<Table>>) -> Self {
        let blueprint = Blueprint {
            space: space.id,
            info: space.info.clone(),
            seq,
            survivors: Survivors::default(),
            table_len: store.sizes.table,
            packed_len: 0,
            symbols: model.and_then(|table| table.meta().ok()?.symbols.clone()),
            sample: Sample::default(),
        };
        Self::of(store, blueprint)
    }

    /// For later keys of a bulk load, with the symbols that this has come to.
    pub(super) fn successor(&self) -> Self {
        Self::of(&self.store, self.blueprint.clone())
    }

    fn of(store: &Arc<Store>, blueprint: Blueprint) -> Self {
        Self {
            store: store.clone(),
            blueprint,
            beneath: Vec::new(),
            ranges: VecDeque::new(),
            split_keys: VecDeque::new(),
            builder: None,
            deleted_bytes: 0,
            least_range_bytes: 1,
            is_compaction: false,
            drafts: Vec::new(),
        }
    }

    /// Shows values from all over the input, to choose their compression by.
    pub(super) fn with_sample<'v>(mut self, values: impl Iterator<Item = &'v [u8]>) -> Self {
        self.blueprint.sample = Sample::new(values, self.store.sizes.staging);
        self
    }

    /// Says whether small tables are left for a pack to take.
    pub(super) fn packing(mut self, may_pack: bool) -> Self {
        self.blueprint.packed_len = if may_pack { self.store.sizes.packed_table() } else { 0 };
        self
    }

    pub(super) fn of_compaction(mut self, table_len: u64, survivors: Survivors) -> Self {
        self.blueprint.table_len = table_len;
        self.blueprint.survivors = survivors;
        self.is_compaction = true;
        self
    }

    /// Says what lies beneath.
    pub(super) fn over(self, beneath: &[Arc<Run>], split_keys: Vec<Bytes>) -> Self {
        let least_range_bytes =
            if self.is_compaction { self.least_range_bytes(beneath) } else { 1 };
        Self { beneath: beneath.to_vec(), split_keys: split_keys.into(), least_range_bytes, ..self }
    }

    /// A range tombstone that deletes less than this is better written as point tombstones.
    pub(super) fn narrow_range_bytes(&self) -> u64 {
        self.least_range_bytes.min(self.store.sizes.write_buffer as u64)
    }

    /// Adds the part of a range tombstone that lies over older tables. Ranges come in their order,
    /// each before any key from its start on.
    pub(super) fn add_range(&mut self, range: KeyRange) {
        let spans = || overlapping(&self.beneath, &range).map(|table| table.span());
        if spans().any(|span| span.covers(&range)) {
            self.ranges.push_back(range);
        } else if let Some(occupied) = KeyRange::hull(spans()) {
            self.ranges.push_back(range.intersection(&occupied));
        }
    }

    fn least_range_bytes(&self, beneath: &[Arc<Run>]) -> u64 {
        let own: u64 = tables(beneath).map(|table| table.weight()).sum();
        let all = self.store.memory.total(Item::TableFiles);
        1 + own.max(all) / (self.store.sizes.memory_limit as u64 >> 10)
    }

    /// Adds a tombstone, unless nothing older can lie beneath it.
    pub(super) fn add_tombstone(&mut self, key: &[u8]) -> Result<()> {
        let Some(table) = self.beneath.iter().find_map(|run| run.find(key)) else { return Ok(()) };
        let hidden = table.weight() / table.summary.entries.max(1);
        self.builder_for(key)?.add(key, Entry::TOMBSTONE)?;
        self.deleted_bytes += hidden.max(1);
        Ok(())
    }

    /// The table that takes `key`, which is above all keys before it.
    #[inline]
    pub fn builder_for(&mut self, key: &[u8]) -> Result<&mut TableBuilder> {
        while let Some(split_key) =
            self.split_keys.pop_front_if(|split_key| compare(split_key, key).is_le())
        {
            self.cut(&split_key)?;
        }
        if self.builder.as_ref().is_some_and(TableBuilder::is_full) {
            self.cut(&Bytes::copy_from_slice(key))?;
        }
        Ok(self.builder())
    }

    #[inline]
    fn builder(&mut self) -> &mut TableBuilder {
        self.builder.get_or_insert_with(|| TableBuilder::new(&self.store, self.blueprint.clone()))
    }

    /// Ends the current table just before `at`.
    fn cut(&mut self, at: &Bytes) -> Result<()> {
        let mut ranges = Vec::new();
        while let Some(mut range) = self.ranges.pop_front_if(|range| range.start < *at) {
            if range.end > *at {
                let end = std::mem::replace(&mut range.end, at.clone());
                self.ranges.push_front(KeyRange { start: at.clone(), end });
            }
            let hidden = estimate_within(&self.beneath, &range);
            self.deleted_bytes += hidden.max(self.least_range_bytes);
            ranges.push(range);
            self.builder();
        }
        if let Some(builder) = self.builder.take() {
            let (draft, symbols) =
                builder.finish(&ranges, std::mem::take(&mut self.deleted_bytes))?;
            self.blueprint.symbols = symbols;
            self.drafts.push(draft);
            // Tables wait for their pack on the heap, so only a few may.
            let waiting: usize = self.drafts.iter().map(Draft::unwritten_len).sum();
            if waiting >= self.store.sizes.write_buffer / 2 {
                self.blueprint.packed_len = 0;
            }
        }
        Ok(())
    }

    /// Ends the current table, and gives up all tables so far. Later keys start another.
    pub fn finish(&mut self) -> Result<Vec<Draft>> {
        for split_key in std::mem::take(&mut self.split_keys).iter().chain([&KeyRange::all().end]) {
            self.cut(split_key)?;
        }
        Ok(std::mem::take(&mut self.drafts))
    }
}
