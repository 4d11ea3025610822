//! Flush: writes all sealed memtables as tables, and frees them and their logs. A bulk load's
//! tables join the database by way of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::rewrite::Rewrite;
use super::{Horizon, Output};
use crate::engine::Engine;
use crate::env::parallel;
use crate::error::Result;
use crate::format::number::{KeyspaceId, Level, Seq};
use crate::key::order::{Direction, KeyRange};
use crate::read::{Merger, Stack, View};
use crate::table::{Draft, LONG_VALUE, Store, Table};
use crate::version::catalog::Space;
use crate::version::manifest::Manifest;
use crate::version::{Run, Version, overlapping, tables};

/// Entries between existing tables get tables of their own once they have this many bytes.
const OWN_TABLE_BYTES: usize = 16 << 10;

impl Engine {
    /// Whether enough is sealed for a flush to be efficient.
    pub fn is_flush_due(&self) -> bool {
        let sealed: usize =
            self.published.view().memtables.iter().skip(1).map(|m| m.heap_bytes()).sum();
        sealed >= self.memtable_budget() / 3 || self.writer.0.lock().recovering
    }

    /// Waits for the flush that is running or, if there is none, flushes.
    pub fn flush_for_room(&self) -> Result<()> {
        let Some(_flushing) = self.flushing.try_lock() else {
            drop(self.flushing.lock());
            return Ok(());
        };
        self.check_open()?;
        self.flush_sealed()
    }

    /// Moves every commit so far into tables, and leaves no log.
    pub fn flush_all(&self) -> Result<()> {
        let _flushing = self.flushing.lock();
        self.check_writable()?;
        self.writer.0.lock().seal_all(&self.published);
        self.flush_sealed()
    }

    /// The caller holds the flush lock.
    pub fn flush_sealed(&self) -> Result<()> {
        self.check_healthy()?;
        let writer = self.writer.0.lock();
        let Some(boundary) = writer.boundary.clone() else { return Ok(()) };
        let mut sealed = View::clone(&self.published.view());
        let horizon = Horizon::of(self, &sealed);
        drop(writer);
        sealed.memtables.remove(0);
        sealed.catalog = boundary.catalog;
        let drafts =
            self.guarded(|| write_memtables(&self.store, &sealed, boundary.seq, horizon))?;

        let mut files = self.files.lock();
        let mut version =
            Version { flushed: boundary.seq, ..Version::clone(&files.manifest.version) };
        version.trees.retain(|&space, _| sealed.catalog.get(space).is_some());
        for (space, drafts) in drafts {
            place(&self.store, &mut version, &files.reserved, space, drafts)?;
        }
        let mut logs = files.manifest.logs.clone();
        for log in self.writer.0.lock().logs.retired.iter().filter(|log| log.last <= boundary.seq) {
            logs.retain(|&number| number != log.number);
        }
        let (memtables, catalog) = (sealed.memtables.len(), sealed.catalog.clone());
        drop(sealed);
        let next = Manifest { version: Arc::new(version), catalog, logs, ..files.manifest.clone() };
        self.amend(&mut files, next)?;
        self.show_tables(files, Some(memtables));
        log::debug!("flushed {memtables} memtables, through operation {}", boundary.seq.0);
        Ok(())
    }

    /// Makes a bulk load's tables one commit, after all others so far.
    pub fn ingest(&self, space: KeyspaceId, drafts: Vec<Draft>) -> Result<()> {
        let _flushing = self.flushing.lock();
        self.check_writable()?;
        // A log that is being added must arrive first, to be retired with the others.
        let (files, mut writer) = (self.files.lock(), self.writer.0.lock());
        writer.catalog.require(space)?.gaps.clear();
        writer.paused = true;
        writer.seal_all(&self.published);
        let flushed = writer.last.plus(1);
        drop((writer, files));
        let ingested = self.flush_sealed().and_then(|()| {
            let mut files = self.files.lock();
            let mut version = Version { flushed, ..Version::clone(&files.manifest.version) };
            place(&self.store, &mut version, &files.reserved, space, drafts)?;
            let next = Manifest { version: Arc::new(version), ..files.manifest.clone() };
            self.amend(&mut files, next)?;
            self.show_tables(files, None);
            Ok(())
        });
        self.writer.0.lock().paused = false;
        ingested
    }
}

/// Writes what a view's memtables hold up to `seq`, as tables that lie on the view's tables.
pub(crate) fn write_memtables(
    store: &Arc<Store>,
    view: &View,
    seq: Seq,
    horizon: Horizon,
) -> Result<BTreeMap<KeyspaceId, Vec<Draft>>> {
    let touched = |space: &&Space| view.memtables.iter().any(|memtable| memtable.touches(space.id));
    let inputs = |space| Stack::of_runs(space, &[]).under(&view.memtables, seq);
    let mut tasks = Vec::new();
    for space in view.catalog.iter().filter(touched) {
        let fences = fences(&inputs(space), view.version.runs(space.id))?;
        let parts = parts(&inputs(space), store.sizes.table as usize / 4)?;
        tasks.extend(parts.into_iter().map(|part| (space, part, fences.clone())));
    }
    let written = parallel::map(tasks, store.sizes.table_writers, |(space, part, fences)| {
        let (inputs, beneath) = (inputs(space), view.version.runs(space.id));
        // The keyspace may have gained an operator since these memtables were sealed.
        let horizon = horizon.first_operand;
        let sample = view.memtables.iter().flat_map(|memtable| memtable.sample(space.id));
        let output = Output::new(store, space, seq, newest_table(beneath)).with_sample(sample);
        let rewrite = Rewrite { inputs, part, beneath, fences, horizon, relocate: &[] };
        Ok((space.id, rewrite.run(output, || Ok(()))?))
    })?;
    let mut drafts = BTreeMap::<_, Vec<_>>::new();
    written.into_iter().for_each(|(space, more)| drafts.entry(space).or_default().extend(more));
    Ok(drafts)
}

/// Cuts the keys into parts of about `part_len` bytes for as long as their values are long. Those
/// take several times longer to compress than to commit, so one thread could not keep up.
fn parts(inputs: &Stack<'_>, part_len: usize) -> Result<Vec<KeyRange>> {
    let (mut merger, mut rest) = (Merger::new(inputs), KeyRange::all());
    let (mut parts, mut bytes, mut credit) = (Vec::new(), 0, 16 * LONG_VALUE);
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
fn fences(inputs: &Stack<'_>, beneath: &[Arc<Run>]) -> Result<Vec<Bytes>> {
    let (all, mut merger) = (KeyRange::all(), Merger::new(inputs));
    let occupied = KeyRange::union(tables(beneath).map(|table| table.span().clone()).collect());
    let starts = [&all.start].into_iter().chain(occupied.iter().map(|range| &range.end));
    let ends = occupied.iter().map(|range| &range.start).chain([&all.end]);
    let mut fences = Vec::new();
    for (start, end) in starts.zip(ends) {
        merger.seek(start, Direction::Forward)?;
        let mut bytes = 0;
        while let Some((key, entry, _)) = merger.current().filter(|(key, ..)| *key < &end[..]) {
            bytes += key.len() + entry.encoded_len();
            if bytes >= OWN_TABLE_BYTES {
                fences.extend([start.clone(), end.clone()]);
                break;
            }
            merger.advance()?;
        }
    }
    Ok(fences)
}

/// Adds tables that are newer than all others: straight to the bottom if they overlap nothing,
/// which is how ascending keys are written once and never again, and otherwise on top.
pub(crate) fn place(
    store: &Arc<Store>,
    version: &mut Version,
    reserved: &[(KeyspaceId, KeyRange)],
    space: KeyspaceId,
    drafts: Vec<Draft>,
) -> Result<()> {
    let place = |draft: Draft| {
        let span = &draft.summary.span;
        let free = overlapping(version.runs(space), span).next().is_none()
            && reserved
                .iter()
                .all(|(id, range)| *id != space || range.intersection(span).is_empty());
        draft.place(store, if free { Level::BOTTOM } else { Level::TOP })
    };
    let placed = drafts.into_iter().map(place).collect::<Result<_>>()?;
    version.replace(space, &[], placed);
    Ok(())
}
