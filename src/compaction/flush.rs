//! Flush: writes memtables as tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::Output;
use super::rewrite::Rewrite;
use crate::env::fs::StoredFile;
use crate::env::parallel;
use crate::env::sizes::Sizes;
use crate::error::Result;
use crate::format::number::{KeyspaceId, Level, Seq};
use crate::key::order::{Direction, KeyRange};
use crate::read::{Horizon, Merger, Stack, View};
use crate::table::pack::PackWriter;
use crate::table::{Draft, Store, Table};
use crate::version::catalog::{Catalog, Space};
use crate::version::{Edit, Run, TreeEdit, tables};

/// Entries between existing tables get tables of their own once they have this many bytes, unless
/// they would go into a pack.
const OWN_TABLE_BYTES: usize = 16 << 10;

/// Whether anybody waits for a flush.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Haste {
    /// It keeps up with the commits, and leaves them the other cores.
    Steady,
    /// Several threads share even one keyspace, which gets smaller tables for that.
    Awaited,
}

/// The new tables of each keyspace, and the pack that holds the small ones.
pub(crate) struct Flushed {
    pub tables: BTreeMap<KeyspaceId, Vec<Draft>>,
    pub pack: Option<StoredFile>,
}

impl Flushed {
    /// The edit that adds the tables, and says what they reflect.
    pub fn into_edit(self, seq: Seq, catalog: Arc<Catalog>) -> Edit {
        let add = |(space, drafts)| (space, TreeEdit::Add(drafts));
        let trees = self.tables.into_iter().map(add).collect();
        Edit {
            flushed: Some(seq),
            catalog: Some(catalog),
            trees,
            pack: self.pack,
            ..Edit::default()
        }
    }
}

/// Some keys of one keyspace, which one thread writes.
struct Task<'a> {
    space: &'a Space,
    part: KeyRange,
    split_keys: Vec<Bytes>,
    /// A builder sees all the values of a small keyspace before it compresses any.
    needs_sample: bool,
}

/// Writes what a view's memtables hold up to `seq`, as tables that lie on the view's tables.
pub(crate) fn write_memtables(
    store: &Arc<Store>,
    view: &View,
    seq: Seq,
    horizon: Horizon,
    haste: Haste,
) -> Result<Flushed> {
    let may_pack = view.catalog.len() >= store.sizes.packing_keyspaces;
    let pack = PackWriter::new(store);
    let write = |Task { space, part, split_keys, needs_sample }| {
        let beneath = view.version.runs(space.id);
        let sampled = if needs_sample { &view.memtables[..] } else { &[] };
        let sample = sampled.iter().flat_map(|memtable| memtable.sample(space.id));
        let sample = sample.map(|(_, entry)| entry.body);
        let output = Output::new(store, space, seq, newest_table(beneath));
        let rewrite = Rewrite {
            inputs: inputs(view, seq, space),
            part,
            beneath,
            split_keys,
            // The keyspace may have gained an operator since these memtables were sealed.
            horizon: horizon.first_operand,
            floor: None,
            deleted: &[],
            newer: &[],
            relocate: &[],
            filter: None,
            // Commits may be waiting, so it reads as little as it can.
            unrolls_ranges: false,
        };
        let (mut drafts, _) =
            rewrite.run(output.with_sample(sample).packing(may_pack), || Ok(()))?;
        pack.take(space.id, Level::TOP, &mut drafts)?;
        Ok((space.id, drafts))
    };
    let tasks = tasks(&store.sizes, view, seq, may_pack, haste)?;
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for (space, drafts) in parallel::map(tasks, store.sizes.table_writers, write)? {
        tables.entry(space).or_default().extend(drafts);
    }
    Ok(Flushed { tables, pack: pack.finish()? })
}

fn inputs<'a>(view: &'a View, seq: Seq, space: &'a Space) -> Stack<'a> {
    Stack::of_runs(space, &[]).under(&view.memtables, seq)
}

fn tasks<'a>(
    sizes: &Sizes,
    view: &'a View,
    seq: Seq,
    may_pack: bool,
    haste: Haste,
) -> Result<Vec<Task<'a>>> {
    let own_table_bytes = if may_pack { sizes.packed_table() as usize } else { OWN_TABLE_BYTES };
    let mut tasks = Vec::new();
    for space in view.catalog.iter() {
        let lens = view.memtables.iter().filter_map(|memtable| memtable.len_of(space.id));
        let Some(len) = lens.reduce(|a, b| a + b) else { continue };
        let needs_sample = len > sizes.staging / 2;
        if len < own_table_bytes {
            tasks.push(Task { space, part: KeyRange::all(), split_keys: Vec::new(), needs_sample });
            continue;
        }
        let inputs = inputs(view, seq, space);
        let split_keys = split_keys(&inputs, view.version.runs(space.id), own_table_bytes)?;
        let threads =
            if haste == Haste::Awaited { sizes.table_writers.min(parallel::cores()) } else { 1 };
        let parts = parts(view, space.id, threads.min(len / sizes.least_flush_part()));
        let task = |part| Task { space, part, split_keys: split_keys.clone(), needs_sample };
        tasks.extend(parts.into_iter().map(task));
    }
    Ok(tasks)
}

/// Cuts a keyspace into at most `count` parts, with about equal shares of the memtables' bytes.
fn parts(view: &View, space: KeyspaceId, count: usize) -> Vec<KeyRange> {
    let mut weighted: Vec<(&[u8], usize)> = Vec::new();
    for memtable in view.memtables.iter().filter(|_| count > 1) {
        let sample = memtable.sample(space);
        let weight = memtable.len_of(space).unwrap_or(0) / sample.len().max(1);
        weighted.extend(sample.into_iter().map(|(key, _)| (key, weight)));
    }
    weighted.sort_unstable();
    let total: usize = weighted.iter().map(|(_, weight)| weight).sum();
    let mut rest = KeyRange::all();
    let mut parts = Vec::new();
    let mut passed = 0;
    for (key, weight) in weighted {
        if passed * count >= total * (parts.len() + 1)
            && parts.len() + 1 < count
            && *key > rest.start[..]
        {
            let start = std::mem::replace(&mut rest.start, Bytes::copy_from_slice(key));
            parts.push(KeyRange { start, end: rest.start.clone() });
        }
        passed += weight;
    }
    parts.push(rest);
    parts
}

pub(crate) fn newest_table(runs: &[Arc<Run>]) -> Option<&Arc<Table>> {
    tables(runs).max_by_key(|table| table.id.number)
}

/// The edges of the free ranges between existing tables that take `least_bytes` of new entries.
/// What falls there overlaps nothing, even if the same flush updates old keys.
fn split_keys(inputs: &Stack<'_>, beneath: &[Arc<Run>], least_bytes: usize) -> Result<Vec<Bytes>> {
    let all = KeyRange::all();
    let mut merger = Merger::new(inputs);
    let occupied = KeyRange::union(tables(beneath).map(|table| table.span().clone()).collect());
    let starts = [&all.start].into_iter().chain(occupied.iter().map(|range| &range.end));
    let ends = occupied.iter().map(|range| &range.start).chain([&all.end]);
    let mut split_keys = Vec::new();
    for (start, end) in starts.zip(ends) {
        merger.seek(start, Direction::Forward)?;
        let mut bytes = 0;
        while let Some((key, entry, _)) = merger.current().filter(|(key, ..)| *key < &end[..]) {
            bytes += key.len() + entry.encoded_len();
            if bytes >= least_bytes {
                split_keys.extend([start.clone(), end.clone()]);
                break;
            }
            merger.advance()?;
        }
    }
    Ok(split_keys)
}
