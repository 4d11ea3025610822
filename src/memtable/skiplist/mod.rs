//! Skiplists in two append-only arrays, one list for each keyspace.
//!
//! `kvData` holds each key followed by its payload. `nodeData` holds the nodes as 32-bit words.
//! A key has one node, which leads to its [revisions](revision).
//!
//! Beside the lists, a hash table of hints leads straight to the node of most keys, and [lanes] spare a
//! search the upper levels.
//!
//! One [`Inserter`] writes, and any number of readers take no lock. Nothing is moved or removed, and
//! of a node only the links change. A node or a revision is complete before a release store links it in,
//! and readers follow links with acquire loads.

mod inserter;
mod lanes;
mod revision;

use std::hint::select_unpredictable;
use std::sync::Arc;

pub(super) use inserter::{Inserter, Key, Write};
use lanes::{Lane, Lanes};
pub(crate) use revision::Revision;

use super::arena::{Appender, Arena, zeros};
use crate::env::cpu;
use crate::env::sync::atomic::{AtomicU32, Ordering::*};
use crate::format::number::{KeyspaceId, Seq};
use crate::key::hash::KeyHash;
use crate::key::order::{KeyRange, compare, head, shared_len};

const MAX_HEIGHT: usize = 12;

// The words of a node. The first five describe the key's first revision too.
const OFFSET: usize = 0;
const KEY_LEN: usize = 1;
const PAYLOAD_LEN: usize = 2;
/// The sequence number, less the skiplist's base.
const SEQ: usize = 3;
/// The height and [`APPENDED`] in the low byte, and above it how many operands in a row end with this node.
const HEIGHT: usize = 4;
/// A link to the newest revision, once there is a second.
const NEWEST: usize = 5;
/// Two words of [`Probe::rank`], which settle most comparisons without a visit to `kvData`.
const RANK: usize = 6;
const LINKS: usize = 8;

/// Marks a node that was put at the end of its list. So all nodes after it are newer.
const APPENDED: u32 = 1 << 7;
const OPERANDS_SHIFT: u32 = 8;

// A list starts with a node of full height whose key is the list's anchor. It has other uses for five of
// its words. After its links it remembers two paths, each the last node on every level up to some point:
// up to the end of the list, and up to the latest insert that was not at the end.
const SPACE: usize = PAYLOAD_LEN;
const NEXT_LIST: usize = SEQ;
const LIST_HEIGHT: usize = HEIGHT;
/// Of its keys and payloads.
const LIST_BYTES: usize = RANK;
const LANE: usize = RANK + 1;
const TAIL: usize = LINKS + MAX_HEIGHT;
const PATH: usize = TAIL + MAX_HEIGHT;
/// On how many levels the second path is up to date.
const PATH_HEIGHT: usize = PATH + MAX_HEIGHT;
/// How many nodes reach the lane's level.
const TALL_NODES: usize = PATH_HEIGHT + 1;
const LIST_WORDS: usize = TALL_NODES + 1;

/// It has one node in sixteen.
const LANE_LEVEL: usize = 2;
/// After this many nodes that a lane lacks, a search from the top is quicker.
const LONGEST_WALK: usize = 6;

/// Heights are trimmed so that any `n` inserts take at most `n * NODE_WORDS + MAX_CREDIT` words.
const NODE_WORDS: usize = LINKS + 2;
const MAX_CREDIT: usize = 32;

/// For so many words of `nodeData` there is one hint, and one word of lanes.
const WORDS_PER_HINT: usize = 6;
const WORDS_PER_LANE_WORD: usize = 20;
/// About the heap that a word of `nodeData` takes, with its share of those.
pub(super) const WORD_BYTES: usize = 5;

/// A position in `nodeData`. The hash buckets of the lists come first, so no node is at 0.
type Index = u32;

pub(super) struct Skiplist {
    kv_data: Arc<Arena>,
    node_data: Box<[AtomicU32]>,
    /// Each is 0 or a node. Keys that collide replace each other.
    hints: Box<[AtomicU32]>,
    lanes: Lanes,
    buckets: usize,
    base: Seq,
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    owner: &'a Skiplist,
    index: Index,
}

/// One keyspace's nodes.
#[derive(Clone, Copy)]
pub(super) struct List<'a>(Node<'a>);

/// A position to search for: just before `key`.
struct Probe<'k> {
    key: &'k [u8],
    /// Orders keys, short of ties: on which side of the list's anchor the key lies, after how many
    /// shared bytes it turns off, and its next seven. So a prefix that all keys share costs nothing.
    rank: u64,
}

impl<'k> Probe<'k> {
    #[inline]
    fn new(anchor: &[u8], key: &'k [u8]) -> Self {
        const FAR: usize = 127;
        let shared = shared_len(anchor, key).min(FAR);
        let after = shared < FAR && key.get(shared) > anchor.get(shared);
        // Keys that start with the whole anchor, the anchor included, must share one branch.
        let branch = select_unpredictable(after && shared < anchor.len(), 255 - shared, shared);
        Self { key, rank: (branch as u64) << 56 | head(&key[shared..]) >> 8 }
    }
}

impl Skiplist {
    /// Sequence numbers must exceed `base`, by less than 2^32.
    pub fn new(kv_bytes: usize, node_words: usize, base: Seq) -> (Self, Inserter) {
        let buckets = (node_words / 64).next_power_of_two().min(4096);
        let node_data = zeros(buckets + node_words);
        let hints = zeros(node_words / WORDS_PER_HINT);
        let (kv_data, appender) = Arena::new(kv_bytes);
        let lanes = Lanes::new(node_words / WORDS_PER_LANE_WORD);
        (Self { kv_data, node_data, hints, lanes, buckets, base }, Inserter::new(appender, buckets))
    }

    /// The most words that `nodes` inserts into `lists` lists can take.
    #[inline]
    pub fn words_for(nodes: usize, lists: usize) -> usize {
        nodes * NODE_WORDS + lists * LIST_WORDS + MAX_CREDIT
    }

    pub fn base(&self) -> Seq {
        self.base
    }

    /// Moves all its sequence numbers along with the base.
    pub fn set_base(&mut self, base: Seq) {
        self.base = base;
    }

    pub fn heap_bytes(&self) -> usize {
        let words = self.node_data.len() + self.hints.len();
        self.kv_data.capacity() + 4 * words + self.lanes.heap_bytes()
    }

    #[inline]
    pub fn find(&self, space: KeyspaceId, key: &[u8], hash: KeyHash) -> Option<Node<'_>> {
        let search = || self.list(space)?.seek(key).filter(|node| node.has(key));
        self.hinted(space, key, hash).or_else(search)
    }

    #[inline]
    pub fn hinted(&self, space: KeyspaceId, key: &[u8], hash: KeyHash) -> Option<Node<'_>> {
        self.node(self.hint(space, hash)?.load(Acquire)).filter(|node| node.has(key))
    }

    /// A node does not name its keyspace, so a key has another slot in each keyspace that has one at all.
    #[inline]
    pub fn hint(&self, space: KeyspaceId, hash: KeyHash) -> Option<&AtomicU32> {
        let slots = self.hints.len();
        let shift = Some(space.0 as usize).filter(|&shift| shift < slots)?;
        let slot = hash.slot(slots) + shift;
        self.hints.get(if slot < slots { slot } else { slot - slots })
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
    fn height(self) -> usize {
        (self.get(HEIGHT) % APPENDED) as usize
    }

    #[inline]
    fn rank(self) -> u64 {
        u64::from(self.get(RANK)) << 32 | u64::from(self.get(RANK + 1))
    }

    #[inline]
    fn has(self, key: &[u8]) -> bool {
        compare(self.key(), key).is_eq()
    }

    /// Starts loading what a scan will want after this node.
    #[inline]
    pub fn prefetch_next(self) {
        if let Some(next) = self.next() {
            let offset = next.get(OFFSET) as usize;
            (0..3).for_each(|line| self.owner.kv_data.prefetch(offset + line * cpu::CACHE_LINE));
            for link in [LINKS, NEWEST] {
                cpu::prefetch(
                    self.owner.node_data.as_ptr().wrapping_add(next.get(link) as usize + 4),
                );
            }
        }
    }

    /// The nodes that follow it on one level.
    fn after_on(self, level: usize) -> impl Iterator<Item = Self> {
        let follow = move |node: &Self| node.follow(LINKS + level);
        std::iter::successors(follow(&self), follow)
    }

    /// The one search, through the lowest `levels` from this node: finds the last node that `is_before` the
    /// position, and the one after that. `visit` is told the last such node on each level.
    #[inline]
    fn descend(
        self,
        levels: usize,
        is_before: impl Fn(Self) -> bool,
        mut visit: impl FnMut(usize, Self),
    ) -> (Self, Option<Self>) {
        let mut before = self;
        let mut after = None;
        for level in (0..levels).rev() {
            loop {
                // If this level leads too far, the next node to look at is then on its way.
                before.prefetch_link(level.saturating_sub(1));
                after = before.follow(LINKS + level);
                match after {
                    Some(next) if is_before(next) => before = next,
                    _ => break,
                }
            }
            visit(level, before);
        }
        (before, after)
    }

    #[inline(always)]
    fn prefetch_link(self, level: usize) {
        let linked = self.get(LINKS + level) as usize;
        cpu::prefetch(self.owner.node_data.as_ptr().wrapping_add(linked + RANK));
    }

    #[inline(always)]
    fn is_before(self, probe: &Probe<'_>) -> bool {
        let rank = self.rank();
        if rank != probe.rank {
            return rank < probe.rank;
        }
        compare(self.key(), probe.key).is_lt()
    }
}

impl<'a> List<'a> {
    #[inline]
    fn probe<'k>(self, key: &'k [u8]) -> Probe<'k> {
        Probe::new(self.0.key(), key)
    }

    #[inline]
    fn height(self) -> usize {
        self.0.get(LIST_HEIGHT) as usize
    }

    #[inline]
    fn lane(self) -> Lane<'a> {
        self.0.owner.lanes.get(self.0.word(LANE).load(Acquire))
    }

    /// The last node before `probe` on the lane's level, if the lane leads near it.
    #[inline]
    fn by_lane(self, probe: &Probe<'_>) -> Option<Node<'a>> {
        let node = |index| Node { owner: self.0.owner, index };
        let stop = self.lane().last_before(probe.rank, |index| node(index).is_before(probe))?;
        let mut before = node(stop);
        for _ in 0..LONGEST_WALK {
            (0..LANE_LEVEL).for_each(|level| before.prefetch_link(level));
            match before.follow(LINKS + LANE_LEVEL) {
                Some(next) if next.is_before(probe) => before = next,
                _ => return Some(before),
            }
        }
        None
    }

    /// The last node before `probe`, and the first at or after it.
    #[inline]
    fn search(self, probe: &Probe<'_>) -> (Node<'a>, Option<Node<'a>>) {
        let from_the_top = || (self.0, self.height());
        let (node, levels) = self.by_lane(probe).map_or_else(from_the_top, |it| (it, LANE_LEVEL));
        node.descend(levels, |node| node.is_before(probe), |_, _| {})
    }

    /// The first node at or after `key`.
    #[inline]
    pub fn seek(self, key: &[u8]) -> Option<Node<'a>> {
        let probe = self.probe(key);
        if self
            .0
            .follow(TAIL)
            .is_some_and(|last| last.index != self.0.index && last.is_before(&probe))
        {
            return None;
        }
        self.search(&probe).1
    }

    #[inline]
    pub fn space(self) -> KeyspaceId {
        KeyspaceId(self.0.get(SPACE))
    }

    pub fn base(self) -> Seq {
        self.0.owner.base
    }

    pub fn bytes(self) -> usize {
        self.0.get(LIST_BYTES) as usize
    }

    /// Nodes from all over the list: those of the highest level that has at least `count`, or else all.
    pub fn sample(self, count: usize) -> Vec<Node<'a>> {
        let mut levels =
            (0..self.height()).rev().map(|level| (level, Vec::from_iter(self.0.after_on(level))));
        let chosen = levels.find(|(level, nodes)| nodes.len() >= count || *level == 0);
        chosen.map(|(_, nodes)| nodes).unwrap_or_default()
    }

    /// About how many nodes lie in `range`, and their bytes: from the highest level that has enough.
    pub fn estimate(self, range: &KeyRange) -> (u64, u64) {
        const ENOUGH: u64 = 128;
        let mut starts = [self.0; MAX_HEIGHT];
        let probe = self.probe(&range.start);
        let is_before = |node: Node<'_>| node.is_before(&probe);
        self.0.descend(self.height(), is_before, |level, node| starts[level] = node);
        let on_level = |level: usize| {
            let nodes = starts[level].after_on(level);
            let within = nodes.take_while(|node| compare(node.key(), &range.end).is_lt());
            let add = |(count, bytes), node: Node<'_>| {
                (count + 1, bytes + (node.key().len() + node.newest().payload().len()) as u64)
            };
            (level, within.fold((0, 0), add))
        };
        let mut levels = (0..self.height()).rev().map(on_level);
        let chosen = levels.find(|&(level, (count, _))| count >= ENOUGH || level == 0);
        chosen
            .map_or((0, 0), |(level, (count, bytes))| (count << (2 * level), bytes << (2 * level)))
    }

    /// The last node before `key`.
    pub fn before(self, key: &[u8]) -> Option<Node<'a>> {
        let (before, _) = self.search(&self.probe(key));
        (before.index != self.0.index).then_some(before)
    }

    /// Like [`Self::before`], but it may pass over nodes that `snapshot` does not see.
    pub fn before_for(self, key: &[u8], snapshot: Seq) -> Option<Node<'a>> {
        let probe = self.probe(key);
        let is_before =
            |node: Node<'_>| node.is_before(&probe) && !node.is_past_the_end_of(snapshot);
        let (before, _) = self.0.descend(self.height(), is_before, |_, _| {});
        (before.index != self.0.index).then_some(before)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BTreeSet;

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
            let rank = |key| Probe::new(&anchor, key).rank;
            let order = rank(&a).cmp(&rank(&b));
            assert!(order.is_eq() || order == a.cmp(&b), "{anchor:?} {a:?} {b:?}");
        }
    }

    /// Keys come scattered, ascending, descending and again and again, and the keyspaces share them.
    #[test]
    fn hints_and_lanes_give_what_a_sorted_set_does() {
        const COUNT: u64 = if cfg!(miri) { 100 } else { 20_000 };
        let mut rng = fastrand::Rng::with_seed(6);
        let (skiplist, mut inserter) = Skiplist::new(1 << 20, 11 * COUNT as usize + 200, Seq(0));
        let mut model = BTreeSet::new();
        for seq in 1..COUNT {
            let mut key = || {
                let number = match rng.u8(..4) {
                    0 => rng.u64(..COUNT),
                    1 => COUNT + seq,
                    2 => COUNT - seq,
                    _ => 77,
                };
                let space = KeyspaceId(rng.choice([1, 2, 1 << 20]).unwrap());
                (space, [&[(number % 3) as u8; 9][..], &number.to_be_bytes()].concat())
            };
            let (space, new) = key();
            let key_of_new =
                Key { space, bytes: &new, hash: KeyHash::of(&new), may_exist: seq % 8 > 0 };
            inserter.insert(
                &skiplist,
                key_of_new,
                Write { seq: Seq(seq), payload: &[0], is_operand: false },
            );
            model.insert((space, new, Reverse(Seq(seq))));

            let (space, sought) = key();
            let snapshot = Seq(seq.saturating_sub(rng.choice([0, 0, 5000]).unwrap()));
            let first_from = |seq| {
                let mut later = model.range((space, sought.clone(), Reverse(seq))..);
                later.next().filter(|it| it.0 == space).map(|it| (&it.1[..], it.2.0))
            };
            let found = skiplist.list(space).and_then(|list| list.seek(&sought));
            assert_eq!(found.map(|node| (node.key(), node.newest().seq())), first_from(Seq::MAX));
            let got = skiplist.find(space, &sought, KeyHash::of(&sought));
            let expected = first_from(snapshot).filter(|it| it.0 == sought).map(|it| it.1);
            assert_eq!(got.and_then(|node| node.as_of(snapshot)).map(Revision::seq), expected);
        }
        let list = skiplist.list(KeyspaceId(1)).unwrap();
        assert!(cfg!(miri) || list.lane().len() > 100);
        for level in 1..MAX_HEIGHT {
            let tall = list.0.after_on(0).filter(|node| node.height() > level);
            assert!(tall.map(|it| it.index).eq(list.0.after_on(level).map(|it| it.index)));
        }
    }
}
