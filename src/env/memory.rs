//! Counts what takes memory, for one database and for all that share its limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cache::Cache;
use super::lock::Mutex;

/// A memory limit that several databases share. Clones stand for the same one.
///
/// A database that is written to gets what the others leave free. Each has a part that none can take.
///
/// ```
/// use firndb::{Db, SharedMemory};
///
/// # let dir = tempfile::tempdir()?;
/// let options = Db::options().shared_memory(&SharedMemory::new(512 << 20));
/// let north = options.open(dir.path().join("north"))?;
/// let south = options.open(dir.path().join("south"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedMemory {
    limit: usize,
    totals: Arc<Counters>,
    scratch: Arc<Mutex<()>>,
    cache: Arc<Cache>,
}

impl SharedMemory {
    /// A limit of this many bytes, as for [`Options::memory_limit`](crate::Options::memory_limit).
    pub fn new(bytes: usize) -> Self {
        Self {
            limit: bytes,
            totals: Arc::default(),
            scratch: Arc::default(),
            cache: Arc::default(),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }
}

/// What is counted.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    /// The databases that can be written to.
    Writers,
    /// The heap of memtables, including those that only a snapshot or iterator still holds.
    Memtables,
    /// The heap of tables, but for their indexes.
    Tables,
    Indexes,
    /// The length of tables on the disk, by which they share the memory for indexes.
    TableFiles,
    DeadRanges,
    /// Large values in the cache.
    Values,
    /// The entries of a bulk load that a second thread is to write.
    LoadBuffers,
}

type Counters = [AtomicU64; 8];

/// One database's use of a limit.
pub(crate) struct Account {
    own: Counters,
    shared: SharedMemory,
}

impl Account {
    pub fn new(shared: SharedMemory) -> Arc<Self> {
        Arc::new(Self { own: Counters::default(), shared })
    }

    pub fn own(&self, item: Item) -> u64 {
        self.own[item as usize].load(Relaxed)
    }

    /// Of all databases that share the limit.
    pub fn total(&self, item: Item) -> u64 {
        self.shared.totals[item as usize].load(Relaxed)
    }

    pub fn cache(&self) -> &Cache {
        &self.shared.cache
    }

    /// Does work that takes some mebibytes for a moment, while no other thread under the limit does.
    pub fn with_scratch<T>(&self, work: impl FnOnce() -> T) -> T {
        let _alone = self.shared.scratch.lock();
        work()
    }

    /// Counts `amount` until the result drops.
    pub fn charge(self: &Arc<Self>, item: Item, amount: u64) -> Charge {
        self.counters(item).for_each(|counter| _ = counter.fetch_add(amount, Relaxed));
        Charge { account: self.clone(), item, amount }
    }

    fn counters(&self, item: Item) -> impl Iterator<Item = &AtomicU64> {
        [&self.own, &*self.shared.totals].into_iter().map(move |all| &all[item as usize])
    }
}

pub(crate) struct Charge {
    account: Arc<Account>,
    item: Item,
    amount: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        let counters = self.account.counters(self.item);
        counters.for_each(|counter| _ = counter.fetch_sub(self.amount, Relaxed));
    }
}
