//! Figures about an open database.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::SuspectRange;
use crate::compaction::debt;
use crate::engine::Engine;
use crate::env::memory::Item;
use crate::env::meters::Latency;
use crate::error::{Error, Result};
use crate::format::number::Position;
use crate::history::backup::BackupStats;
use crate::read::View;
use crate::table::Table;
use crate::version::catalog::{KeyspaceInfo, Space};
use crate::version::{Version, tables};

/// Figures about an open database. Counts of work start at 0 with each open.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Why commits fail: the database is read-only or has failed, or the latest commit met a full disk or
    /// another I/O error. `None` while writes are healthy.
    pub write_error: Option<Error>,
    /// 32 random hexadecimal digits that tell the database from all others, its checkpoints, backups and
    /// repairs included. `None` for one in format 1.
    pub identity: Option<String>,
    /// That of the latest commit.
    pub position: Position,
    /// How many commits have written anything to the log.
    pub commits: u64,
    /// How many times a log has been synced. Commits share those.
    pub syncs: u64,
    /// How many times a transaction has conflicted, or has had to wait for its turn.
    pub conflicts: u64,
    /// How many keys have been looked up. Scans do not count.
    pub reads: u64,
    /// How many times a table's Bloom filter has spared a lookup that table.
    pub filter_hits: u64,
    /// Of commits, with their stalls and syncs. Of deferred ones, one in 127 is timed.
    pub commit_latency: Latency,
    /// Of the part of a commit that runs under the writer's lock, which no number of cores can overlap.
    /// One in 127 is timed.
    pub lock_latency: Latency,
    /// Of the syncs of a log.
    pub sync_latency: Latency,
    /// Of the waits in [`Self::stall_time`].
    pub stall_latency: Latency,
    /// The bytes that compaction has yet to move down, for the levels to be in shape.
    pub compaction_debt: u64,
    /// How many snapshots and transactions are alive. Clones count as one, and those of `transact` not at all.
    pub snapshots: usize,
    /// The age of the oldest of them.
    pub oldest_snapshot: Option<Duration>,
    /// By name.
    pub keyspaces: Vec<KeyspaceStats>,
    /// The limit that the database was opened with.
    pub memory_limit: usize,
    /// The heap that memtables take. They hold the commits that are in no table yet.
    pub memtable_bytes: usize,
    /// The heap that tables take for their indexes.
    pub index_bytes: usize,
    /// The heap that large values take, which are kept so that reads need not decompress them again.
    pub cache_bytes: usize,
    /// The size of the log files.
    pub log_bytes: u64,
    /// The size of the files in which flushed commits are kept for feeds.
    pub history_bytes: u64,
    /// What [`Db::set_history_limit`](crate::Db::set_history_limit) has set.
    pub history_limit: u64,
    /// Each consumer's name, and the position after which commits are kept for it.
    pub consumers: BTreeMap<String, Position>,
    /// How the continuous backup is doing, if there is one.
    pub backup: Option<BackupStats>,
    /// Bytes of commits written to the log.
    pub log_bytes_written: u64,
    /// Bytes written to tables and blob files, by flushes, compactions and bulk loads.
    pub table_bytes_written: u64,
    /// How long commits have waited for room or been slowed down, summed over all threads.
    pub stall_time: Duration,
    /// How many times background work has failed. It is tried again where that is safe.
    pub background_errors: u64,
    /// The latest of those failures.
    pub last_background_error: Option<Error>,
    /// The damage that reads and compactions have met in tables, until it is healed.
    pub damage: Vec<Damage>,
}

/// A damaged part of a table or blob file.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Damage {
    /// What a read that rests on it gets.
    pub error: Error,
    /// Where the lost entries lie. It heals once each has been overwritten or deleted, or all of this
    /// range has been deleted. `None` if no entry is lost, and it heals by itself.
    pub keys: Option<SuspectRange>,
}

/// The files of one keyspace. Commits that are still in a memtable do not show here.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeyspaceStats {
    /// Its name and options.
    pub info: KeyspaceInfo,
    /// The levels that hold anything, from the newest down.
    pub levels: Vec<LevelStats>,
    /// The size of the files that hold its large values.
    pub blob_bytes: u64,
}

/// The tables of one level.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LevelStats {
    /// From 0, the top, to 7, the bottom. Deeper levels hold tables that are set aside for damage.
    pub level: u8,
    /// How many sorted runs a read may have to visit here. Only level 0 has more than one.
    pub runs: usize,
    /// How many tables.
    pub tables: usize,
    /// Their entries, including tombstones and those that newer levels replace.
    pub entries: u64,
    /// Their size.
    pub bytes: u64,
}

impl Stats {
    pub(crate) fn of(engine: &Engine, backup: Option<BackupStats>) -> Result<Self> {
        let view = View::clone(&engine.published().view());
        engine.health().check_open()?;
        let mut keyspaces: Vec<_> =
            view.catalog.iter().map(|space| keyspace(space, &view.version)).collect();
        keyspaces.sort_by(|a, b| a.info.name.cmp(&b.info.name));
        let (background_errors, last_background_error) = engine.background_errors();
        let store = engine.store();
        let status = engine.commits().status();
        let meters = &store.meters;
        let (snapshots, oldest_snapshot) = engine.live_snapshots();
        let top_runs = store.sizes.top_runs(view.catalog.len());
        let consumers = view.catalog.policy.consumers();
        Ok(Self {
            write_error: engine.write_error(),
            commits: status.commits,
            syncs: meters.syncs.count(),
            conflicts: meters.conflicts(),
            reads: meters.reads(),
            filter_hits: meters.filter_hits(),
            commit_latency: meters.commits.latency(),
            lock_latency: meters.lock_holds.latency(),
            sync_latency: meters.syncs.latency(),
            stall_latency: meters.stalls.latency(),
            compaction_debt: view.version.trees().map(|(_, tree)| debt(&tree.runs, top_runs)).sum(),
            snapshots,
            oldest_snapshot,
            identity: engine.identity().map(|identity| format!("{:032x}", identity.0)),
            position: Position::of(engine.published().visible()),
            keyspaces,
            memory_limit: store.sizes.memory_limit,
            memtable_bytes: view.memtable_bytes(),
            index_bytes: store.heap_bytes(),
            cache_bytes: store.memory.own(Item::Values) as usize,
            log_bytes: status.all_log_bytes(),
            history_bytes: engine.manifest().kept.iter().map(|kept| kept.file.len).sum(),
            history_limit: view.catalog.policy.limit,
            consumers: consumers
                .map(|(name, claim)| (name.into(), Position::of(claim.position)))
                .collect(),
            backup,
            log_bytes_written: status.logged,
            table_bytes_written: store.folder.bytes_written.load(Relaxed),
            stall_time: engine.commits().stall_time(),
            background_errors,
            last_background_error,
            damage: view.catalog.iter().flat_map(|space| damage(space, &view.version)).collect(),
        })
    }
}

fn damage(space: &Space, version: &Version) -> Vec<Damage> {
    let mut found = Vec::new();
    let may_have_lost = |table: &Table| table.is_damaged() || table.summary.has_unmerged();
    for table in tables(version.runs(space.id)).filter(|table| may_have_lost(table)) {
        let survey = table.survey();
        found.extend(survey.lost.iter().chain(&survey.lost_values).map(|(range, error)| Damage {
            error: error.clone(),
            keys: Some(SuspectRange::new(&space.info.name, range.clone())),
        }));
        found.extend(survey.harmless.clone().map(|error| Damage { error, keys: None }));
    }
    found
}

fn keyspace(space: &Space, version: &Version) -> KeyspaceStats {
    let runs = version.runs(space.id);
    let levels = runs.chunk_by(|a, b| a.level == b.level).map(|runs| LevelStats {
        level: runs[0].level.0,
        runs: runs.len(),
        tables: tables(runs).count(),
        entries: tables(runs).map(|table| table.summary.entries).sum(),
        bytes: tables(runs).map(|table| table.file.len).sum(),
    });
    let blobs =
        tables(runs).flat_map(|table| &table.blobs).map(|blob| (blob.stored.name, blob.len));
    let blob_bytes = BTreeMap::from_iter(blobs).into_values().sum();
    KeyspaceStats { info: space.info.clone(), levels: levels.collect(), blob_bytes }
}
