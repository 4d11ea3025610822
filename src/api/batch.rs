//! Atomic batches of writes.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use crate::api::append::{Append, NewIds};
use crate::api::consumer::Consumer;
use crate::api::keyspace::{Expiry, Keyspace};
use crate::api::pending::Pending;
use crate::commit::{Durability, Latest, Minter};
use crate::engine::background::Running;
use crate::engine::{Engine, Wait, Written};
use crate::env::clock::Timestamp;
use crate::error::{Error, Result};
use crate::format::entry::Entry;
use crate::format::number::{KeyspaceId, Position};
use crate::format::ops::{self, Ops};
use crate::key::order::KeyRange;
use crate::key::{AsKey, AsPrefix, KeyBounds};
use crate::value::AsValue;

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
    pub(super) fn add<K, V>(
        &mut self,
        to: &Keyspace<K, V>,
        add: impl FnOnce(&mut Ops, KeyspaceId) -> Result<()>,
    ) {
        if self.refused.is_none() {
            let belongs = to.binding.check_belongs_to(&self.running);
            self.refused = belongs.and_then(|()| add(&mut self.ops, to.binding.id)).err();
        }
    }

    /// Keeps an error for the commit to report.
    #[inline(always)]
    pub(super) fn unless_refused<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.refused.get_or_insert(error)).ok()
    }

    #[inline]
    fn write<K, V>(&mut self, to: &Keyspace<K, V>, key: impl AsKey<K>, entry: Entry<'_>) {
        self.add(to, |ops, space| key.with_encoded(|key| ops.write(space, key, entry)));
    }

    /// As [`Keyspace::put`].
    #[inline]
    pub fn put<K, V>(
        &mut self,
        keyspace: &Keyspace<K, V>,
        key: impl AsKey<K>,
        value: impl AsValue<V>,
    ) {
        if let Some(value) = self.unless_refused(value.to_stored()) {
            self.write(keyspace, key, Entry::put(value.as_ref()));
        }
    }

    /// As [`Keyspace::put_expiring`]. A duration counts from this call.
    pub fn put_expiring<K, V>(
        &mut self,
        keyspace: &Keyspace<K, V>,
        key: impl AsKey<K>,
        value: impl AsValue<V>,
        expiry: impl Into<Expiry>,
    ) {
        let Some(value) = self.unless_refused(value.to_stored()) else { return };
        let entry = expiry.into().entry(value.as_ref(), || self.running.engine.clock().now());
        self.write(keyspace, key, entry);
    }

    /// As [`Keyspace::merge`].
    pub fn merge<K, V>(
        &mut self,
        keyspace: &Keyspace<K, V>,
        key: impl AsKey<K>,
        operand: impl AsRef<[u8]>,
    ) {
        self.merge_at(keyspace, key, operand.as_ref(), Timestamp::default());
    }

    /// `time` stands until the commit, for a transaction's reads.
    pub(crate) fn merge_at<K, V>(
        &mut self,
        to: &Keyspace<K, V>,
        key: impl AsKey<K>,
        operand: &[u8],
        time: Timestamp,
    ) {
        self.write(to, key, Entry::operand(operand, time));
    }

    /// As [`Keyspace::increment`].
    pub fn increment<K, V>(&mut self, keyspace: &Keyspace<K, V>, key: impl AsKey<K>, by: i64) {
        self.merge(keyspace, key, by.to_le_bytes());
    }

    /// As [`Keyspace::delete`].
    #[inline]
    pub fn delete<K, V>(&mut self, keyspace: &Keyspace<K, V>, key: impl AsKey<K>) {
        self.write(keyspace, key, Entry::TOMBSTONE);
    }

    /// As [`Keyspace::delete_range`].
    pub fn delete_range<K, V>(&mut self, keyspace: &Keyspace<K, V>, range: impl KeyBounds<K>) {
        self.add(keyspace, |ops, space| {
            ops.delete_range(space, &KeyRange::bounded(range.encode()))
        });
    }

    /// As [`Keyspace::delete_prefix`].
    pub fn delete_prefix<K, V>(&mut self, keyspace: &Keyspace<K, V>, prefix: impl AsPrefix<K>) {
        self.add(keyspace, |ops, space| {
            ops.delete_range(space, &prefix.with_prefix(KeyRange::prefixed))
        });
    }

    /// As [`Consumer::advance`], so that a consumer moves along with its own writes or not at all.
    pub fn advance(&mut self, consumer: &Consumer, position: Position) {
        if self.refused.is_none() {
            self.refused = consumer.add_advance(&self.running, &mut self.ops, position).err();
        }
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
    pub fn commit_with(mut self, durability: Durability) -> Result<()> {
        let running = self.running.clone();
        running.engine.commit_by(|_, wait| self.write_all(durability, wait)).map(NewIds::announce)
    }

    /// As [`Self::commit`].
    pub fn commit_async(self) -> Pending<()> {
        let durability = self.running.engine.config().durability;
        self.commit_with_async(durability)
    }

    /// As [`Self::commit_with`].
    pub fn commit_with_async(mut self, durability: Durability) -> Pending<()> {
        let running = self.running.clone();
        // A synced commit goes to the courier in any case, and there it has no rival for the lock.
        let write = move |_: &Engine, wait: Wait<'_>| match durability {
            Durability::Synced if !wait.is_allowed() => Ok(None),
            _ => self.write_all(durability, wait),
        };
        Pending::new(async move { running.courier.commit_by(write).await.map(NewIds::announce) })
    }

    #[inline]
    fn write_all(
        &mut self,
        durability: Durability,
        wait: Wait<'_>,
    ) -> Result<Option<Written<NewIds>>> {
        let written = self.write_unless(durability, wait, |_| Ok(None::<Infallible>))?;
        Ok(written.map(|(receipt, Ok(ids))| (receipt, ids)))
    }

    /// The first half of a commit, unless `object` has an objection. The batch then stays as it is.
    /// `None` if it would have to wait and may not.
    #[inline]
    pub(super) fn write_unless<O>(
        &mut self,
        durability: Durability,
        wait: Wait<'_>,
        mut object: impl FnMut(Latest<'_>) -> Result<Option<O>>,
    ) -> Result<Option<Written<Result<NewIds, O>>>> {
        self.check()?;
        let mut withheld = None;
        let decide = |latest: Latest<'_>, ops: &mut Ops| {
            Ok(object(latest)?.inspect(|_| withheld = Some(std::mem::take(ops))))
        };
        let engine = &self.running.engine;
        let mut ids = Vec::new();
        let written = if self.appends.is_empty() {
            let written = engine.write(&mut self.ops, durability, wait, decide)?;
            if let Some(ops) = withheld {
                self.ops = ops;
            }
            written
        } else if wait.is_allowed() {
            let fill = |minter: &mut Minter<'_>, ops: &mut Ops| self.fill(minter, ops, &mut ids);
            Some(engine.write_appends(
                &mut Ops::default(),
                durability,
                wait,
                self.appends.len(),
                fill,
                decide,
            )?)
        } else {
            // New IDs may take a write to the manifest.
            None
        };
        Ok(written.map(|(receipt, objection)| {
            (receipt, objection.map_or_else(|| Ok(self.new_ids(ids)), Err))
        }))
    }

    /// How far it has come, to go back to.
    pub(super) fn mark(&self) -> Mark {
        Mark { ops: self.ops.mark(), appends: self.appends.len(), refused: self.refused.clone() }
    }

    pub(super) fn cut_back(&mut self, mark: Mark) {
        self.ops.cut_back(mark.ops);
        self.appends.truncate(mark.appends);
        self.refused = mark.refused;
    }
}

/// The state of a [`Batch`] at some length.
pub(super) struct Mark {
    ops: ops::Mark,
    appends: usize,
    refused: Option<Error>,
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
