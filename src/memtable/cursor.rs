//! Walks the keys of one keyspace in a memtable, showing the newest revision that a snapshot sees.

use super::Memtable;
use super::skiplist::{List, Node, Revision};
use crate::format::number::{KeyspaceId, Seq};
use crate::key::hash::KeyHash;
use crate::key::order::Direction;

pub(crate) struct MemtableCursor<'a> {
    memtable: &'a Memtable,
    list: Option<List<'a>>,
    snapshot: Seq,
    current: Option<(Node<'a>, Revision<'a>)>,
    key: &'a [u8],
}

impl<'a> MemtableCursor<'a> {
    pub(super) fn new(memtable: &'a Memtable, space: KeyspaceId, snapshot: Seq) -> Self {
        Self { memtable, list: memtable.skiplist.list(space), snapshot, current: None, key: &[] }
    }

    #[inline]
    pub fn revision(&self) -> Option<Revision<'a>> {
        self.current.map(|(_, revision)| revision)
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
            Direction::Forward => {
                self.first_visible(self.hinted(list, target).or_else(|| list.seek(target)))
            }
            Direction::Backward => self.last_visible_before(list, target),
        });
    }

    /// A seek is often to a key that is there, as one to the end of a dead range is.
    #[inline]
    fn hinted(&self, list: List<'a>, key: &[u8]) -> Option<Node<'a>> {
        let hash = KeyHash::of(key);
        let may_exist = self.memtable.may_hold(list.space(), hash);
        may_exist.then(|| self.memtable.skiplist.hinted(list.space(), key, hash))?
    }

    #[inline]
    pub fn step(&mut self, direction: Direction) {
        let (Some(list), Some((node, _))) = (self.list, self.current) else { return };
        self.land(match direction {
            Direction::Forward => self.first_visible(node.next()),
            Direction::Backward => self.last_visible_before(list, self.key),
        });
    }

    #[inline]
    fn land(&mut self, found: Option<(Node<'a>, Revision<'a>)>) {
        self.current = found;
        if let Some((node, _)) = found {
            self.key = node.key();
            node.prefetch_next();
        }
    }

    #[inline]
    fn first_visible(&self, from: Option<Node<'a>>) -> Option<(Node<'a>, Revision<'a>)> {
        let mut node = from?;
        loop {
            match node.as_of(self.snapshot) {
                Some(revision) => return Some((node, revision)),
                None if node.is_past_the_end_of(self.snapshot) => return None,
                None => node = node.next()?,
            }
        }
    }

    fn last_visible_before(&self, list: List<'a>, key: &[u8]) -> Option<(Node<'a>, Revision<'a>)> {
        let mut node = list.before(key)?;
        loop {
            match node.as_of(self.snapshot) {
                Some(revision) => return Some((node, revision)),
                None => node = list.before_for(node.key(), self.snapshot)?,
            }
        }
    }
}
