//! Atomic batches of writes.

use std::fmt;
use std::sync::Arc;

use crate::api::append::Append;
use crate::api::keyspace::{Expiry, Keyspace};
use crate::commit::{Durability, Latest, Minter};
use crate::engine::background::Running;
use crate::env::clock::Timestamp;
use crate::error::{Error, Result};
use crate::format::entry::Entry;
use crate::format::number::KeyspaceId;
use crate::format::ops::Ops;
use crate::key::order::KeyRange;
use crate::key::{AsKey, AsPrefix, KeyBounds};

/// Writes that commit together or not at all, in their order and across keyspaces.
///
/// A batch holds up to 2 GiB of keys and values, where each write counts as at least 16 bytes. A
/// write that cannot be accepted is reported by the commit, which then writes nothing.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = firndb::Db::open(&dir)?;
/// let (users, by_email) = (db.keyspace("users")?, db.keyspace("by email")?);
/// let mut batch = db.batch();
/// batch.put(&users, "7", "user@example.com");
/// batch.put(&by_email, "user@example.com", "7");
/// batch.commit()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is stored until `commit`"]
pub struct Batch {
    pub(crate) running: Arc<Running>,
    pub(crate) ops: Ops,
    pub(super) appends: Vec<Append>,
    refused: Option<Error>,
}

impl Batch {
    pub(crate) fn new(running: Arc<Running>) -> Self {
        Self { running, ops: Ops::default(), appends: Vec::new(), refused: None }
    }

    #[inline]
    pub(super) fn add<K>(
        &mut self,
        to: &Keyspace<K>,
        add: impl FnOnce(&mut Ops, KeyspaceId) -> Result<()>,
    ) {
        if self.refused.is_none() {
            let belongs = to.binding.check_belongs_to(&self.running);
            self.refused = belongs.and_then(|()| add(&mut self.ops, to.binding.id)).err();
        }
    }

    #[inline]
    fn write<K>(&mut self, to: &Keyspace<K>, key: impl AsKey<K>, entry: Entry<'_>) {
        self.add(to, |ops, space| key.with_encoded(|key| ops.write(space, key, entry)));
    }

    /// As [`Keyspace::put`].
    #[inline]
    pub fn put<K>(&mut self, keyspace: &Keyspace<K>, key: impl AsKey<K>, value: impl AsRef<[u8]>) {
        self.write(keyspace, key, Entry::put(value.as_ref()));
    }

    /// As [`Keyspace::put_expiring`]. A duration counts from this call.
    pub fn put_expiring<K>(
        &mut self,
        keyspace: &Keyspace<K>,
        key: impl AsKey<K>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
    ) {
        let entry = expiry.into().entry(value.as_ref(), || self.running.engine.clock().now());
        self.write(keyspace, key, entry);
    }

    /// As [`Keyspace::merge`].
    pub fn merge<K>(
        &mut self,
        keyspace: &Keyspace<K>,
        key: impl AsKey<K>,
        operand: impl AsRef<[u8]>,
    ) {
        self.merge_at(keyspace, key, operand.as_ref(), Timestamp::default());
    }

    /// `time` stands until the commit, for a transaction's reads.
    pub(crate) fn merge_at<K>(
        &mut self,
        to: &Keyspace<K>,
        key: impl AsKey<K>,
        operand: &[u8],
        time: Timestamp,
    ) {
        self.write(to, key, Entry::operand(operand, time));
    }

    /// As [`Keyspace::increment`].
    pub fn increment<K>(&mut self, keyspace: &Keyspace<K>, key: impl AsKey<K>, by: i64) {
        self.merge(keyspace, key, by.to_le_bytes());
    }

    /// As [`Keyspace::delete`].
    #[inline]
    pub fn delete<K>(&mut self, keyspace: &Keyspace<K>, key: impl AsKey<K>) {
        self.write(keyspace, key, Entry::TOMBSTONE);
    }

    /// As [`Keyspace::delete_range`].
    pub fn delete_range<K>(&mut self, keyspace: &Keyspace<K>, range: impl KeyBounds<K>) {
        self.add(keyspace, |ops, space| {
            ops.delete_range(space, &KeyRange::bounded(range.encode()))
        });
    }

    /// As [`Keyspace::delete_prefix`].
    pub fn delete_prefix<K>(&mut self, keyspace: &Keyspace<K>, prefix: impl AsPrefix<K>) {
        self.add(keyspace, |ops, space| {
            ops.delete_range(space, &prefix.with_prefix(KeyRange::prefixed))
        });
    }

    /// How many writes it holds.
    pub fn len(&self) -> usize {
        self.ops.footprint.count + self.appends.len()
    }

    /// Whether it holds no write.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.refused.clone().map_or(Ok(()), Err)
    }

    /// Commits with the database's durability. After an I/O error, all or none of it is stored.
    pub fn commit(self) -> Result<()> {
        let durability = self.running.engine.config().durability;
        self.commit_with(durability)
    }

    /// Commits with `durability`. A synced commit makes all earlier ones durable too.
    pub fn commit_with(self, durability: Durability) -> Result<()> {
        self.commit_unless(durability, |_| Ok(None))
    }

    /// Commits, unless `object` has an objection, which is then the error.
    pub(super) fn commit_unless(
        mut self,
        durability: Durability,
        mut object: impl FnMut(Latest<'_>) -> Result<Option<Error>>,
    ) -> Result<()> {
        self.check()?;
        let decide =
            |latest: Latest<'_>, ops: &mut Ops| Ok(object(latest)?.inspect(|_| ops.clear()));
        let engine = &self.running.engine;
        if self.appends.is_empty() {
            return engine.commit_if(&mut self.ops, durability, decide)?.map_or(Ok(()), Err);
        }
        let mut ids = Vec::new();
        let fill = |minter: &mut Minter<'_>, ops: &mut Ops| self.fill(minter, ops, &mut ids);
        let count = self.appends.len();
        engine
            .commit_appends(&mut Ops::default(), durability, count, fill, decide)?
            .map_or(Ok(()), Err)?;
        self.announce(ids);
        Ok(())
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
