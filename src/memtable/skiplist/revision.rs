//! The writes of one key, as a chain from the newest to the first.
//!
//! The first is part of the key's node, and the later ones are records in `nodeData` that no list links. So
//! an overwrite needs no place in the list, and a scan passes each key once however often it was written.

use super::*;

// A later revision starts like a node with no key and no height, and then has these words.
const OLDER: usize = HEIGHT + 1;
/// How many revisions come before it.
const DEPTH: usize = OLDER + 1;
/// The revision whose depth is this one's less its lowest set bit, as in a Fenwick tree. By those an old
/// snapshot finds its own among `n` in O(log² n) steps.
const JUMP: usize = DEPTH + 1;
pub(super) const REVISION_WORDS: usize = JUMP + 1;

/// One write of a key.
#[derive(Clone, Copy)]
pub(crate) struct Revision<'a>(pub(super) Node<'a>);

impl<'a> Revision<'a> {
    #[inline]
    pub fn payload(self) -> &'a [u8] {
        let Self(record) = self;
        let start = record.get(OFFSET) as usize + record.get(KEY_LEN) as usize;
        &record.owner.kv_data.bytes()[start..][..record.get(PAYLOAD_LEN) as usize]
    }

    #[inline]
    pub fn seq(self) -> Seq {
        self.0.owner.base.plus(self.0.get(SEQ) as usize)
    }

    #[inline]
    pub fn older(self) -> Option<Self> {
        self.linked(OLDER)
    }

    /// How many merge operands in a row end with it.
    #[inline]
    pub(super) fn operands(self) -> u32 {
        self.0.get(HEIGHT) >> OPERANDS_SHIFT
    }

    #[inline]
    fn is_first(self) -> bool {
        self.0.height() > 0
    }

    #[inline]
    fn linked(self, word: usize) -> Option<Self> {
        (!self.is_first()).then(|| Self(Node { index: self.0.get(word), ..self.0 }))
    }

    /// Makes a new record the one after `older`.
    #[inline]
    pub(super) fn link_to(self, older: Self) {
        let depth = if older.is_first() { 1 } else { older.0.get(DEPTH) + 1 };
        let further = |from: Self, _| from.linked(JUMP).unwrap_or(from);
        let jump = (0..depth.trailing_zeros()).fold(older, further);
        self.0.set(OLDER, older.0.index);
        self.0.set(DEPTH, depth);
        self.0.set(JUMP, jump.0.index);
    }

    /// The newest at or below `snapshot`, which this one is not.
    #[inline(never)]
    fn back_to(mut self, snapshot: Seq) -> Option<Self> {
        loop {
            let older = self.older()?;
            if older.seq() <= snapshot {
                return Some(older);
            }
            self = self.linked(JUMP).filter(|far| far.seq() > snapshot).unwrap_or(older);
        }
    }
}

impl<'a> Node<'a> {
    #[inline]
    pub fn newest(self) -> Revision<'a> {
        Revision(self.follow(NEWEST).unwrap_or(self))
    }

    /// The newest revision of its key at or below `snapshot`.
    #[inline]
    pub fn as_of(self, snapshot: Seq) -> Option<Revision<'a>> {
        let newest = self.newest();
        if newest.seq() <= snapshot { Some(newest) } else { newest.back_to(snapshot) }
    }

    /// Whether a snapshot is known to see neither this node nor any after it.
    #[inline]
    pub fn is_past_the_end_of(self, snapshot: Seq) -> bool {
        self.get(HEIGHT) & APPENDED != 0 && Revision(self).seq() > snapshot
    }
}
