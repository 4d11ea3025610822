//! Snapshots, whose reads are also those of transactions.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use crate::api::iter::{Cursor, Iter, Walk};
use crate::api::keyspace::Keyspace;
use crate::api::read_state::{ReadState, Reads};
use crate::engine::PinnedView;
use crate::engine::background::Running;
use crate::env::clock::Timestamp;
use crate::error::{Error, Result};
use crate::format::number::Seq;
use crate::format::operator;
use crate::key::order::KeyRange;
use crate::key::{AsKey, AsPrefix, KeyBounds, KeyType};
use crate::memtable::Memtable;
use crate::read::Found;
use crate::uid::Uid64;

/// The whole database at one moment. Expiry is judged by the time of that moment too.
///
/// Taking one is cheap. It keeps the memtables and files of its moment alive, and nothing that is
/// written later. If memory runs short, temporary files take the place of those memtables.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = firndb::Db::open(&dir)?;
/// let fruit = db.keyspace("fruit")?;
/// fruit.put("pear", "green")?;
/// let before = db.snapshot();
/// fruit.put("pear", "brown")?;
/// assert_eq!(before.get(&fruit, "pear")?.unwrap(), "green");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Snapshot {
    view: Arc<PinnedView>,
    /// The time by which expiry is judged.
    pub(super) now: Timestamp,
    /// A transaction's own writes so far: memtables, newest first, and the last operation in them.
    pub(super) own: (Vec<Arc<Memtable>>, Seq),
    pub(super) reads: Option<Arc<Reads>>,
    running: Arc<Running>,
}

impl Snapshot {
    pub(crate) fn new(running: Arc<Running>) -> Self {
        let view = running.engine.pin();
        // Read after the view, the time is no earlier than any by which its tables were purged.
        let now = running.engine.clock().now();
        Self { view, now, own: Default::default(), reads: None, running }
    }

    #[inline]
    pub(super) fn state(&self) -> ReadState<'_> {
        ReadState {
            view: self.view.load(),
            seq: self.view.seq,
            now: self.now,
            own: (&self.own.0, self.own.1),
            reads: self.reads.as_ref(),
        }
    }

    #[inline]
    fn read<K, R>(
        &self,
        from: &Keyspace<K>,
        key: &[u8],
        with: impl FnOnce(Found<'_>) -> Result<R>,
    ) -> Result<Option<R>> {
        from.binding.check_belongs_to(&self.running)?;
        let state = self.state();
        state.get_in(&state.stack(&from.binding)?, &from.binding, key)?.map(with).transpose()
    }

    fn walk<K>(&self, over: &Keyspace<K>, range: KeyRange) -> Result<Walk> {
        over.binding.check_belongs_to(&self.running)?;
        Walk::new(over.binding.clone(), &self.state(), range)
    }

    /// As [`Keyspace::get`].
    pub fn get<K>(&self, keyspace: &Keyspace<K>, key: impl AsKey<K>) -> Result<Option<Bytes>> {
        self.get_with(keyspace, key, Bytes::copy_from_slice)
    }

    /// As [`Keyspace::get_with`].
    pub fn get_with<K, R>(
        &self,
        keyspace: &Keyspace<K>,
        key: impl AsKey<K>,
        with: impl FnOnce(&[u8]) -> R,
    ) -> Result<Option<R>> {
        key.with_encoded(|key| self.read(keyspace, key, |found| found.with_value(with)))
    }

    /// As [`Keyspace::contains`].
    pub fn contains<K>(&self, keyspace: &Keyspace<K>, key: impl AsKey<K>) -> Result<bool> {
        key.with_encoded(|key| Ok(self.read(keyspace, key, |_| Ok(()))?.is_some()))
    }

    /// As [`Keyspace::expiry`].
    pub fn expiry<K>(
        &self,
        keyspace: &Keyspace<K>,
        key: impl AsKey<K>,
    ) -> Result<Option<SystemTime>> {
        let time =
            key.with_encoded(|key| self.read(keyspace, key, |found| Ok(found.entry().time)))?;
        Ok(time.flatten().map(SystemTime::from))
    }

    /// As [`Keyspace::get_many`].
    pub fn get_many<K>(
        &self,
        keyspace: &Keyspace<K>,
        keys: impl IntoIterator<Item: AsKey<K>>,
    ) -> Result<Vec<Option<Bytes>>> {
        keyspace.binding.check_belongs_to(&self.running)?;
        self.state().get_many(&keyspace.binding, keys)
    }

    /// As [`Keyspace::counter`].
    pub fn counter<K>(&self, keyspace: &Keyspace<K>, key: impl AsKey<K>) -> Result<i64> {
        self.get_with(keyspace, key, operator::count)?.unwrap_or(Ok(0)).map_err(Error::invalid)
    }

    /// As [`Keyspace::iter`]. The iterator may outlive the snapshot.
    pub fn iter<K: KeyType>(&self, keyspace: &Keyspace<K>) -> Iter<K> {
        self.range(keyspace, ..)
    }

    /// As [`Keyspace::range`].
    pub fn range<K: KeyType>(&self, keyspace: &Keyspace<K>, range: impl KeyBounds<K>) -> Iter<K> {
        Iter::new(self.walk(keyspace, KeyRange::bounded(range.encode())))
    }

    /// As [`Keyspace::prefix`].
    pub fn prefix<K: KeyType>(&self, keyspace: &Keyspace<K>, prefix: impl AsPrefix<K>) -> Iter<K> {
        Iter::new(self.walk(keyspace, prefix.with_prefix(KeyRange::prefixed)))
    }

    /// As [`Keyspace::between`].
    pub fn between(
        &self,
        keyspace: &Keyspace<Uid64>,
        times: impl std::ops::RangeBounds<SystemTime>,
    ) -> Iter<Uid64> {
        self.range(keyspace, Uid64::range(keyspace.epoch(), times))
    }

    /// As [`Keyspace::first`].
    pub fn first<K: KeyType>(&self, keyspace: &Keyspace<K>) -> Result<Option<(K::Owned, Bytes)>> {
        self.iter(keyspace).next().transpose()
    }

    /// As [`Keyspace::last`].
    pub fn last<K: KeyType>(&self, keyspace: &Keyspace<K>) -> Result<Option<(K::Owned, Bytes)>> {
        self.iter(keyspace).next_back().transpose()
    }

    /// As [`Keyspace::cursor`].
    pub fn cursor<K: KeyType>(&self, keyspace: &Keyspace<K>) -> Cursor<K> {
        Cursor::new(self.walk(keyspace, KeyRange::all()))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("seq", &self.view.seq.0).finish_non_exhaustive()
    }
}
