//! The state of an open database, which the flows (commit, flush, compaction) work on.
//!
//! Locks are taken in this order: `compacting`, `flushing`, `files`, `writer`. Readers take none.
//! A thread that needs a flush, a compaction or a log does that work itself, or queues for the lock
//! of the thread that is doing it. So every wait ends with the work's own result, error or not.

pub(crate) mod background;
mod files;
#[cfg(all(test, loom))]
mod interleavings;
mod published;
pub(crate) mod recovery;
mod writer;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

pub(crate) use files::Files;
pub(crate) use published::Published;
pub(crate) use writer::{Ids, Logs, RetiredLog, Writer};

use crate::env::clock::{Clock, SteadyClock, SystemClock};
use crate::env::cpu::Padded;
use crate::env::fs::{FileSystem, Folder, Lock, OsFileSystem};
use crate::env::process::Origin;
use crate::env::sizes::Sizes;
use crate::error::{Error, ErrorKind, Result};
use crate::format::number::KeyspaceId;
use crate::format::operator::Operators;
use crate::memtable::MemtableWriter;
use crate::read::View;
use crate::table::Store;
use crate::version::manifest::Manifest;
use crate::wal::group_sync::GroupSync;

/// What a commit has achieved when it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// It is on the disk, and survives a power cut. Concurrent commits share one sync.
    #[default]
    Synced,
    /// The operating system has it, so it survives a killed process, and a sync follows within a
    /// second. A power cut may take the newest commits, but never one from the middle.
    Deferred,
}

#[derive(Clone)]
pub(crate) struct Config {
    pub durability: Durability,
    pub memory_limit: usize,
    pub read_only: bool,
    pub create: bool,
    pub map: bool,
    pub operators: Operators,
    pub clock: Arc<dyn Clock>,
    pub fs: Arc<dyn FileSystem>,
    /// Without threads, a run is repeatable: work is done only by the calls that need it.
    pub threads: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            memory_limit: 256 << 20,
            read_only: false,
            create: true,
            map: true,
            operators: Operators::default(),
            clock: Arc::new(SystemClock),
            fs: Arc::new(OsFileSystem),
            threads: true,
        }
    }
}

pub(crate) struct Engine {
    pub config: Config,
    pub store: Arc<Store>,
    pub clock: SteadyClock,
    pub published: Published,
    pub writer: Padded<Mutex<Writer>>,
    pub sync: GroupSync,
    pub files: Mutex<Files>,
    pub flushing: Mutex<()>,
    /// Holds when each keyspace whose compaction failed may be tried again.
    pub compacting: Mutex<BTreeMap<KeyspaceId, Instant>>,
    pub alarms: Alarms,
    pub stalled_nanos: AtomicU64,
    /// Commits of the past are being applied again, so operands of any age may be yet to come.
    pub replaying: AtomicBool,
    /// How many errors background work has met, and the latest.
    pub background_errors: Mutex<(u64, Option<Error>)>,
    /// The error after which the files' state is unknown, and nothing more may be written.
    failure: OnceLock<Error>,
    closed: AtomicBool,
    pub origin: Origin,
}

impl Engine {
    /// An engine that holds the manifest's tables, and none of its logs' commits yet.
    pub fn new(config: Config, store: Arc<Store>, manifest: Manifest, lock: Option<Lock>) -> Self {
        let (version, catalog) = (manifest.version.clone(), manifest.catalog.clone());
        let writer = Writer {
            last: version.flushed,
            last_synced: version.flushed,
            memtable: MemtableWriter::empty(),
            catalog: catalog.clone(),
            boundary: None,
            logs: Logs::default(),
            ids: Ids { next: manifest.id_ceiling, ceiling: manifest.id_ceiling, lease: 64 },
            paused: false,
            recovering: false,
            top_runs: version.top_runs(),
            logged: 0,
            paced_at: 0,
        };
        let memtables = vec![writer.memtable.memtable.clone()];
        Self {
            clock: SteadyClock::new(config.clock.clone()),
            config,
            store,
            sync: GroupSync::new(version.flushed),
            published: Published::new(View { memtables, version, catalog }),
            writer: Padded(Mutex::new(writer)),
            files: Mutex::new(Files { manifest, reserved: Vec::new(), lock }),
            flushing: Mutex::default(),
            compacting: Mutex::default(),
            alarms: Alarms::default(),
            stalled_nanos: AtomicU64::new(0),
            replaying: AtomicBool::new(false),
            background_errors: Mutex::default(),
            failure: OnceLock::new(),
            closed: AtomicBool::new(false),
            origin: Origin::here(),
        }
    }

    #[inline]
    pub fn folder(&self) -> &Folder {
        &self.store.folder
    }

    #[inline]
    pub fn sizes(&self) -> &Sizes {
        &self.store.sizes
    }

    /// What all memtables together may take.
    pub fn memtable_budget(&self) -> usize {
        self.sizes().memtables(self.store.heap_bytes())
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Acquire) && !self.origin.is_forked()
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.origin.is_forked() {
            return Err(Error::forked());
        }
        if self.is_open() { Ok(()) } else { Err(Error::closed()) }
    }

    #[inline]
    pub fn check_healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        if self.config.read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "the database was opened read-only"));
        }
        self.check_healthy()
    }

    /// Refuses all further calls. Returns whether the database had been open.
    pub fn begin_closing(&self) -> bool {
        !self.closed.swap(true, Ordering::AcqRel)
    }

    /// Stops all writing until a reopen. Reads go on.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        if self.failure.set(error.clone()).is_ok() {
            log::error!("writes are refused until the database is reopened: {error}");
            self.published.wake_followers();
        }
        error
    }

    /// Like [`Self::fail`], but for a lack of space, which changes nothing and may pass.
    #[cold]
    pub fn fail_unless_full(&self, error: Error) -> Error {
        if error.is_disk_full() { error } else { self.fail(error) }
    }

    /// Turns a panic in `work`, such as one in a merge operator, into a failure.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(self
                .fail(Error::new(ErrorKind::Panicked, format!("background work panicked: {text}"))))
        })
    }
}

/// Tells each background thread to look at the state again. They carry no message.
#[derive(Default)]
pub(crate) struct Alarms {
    pub flusher: Alarm,
    pub compactor: Alarm,
    pub keeper: Alarm,
}

#[derive(Default)]
pub(crate) struct Alarm {
    rung: Mutex<bool>,
    bell: Condvar,
}

impl Alarm {
    pub fn ring(&self) {
        *self.rung.lock() = true;
        self.bell.notify_one();
    }

    pub fn wait(&self, timeout: Duration) {
        let mut rung = self.rung.lock();
        self.bell.wait_while_for(&mut rung, |rung| !*rung, timeout);
        *rung = false;
    }
}
