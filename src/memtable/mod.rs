//! The newest commits of all keyspaces, in memory and in key order.
//!
//! A memtable has a fixed capacity and only grows. An overwrite is a new revision and a delete is a
//! tombstone, so a reader that names a sequence number sees the same contents for good.

mod arena;
mod cursor;
mod prebuilt;
mod ranges;
mod skiplist;

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use immutable_chunkmap::map::Map;

pub(crate) use cursor::MemtableCursor;
pub(crate) use prebuilt::Prebuilt;
pub(crate) use ranges::RangeTombstones;
pub(crate) use skiplist::Revision;
use skiplist::{Inserter, Key, Skiplist, WORD_BYTES, Write};

use crate::env::clock::Timestamp;
use crate::env::cpu;
use crate::env::memory::{Account, Charge, Item};
use crate::env::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::format::entry::{Entry, Kind};
use crate::format::number::{KeyspaceId, Seq};
use crate::format::ops::{Code, Footprint, Op};
use crate::key::hash::KeyHash;
use crate::key::order::KeyRange;

/// What a range tombstone counts as. It takes under half of this here, but it stays on the heap
/// after its flush, so the top level's runs together must not hold too many.
const RANGE_BYTES: usize = 2048;

/// A keyspace's first range delete copies a few entries, and shares the rest with readers.
type RangesByKeyspace = Map<KeyspaceId, Arc<ArcSwap<RangeTombstones>>, 16>;

/// The relaxed atomics here are ordered by the publication of the commit that set them.
pub(crate) struct Memtable {
    skiplist: Skiplist,
    /// A Bloom filter in which each key touches one word.
    filter: Box<[AtomicU64]>,
    ranges: OnceLock<ArcSwap<RangesByKeyspace>>,
    range_bytes: AtomicU64,
    has_garbage: AtomicBool,
    first_operand: AtomicU64,
    charge: OnceLock<Charge>,
}

impl Memtable {
    /// False for the stand-in that is there until the first write after an open or a full flush.
    #[inline(always)]
    pub fn has_capacity(&self) -> bool {
        !self.filter.is_empty()
    }

    /// All its operations come after this one.
    pub fn base(&self) -> Seq {
        self.skiplist.base()
    }

    /// The newest revision of `key` at or below `seq`. Range tombstones are not considered.
    /// Only for a memtable that [has capacity](Self::has_capacity).
    #[inline]
    pub fn get(
        &self,
        space: KeyspaceId,
        key: &[u8],
        hash: KeyHash,
        seq: Seq,
    ) -> Option<Revision<'_>> {
        if !self.may_hold(space, hash) {
            return None;
        }
        self.skiplist.find(space, key, hash)?.as_of(seq)
    }

    #[inline]
    fn may_hold(&self, space: KeyspaceId, hash: KeyHash) -> bool {
        let (word, bits) = self.filter_slot(space, hash);
        word.load(Relaxed) & bits == bits
    }

    #[inline]
    fn filter_slot(&self, space: KeyspaceId, hash: KeyHash) -> (&AtomicU64, u64) {
        let hash = KeyHash(hash.0 ^ u64::from(space.0).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let bits = [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << (hash.0 >> shift & 63));
        (&self.filter[hash.slot(self.filter.len())], bits)
    }

    /// Some hundred entries from all over a keyspace, or all if it has few.
    pub fn sample(&self, space: KeyspaceId) -> Vec<(&[u8], Entry<'_>)> {
        let nodes = self.skiplist.list(space).map(|list| list.sample(200)).unwrap_or_default();
        Vec::from_iter(nodes.iter().map(|it| (it.key(), Entry::decode(it.newest().payload()))))
    }

    /// About how many entries lie in `range`, and their bytes.
    pub fn estimate(&self, space: KeyspaceId, range: &KeyRange) -> (u64, u64) {
        self.skiplist.list(space).map_or((0, 0), |list| list.estimate(range))
    }

    pub fn cursor(&self, space: KeyspaceId, seq: Seq) -> MemtableCursor<'_> {
        MemtableCursor::new(self, space, seq)
    }

    #[inline]
    pub fn ranges(&self, space: KeyspaceId) -> Option<Arc<RangeTombstones>> {
        Some(self.ranges.get()?.load().get(&space)?.load_full())
    }

    /// The sequence number of the newest range tombstone at or below `seq` that covers `key`.
    #[inline]
    pub fn deleted_at(&self, space: KeyspaceId, key: &[u8], seq: Seq) -> Option<Seq> {
        let ranges = self.ranges.get()?.load();
        Some(ranges.get(&space)?.load().covering(key, seq)?.1)
    }

    /// For its one writer.
    fn add_range(&self, space: KeyspaceId, range: KeyRange, seq: Seq) {
        let shared = self.ranges.get_or_init(ArcSwap::default);
        let all = shared.load();
        match all.get(&space) {
            Some(own) => {
                let more = own.load().with(range, seq);
                own.store(Arc::new(more));
            }
            None => {
                let own = ArcSwap::from_pointee(RangeTombstones::default().with(range, seq));
                shared.store(Arc::new(all.insert(space, Arc::new(own)).0));
            }
        }
    }

    #[inline]
    pub fn touches(&self, space: KeyspaceId) -> bool {
        self.skiplist.list(space).is_some() || self.ranges(space).is_some()
    }

    /// The bytes of a keyspace's keys and payloads, if it touches that keyspace.
    pub fn len_of(&self, space: KeyspaceId) -> Option<usize> {
        let listed = self.skiplist.list(space).map(|list| list.bytes());
        listed.or_else(|| self.ranges(space).map(|_| 0))
    }

    /// Whether flushing it may lead to space being freed: it deletes something, holds expiry, or
    /// holds an operand, which keeps compaction from deleting what has expired since.
    pub fn has_garbage(&self) -> bool {
        self.has_garbage.load(Relaxed)
    }

    /// The time of the earliest merge operand, or a time after all others.
    pub fn first_operand(&self) -> Timestamp {
        Timestamp(self.first_operand.load(Relaxed))
    }

    pub fn heap_bytes(&self) -> usize {
        self.skiplist.heap_bytes() + 8 * self.filter.len() + self.range_bytes.load(Relaxed) as usize
    }
}

/// The one writer of a memtable.
pub(crate) struct MemtableWriter {
    pub memtable: Arc<Memtable>,
    inserter: Inserter,
    applied: usize,
    planned_range_bytes: u64,
    max_range_bytes: u64,
}

impl MemtableWriter {
    /// A memtable with no room, which stands in until there is something to write.
    pub fn empty() -> Self {
        Self::with_capacity(0, 0, Seq(0))
    }

    /// A memtable for the operations after `last`. It has about `bytes` bytes, split between range
    /// tombstones and the two arrays as `model`'s were used, and room for `needed` in any case.
    pub fn new(bytes: usize, model: Option<&Self>, needed: &Footprint, last: Seq) -> Self {
        let (kv, nodes) =
            model.map_or((0, 0), |model| model.inserter.used(&model.memtable.skiplist));
        let ranges = model.map_or(0, |model| model.memtable.range_bytes.load(Relaxed));
        let range_share = ranges as f64 / ((kv + nodes) as u64 + ranges).max(1) as f64;
        let array_bytes = bytes - (bytes as f64 * range_share.min(0.97)) as usize;
        let node_share = if kv == 0 { 0.25 } else { nodes as f64 / (kv + nodes) as f64 };
        let node_bytes = (array_bytes as f64 * node_share.clamp(0.02, 0.9)) as usize;
        let words = (node_bytes / WORD_BYTES).max(Skiplist::words_for(needed.count, needed.spaces));
        let arrays = Self::with_capacity((array_bytes - node_bytes).max(needed.bytes), words, last);
        let planned_range_bytes = (bytes - array_bytes) as u64;
        Self { planned_range_bytes, max_range_bytes: (bytes - node_bytes) as u64, ..arrays }
    }

    /// About the heap that some operations take in a memtable, apart from range tombstones.
    #[inline]
    pub fn bytes_for(needed: &Footprint) -> usize {
        needed.bytes + WORD_BYTES * Skiplist::words_for(needed.count, 1)
    }

    fn with_capacity(kv_bytes: usize, node_words: usize, base: Seq) -> Self {
        let (skiplist, inserter) = Skiplist::new(kv_bytes, node_words, base);
        let memtable = Arc::new(Memtable {
            skiplist,
            filter: arena::zeros(node_words.div_ceil(32)),
            ranges: OnceLock::new(),
            range_bytes: AtomicU64::new(0),
            has_garbage: AtomicBool::new(false),
            first_operand: AtomicU64::new(u64::MAX),
            charge: OnceLock::new(),
        });
        Self { memtable, inserter, applied: 0, planned_range_bytes: 0, max_range_bytes: 0 }
    }

    /// Counts its memtable towards a memory limit for as long as that lives, with the range tombstones
    /// that are to come.
    pub fn charge_to(&self, account: &Arc<Account>) {
        let bytes = self.memtable.heap_bytes() as u64 + self.planned_range_bytes;
        self.memtable.charge.get_or_init(|| account.charge(Item::Memtables, bytes));
    }

    /// Whether no operation has been applied.
    pub fn is_empty(&self) -> bool {
        self.applied == 0
    }

    #[inline]
    pub fn used_bytes(&self) -> usize {
        let (kv, nodes) = self.inserter.used(&self.memtable.skiplist);
        kv + nodes + self.memtable.range_bytes.load(Relaxed) as usize
    }

    #[inline]
    pub fn has_room(&self, needed: &Footprint) -> bool {
        let words = Skiplist::words_for(needed.count, needed.spaces);
        self.inserter.has_room(&self.memtable.skiplist, needed.bytes, words)
            && self.memtable.range_bytes.load(Relaxed) <= self.max_range_bytes
    }

    /// Starts loading what a write to this key will look at first.
    #[inline]
    pub fn prefetch(&self, space: KeyspaceId, key: &[u8]) {
        let memtable = &*self.memtable;
        if memtable.has_capacity() {
            let hash = KeyHash::of(key);
            cpu::prefetch(memtable.filter_slot(space, hash).0);
            memtable.skiplist.hint(space, hash).inspect(|&hint| cpu::prefetch(hint));
        }
    }

    /// Applies an operation that there is room for. Returns how many merge operands in a row its
    /// key now ends in.
    #[inline]
    pub fn apply(&mut self, op: Op<'_>, seq: Seq) -> u32 {
        self.applied += 1;
        let memtable = &*self.memtable;
        let entry = Entry::decode(op.body);
        let mut operands = 0;
        let mut garbage = true;
        match op.code {
            Code::Write => {
                let is_operand = entry.kind == Kind::Operand;
                if is_operand && entry.time.unwrap_or_default() < memtable.first_operand() {
                    memtable.first_operand.store(entry.time.unwrap_or_default().0, Relaxed);
                }
                garbage = is_operand || entry.is_dead(|| Timestamp(u64::MAX));
                let hash = KeyHash::of(op.key);
                let (word, bits) = memtable.filter_slot(op.space, hash);
                let may_exist = word.load(Relaxed) & bits == bits;
                let key = Key { space: op.space, bytes: op.key, hash, may_exist };
                let write = Write { seq, payload: op.body, is_operand };
                operands = self.inserter.insert(&memtable.skiplist, key, write);
                // A store would take the word out of its readers' caches.
                if !may_exist {
                    word.store(word.load(Relaxed) | bits, Relaxed);
                }
            }
            Code::DeleteRange => {
                memtable.add_range(op.space, op.range(), seq);
                let bytes = RANGE_BYTES + op.key.len() + op.body.len();
                memtable.range_bytes.fetch_add(bytes as u64, Relaxed);
            }
            Code::Define => garbage = op.info().is_some_and(|info| info.retention.is_some()),
            Code::Drop => {}
            Code::Policy => garbage = false,
        }
        if garbage && !memtable.has_garbage() {
            memtable.has_garbage.store(true, Relaxed);
        }
        operands
    }
}
