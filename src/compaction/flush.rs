//! Flush: writes memtables as tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::Output;
use super::rewrite::Rewrite;
use crate::env::parallel;
use crate::error::Result;
use crate::format::number::{KeyspaceId, Seq};
use crate::key::order::{Direction, KeyRange};
use crate::read::{Horizon, Merger, Stack, View};
use crate::table::{LONG_VALUE, Store, Table};
use crate::version::catalog::Space;
use crate::version::{Run, TreeEdit, tables};

/// Entries between existing tables get tables of their own once they have this many bytes.
const OWN_TABLE_BYTES: usize = 16 << 10;

/// Writes what a view's memtables hold up to `seq`, as tables that lie on the view's tables.
pub(crate) fn write_memtables(
    store: &Arc<Store>,
    view: &View,
    seq: Seq,
    horizon: Horizon,
) -> Result<Vec<(KeyspaceId, TreeEdit)>> {
    let touched = |space: &&Space| view.memtables.iter().any(|memtable| memtable.touches(space.id));
    let inputs = |space| Stack::of_runs(space, &[]).under(&view.memtables, seq);
    let mut tasks = Vec::new();
    for space in view.catalog.iter().filter(touched) {
        let split_keys = split_keys(&inputs(space), view.version.runs(space.id))?;
        let parts = parts(&inputs(space), store.sizes.table as usize / 4)?;
        tasks.extend(parts.into_iter().map(|part| (space, part, split_keys.clone())));
    }
    let written = parallel::map(tasks, store.sizes.table_writers, |(space, part, split_keys)| {
        let inputs = inputs(space);
        let beneath = view.version.runs(space.id);
        // The keyspace may have gained an operator since these memtables were sealed.
        let horizon = horizon.first_operand;
        let sample = view.memtables.iter().flat_map(|memtable| memtable.sample(space.id));
        let output = Output::new(store, space, seq, newest_table(beneath)).with_sample(sample);
        let rewrite = Rewrite {
            inputs,
            part,
            beneath,
            split_keys,
            horizon,
            floor: None,
            deleted: &[],
            newer: &[],
            relocate: &[],
        };
        Ok((space.id, rewrite.run(output, || Ok(()))?.0))
    })?;
    let mut drafts = BTreeMap::<_, Vec<_>>::new();
    written.into_iter().for_each(|(space, more)| drafts.entry(space).or_default().extend(more));
    Ok(drafts.into_iter().map(|(space, drafts)| (space, TreeEdit::Add(drafts))).collect())
}

/// Cuts the keys into parts of about `part_len` bytes for as long as their values are long. Those
/// take several times longer to compress than to commit, so one thread could not keep up.
fn parts(inputs: &Stack<'_>, part_len: usize) -> Result<Vec<KeyRange>> {
    let mut merger = Merger::new(inputs);
    let mut rest = KeyRange::all();
    let mut parts = Vec::new();
    let mut bytes = 0;
    let mut credit = 16 * LONG_VALUE;
    merger.seek(&[], Direction::Forward)?;
    while let Some((key, entry, _)) = merger.current().filter(|_| credit >= LONG_VALUE) {
        if bytes >= part_len {
            let start = std::mem::replace(&mut rest.start, Bytes::copy_from_slice(key));
            parts.push(KeyRange { start, end: rest.start.clone() });
            bytes = 0;
        }
        bytes += entry.body.len();
        credit = credit + entry.body.len() - LONG_VALUE;
        merger.advance()?;
    }
    parts.push(rest);
    Ok(parts)
}

pub(crate) fn newest_table(runs: &[Arc<Run>]) -> Option<&Arc<Table>> {
    tables(runs).max_by_key(|table| table.id())
}

/// The edges of the free ranges between existing tables that take many of the new entries. What
/// falls there overlaps nothing, even if the same flush updates old keys.
fn split_keys(inputs: &Stack<'_>, beneath: &[Arc<Run>]) -> Result<Vec<Bytes>> {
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
            if bytes >= OWN_TABLE_BYTES {
                split_keys.extend([start.clone(), end.clone()]);
                break;
            }
            merger.advance()?;
        }
    }
    Ok(split_keys)
}
