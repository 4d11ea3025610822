//! How the one memory limit is shared out, and the file sizes that follow from it.
//!
//! Three eighths go to memtables, less what tables take on the heap beyond one eighth. The rest is
//! for the table writers of a flush and a compaction, symbol training and the manifest.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(crate) const MIN_MEMORY_LIMIT: usize = 64 * KIB;

#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub memory_limit: usize,
    /// One memtable. Small ones stay in the processor's cache, and take inserts much faster.
    /// But a seek visits every memtable, and so takes longer the more there are.
    pub memtable: usize,
    pub log: u64,
    pub table: u64,
    /// The filter and index of a table that is being written.
    pub table_index: usize,
    pub write_buffer: usize,
    /// Values that wait to be compressed together.
    pub staging: usize,
    /// How many threads may share one flush, or the compactions of several keyspaces.
    pub table_writers: usize,
}

impl Sizes {
    pub fn new(memory_limit: usize) -> Self {
        let share = |part: usize, min: usize, max: usize| (memory_limit / part).clamp(min, max);
        Self {
            memory_limit,
            memtable: share(16, 4 * KIB, 4 * MIB),
            log: share(4, 16 * KIB, 32 * MIB).next_multiple_of(16 * KIB) as u64,
            table: share(4, 16 * KIB, 32 * MIB) as u64,
            table_index: share(64, 4 * KIB, 4 * MIB),
            write_buffer: 1 << share(64, 16 * KIB, 2 * MIB).ilog2(),
            staging: share(256, 32 * KIB, 128 * KIB),
            table_writers: share(64 * MIB, 1, 4),
        }
    }

    /// All memtables together. The cap bounds the replay after a kill.
    pub fn memtables(&self, table_heap: usize) -> usize {
        let eighth = self.memory_limit / 8;
        (3 * eighth).saturating_sub(table_heap.saturating_sub(eighth)).max(eighth).min(128 * MIB)
    }

    /// How many runs in the top level call for a compaction: fewer when many keyspaces share little
    /// memory, since each table takes about a kibibyte.
    pub fn top_runs(&self, keyspaces: usize) -> usize {
        (self.memory_limit / 16 / KIB / keyspaces.max(1)).clamp(2, 8)
    }
}
