//! The read path: point lookups and scans over a stack of memtables and runs.
//!
//! Live reads, snapshots, transactions, flushes and compactions differ only in the [`Stack`] that
//! they read.

mod fold;
mod horizon;
#[cfg(all(test, loom))]
mod interleavings;
mod listeners;
mod merger;
mod published;
#[cfg(all(test, not(loom), not(miri)))]
mod queues;
mod scan;
mod skipped;
mod source;

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

pub(crate) use fold::fold as fold_steps;
pub(crate) use horizon::Horizon;
pub(crate) use listeners::Topic;
pub(crate) use merger::Merger;
pub(crate) use published::Published;
pub(crate) use scan::Scan;
pub(crate) use skipped::Skipped;

use crate::env::clock::Timestamp;
use crate::error::{ErrorKind, Result};
use crate::format::entry::{Entry, Kind};
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::check_sizes;
use crate::format::steps;
use crate::key::hash::KeyHash;
use crate::key::order::KeyRange;
use crate::memtable::Memtable;
use crate::table::{Lead, Store, Table, ValueBuffer};
use crate::version::catalog::{Catalog, Space};
use crate::version::{self, Run, Version};

/// How many gets of a multi-get have their cache misses in flight together.
pub(crate) const OVERLAPPED_GETS: usize = 16;

/// All that a read needs, replaced as a whole when any of it changes. Only the first memtable grows.
#[derive(Clone, Default)]
pub(crate) struct View {
    /// Newest first. They hold every operation after `version.flushed`.
    pub memtables: Arc<[Arc<Memtable>]>,
    pub version: Arc<Version>,
    pub catalog: Arc<Catalog>,
}

impl View {
    /// One keyspace as of `seq`, or as of the tables if they are newer.
    #[inline]
    pub fn stack(&self, space: KeyspaceId, seq: Seq) -> Result<Stack<'_>> {
        let stack = Stack::of_runs(self.catalog.require(space)?, self.version.runs(space));
        Ok(stack.under(&self.memtables, seq))
    }

    /// Whether a keyspace has been dropped, and its tables wait for the flush that records that.
    pub fn holds_dropped_tables(&self) -> bool {
        self.version.trees().any(|(space, _)| self.catalog.get(space).is_none())
    }

    pub fn memtable_bytes(&self) -> usize {
        self.memtables.iter().map(|memtable| memtable.heap_bytes()).sum()
    }

    /// What its memtables may take.
    pub fn memtable_budget(&self, store: &Store) -> usize {
        store.sizes.memtables(&store.memory, self.memtable_bytes())
    }
}

/// Memtables, newest first, and the last operation in them that counts.
pub(crate) type Layer<'a> = (&'a [Arc<Memtable>], Seq);

/// The sources of one keyspace, newest first.
#[derive(Clone, Copy)]
pub(crate) struct Stack<'a> {
    pub space: &'a Space,
    /// A transaction's own writes.
    pub own: Layer<'a>,
    pub shared: Layer<'a>,
    pub runs: &'a [Arc<Run>],
    /// For one get of a multi-get: what [`Table::locate`] said of its key in the oldest run.
    pub located: Option<Option<Lead>>,
}

/// An entry, and the table that can expand it.
pub(crate) struct Found<'a> {
    payload: Cow<'a, [u8]>,
    table: Option<&'a Table>,
}

impl Found<'_> {
    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        Entry::decode(&self.payload)
    }

    /// Lends the value.
    #[inline]
    pub fn with_value<R>(&self, with: impl FnOnce(&[u8]) -> R) -> Result<R> {
        self.with_shared_value(|value, _| with(value))
    }

    /// Lends the value: where it lies if it is plain, and otherwise in the thread's buffer or the cache.
    /// From the cache it comes with bytes to keep, which need no copy.
    #[inline]
    pub fn with_shared_value<R>(&self, with: impl FnOnce(&[u8], Option<&Bytes>) -> R) -> Result<R> {
        thread_local!(static BUFFER: RefCell<ValueBuffer> = const { RefCell::new(ValueBuffer::new()) });
        let entry = self.entry();
        let Some(table) = self.table.filter(|_| !entry.is_plain()) else {
            return Ok(with(entry.body, None));
        };
        let mut with = Some(with);
        let mut lend = |buffer: &mut ValueBuffer| {
            let result = table.expand_or_share(entry, buffer).map(|shared| {
                let value = shared.as_deref().unwrap_or(buffer);
                with.take().map(|with| with(value, shared.as_ref()))
            });
            if buffer.capacity() > 128 << 10 {
                *buffer = ValueBuffer::new();
            }
            result.transpose()
        };
        // The buffer is taken if `with` itself reads, and gone while the thread ends.
        let lent = BUFFER.try_with(|kept| lend(&mut *kept.try_borrow_mut().ok()?));
        lent.ok().flatten().or_else(|| lend(&mut ValueBuffer::new())).expect("it is lent once")
    }
}

impl<'a> Stack<'a> {
    #[inline]
    pub fn of_runs(space: &'a Space, runs: &'a [Arc<Run>]) -> Self {
        Self { space, own: (&[], Seq(0)), shared: (&[], Seq(0)), runs, located: None }
    }

    #[inline]
    pub fn under(self, memtables: &'a [Arc<Memtable>], seq: Seq) -> Self {
        Self { shared: (memtables, seq), ..self }
    }

    #[inline]
    fn memtables(&self) -> impl Iterator<Item = (&'a Memtable, Seq)> {
        let each = |(memtables, seq): Layer<'a>| memtables.iter().map(move |table| (&**table, seq));
        each(self.own).chain(each(self.shared))
    }

    /// The entry that decides `key`, with merge operands folded in. It may be dead.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Found<'a>>> {
        let mut operands = Vec::new();
        let base = self.history(key, &mut operands)?;
        if operands.is_empty() && base.as_ref().is_none_or(|base| !base.entry().needs_merging()) {
            return Ok(base);
        }
        let payload = fold::fold(self.space, &fold::steps(base, &operands)?)?;
        Ok(Some(Found { payload: payload.into(), table: None }))
    }

    /// Whether it pays to replace the operands that `key` ends in by their result.
    pub fn is_due_for_folding(&self, key: &[u8], now: Timestamp) -> Result<bool> {
        let mut operands = Vec::new();
        match self.history(key, &mut operands)? {
            _ if operands.is_empty() => Ok(false),
            // The operator must see no value that a fold would not show it.
            Some(base) if !base.entry().is_dead(|| now) => {
                fold::is_due(self.space, &base, &operands)
            }
            _ => Ok(true),
        }
    }

    /// The entry for `key`, if it is live. The clock is read only if something depends on it.
    #[inline]
    pub fn get_live(&self, key: &[u8], now: impl Fn() -> Timestamp) -> Result<Option<Found<'a>>> {
        check_sizes(key, &[])?;
        if self.space.info.floor(&now).is_some_and(|floor| key < &floor[..]) {
            return Ok(None);
        }
        Ok(self.get(key)?.filter(|found| !found.entry().is_dead(now)))
    }

    /// What the newest entry for `key` takes on the disk, if a table has it.
    pub fn stored_len(&self, key: &[u8]) -> Result<u64> {
        let Some(found) = self.history(key, &mut Vec::new())? else { return Ok(0) };
        found.table.map_or(Ok(0), |table| table.stored_len(found.entry()))
    }

    /// The part of `range` that retention keeps at `now`.
    pub fn retained(&self, mut range: KeyRange, now: Timestamp) -> KeyRange {
        if let Some(floor) = self.space.info.floor(|| now).filter(|floor| range.start < floor[..]) {
            range.start = floor.to_vec().into();
        }
        range
    }

    /// The body of an [`Kind::Unmerged`] entry for `key`, for when its operands cannot be folded.
    pub fn unmerged(&self, key: &[u8]) -> Result<Vec<u8>> {
        let mut operands = Vec::new();
        match self.history(key, &mut operands).and_then(|base| fold::steps(base, &operands)) {
            Err(error) if error.kind() == ErrorKind::Corruption => {
                let (file, offset) = error.location().ok_or_else(|| error.clone())?;
                let mut body = steps::after_loss(file, offset);
                steps::push_operands(&mut body, &operands);
                Ok(body)
            }
            steps => steps,
        }
    }

    /// The newest entry for `key` that is no operand, unless a range tombstone has deleted it.
    /// The payloads of the operands above it go to `operands`, newest first.
    #[inline]
    fn history(&self, key: &[u8], operands: &mut Vec<&'a [u8]>) -> Result<Option<Found<'a>>> {
        let space = self.space.id;
        let hash = KeyHash::of(key);
        for (memtable, seq) in self.memtables().filter(|(memtable, _)| memtable.has_capacity()) {
            let deleted_at = memtable.deleted_at(space, key, seq);
            let mut next = memtable.get(space, key, hash, seq);
            while let Some(revision) = next.filter(|it| Some(it.seq()) > deleted_at) {
                let payload = revision.payload();
                if Entry::decode(payload).kind != Kind::Operand {
                    return Ok(Some(Found { payload: payload.into(), table: None }));
                }
                operands.push(payload);
                next = revision.older();
            }
            if deleted_at.is_some() {
                return Ok(None);
            }
        }
        for (at, run) in self.runs.iter().enumerate() {
            let Some(table) = run.find(key) else { continue };
            let oldest = at + 1 == self.runs.len();
            let block = match self.located {
                Some(block) if oldest => block,
                _ => table.locate(key, hash, oldest)?,
            };
            if let Some(payload) = block.map_or(Ok(None), |block| table.get(key, block))? {
                return Ok(Some(Found { payload, table: Some(table) }));
            }
            if table.covering(key)?.is_some() {
                break;
            }
        }
        Ok(None)
    }

    /// Does the first part of several gets in the oldest run side by side, so that their cache
    /// misses overlap. Gives for each key the stack on which to finish its get.
    pub fn for_each_of<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> SmallVec<Self, OVERLAPPED_GETS> {
        let start = |key| {
            let table = self.runs.last()?.find(key)?;
            let hash = KeyHash::of(key);
            table.prefetch_index(key, hash);
            Some((table, key, hash))
        };
        let started: SmallVec<_, OVERLAPPED_GETS> = keys.map(start).collect();
        let locate = |(table, key, hash)| Table::locate(table, key, hash, false).ok();
        started
            .into_iter()
            .map(|started| Self { located: started.and_then(locate), ..*self })
            .collect()
    }

    /// For a stack from [`Self::for_each_of`]: has the disk start on the block for its key.
    pub fn read_ahead(&self, key: &[u8]) {
        let table = self.runs.last().and_then(|run| run.find(key));
        if let (Some(table), Some(Some(lead))) = (table, self.located) {
            table.read_ahead(lead);
        }
    }

    /// What the stack's range tombstones delete, as sorted and disjoint ranges.
    pub fn deleted_ranges(&self) -> Result<Vec<KeyRange>> {
        let mut ranges = Vec::new();
        for (memtable, seq) in self.memtables() {
            memtable.ranges(self.space.id).inspect(|tombstones| {
                tombstones.collect_in(&KeyRange::all(), Seq(0), seq, &mut ranges)
            });
        }
        for table in version::tables(self.runs).filter(|table| table.summary.range_tombstones > 0) {
            ranges.extend_from_slice(&table.meta()?.ranges);
        }
        Ok(KeyRange::union(ranges))
    }
}
