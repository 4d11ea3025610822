//! The one writer of a skiplist.

use super::revision::REVISION_WORDS;
use super::*;

/// A search of fewer tall nodes than this stays in the cache without a lane.
const SHORTEST_LANE: usize = 32;

/// What a write goes to.
#[derive(Clone, Copy)]
pub(in crate::memtable) struct Key<'k> {
    pub space: KeyspaceId,
    pub bytes: &'k [u8],
    pub hash: KeyHash,
    /// False spares a new key the cache misses of its hint. Either way the result is the same.
    pub may_exist: bool,
}

#[derive(Clone, Copy)]
pub(in crate::memtable) struct Write<'p> {
    pub seq: Seq,
    pub payload: &'p [u8],
    pub is_operand: bool,
}

/// The right to insert into one [`Skiplist`].
pub(in crate::memtable) struct Inserter {
    appender: Appender,
    used_words: usize,
    /// Links that short nodes have left for tall ones.
    credit: usize,
    used_lane_words: usize,
}

impl Inserter {
    pub(super) fn new(appender: Appender, used_words: usize) -> Self {
        Self { appender, used_words, credit: MAX_CREDIT, used_lane_words: 0 }
    }

    /// The bytes in use in `kvData` and in `nodeData`.
    #[inline]
    pub fn used(&self, skiplist: &Skiplist) -> (usize, usize) {
        (skiplist.kv_data.bytes().len(), WORD_BYTES * (self.used_words - skiplist.buckets))
    }

    #[inline]
    pub fn has_room(&self, skiplist: &Skiplist, kv_bytes: usize, words: usize) -> bool {
        self.used(skiplist).0 + kv_bytes <= skiplist.kv_data.capacity()
            && self.used_words + words <= skiplist.node_data.len()
    }

    #[inline]
    fn allocate<'a>(&mut self, owner: &'a Skiplist, words: usize, key_len: usize) -> Node<'a> {
        let node = Node { owner, index: self.used_words as Index };
        self.used_words += words;
        cpu::prefetch_for_appends(node.word(0), 0);
        node.set(OFFSET, owner.kv_data.bytes().len() as u32);
        node.set(KEY_LEN, key_len as u32);
        node
    }

    /// Starts a keyspace's list with its first write, whose key is its anchor too.
    #[cold]
    fn add_list(&mut self, owner: &Skiplist, key: Key<'_>, write: Write<'_>) -> u32 {
        let Key { space, bytes, .. } = key;
        let start = self.allocate(owner, LIST_WORDS, bytes.len());
        start.set(SPACE, space.0);
        start.set(NEXT_LIST, owner.bucket(space).load(Relaxed));
        start.set(LIST_HEIGHT, 1);
        (TAIL..PATH_HEIGHT).for_each(|word| start.set(word, start.index));
        self.add_node(List(start), TAIL, &Probe::new(bytes, bytes), 1, write);
        owner.bucket(space).store(start.index, Release);
        write.is_operand.into()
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

    /// Adds a revision of a key. Returns how many operands in a row end with it.
    #[inline]
    pub fn insert(&mut self, owner: &Skiplist, key: Key<'_>, write: Write<'_>) -> u32 {
        let Key { space, bytes, hash, may_exist } = key;
        let hint = owner.hint(space, hash);
        let Some(list) = owner.list(space) else { return self.add_list(owner, key, write) };
        if may_exist && let Some(node) = owner.hinted(space, bytes, hash) {
            return self.revise(list, node, write);
        }
        let probe = list.probe(bytes);
        let height = self.height(write.seq);
        let path = list.path_to(&probe, height);
        let after = Node { owner, index: list.0.get(path) }.next();
        let (node, operands) = match after.filter(|it| it.rank() == probe.rank && it.has(bytes)) {
            Some(node) => (node, self.revise(list, node, write)),
            None => (self.add_node(list, path, &probe, height, write), write.is_operand.into()),
        };
        hint.inspect(|hint| hint.store(node.index, Release));
        operands
    }

    /// Puts a new key into a list, after the nodes that one of its paths remembers.
    #[inline]
    fn add_node<'a>(
        &mut self,
        list: List<'a>,
        path: usize,
        probe: &Probe<'_>,
        height: usize,
        write: Write<'_>,
    ) -> Node<'a> {
        let List(start) = list;
        let on_path = |level: usize| Node { index: start.get(path + level), ..start };
        let node = self.record(list, LINKS + height, probe.key, write);
        let appended = if on_path(0).next().is_none() { APPENDED } else { 0 };
        node.set(HEIGHT, u32::from(write.is_operand) << OPERANDS_SHIFT | appended | height as u32);
        node.set(RANK, (probe.rank >> 32) as u32);
        node.set(RANK + 1, probe.rank as u32);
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
        if height > LANE_LEVEL {
            self.note_tall_node(list);
        }
        node
    }

    /// Adds a revision to a key that is there.
    #[inline]
    fn revise(&mut self, list: List<'_>, node: Node<'_>, write: Write<'_>) -> u32 {
        let older = node.newest();
        // A large commit's operands come after its plain writes. No reader sees only part of a commit.
        if older.seq() > write.seq {
            return 0;
        }
        let record = self.record(list, REVISION_WORDS, &[], write);
        let operands = if write.is_operand { older.operands() + 1 } else { 0 };
        record.set(HEIGHT, operands << OPERANDS_SHIFT);
        Revision(record).link_to(older);
        node.word(NEWEST).store(record.index, Release);
        operands
    }

    /// Stores a write, in a record of so many words that nothing links to yet.
    #[inline]
    fn record<'a>(
        &mut self,
        list: List<'a>,
        words: usize,
        key: &[u8],
        write: Write<'_>,
    ) -> Node<'a> {
        let List(start) = list;
        let record = self.allocate(start.owner, words, key.len());
        self.appender.append([key, write.payload]);
        record.set(PAYLOAD_LEN, write.payload.len() as u32);
        record.set(SEQ, (write.seq.0 - start.owner.base.0) as u32);
        start.set(LIST_BYTES, (list.bytes() + key.len() + write.payload.len()) as u32);
        record
    }

    /// Gives a list a new lane each time that its level has grown by half.
    #[inline(never)]
    fn note_tall_node(&mut self, list: List<'_>) {
        let start = list.0;
        let count = start.get(TALL_NODES) as usize + 1;
        start.set(TALL_NODES, count as u32);
        if count < SHORTEST_LANE.max(list.lane().len() * 3 / 2) {
            return;
        }
        let stops = start.after_on(LANE_LEVEL).map(|node| (node.rank(), node.index));
        if let Some(lane) = start.owner.lanes.add(&mut self.used_lane_words, count, stops) {
            start.word(LANE).store(lane, Release);
        }
    }
}

impl List<'_> {
    /// Makes one of the two remembered paths lead to `probe` on the lowest `height` levels, and says
    /// which. Ascending keys, and a queue's deletes between them, need no search.
    #[inline]
    fn path_to(self, probe: &Probe<'_>, height: usize) -> usize {
        let start = self.0;
        let precedes = |node: &Node<'_>| node.index == start.index || node.is_before(probe);
        if start.follow(TAIL).is_some_and(|last| precedes(&last)) {
            return TAIL;
        }
        let is_tall_enough = height <= start.get(PATH_HEIGHT) as usize;
        let mut near = start.follow(PATH).filter(|node| is_tall_enough && precedes(node));
        for _ in 0..2 {
            let Some(node) = near else { break };
            near = node.next().filter(precedes);
            let Some(next) = near else { return PATH };
            (0..next.height()).for_each(|level| start.set(PATH + level, next.index));
        }
        let remember = |level: usize, node: Node<'_>| start.set(PATH + level, node.index);
        let is_before = |node: Node<'_>| node.is_before(probe);
        if height <= LANE_LEVEL + 1
            && let Some(node) = self.by_lane(probe)
        {
            remember(LANE_LEVEL, node);
            node.descend(LANE_LEVEL, is_before, remember);
            start.set(PATH_HEIGHT, LANE_LEVEL as u32 + 1);
        } else {
            start.descend(self.height(), is_before, remember);
            start.set(PATH_HEIGHT, MAX_HEIGHT as u32);
        }
        PATH
    }
}
