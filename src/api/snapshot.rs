//! Snapshots, whose reads are also those of transactions.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::Guard;

use crate::api::iter::{Cursor, Iter, Walk};
use crate::api::keyspace::Keyspace;
use crate::api::read_state::{ReadState, Reads, ViewRef};
use crate::api::transaction::Shown;
use crate::engine::PinnedView;
use crate::engine::background::Running;
use crate::env::clock::Timestamp;
use crate::env::lock::Mutex;
use crate::error::{Error, Result};
use crate::format::number::{Position, Seq};
use crate::format::operator;
use crate::key::order::KeyRange;
use crate::key::{AsKey, AsPrefix, KeyBounds, KeyType};
use crate::read::{Found, View};
use crate::uid::Uid64;
use crate::value::ValueType;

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
    view: Hold,
    seq: Seq,
    /// The time by which expiry is judged.
    pub(super) now: Timestamp,
    /// A transaction's own writes so far.
    pub(super) own: Shown,
    pub(super) reads: Option<Arc<Mutex<Reads>>>,
    pub(super) running: Arc<Running>,
}

#[derive(Clone)]
enum Hold {
    /// For the length of one call, which is too short for a spill to pay.
    Brief(Arc<View>),
    Pinned(Arc<PinnedView>),
}

impl Snapshot {
    pub(crate) fn new(running: Arc<Running>) -> Self {
        let pinned = running.engine.pin();
        Self::of(pinned.seq, Hold::Pinned(pinned), running)
    }

    /// For one attempt of `transact`.
    pub(super) fn brief(running: Arc<Running>) -> Self {
        let (seq, view) = running.engine.published().load();
        Self::of(seq, Hold::Brief(Guard::into_inner(view)), running)
    }

    /// The same, with the commits that still wait for their sync.
    pub(super) fn ahead(running: Arc<Running>) -> Self {
        let (seq, view) = running.engine.published().load_ahead();
        Self::of(seq, Hold::Brief(Guard::into_inner(view)), running)
    }

    fn of(seq: Seq, view: Hold, running: Arc<Running>) -> Self {
        // Read after the view, the time is no earlier than any by which its tables were purged.
        let now = running.engine.clock().now();
        Self { view, seq, now, own: Default::default(), reads: None, running }
    }

    #[inline]
    pub(super) fn state(&self) -> ReadState<'_> {
        ReadState {
            view: match &self.view {
                Hold::Brief(view) => ViewRef::Lent(view),
                Hold::Pinned(pinned) => ViewRef::Loaded(pinned.load()),
            },
            seq: self.seq,
            now: self.now,
            own: (&self.own.0, self.own.1),
            reads: self.reads.as_ref(),
        }
    }

    #[inline]
    fn read<K, V, R>(
        &self,
        from: &Keyspace<K, V>,
        key: &[u8],
        with: impl FnOnce(Found<'_>) -> Result<R>,
    ) -> Result<Option<R>> {
        from.binding.check_belongs_to(&self.running)?;
        let state = self.state();
        state.get_in(&state.stack(&from.binding)?, &from.binding, key)?.map(with).transpose()
    }

    fn walk<K, V>(&self, over: &Keyspace<K, V>, range: KeyRange) -> Result<Walk> {
        over.binding.check_belongs_to(&self.running)?;
        Walk::new(over.binding.clone(), &self.state(), range)
    }

    /// The position of its moment. A [feed](crate::Db::changes_after) from there has just the commits
    /// that it lacks.
    pub fn position(&self) -> Position {
        Position::of(self.seq)
    }

    /// As [`Keyspace::get`].
    pub fn get<K, V: ValueType>(
        &self,
        keyspace: &Keyspace<K, V>,
        key: impl AsKey<K>,
    ) -> Result<Option<V::Owned>> {
        key.with_encoded(|key| {
            self.read(keyspace, key, |found| keyspace.binding.value_of::<V>(key, &found))
        })
    }

    /// As [`Keyspace::get_with`].
    pub fn get_with<K, V, R>(
        &self,
        keyspace: &Keyspace<K, V>,
        key: impl AsKey<K>,
        with: impl FnOnce(&[u8]) -> R,
    ) -> Result<Option<R>> {
        key.with_encoded(|key| self.read(keyspace, key, |found| found.with_value(with)))
    }

    /// As [`Keyspace::contains`].
    pub fn contains<K, V>(&self, keyspace: &Keyspace<K, V>, key: impl AsKey<K>) -> Result<bool> {
        key.with_encoded(|key| Ok(self.read(keyspace, key, |_| Ok(()))?.is_some()))
    }

    /// As [`Keyspace::expiry`].
    pub fn expiry<K, V>(
        &self,
        keyspace: &Keyspace<K, V>,
        key: impl AsKey<K>,
    ) -> Result<Option<SystemTime>> {
        let time =
            key.with_encoded(|key| self.read(keyspace, key, |found| Ok(found.entry().time)))?;
        Ok(time.flatten().map(SystemTime::from))
    }

    /// As [`Keyspace::get_many`].
    pub fn get_many<K, V: ValueType>(
        &self,
        keyspace: &Keyspace<K, V>,
        keys: impl IntoIterator<Item: AsKey<K>>,
    ) -> Result<Vec<Option<V::Owned>>> {
        keyspace.binding.check_belongs_to(&self.running)?;
        self.state().get_many::<K, V>(&keyspace.binding, keys)
    }

    /// As [`Keyspace::counter`].
    pub fn counter<K, V>(&self, keyspace: &Keyspace<K, V>, key: impl AsKey<K>) -> Result<i64> {
        self.get_with(keyspace, key, operator::count)?.unwrap_or(Ok(0)).map_err(Error::invalid)
    }

    /// As [`Keyspace::iter`]. The iterator may outlive the snapshot.
    pub fn iter<K: KeyType, V: ValueType>(&self, keyspace: &Keyspace<K, V>) -> Iter<K, V> {
        self.range(keyspace, ..)
    }

    /// As [`Keyspace::range`].
    pub fn range<K: KeyType, V: ValueType>(
        &self,
        keyspace: &Keyspace<K, V>,
        range: impl KeyBounds<K>,
    ) -> Iter<K, V> {
        Iter::new(self.walk(keyspace, KeyRange::bounded(range.encode())))
    }

    /// As [`Keyspace::prefix`].
    pub fn prefix<K: KeyType, V: ValueType>(
        &self,
        keyspace: &Keyspace<K, V>,
        prefix: impl AsPrefix<K>,
    ) -> Iter<K, V> {
        Iter::new(self.walk(keyspace, prefix.with_prefix(KeyRange::prefixed)))
    }

    /// As [`Keyspace::between`].
    pub fn between<V: ValueType>(
        &self,
        keyspace: &Keyspace<Uid64, V>,
        times: impl std::ops::RangeBounds<SystemTime>,
    ) -> Iter<Uid64, V> {
        self.range(keyspace, Uid64::range(keyspace.epoch(), times))
    }

    /// As [`Keyspace::first`].
    pub fn first<K: KeyType, V: ValueType>(
        &self,
        keyspace: &Keyspace<K, V>,
    ) -> Result<Option<(K::Owned, V::Owned)>> {
        self.iter(keyspace).next().transpose()
    }

    /// As [`Keyspace::last`].
    pub fn last<K: KeyType, V: ValueType>(
        &self,
        keyspace: &Keyspace<K, V>,
    ) -> Result<Option<(K::Owned, V::Owned)>> {
        self.iter(keyspace).next_back().transpose()
    }

    /// As [`Keyspace::cursor`].
    pub fn cursor<K: KeyType, V: ValueType>(&self, keyspace: &Keyspace<K, V>) -> Cursor<K> {
        Cursor::new(self.walk(keyspace, KeyRange::all()))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("seq", &self.seq.0).finish_non_exhaustive()
    }
}
