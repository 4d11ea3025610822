//! Walks the keys of one keyspace in a memtable, showing the newest version that a snapshot sees.

use super::skiplist::{List, Node};
use crate::format::number::Seq;
use crate::key::order::Direction;

/// After this many nodes in a row that are not wanted, a search beats walking on.
const WALK_LIMIT: usize = 8;

pub(crate) struct MemtableCursor<'a> {
    list: Option<List<'a>>,
    snapshot: Seq,
    node: Option<Node<'a>>,
    key: &'a [u8],
}

impl<'a> MemtableCursor<'a> {
    pub(super) fn new(list: Option<List<'a>>, snapshot: Seq) -> Self {
        Self { list, snapshot, node: None, key: &[] }
    }

    #[inline]
    pub fn node(&self) -> Option<Node<'a>> {
        self.node
    }

    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// That of its memtable, unless it has no keys to walk.
    pub fn base(&self) -> Option<Seq> {
        self.list.map(List::base)
    }

    pub fn seek(&mut self, target: &[u8], direction: Direction) {
        let Some(list) = self.list else { return };
        self.land(match direction {
            Direction::Forward => self.first_visible(list, list.seek(target, self.snapshot)),
            Direction::Backward => self.last_visible_before(list, target),
        });
    }

    #[inline]
    pub fn step(&mut self, direction: Direction) {
        let (Some(list), Some(node)) = (self.list, self.node) else { return };
        self.land(match direction {
            Direction::Forward => self.first_visible(list, next_key(list, node)),
            Direction::Backward => self.last_visible_before(list, self.key),
        });
    }

    #[inline]
    fn land(&mut self, node: Option<Node<'a>>) {
        self.node = node;
        if let Some(node) = node {
            self.key = node.key();
            node.prefetch_next();
        }
    }

    #[inline]
    fn first_visible(&self, list: List<'a>, from: Option<Node<'a>>) -> Option<Node<'a>> {
        let mut node = from?;
        let mut walked = 0;
        while node.seq() > self.snapshot {
            walked += 1;
            let jump = walked % WALK_LIMIT == 0;
            node = if jump { list.seek(node.key(), self.snapshot)? } else { node.next()? };
        }
        Some(node)
    }

    fn last_visible_before(&self, list: List<'a>, key: &[u8]) -> Option<Node<'a>> {
        let mut oldest = list.before(key)?;
        while oldest.seq() > self.snapshot {
            oldest = list.before(oldest.key())?;
        }
        list.seek(oldest.key(), self.snapshot)
    }
}

#[inline]
fn next_key<'a>(list: List<'a>, node: Node<'a>) -> Option<Node<'a>> {
    let mut next = node;
    for _ in 0..WALK_LIMIT {
        next = next.next()?;
        if !next.has_key_of(node) {
            return Some(next);
        }
    }
    // No version has the number 0, so this finds the next key.
    list.seek(node.key(), Seq(0))
}
