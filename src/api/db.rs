//! The handle on a whole database.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use crate::api::batch::Batch;
use crate::api::keyspace::{self, Keyspace, KeyspaceOptions};
use crate::api::options::Options;
use crate::api::pending::Pending;
use crate::api::snapshot::Snapshot;
use crate::api::transaction::{self, Mode, Transaction};
use crate::commit::Durability;
use crate::engine::background::Running;
use crate::engine::open;
use crate::engine::{CompactionProgress, Config, Engine};
use crate::error::{Context, Error, Result};
use crate::format::operator::COUNTER;
use crate::key::KeyType;
use crate::maintenance::{self, RepairReport, Stats};
use crate::version::catalog::KeyspaceInfo;

/// An open database. Clones are cheap and share it; it closes when its last handle of any kind drops.
///
/// ```
/// use firndb::Db;
///
/// # let dir = tempfile::tempdir()?;
/// let db = Db::open(&dir)?;
/// let fruit = db.keyspace("fruit")?;
/// fruit.put("pear", "green")?;
/// assert_eq!(fruit.get("pear")?.unwrap(), "green");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Db {
    pub(crate) running: Arc<Running>,
}

impl Options {
    /// Opens the database in `dir`, recovering it if it was not closed.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Db> {
        if self.config.operators.mergers.contains_key(COUNTER) {
            return Err(Error::invalid(format!("the merge operator name {COUNTER:?} is taken")));
        }
        let engine = open::open(dir.as_ref(), self.config.clone())?;
        Ok(Db { running: Arc::new(Running::start(engine)?) })
    }
}

impl Db {
    /// Opens the database in `dir` with the default options, creating it if it is missing.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(dir)
    }

    /// A new database for a test, with [`Durability::Deferred`]. It lies in the system's folder for
    /// temporary files, and is deleted when its last handle drops.
    pub fn temporary() -> Result<Self> {
        let dir = tempfile::tempdir().context("create a folder in", &std::env::temp_dir())?;
        let db = Self::options().durability(Durability::Deferred).open(&dir)?;
        db.running.delete_at_the_end(dir);
        Ok(db)
    }

    /// The default options, to change and then open with.
    pub fn options() -> Options {
        Options::default()
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.running.engine
    }

    /// The keyspace of byte keys with this name, which is created if it is missing.
    pub fn keyspace(&self, name: &str) -> Result<Keyspace> {
        self.typed_keyspace(name)
    }

    /// The keyspace with this name and key type, which is created if it is missing. It is an error
    /// if it exists with another key type.
    pub fn typed_keyspace<K: KeyType>(&self, name: &str) -> Result<Keyspace<K>> {
        self.keyspace_with(name, KeyspaceOptions::new())
    }

    /// Like [`Self::typed_keyspace`], and stores the options that are given. The rest stay as they are.
    pub fn keyspace_with<K: KeyType>(
        &self,
        name: &str,
        options: KeyspaceOptions,
    ) -> Result<Keyspace<K>> {
        keyspace::define(&self.running, name, &K::name(), &options)
    }

    /// For tools: an existing keyspace of any key type, with its keys as their encoded bytes.
    pub fn raw_view(&self, name: &str) -> Result<Keyspace> {
        keyspace::find(&self.running, name)
    }

    /// For tools: like [`Self::keyspace_with`] for a key type that is known only by its name. The
    /// handle takes and gives encoded keys.
    pub fn raw_view_with(
        &self,
        name: &str,
        key_type: &str,
        options: KeyspaceOptions,
    ) -> Result<Keyspace> {
        keyspace::define(&self.running, name, key_type, &options)
    }

    /// All keyspaces, by name.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// db.keyspace("old")?;
    /// db.typed_keyspace::<u64>("new")?;
    /// db.drop_keyspace("old")?;
    /// let listed = db.keyspaces()?;
    /// assert_eq!((listed.len(), &*listed[0].name, &*listed[0].key_type), (1, "new", "u64"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn keyspaces(&self) -> Result<Vec<KeyspaceInfo>> {
        let view = self.engine().published().view();
        self.engine().health().check_open()?;
        let mut infos: Vec<_> = view.catalog.iter().map(|space| space.info.clone()).collect();
        infos.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(infos)
    }

    /// Removes a keyspace with all its entries, in one small commit, and says whether it existed.
    /// Its handles then return errors, and its space returns by itself.
    pub fn drop_keyspace(&self, name: &str) -> Result<bool> {
        keyspace::remove(self.engine(), name)
    }

    /// Starts a set of writes that will commit atomically, across keyspaces.
    pub fn batch(&self) -> Batch {
        Batch::new(self.running.clone())
    }

    /// The database as it is now, to read for as long as the snapshot lives.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.running.clone())
    }

    /// Starts a serializable transaction. [`Self::transact`] also retries it.
    pub fn transaction(&self) -> Transaction {
        Transaction::on(self.snapshot())
    }

    /// Runs `work` in a transaction and commits it. An error from `work` ends it with nothing written.
    ///
    /// After a conflict it runs again, in turn with the others that have conflicted over that key. It
    /// may then see commits whose sync is still under way, and returns only after that. It gives up
    /// after 1,000 conflicts, which only writes from outside `transact` can cause.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// let seats = db.keyspace("seats")?;
    /// let booked = db.transact(|tx| {
    ///     let free = tx.get(&seats, "12A")?.is_none();
    ///     if free {
    ///         tx.put(&seats, "12A", "booking 7");
    ///     }
    ///     Ok(free)
    /// })?;
    /// assert!(booked);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn transact<T>(&self, work: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.try_transact(work)
    }

    /// Like [`Self::transact`], with an error type of your own.
    pub fn try_transact<T, E: From<Error>>(
        &self,
        work: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        pollster::block_on(transaction::retry(&self.running, Mode::Blocking, work))
    }

    /// As [`Self::try_transact`], with the promises of a [`Pending`]. `work` runs within a poll.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # let db = firndb::Db::temporary()?;
    /// let seats = db.keyspace("seats")?;
    /// let was_free = db.transact_async(move |tx| {
    ///     let is_free = !tx.contains(&seats, "12A")?;
    ///     tx.put(&seats, "12A", "booking 7");
    ///     firndb::Result::<_>::Ok(is_free)
    /// });
    /// assert!(was_free.await?);
    /// # Ok::<(), firndb::Error>(())
    /// # }).unwrap();
    /// ```
    pub fn transact_async<T, E, F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, E>> + use<T, E, F>
    where
        E: From<Error>,
        F: FnMut(&mut Transaction) -> Result<T, E>,
    {
        let running = self.running.clone();
        async move { transaction::retry(&running, Mode::Async, work).await }
    }

    /// Returns when all earlier commits survive a power cut.
    pub fn sync(&self) -> Result<()> {
        self.batch().commit_with(Durability::Synced)
    }

    /// As [`Self::sync`].
    pub fn sync_async(&self) -> Pending<()> {
        self.batch().commit_with_async(Durability::Synced)
    }

    /// Writes all earlier commits to tables, and returns when that is done. It is never required.
    pub fn flush(&self) -> Result<()> {
        self.engine().flush_all()
    }

    /// Merges each keyspace into one sorted run and erases what is dead, while writes go on.
    ///
    /// Once it has returned and older snapshots and iterators are dropped, no file holds any piece of
    /// a key or value that was deleted, overwritten or had expired, unless live data has it too. If
    /// damage stands in the way of that, it does the rest and returns [`ErrorKind::Corruption`].
    /// [`Keyspace::compact_range`] does the same for a part.
    ///
    /// [`ErrorKind::Corruption`]: crate::ErrorKind::Corruption
    pub fn compact(&self) -> Result<()> {
        self.compact_with(|_| ControlFlow::Continue(())).map(drop)
    }

    /// Like [`Self::compact`], and calls `observer` after each step. If that breaks, so does this, and
    /// the steps so far stay done.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use std::time::{Duration, Instant};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// let deadline = Instant::now() + Duration::from_secs(60);
    /// let ending = db.compact_with(|progress| {
    ///     println!("{} bytes to go", progress.bytes_left);
    ///     if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    /// })?;
    /// assert!(ending.is_continue());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compact_with(
        &self,
        mut observer: impl FnMut(CompactionProgress) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        self.running.compact(None, &mut observer)
    }

    /// Makes a complete database in `dir`, which must be empty or missing, while writes go on. It
    /// holds all earlier commits. Files are hard-linked where possible, so it is quick and small.
    ///
    /// ```
    /// # use firndb::Db;
    /// # let (dir, other) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let db = Db::open(&dir)?;
    /// db.keyspace("fruit")?.put("pear", "green")?;
    /// db.checkpoint(&other)?;
    /// assert_eq!(Db::open(&other)?.keyspace("fruit")?.get("pear")?.unwrap(), "green");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn checkpoint(&self, dir: impl AsRef<Path>) -> Result<()> {
        maintenance::checkpoint(self.engine(), dir.as_ref(), true)
    }

    /// Like [`Self::checkpoint`], with copies in place of links. It checks them, and fails if any is
    /// damaged.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<()> {
        maintenance::checkpoint(self.engine(), dir.as_ref(), false)
    }

    /// Health, counts of work, latencies, sizes, memory in use and damage.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// db.keyspace("fruit")?.put("pear", "green")?;
    /// db.flush()?;
    /// assert_eq!(db.stats()?.keyspaces[0].levels[0].entries, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Result<Stats> {
        self.engine().health().check_open()?;
        Stats::of(self.engine(), self.shipper().map(|shipper| shipper.stats()))
    }

    /// Gives the figures of [`Self::stats`] to the recorder of the `metrics` crate, under names that
    /// start with `firndb_` and with the folder as the label `db`. Call it before each scrape.
    #[cfg(feature = "metrics")]
    pub fn record_metrics(&self) -> Result<()> {
        let dir = self.engine().store().folder.dir.to_string_lossy();
        self.stats().map(|stats| stats.record_metrics(&dir))
    }

    /// Syncs all commits, ends the background work and frees the lock. Other handles then return
    /// errors. Dropping the last handle does the same, but can only log an error.
    pub fn close(&self) -> Result<()> {
        self.running.close()
    }

    /// Reads all of the database in `dir` and returns each piece of damage that it finds. It writes
    /// nothing, and works on a database that is in use or does not open.
    ///
    /// ```
    /// # use firndb::Db;
    /// # let dir = tempfile::tempdir()?;
    /// Db::open(&dir)?.keyspace("fruit")?.put("pear", "green")?;
    /// assert!(Db::verify(&dir)?.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn verify(dir: impl AsRef<Path>) -> Result<Vec<Error>> {
        maintenance::verify(dir.as_ref(), Config::default())
    }

    /// Writes what is intact in the database in `from` to a new one in `to`, which must be empty or
    /// missing. It never changes the original, which must not be in use, and needs no manifest.
    /// If the process is killed meanwhile, `to` is incomplete: delete it and start again.
    ///
    /// ```
    /// # use firndb::Db;
    /// # let (dir, new) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// Db::open(&dir)?.keyspace("fruit")?.put("pear", "green")?;
    /// std::fs::remove_file(dir.path().join("firndb.manifest"))?;
    /// let report = Db::repair(&dir, &new)?;
    /// assert_eq!(report.damage.len(), 1);
    /// assert_eq!(Db::open(&new)?.keyspace("fruit")?.get("pear")?.unwrap(), "green");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn repair(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<RepairReport> {
        maintenance::repair(from.as_ref(), to.as_ref(), Config::default())
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Db").field(&self.engine().store().folder.dir).finish()
    }
}
