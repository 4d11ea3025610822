//! How the one memory limit is shared out, and the file sizes that follow from it.
//!
//! Three eighths go to memtables. Tables get one eighth, and so do the memtables that snapshots
//! hold. What those take beyond that comes out of the memtables' part. The rest is for the table
//! writers of a flush and a compaction, symbol training, dead ranges and the manifest. What all those
//! are sure to leave free holds large values.

use super::memory::{Account, Item};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(crate) const MIN_MEMORY_LIMIT: usize = 64 * KIB;

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub memory_limit: usize,
    /// One memtable, unless seeks are frequent. A larger commit gets one of its own.
    pub memtable: usize,
    pub log: u64,
    /// A full table, until its keyspace is large: see [`Self::bottom_table`].
    pub table: u64,
    /// The filter and index of a table that is being written.
    pub table_index: usize,
    pub write_buffer: usize,
    /// Values that wait to be compressed together.
    pub staging: usize,
    /// How many threads may share one flush or compaction.
    pub table_writers: usize,
    /// From this many keyspaces, small tables share files.
    pub packing_keyspaces: usize,
    /// The most edits that the manifest's own file holds, in bytes.
    pub manifest_edits: usize,
}

impl Sizes {
    pub fn new(memory_limit: usize) -> Self {
        let share = |part: usize, min: usize, max: usize| (memory_limit / part).clamp(min, max);
        Self {
            memory_limit,
            memtable: share(16, 4 * KIB, 4 * MIB),
            log: share(4, 16 * KIB, 32 * MIB).next_multiple_of(16 * KIB) as u64,
            table: share(4, 16 * KIB, 32 * MIB) as u64,
            table_index: share(64, 4 * KIB, 8 * MIB),
            write_buffer: 1 << share(64, 16 * KIB, 2 * MIB).ilog2(),
            staging: share(256, 32 * KIB, 128 * KIB),
            table_writers: share(64 * MIB, 1, 4),
            packing_keyspaces: share(64 * KIB, 2, 8),
            manifest_edits: share(256, 256, 32 * KIB),
        }
    }

    /// A full table at the bottom of a keyspace of `bytes`.
    pub fn bottom_table(&self, bytes: u64) -> u64 {
        (bytes / 256).clamp(self.table, 8 * self.table)
    }

    /// About the most that one edit of a compaction writes, where there are `bytes` of tables.
    pub fn compaction_step(&self, bytes: u64) -> u64 {
        (bytes / 24).clamp(self.table, 4 * self.bottom_table(bytes))
    }

    /// The fewest bytes of a keyspace that are worth a thread and tables of their own in a flush.
    pub fn least_flush_part(&self) -> usize {
        self.table as usize / 4
    }

    /// The bytes of a bulk load's entries that one thread writes in a turn.
    pub fn load_share(&self) -> usize {
        self.eighth().min(self.table as usize)
    }

    /// About the most that one object of a backup holds.
    pub fn backup_object(&self) -> usize {
        self.table as usize / 4
    }

    /// A table that is shorter than this may go into a pack.
    pub fn packed_table(&self) -> u64 {
        self.write_buffer as u64 / 2
    }

    /// All memtables together, at most. The cap bounds the replay after a kill.
    pub fn all_memtables(&self) -> usize {
        (3 * self.eighth()).min(128 * MIB)
    }

    /// What the memtables of a database's view may take, given that they take `in_view` now.
    pub fn memtables(&self, account: &Account, in_view: usize) -> usize {
        let eighth = self.eighth();
        let own = account.own(Item::Memtables) as usize;
        let tables = (account.total(Item::Tables) + account.total(Item::Indexes)) as usize;
        let held = own.saturating_sub(in_view);
        let excess = tables.saturating_sub(eighth) + held.saturating_sub(self.held_memtables());
        let loads = account.total(Item::LoadBuffers) as usize;
        let all = (3 * eighth).saturating_sub(excess + loads).max(eighth);
        let part = match account.total(Item::Writers) as usize {
            ..=1 => all,
            writers => {
                let others = (account.total(Item::Memtables) as usize).saturating_sub(own);
                (all.saturating_sub(others) / 2).max(all / 2 / writers)
            }
        };
        part.min(self.all_memtables())
    }

    /// What snapshots may hold of memtables that have been flushed.
    pub fn held_memtables(&self) -> usize {
        self.eighth()
    }

    /// What a database that shares its limit may keep in memtables while it is at rest.
    pub fn resting_memtables(&self, account: &Account) -> usize {
        match account.total(Item::Writers) as usize {
            ..=1 => usize::MAX,
            writers => self.eighth() / writers,
        }
    }

    /// What the cached values of all databases under the limit may take.
    pub fn cached_values(&self, account: &Account) -> usize {
        let memtables = match account.total(Item::Writers) {
            ..=1 => self.all_memtables(),
            _ => 3 * self.eighth(),
        };
        let with_held =
            (memtables + self.held_memtables()).max(account.total(Item::Memtables) as usize);
        // Cached values settle in the gaps that memtables leave, and glibc then keeps up to twice as much again.
        let memtables = with_held.max(3 * self.all_memtables());
        let others = [Item::Tables, Item::Indexes, Item::DeadRanges, Item::LoadBuffers];
        let others: usize = others.into_iter().map(|item| account.total(item) as usize).sum();
        let table_writers = self.eighth() + 16 * MIB;
        self.memory_limit.saturating_sub(memtables + others + table_writers)
    }

    /// What the dead ranges of one database may take.
    pub fn dead_ranges(&self, account: &Account) -> usize {
        self.memory_limit / 24 / account.total(Item::Writers).max(1) as usize
    }

    /// The heap that the index of a table of `len` bytes may take.
    pub fn index(&self, account: &Account, len: u64) -> usize {
        let share = len as f64 / account.total(Item::TableFiles).max(len) as f64;
        (share * (self.memory_limit / 6) as f64) as usize
    }

    /// Whether indexes take so much that those from when there was less data must be thinned.
    pub fn are_indexes_crowded(&self, account: &Account) -> bool {
        account.total(Item::Indexes) as usize > self.memory_limit / 5
    }

    /// How many runs in the top level call for a compaction: fewer when many keyspaces share little
    /// memory, since each table takes about a kibibyte.
    pub fn top_runs(&self, keyspaces: usize) -> usize {
        (self.eighth() / KIB / keyspaces.max(1)).clamp(2, 8)
    }

    fn eighth(&self) -> usize {
        self.memory_limit / 8
    }
}
