//! An open database: puts the parts together, and does for a commit what it is waiting for.
//!
//! Each lock is private to one part. They are taken in this order: the turn to append, the
//! compactor's, the flusher's or the follower's, the log supply's or the ID lease's, the manifest's, and the writer's.
//! A thread that needs a flush, a compaction or a log does that work itself, or queues behind the
//! thread that is doing it. So every wait ends with the work's own result, error or not.

pub(crate) mod background;
mod close;
mod compactor;
mod config;
mod flusher;
mod history;
mod log_supply;
pub(crate) mod open;
mod snapshots;
mod strays;
mod write;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

pub use compactor::CompactionProgress;
use compactor::{Compactor, Observer, Scope};
pub(crate) use config::Config;
use flusher::Flusher;
use history::{Bookmarks, Follower, Waypoints};
pub(crate) use history::{Keyspaces, Load, Reach, Step, Tail, check_kept};
use log_supply::LogSupply;
pub(crate) use snapshots::PinnedView;
use snapshots::Snapshots;

pub(crate) use write::Written;

pub(crate) use crate::commit::Wait;
use crate::commit::{Context, Cut, IdAllocator, Lines, Pipeline};
use crate::compaction::Effort;
use crate::env::fs::Lock;
use crate::env::health::Health;
use crate::env::lock::Mutex;
use crate::env::pool::Alarms;
use crate::env::timekeeper::Timekeeper;
use crate::error::{Error, ErrorKind, Result};
use crate::format::number::{FileNumber, KeyspaceId};
use crate::read::{Published, View};
use crate::table::{Draft, Store};
use crate::uid::Uid64;
use crate::version::manifest::Manifest;
use crate::version::{Edit, IdLease, Identity, TreeEdit, VersionSet};

/// A commit that meets a full disk waits until about this many tables' worth is free, at most.
const RECLAIMED_TABLES: u64 = 16;

pub(crate) struct Engine {
    config: Config,
    parts: Parts,
    ids: IdAllocator,
    logs: LogSupply,
    flusher: Flusher,
    compactor: Compactor,
    /// How many errors background work has met, and the latest.
    background_errors: Mutex<(u64, Option<Error>)>,
    /// Why a commit has last failed, and how many had succeeded by then.
    refusal: Mutex<Option<(u64, Error)>>,
    lines: Arc<Lines>,
}

/// What flushes, compactions and the log supply work on.
struct Parts {
    store: Arc<Store>,
    health: Arc<Health>,
    clock: Arc<Timekeeper>,
    published: Arc<Published>,
    alarms: Arc<Alarms>,
    versions: Arc<VersionSet>,
    commits: Pipeline,
    snapshots: Snapshots,
    bookmarks: Bookmarks,
    waypoints: Waypoints,
    /// Only in a read-only database.
    follower: Option<Follower>,
}

impl Parts {
    /// Makes `edit` durable, and then shows it to readers.
    fn apply(&self, edit: Edit) -> Result<()> {
        let obsolete_logs = edit.removed_logs.clone();
        self.commits.install(self.versions.apply(edit)?, &obsolete_logs);
        Ok(())
    }
}

impl Engine {
    /// An engine that holds the manifest's tables, and none of its logs' commits yet.
    fn new(config: Config, store: Arc<Store>, manifest: Manifest, lock: Option<Lock>) -> Self {
        let version = manifest.version.clone();
        let catalog = manifest.catalog.clone();
        let view =
            View { memtables: Arc::default(), version: version.clone(), catalog: catalog.clone() };
        let published = Arc::new(Published::new(view));
        let alarms = Arc::new(Alarms::default());
        let lines = Lines::new(alarms.clone());
        let wake_waiters = {
            let published = published.clone();
            let lines = lines.clone();
            move || {
                published.listeners.wake_all();
                lines.dissolve();
            }
        };
        let health = Arc::new(Health::new(config.read_only, wake_waiters));
        let clock = Arc::new(Timekeeper::new(config.clock.clone(), manifest.timeline));
        let healer = alarms.clone();
        store.folder.on_damage(move || healer.compaction.ring());
        let context = Context {
            store: store.clone(),
            health: health.clone(),
            clock: clock.clone(),
            published: published.clone(),
            alarms: alarms.clone(),
            operators: config.operators.clone(),
            durability: config.durability,
            is_paced: config.threads,
            has_own_clock: config.has_own_clock,
        };
        let commits = Pipeline::new(context, &version, catalog);
        let versions =
            VersionSet::new(store.clone(), health.clone(), clock.clone(), manifest, lock);
        let versions = Arc::new(versions);
        let follower = config.read_only.then(|| Follower::new(config.operators.clone()));
        Self {
            config,
            ids: IdAllocator::new(clock.clone(), versions.clone()),
            parts: Parts {
                store,
                health,
                clock,
                published,
                alarms,
                versions,
                commits,
                snapshots: Snapshots::default(),
                bookmarks: Bookmarks::default(),
                waypoints: Waypoints::default(),
                follower,
            },
            logs: LogSupply::default(),
            flusher: Flusher::default(),
            compactor: Compactor::default(),
            background_errors: Mutex::default(),
            refusal: Mutex::default(),
            lines,
        }
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    #[inline]
    pub fn store(&self) -> &Arc<Store> {
        &self.parts.store
    }

    #[inline]
    pub fn health(&self) -> &Arc<Health> {
        &self.parts.health
    }

    #[inline]
    pub fn clock(&self) -> &Timekeeper {
        &self.parts.clock
    }

    #[inline]
    pub fn published(&self) -> &Published {
        &self.parts.published
    }

    pub fn commits(&self) -> &Pipeline {
        &self.parts.commits
    }

    pub fn last_format_1_file(&self) -> FileNumber {
        self.manifest().last_format_1_file
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.parts.versions.manifest()
    }

    pub fn identity(&self) -> Option<Identity> {
        self.manifest().identity
    }

    /// The latest view, to be held for long.
    pub fn pin(&self) -> Arc<PinnedView> {
        self.parts.snapshots.pin(&self.parts)
    }

    /// How many snapshots and transactions there are, and the age of the oldest.
    pub fn live_snapshots(&self) -> (usize, Option<Duration>) {
        self.parts.snapshots.census()
    }

    pub fn lines(&self) -> &Arc<Lines> {
        &self.lines
    }

    /// Does `work` while the memtables keep all that is committed.
    pub fn without_flushes<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.flusher.exclusive(&self.parts, work)
    }

    pub fn background_errors(&self) -> (u64, Option<Error>) {
        self.background_errors.lock().clone()
    }

    /// The state after the latest commit, and leases for all IDs in it.
    pub fn cut(&self) -> Result<(Cut, Vec<IdLease>)> {
        self.health().check_open()?;
        let cut = self.commits().cut();
        self.health().check_open()?;
        let id_leases = match self.config.read_only {
            true => self.manifest().id_leases.clone(),
            false => self.ids.used(),
        };
        Ok((cut, id_leases))
    }

    /// Moves every commit so far into tables, and leaves no log.
    pub fn flush_all(&self) -> Result<()> {
        self.health().check_writable()?;
        self.with_room(|| self.flusher.flush_all(&self.parts))?;
        self.logs.adjust_reserve(&self.parts);
        Ok(())
    }

    /// Waits for the flush that is running or, if there is none, flushes the sealed memtables.
    pub fn flush_for_room(&self) -> Result<()> {
        self.with_room(|| self.flusher.flush_for_room(&self.parts))
    }

    /// Makes a bulk load's tables one commit, after all others so far.
    pub fn ingest(&self, space: KeyspaceId, drafts: Vec<Draft>) -> Result<()> {
        self.health().check_writable()?;
        self.flusher.ingest(&self.parts, &self.logs, space, drafts)
    }

    /// Runs the most urgent compaction, or several small ones. Returns whether there was any.
    pub fn compact_step(&self, effort: Effort) -> Result<bool> {
        self.compactor.step(&self.parts, effort).or_else(|error| {
            if !error.is_disk_full() {
                return Err(error);
            }
            let _spending = self.reclaim();
            // The keyspace that has just failed is the one to try.
            self.compactor.step(&self.parts, Effort::Urgent)
        })
    }

    /// Moves all that has been committed so far to the bottom level, and erases what is dead.
    pub fn compact(&self, scope: Scope, observer: &mut Observer<'_>) -> Result<ControlFlow<()>> {
        self.flush_all()?;
        self.with_room(|| self.erase_history())?;
        let mut tour = || self.compactor.tour(&self.parts, &self.logs, &scope, observer);
        let (verdict, damage) = match tour() {
            Err(error) if error.is_disk_full() => {
                drop(self.reclaim());
                tour()?
            }
            toured => toured?,
        };
        // A flush that began meanwhile holds on to the files that were there then.
        self.flusher.await_running();
        if verdict.is_continue() && self.manifest().has_history() {
            self.with_room(|| self.parts.apply(Edit { erases_history: true, ..Edit::default() }))?;
            // So does a compaction, to the manifest's older files.
            self.compactor.await_running();
        }
        self.logs.adjust_reserve(&self.parts);
        self.store().folder.retry_removals()?;
        damage.map_or(Ok(verdict), Err)
    }

    /// Records that a retention is deleting `key`. Its keyspace must have been flushed.
    pub fn record_expiry(&self, space: KeyspaceId, key: Uid64) -> Result<()> {
        let edit = Edit { trees: vec![(space, TreeEdit::Expire(key))], ..Edit::default() };
        self.flusher.exclusive(&self.parts, || self.parts.apply(edit))
    }

    /// Makes a spare log ahead of need.
    pub fn prepare_spare_log(&self) -> Result<()> {
        self.logs.prepare_spare(&self.parts)
    }

    /// Stops all writing if something else has deleted the files that commits go to.
    fn check_present(&self) -> Result<()> {
        let present = self.store().folder.check_present();
        let present = present.and_then(|()| self.commits().check_logs_present());
        // A close releases the folder, which is no failure.
        present.map_err(|error| match error.kind() {
            ErrorKind::Closed => error,
            _ => self.health().fail(error),
        })
    }

    /// Does `work`. If the disk is full, frees what it can and does it once more.
    fn with_room<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        match work() {
            Err(error) if error.is_disk_full() => {
                let _spending = self.reclaim();
                work()
            }
            done => done,
        }
    }

    /// Gives up the reserve until the result drops, and uses that room to free logs and deleted data.
    #[cold]
    fn reclaim(&self) -> log_supply::Spending<'_> {
        let spending = self.logs.spend_reserve(&self.parts);
        // Whoever asked tries again, and so meets any error that lasts.
        let _ = self.trim_history();
        let _ = self.flusher.flush_all(&self.parts);
        let weight = || self.published().view().version.weight();
        let enough = weight().saturating_sub(RECLAIMED_TABLES * self.store().sizes.table);
        while weight() >= enough
            && self.compactor.step(&self.parts, Effort::Reclaim).unwrap_or(false)
        {}
        spending
    }
}
