//! The options with which a database is opened.

use std::fmt;
use std::sync::Arc;

use crate::commit::Durability;
use crate::engine::Config;
use crate::env::clock::Clock;
use crate::env::memory::SharedMemory;
use crate::format::filter::Verdict;

/// How to open a database. None of these is stored, so each open may choose anew.
///
/// ```
/// use firndb::{Db, Durability};
///
/// # let dir = tempfile::tempdir()?;
/// let db = Db::options().durability(Durability::Deferred).memory_limit(64 << 20).open(&dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(crate) config: Config,
}

impl Options {
    /// What a commit has achieved when it returns. The default is [`Durability::Synced`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.config.durability = durability;
        self
    }

    /// The most heap, in bytes, for memtables, indexes, compaction and cached large values together, over
    /// all keyspaces. The default is 256 MiB.
    ///
    /// It holds from 16 MiB up; under 64 KiB is refused. Outside it are mapped files, what the
    /// caller holds (values, batches, and the memtables that an iterator or a `transact` keeps alive),
    /// up to two large commits, and a read-only open's replay.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.config.memory_limit = bytes;
        self.config.shared_memory = None;
        self
    }

    /// In place of a limit of its own, the database shares this one with all that are given it.
    pub fn shared_memory(mut self, memory: &SharedMemory) -> Self {
        self.config.memory_limit = memory.limit();
        self.config.shared_memory = Some(memory.clone());
        self
    }

    /// Opens the database without writing anything, even beside a writer in another process.
    ///
    /// It shows every commit acknowledged before the open, and stays at that moment until it
    /// [catches up](crate::Db::catch_up).
    ///
    /// ```
    /// # use firndb::Db;
    /// # let dir = tempfile::tempdir()?;
    /// let writer = Db::open(&dir)?;
    /// writer.keyspace("fruit")?.put("pear", "green")?;
    /// let reader = Db::options().read_only(true).open(&dir)?;
    /// assert_eq!(reader.keyspace("fruit")?.get("pear")?.unwrap(), "green");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.config.read_only = read_only;
        self
    }

    /// Whether a missing database is created, which is the default, or is an error.
    pub fn create(mut self, create: bool) -> Self {
        self.config.create = create;
        self
    }

    /// Whether files are memory-mapped, which is the default and much faster.
    ///
    /// Under a map, a device error or an outside truncation raises `SIGBUS`, which ends the process
    /// as a kill does. Without maps, both are ordinary errors, and a read-only open keeps a
    /// descriptor for each file.
    pub fn memory_map(mut self, map: bool) -> Self {
        self.config.map = map;
        self
    }

    /// The clock for IDs, expiry and retention, in place of the system's. It must not call the database.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.config.clock = Arc::new(clock);
        self.config.has_own_clock = true;
        self
    }

    /// Registers a merge operator, for keyspaces to name in their options.
    ///
    /// It is given a key's value, if there is one, and one operand, and returns the new value or
    /// the reason why there is none. Operands come in commit order. It may run more than once for
    /// an operand and on any thread, so it must be a pure function that does not call the database.
    ///
    /// Change a long value in place. If each operand costs a pass over the value, the result is logged
    /// after every 32, to keep reads quick.
    ///
    /// ```
    /// # use firndb::{Db, Keyspace, KeyspaceOptions};
    /// # let dir = tempfile::tempdir()?;
    /// let db = Db::options()
    ///     .merge_operator("concat", |value, operand| {
    ///         let mut value = value.unwrap_or_default();
    ///         value.extend_from_slice(operand);
    ///         Ok(value)
    ///     })
    ///     .open(&dir)?;
    /// let notes: Keyspace = db.keyspace_with("notes", KeyspaceOptions::new().merge_operator("concat"))?;
    /// notes.merge("today", "sun, ")?;
    /// notes.merge("today", "then rain")?;
    /// assert_eq!(notes.get("today")?.unwrap(), "sun, then rain");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn merge_operator<F>(mut self, name: &str, operator: F) -> Self
    where
        F: Fn(Option<Vec<u8>>, &[u8]) -> Result<Vec<u8>, String> + Send + Sync + 'static,
    {
        self.config.operators.mergers.insert(name.to_owned(), Arc::new(operator));
        self
    }

    /// Registers a compaction filter, for keyspaces to name in their options.
    ///
    /// It is given the encoded key and the value of each entry that a compaction rewrites. Until then
    /// reads see the entry as it was written, and [`Db::compact`](crate::Db::compact) brings it about
    /// for all. It may run on any thread, on values that are no longer a key's newest, and on those
    /// that it has made itself. Merge operands that are not yet flushed apply to what it leaves. It must not call the database.
    ///
    /// ```
    /// use firndb::{Db, Keyspace, KeyspaceOptions, Verdict};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// let no_drafts = |_key: &[u8], value: &[u8]| match value.starts_with(b"draft") {
    ///     true => Verdict::Remove,
    ///     false => Verdict::Keep,
    /// };
    /// let db = Db::options().compaction_filter("no drafts", no_drafts).open(&dir)?;
    /// let posts: Keyspace = db.keyspace_with("posts", KeyspaceOptions::new().compaction_filter("no drafts"))?;
    /// posts.put("7", "draft: pears")?;
    /// db.compact()?;
    /// assert_eq!(posts.get("7")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compaction_filter<F>(mut self, name: &str, filter: F) -> Self
    where
        F: Fn(&[u8], &[u8]) -> Verdict + Send + Sync + 'static,
    {
        self.config.operators.filters.insert(name.to_owned(), Arc::new(filter));
        self
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { durability, memory_limit, read_only, create, map, operators, .. } =
            &self.config;
        f.debug_struct("Options")
            .field("durability", durability)
            .field("memory_limit", memory_limit)
            .field("read_only", read_only)
            .field("create", create)
            .field("memory_map", map)
            .field("merge_operators", &operators.mergers.keys())
            .field("compaction_filters", &operators.filters.keys())
            .finish_non_exhaustive()
    }
}
