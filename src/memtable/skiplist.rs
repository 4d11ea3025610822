//! Skiplists in two append-only arrays, one list for each keyspace.
//!
//! `kvData` holds each key followed by its payload. `nodeData` holds the nodes as 32-bit words.
//! Nodes are ordered by key, and the versions of a key from newest to oldest.
//!
//! One [`Inserter`] writes, and any number of readers take no lock. Nothing is moved or removed, and
//! of a node only the links change. A node is complete before a release store links it in, and
//! readers follow links with acquire loads.

use std::hint::select_unpredictable;
use std::sync::Arc;

use super::arena::{Appender, Arena};
use crate::env::cpu;
use crate::env::sync::atomic::{AtomicU32, Ordering::*};
use crate::format::number::{KeyspaceId, Seq};
use crate::key::order::{KeyRange, compare, head, shared_len};

const MAX_HEIGHT: usize = 12;

// The words of a node.
const OFFSET: usize = 0;
const KEY_LEN: usize = 1;
const PAYLOAD_LEN: usize = 2;
/// The sequence number, less the skiplist's base.
const SEQ: usize = 3;
/// The height in the low byte, and above it how many operands in a row end with this node.
const HEIGHT: usize = 4;
/// Two words of [`Probe::rank`], which settle most comparisons without a visit to `kvData`.
const RANK: usize = 5;
const LINKS: usize = 7;

// A list starts with a node of full height whose key is the list's anchor. It has other uses for
// four of its words. After its links it remembers two
// paths, each the last node on every level up to some point: up to the end of the list, and up to the latest insert that was not at the end.
const SPACE: usize = PAYLOAD_LEN;
const NEXT_LIST: usize = SEQ;
const LIST_HEIGHT: usize = HEIGHT;
/// Of its keys and payloads.
const LIST_BYTES: usize = RANK;
const TAIL: usize = LINKS + MAX_HEIGHT;
const PATH: usize = TAIL + MAX_HEIGHT;
const LIST_WORDS: usize = PATH + MAX_HEIGHT;

/// Heights are trimmed so that any `n` inserts take at most `n * NODE_WORDS + MAX_CREDIT` words.
const NODE_WORDS: usize = LINKS + 2;
const MAX_CREDIT: usize = 32;

/// A position in `nodeData`. The hash buckets of the lists come first, so no node is at 0.
type Index = u32;

pub(super) struct Skiplist {
    kv_data: Arc<Arena>,
    node_data: Box<[AtomicU32]>,
    buckets: usize,
    base: Seq,
}

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    owner: &'a Skiplist,
    index: Index,
}

/// One keyspace's nodes.
#[derive(Clone, Copy)]
pub(super) struct List<'a>(Node<'a>);

/// A position to search for: just before the newest version of `key` at or below `seq`.
struct Probe<'k> {
    key: &'k [u8],
    seq: Seq,
    /// Orders keys, short of ties: on which side of the list's anchor the key lies, after how many
    /// shared bytes it turns off, and its next seven. So a prefix that all keys share costs nothing.
    rank: u64,
}

impl<'k> Probe<'k> {
    #[inline]
    fn new(anchor: &[u8], key: &'k [u8], seq: Seq) -> Self {
        const FAR: usize = 127;
        let shared = shared_len(anchor, key).min(FAR);
        let after = shared < FAR && key.get(shared) > anchor.get(shared);
        // Keys that start with the whole anchor, the anchor included, must share one branch.
        let branch = select_unpredictable(after && shared < anchor.len(), 255 - shared, shared);
        Self { key, seq, rank: (branch as u64) << 56 | head(&key[shared..]) >> 8 }
    }
}

impl Skiplist {
    /// Sequence numbers must exceed `base`, by less than 2^32.
    pub fn new(kv_bytes: usize, node_words: usize, base: Seq) -> (Self, Inserter) {
        let buckets = (node_words / 64).next_power_of_two().min(4096);
        let node_data: Box<[_]> = (0..buckets + node_words).map(|_| AtomicU32::new(0)).collect();
        let (kv_data, appender) = Arena::new(kv_bytes);
        let inserter = Inserter { appender, used_words: buckets, credit: MAX_CREDIT };
        (Self { kv_data, node_data, buckets, base }, inserter)
    }

    /// The most words that `nodes` inserts into `lists` lists can take.
    #[inline]
    pub fn words_for(nodes: usize, lists: usize) -> usize {
        nodes * NODE_WORDS + lists * LIST_WORDS + MAX_CREDIT
    }

    pub fn base(&self) -> Seq {
        self.base
    }

    pub fn heap_bytes(&self) -> usize {
        self.kv_data.capacity() + 4 * self.node_data.len()
    }

    #[inline]
    fn node(&self, index: Index) -> Option<Node<'_>> {
        (index != 0).then_some(Node { owner: self, index })
    }

    #[inline]
    fn bucket(&self, space: KeyspaceId) -> &AtomicU32 {
        &self.node_data[space.0 as usize & (self.buckets - 1)]
    }

    #[inline]
    pub fn list(&self, space: KeyspaceId) -> Option<List<'_>> {
        let mut start = self.node(self.bucket(space).load(Acquire))?;
        while start.get(SPACE) != space.0 {
            start = self.node(start.get(NEXT_LIST))?;
        }
        Some(List(start))
    }
}

impl<'a> Node<'a> {
    #[inline]
    fn word(self, at: usize) -> &'a AtomicU32 {
        &self.owner.node_data[self.index as usize + at]
    }

    #[inline]
    fn get(self, at: usize) -> u32 {
        self.word(at).load(Relaxed)
    }

    #[inline]
    fn set(self, at: usize, value: u32) {
        self.word(at).store(value, Relaxed);
    }

    #[inline]
    fn follow(self, at: usize) -> Option<Self> {
        self.owner.node(self.word(at).load(Acquire))
    }

    #[inline]
    pub fn next(self) -> Option<Self> {
        self.follow(LINKS)
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        &self.owner.kv_data.bytes()[self.get(OFFSET) as usize..][..self.get(KEY_LEN) as usize]
    }

    #[inline]
    pub fn payload(self) -> &'a [u8] {
        let start = self.get(OFFSET) as usize + self.get(KEY_LEN) as usize;
        &self.owner.kv_data.bytes()[start..][..self.get(PAYLOAD_LEN) as usize]
    }

    #[inline]
    pub fn seq(self) -> Seq {
        self.owner.base.plus(self.get(SEQ) as usize)
    }

    #[inline]
    fn rank(self) -> u64 {
        u64::from(self.get(RANK)) << 32 | u64::from(self.get(RANK + 1))
    }

    #[inline]
    pub fn has_key_of(self, other: Self) -> bool {
        self.rank() == other.rank() && compare(self.key(), other.key()).is_eq()
    }

    /// The next older version of this node's key.
    #[inline]
    pub fn older(self) -> Option<Self> {
        self.next().filter(|next| next.has_key_of(self))
    }

    /// Starts loading what a scan will want after this node.
    #[inline]
    pub fn prefetch_next(self) {
        if let Some(next) = self.next() {
            let offset = next.get(OFFSET) as usize;
            (0..3).for_each(|line| self.owner.kv_data.prefetch(offset + line * cpu::CACHE_LINE));
            cpu::prefetch(self.owner.node_data.as_ptr().wrapping_add(next.get(LINKS) as usize + 4));
        }
    }

    #[inline(always)]
    fn is_before(self, probe: &Probe<'_>) -> bool {
        let rank = self.rank();
        if rank != probe.rank {
            return rank < probe.rank;
        }
        compare(self.key(), probe.key).then(probe.seq.cmp(&self.seq())).is_lt()
    }
}

impl<'a> List<'a> {
    #[inline]
    fn probe<'k>(self, key: &'k [u8], seq: Seq) -> Probe<'k> {
        Probe::new(self.0.key(), key, seq)
    }

    /// The one search: finds the last node before `probe` and the first at or after it. `visit` is
    /// told the last node before it on each level.
    #[inline]
    fn search(
        self,
        probe: &Probe<'_>,
        mut visit: impl FnMut(usize, Node<'a>),
    ) -> (Node<'a>, Option<Node<'a>>) {
        let mut before = self.0;
        let mut after = None;
        for level in (0..self.0.get(LIST_HEIGHT) as usize).rev() {
            loop {
                after = before.follow(LINKS + level);
                match after {
                    Some(next) if next.is_before(probe) => before = next,
                    _ => break,
                }
            }
            visit(level, before);
        }
        (before, after)
    }

    /// For the inserter: makes one of the two remembered paths lead to `probe`, and says which.
    /// Ascending keys, and a queue's deletes between them, need no search.
    #[inline]
    fn path_to(self, probe: &Probe<'_>) -> usize {
        let start = self.0;
        let precedes = |node: &Node<'_>| node.index == start.index || node.is_before(probe);
        if start.follow(TAIL).is_some_and(|last| precedes(&last)) {
            return TAIL;
        }
        let mut near = start.follow(PATH).filter(precedes);
        for _ in 0..2 {
            let Some(node) = near else { break };
            near = node.next().filter(precedes);
            let Some(next) = near else { return PATH };
            (0..next.get(HEIGHT) as u8)
                .for_each(|level| start.set(PATH + usize::from(level), next.index));
        }
        self.search(probe, |level, node| start.set(PATH + level, node.index));
        PATH
    }

    /// The newest version of `key` at or below `seq`, or else the first node of a later key.
    #[inline]
    pub fn seek(self, key: &[u8], seq: Seq) -> Option<Node<'a>> {
        let probe = self.probe(key, seq);
        if self
            .0
            .follow(TAIL)
            .is_some_and(|last| last.index != self.0.index && last.is_before(&probe))
        {
            return None;
        }
        self.search(&probe, |_, _| {}).1
    }

    pub fn base(self) -> Seq {
        self.0.owner.base
    }

    pub fn bytes(self) -> usize {
        self.0.get(LIST_BYTES) as usize
    }

    /// Nodes from all over the list: those of the highest level that has at least `count`. None if
    /// only the lowest has.
    pub fn sample(self, count: usize) -> Vec<Node<'a>> {
        let on_level = |level: usize| {
            let follow = |node: &Node<'a>| node.follow(LINKS + level);
            Vec::from_iter(std::iter::successors(follow(&self.0), follow))
        };
        (1..MAX_HEIGHT).rev().map(on_level).find(|nodes| nodes.len() >= count).unwrap_or_default()
    }

    /// About how many nodes lie in `range`, and their bytes: from the highest level that has enough.
    pub fn estimate(self, range: &KeyRange) -> (u64, u64) {
        const ENOUGH: u64 = 128;
        let mut starts = [self.0; MAX_HEIGHT];
        self.search(&self.probe(&range.start, Seq::MAX), |level, node| starts[level] = node);
        let on_level = |level: usize| {
            let follow = |node: &Node<'a>| node.follow(LINKS + level);
            let nodes = std::iter::successors(follow(&starts[level]), follow);
            let within = nodes.take_while(|node| compare(node.key(), &range.end).is_lt());
            let add = |(count, bytes), node: Node<'_>| {
                (count + 1, bytes + (node.key().len() + node.payload().len()) as u64)
            };
            (level, within.fold((0, 0), add))
        };
        let mut levels = (0..self.0.get(LIST_HEIGHT) as usize).rev().map(on_level);
        let chosen = levels.find(|&(level, (count, _))| count >= ENOUGH || level == 0);
        chosen
            .map_or((0, 0), |(level, (count, bytes))| (count << (2 * level), bytes << (2 * level)))
    }

    /// The oldest version of the last key before `key`.
    pub fn before(self, key: &[u8]) -> Option<Node<'a>> {
        let (before, _) = self.search(&self.probe(key, Seq::MAX), |_, _| {});
        (before.index != self.0.index).then_some(before)
    }
}

/// The right to insert into one [`Skiplist`].
pub(super) struct Inserter {
    appender: Appender,
    used_words: usize,
    /// Links that short nodes have left for tall ones.
    credit: usize,
}

impl Inserter {
    /// The bytes in use in `kvData` and in `nodeData`.
    #[inline]
    pub fn used(&self, skiplist: &Skiplist) -> (usize, usize) {
        (skiplist.kv_data.bytes().len(), 4 * (self.used_words - skiplist.buckets))
    }

    #[inline]
    pub fn has_room(&self, skiplist: &Skiplist, kv_bytes: usize, words: usize) -> bool {
        self.used(skiplist).0 + kv_bytes <= skiplist.kv_data.capacity()
            && self.used_words + words <= skiplist.node_data.len()
    }

    #[inline]
    fn allocate<'a>(
        &mut self,
        owner: &'a Skiplist,
        words: usize,
        at: usize,
        key: &[u8],
    ) -> Node<'a> {
        let node = Node { owner, index: self.used_words as Index };
        self.used_words += words;
        node.set(OFFSET, at as u32);
        node.set(KEY_LEN, key.len() as u32);
        node
    }

    #[cold]
    fn add_list<'a>(
        &mut self,
        owner: &'a Skiplist,
        space: KeyspaceId,
        at: usize,
        key: &[u8],
    ) -> List<'a> {
        let start = self.allocate(owner, LIST_WORDS, at, key);
        start.set(SPACE, space.0);
        start.set(NEXT_LIST, owner.bucket(space).load(Relaxed));
        start.set(LIST_HEIGHT, 1);
        (TAIL..LIST_WORDS).for_each(|word| start.set(word, start.index));
        owner.bucket(space).store(start.index, Release);
        List(start)
    }

    /// Each level holds a quarter of the nodes below it, chosen by a hash of the sequence number.
    #[inline]
    fn height(&mut self, seq: Seq) -> usize {
        let spread = seq.0.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let random = (spread ^ spread >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
        let allowed = self.credit + NODE_WORDS - LINKS;
        let height = (1 + random.leading_zeros() as usize / 2).min(MAX_HEIGHT).min(allowed);
        self.credit = (allowed - height).min(MAX_CREDIT);
        height
    }

    /// Inserts the newest version of a key. Returns how many operands in a row the key now ends in.
    #[inline]
    pub fn insert(
        &mut self,
        owner: &Skiplist,
        (space, key): (KeyspaceId, &[u8]),
        seq: Seq,
        payload: &[u8],
        is_operand: bool,
    ) -> u32 {
        let offset = self.appender.append([key, payload]);
        let list = owner.list(space).unwrap_or_else(|| self.add_list(owner, space, offset, key));
        let start = list.0;
        let probe = list.probe(key, seq);
        start.set(LIST_BYTES, (list.bytes() + key.len() + payload.len()) as u32);
        let path = list.path_to(&probe);
        let on_path = |level: usize| Node { owner, index: start.get(path + level) };
        let after = on_path(0).next();

        let height = self.height(seq);
        let node = self.allocate(owner, LINKS + height, offset, key);
        node.set(PAYLOAD_LEN, payload.len() as u32);
        node.set(SEQ, (seq.0 - owner.base.0) as u32);
        node.set(RANK, (probe.rank >> 32) as u32);
        node.set(RANK + 1, probe.rank as u32);
        let older = || after.filter(|older| older.has_key_of(node));
        let operands =
            if is_operand { 1 + older().map_or(0, |old| old.get(HEIGHT) >> 8) } else { 0 };
        node.set(HEIGHT, operands << 8 | height as u32);
        for level in 0..height {
            let link = on_path(level).word(LINKS + level);
            let next = link.load(Relaxed);
            node.set(LINKS + level, next);
            link.store(node.index, Release);
            start.word(path + level).store(node.index, Release);
            if next == 0 {
                start.word(TAIL + level).store(node.index, Release);
            }
        }
        if height as u32 > start.get(LIST_HEIGHT) {
            start.set(LIST_HEIGHT, height as u32);
        }
        operands
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn ranks_never_contradict_the_order_of_keys() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut key = || {
            let mut key = vec![1; rng.choice([0, 2, 120, 126, 127, 130]).unwrap()];
            key.extend((0..rng.usize(..10)).map(|_| rng.u8(..3)));
            key
        };
        for _ in 0..200_000 {
            let anchor = key();
            let a = key();
            let b = key();
            let rank = |key| Probe::new(&anchor, key, Seq(1)).rank;
            let order = rank(&a).cmp(&rank(&b));
            assert!(order.is_eq() || order == a.cmp(&b), "{anchor:?} {a:?} {b:?}");
        }
    }
}
