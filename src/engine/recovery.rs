//! Opening a database, whatever state it was left in, and closing it cleanly.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::{Config, Engine, RetiredLog};
use crate::env::fs::{Access, Folder, Listing, Name};
use crate::env::sizes::{MIN_MEMORY_LIMIT, Sizes};
use crate::error::{Error, ErrorKind, Result};
use crate::format::number::Seq;
use crate::read::View;
use crate::table::Store;
use crate::version::manifest::Manifest;
use crate::wal::{self, Log, LogReader};

/// A close leaves logs to replay only if together they are this small.
const KEPT_LOG_BYTES: u64 = 128 << 10;
/// How often a reader starts again because the writer deleted a file under it.
const MAX_RACES: usize = 1000;

pub(crate) fn new_store(dir: &Path, config: &Config) -> Result<Arc<Store>> {
    if config.memory_limit < MIN_MEMORY_LIMIT {
        let limit = config.memory_limit;
        return Err(Error::invalid(format!(
            "a memory limit of {limit} bytes is below the least, 64 KiB"
        )));
    }
    let access = Access { map: config.map, shared: config.read_only };
    let sizes = Sizes::new(config.memory_limit);
    let sizes = if config.threads { sizes } else { Sizes { table_writers: 1, ..sizes } };
    Ok(Store::new(Folder::new(config.fs.clone(), dir, access)?, sizes))
}

pub(crate) fn open(dir: &Path, config: Config) -> Result<Engine> {
    let store = new_store(dir, &config)?;
    if config.read_only { open_read_only(store, config) } else { open_writable(store, config) }
}

/// Whether the folder holds a database. An error if it holds anything else.
pub(crate) fn holds_database(folder: &Folder, listing: &Listing) -> Result<bool> {
    if listing.ours.contains(&Name::Manifest) {
        return Ok(true);
    }
    if listing.ours.iter().any(|name| name.holds_data()) {
        return Err(folder.missing(Name::Manifest));
    }
    let dir = folder.dir.display();
    listing.foreign.first().map_or(Ok(false), |name| {
        Err(Error::invalid(format!("{dir} is not a firndb database: it holds {name:?}")))
    })
}

pub(crate) fn no_database(folder: &Folder) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no database at {}", folder.dir.display()))
}

fn open_writable(store: Arc<Store>, config: Config) -> Result<Engine> {
    let folder = &store.folder.clone();
    if !holds_database(folder, &folder.list()?.unwrap_or_default())? {
        if !config.create {
            return Err(no_database(folder));
        }
        folder.establish()?;
    }
    let lock = folder.lock()?;
    let listing = folder.list()?.unwrap_or_default();
    listing.ours.iter().filter_map(|name| name.number()).for_each(|used| folder.skip_past(used));
    let manifest = if holds_database(folder, &listing)? {
        Manifest::read(&store, &config.operators)?
    } else {
        let empty = Manifest { sealed: Some(Seq(0)), ..Manifest::default() };
        empty.write(folder)?;
        empty
    };
    let live = manifest.names();
    if let Some(&missing) = live.iter().filter(|name| !listing.ours.contains(name)).min() {
        return Err(folder.missing(missing));
    }
    let logs = open_logs(folder, &manifest)?;
    let closed_cleanly = manifest.sealed >= Some(manifest.version.flushed);
    let engine = Engine::new(config, store, manifest, Some(lock));
    engine.replay(logs)?;

    let strays = listing.ours.iter().filter(|name| name.number().is_some() && !live.contains(name));
    let strays: Vec<_> = strays.collect();
    if !closed_cleanly || !strays.is_empty() {
        // The manifest's rename may not be synced. Its tables count as durable from here on, and
        // the files that it disowns are about to go.
        folder.sync()?;
        strays.into_iter().for_each(|&name| folder.remove(name));
    }
    Ok(engine)
}

fn open_read_only(store: Arc<Store>, config: Config) -> Result<Engine> {
    let (manifest, logs) = take_hold(&store, &config)?;
    let logs = logs?;
    let engine = Engine::new(config, store.clone(), manifest, None);
    engine.replay(logs)?;
    Ok(engine)
}

/// Reads the manifest and opens its files, beside a writer that may delete them. A failure to open
/// one stands only if the manifest has not changed meanwhile.
pub(crate) fn take_hold<'s>(
    store: &'s Arc<Store>,
    config: &Config,
) -> Result<(Manifest, Result<Vec<LogReader<'s>>>)> {
    let folder = &*store.folder;
    let open_all = |manifest: &Manifest| {
        let logs = open_logs(folder, manifest)?;
        manifest.version.files().try_for_each(|file| file.take_hold()).map(|()| logs)
    };
    let read = || Manifest::read(store, &config.operators);
    let mut manifest = read().or_else(|error| match folder.list()? {
        Some(listing) if holds_database(folder, &listing)? => Err(error),
        _ => Err(no_database(folder)),
    })?;
    let mut held = open_all(&manifest);
    for _ in 0..MAX_RACES {
        if held.is_ok() {
            break;
        }
        let latest = read()?;
        if latest.names() == manifest.names() {
            break;
        }
        manifest = latest;
        held = open_all(&manifest);
    }
    Ok((manifest, held))
}

pub(crate) fn open_logs<'f>(folder: &'f Folder, manifest: &Manifest) -> Result<Vec<LogReader<'f>>> {
    manifest.logs.iter().map(|&number| LogReader::open(folder, number)).collect()
}

impl Engine {
    /// Applies the logs' commits, as if they were being made again.
    fn replay(&self, mut logs: Vec<LogReader<'_>>) -> Result<()> {
        let Manifest { version, sealed, .. } = self.files.lock().manifest.clone();
        let mut may_flush = !self.config.read_only;
        let mut writer = self.writer.0.lock();
        self.replaying.store(true, Relaxed);
        let last = wal::replay(&mut logs, version.flushed, sealed, |record| {
            if !writer.memtable.has_room(&record.footprint) {
                let over_budget = self.is_over_budget(&writer, record.footprint.bytes);
                writer.grow(&self.published, self.sizes(), &record.footprint);
                if over_budget && may_flush {
                    match parking_lot::MutexGuard::unlocked(&mut writer, || self.flush_sealed()) {
                        // Going over the memory limit is better than not opening.
                        Err(error) if error.is_disk_full() => may_flush = false,
                        flushed => flushed?,
                    }
                }
            }
            writer.apply(record.ops, (&self.published, &self.config.operators), |_, _| {});
            Ok(())
        })?;
        self.replaying.store(false, Relaxed);
        self.published.reveal(last);
        // What was logged since a clean close may be in the page cache alone, even marked clean
        // after a failed sync. So it is written anew, as tables, before any commit builds on it.
        writer.recovering = logs.iter().any(|log| sealed != Some(last) || !log.ends_cleanly(last));
        if let Some(log) = logs.last().filter(|_| !writer.recovering && !self.config.read_only) {
            writer.logs.current = Log::resume(self.folder(), log, last)?;
        }
        logs.pop_if(|_| writer.logs.current.is_some());
        let retired =
            |log: &LogReader<'_>| RetiredLog { number: log.number, len: log.len, last, open: None };
        writer.logs.retired.extend(logs.iter().map(retired));
        if writer.recovering {
            log::info!(
                "replayed {} operations from logs that were not closed",
                last.0 - version.flushed.0
            );
            writer.seal_all(&self.published);
        } else {
            self.sync.advance(last);
        }
        Ok(())
    }

    /// Makes everything durable and frees the lock. New calls must already be refused.
    pub fn shut_down(&self) -> Result<()> {
        let _no_work = (self.compacting.lock(), self.flushing.lock());
        let sealed = if self.config.read_only { Ok(()) } else { self.seal() };
        let mut files = self.files.lock();
        let mut writer = self.writer.0.lock();
        self.published.change(|view| *view = View::default());
        writer.memtable = crate::memtable::MemtableWriter::empty();
        (writer.logs, files.manifest) = Default::default();
        self.folder().release();
        files.lock = None;
        sealed
    }

    fn seal(&self) -> Result<()> {
        // Whatever was being added has arrived once this lock is had.
        drop(self.files.lock());
        let mut writer = self.writer.0.lock();
        let (last, recovering) = (writer.last, writer.recovering);
        let to_flush = recovering || writer.logs.len() > KEPT_LOG_BYTES;
        if to_flush {
            writer.seal_all(&self.published);
        }
        drop(writer);
        // If a flush fails, the logs still hold everything.
        let flushed = if to_flush { self.flush_sealed() } else { Ok(()) };
        let sealed = match flushed {
            Err(_) if recovering => self.await_durable(last),
            _ => self.await_durable(last).and_then(|()| self.record_seal(last)),
        };
        sealed.and(flushed.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) }))
    }

    fn record_seal(&self, last: Seq) -> Result<()> {
        let mut files = self.files.lock();
        let writer = self.writer.0.lock();
        let id_ceiling = writer.ids.next.min(writer.ids.ceiling);
        let spare = writer.logs.spare.as_ref().map(|log| log.file.number);
        drop(writer);
        if files.manifest.sealed == Some(last) && files.manifest.id_ceiling == id_ceiling {
            return self.check_healthy();
        }
        let mut next = Manifest { sealed: Some(last), id_ceiling, ..files.manifest.clone() };
        next.logs.retain(|&number| Some(number) != spare);
        match self.amend(&mut files, next) {
            Ok(()) => spare.into_iter().for_each(|number| self.folder().remove(Name::Log(number))),
            // The commits are durable, and the next open treats this as a kill.
            Err(error) if error.is_disk_full() && self.check_healthy().is_ok() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
