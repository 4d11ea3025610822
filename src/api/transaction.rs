//! Serializable transactions.
//!
//! A transaction is a snapshot, a batch, and a list of the ranges that it has read. Its commit reads
//! those ranges again under the writer's lock, and goes ahead only if they hold what they held. It
//! has then read what it would have read at that instant. Other commits keep no books for this, so
//! they conflict with it whatever kind they are, and cost the same as ever.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::api::append::NewId;
use crate::api::batch::Batch;
use crate::api::keyspace::{Expiry, Keyspace};
use crate::api::snapshot::Snapshot;
use crate::commit::Durability;
use crate::engine::background::Running;
use crate::env::clock::Timestamp;
use crate::error::{Error, ErrorKind, Result};
use crate::format::encoding::Decoder;
use crate::format::ops::{self, Footprint};
use crate::key::order::{Direction, KeyRange};
use crate::key::{AsKey, AsPrefix, KeyBounds};
use crate::memtable::MemtableWriter;
use crate::read::{Found, Scan, Stack};
use crate::uid::Uid64;

const MAX_ATTEMPTS: u64 = 1000;

/// Reads and writes, across keyspaces, that take effect as if nothing else ran meanwhile.
///
/// It reads as the [`Snapshot`] that it dereferences to, with its own writes on top. It takes no
/// locks: if what it read has changed by [`Self::commit`], that fails with
/// [`ErrorKind::Conflict`]. [`Db::transact`](crate::Db::transact) retries for you.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = firndb::Db::open(&dir)?;
/// let seats = db.keyspace("seats")?;
/// let mut tx = db.transaction();
/// assert_eq!(tx.prefix(&seats, "12").count(), 0);
/// tx.put(&seats, "12A", "the whole row is mine");
/// seats.put("12B", "someone was quicker")?;
/// assert_eq!(tx.commit().unwrap_err().kind(), firndb::ErrorKind::Conflict);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is stored until `commit`"]
pub struct Transaction {
    snapshot: Snapshot,
    batch: Batch,
    /// Holds the batch's latest writes, for the snapshot to read.
    own: Option<MemtableWriter>,
}

impl Transaction {
    pub(crate) fn new(running: Arc<Running>) -> Self {
        let mut snapshot = Snapshot::new(running.clone());
        snapshot.reads = Some(Arc::default());
        Self { snapshot, batch: Batch::new(running), own: None }
    }

    /// Adds a write to the batch, and shows it to later reads.
    fn write(&mut self, add: impl FnOnce(&mut Batch)) {
        let before = self.batch.ops.encoded().len();
        add(&mut self.batch);
        let added = &self.batch.ops.encoded()[before..];
        let Some(op) = ops::decode(added).next() else { return };
        let needed = Footprint::of(&mut Decoder(added)).expect("the batch has just encoded it");
        let (memtables, last) = &mut self.snapshot.own;
        let own = match &mut self.own {
            Some(own) if own.has_room(&needed) => own,
            full => {
                let bytes = (4 * before).clamp(2048, 1 << 30);
                let own = full.insert(MemtableWriter::new(bytes, None, &needed, *last));
                memtables.insert(0, own.memtable.clone());
                own
            }
        };
        *last = last.plus(1);
        own.apply(op, *last);
    }

    /// As [`Batch::put`].
    pub fn put<K>(&mut self, keyspace: &Keyspace<K>, key: impl AsKey<K>, value: impl AsRef<[u8]>) {
        self.write(|batch| batch.put(keyspace, key, value));
    }

    /// As [`Batch::put_expiring`].
    pub fn put_expiring<K>(
        &mut self,
        keyspace: &Keyspace<K>,
        key: impl AsKey<K>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
    ) {
        self.write(|batch| batch.put_expiring(keyspace, key, value, expiry));
    }

    /// As [`Batch::append`]. The transaction's own reads do not see the entry.
    pub fn append(&mut self, keyspace: &Keyspace<Uid64>, value: impl AsRef<[u8]>) -> NewId {
        self.batch.append(keyspace, value)
    }

    /// As [`Batch::append_with`]. The transaction's own reads see none of those writes.
    pub fn append_with<V: AsRef<[u8]>>(
        &mut self,
        keyspace: &Keyspace<Uid64>,
        build: impl Fn(Uid64, &mut Batch) -> V + Send + Sync + 'static,
    ) -> NewId {
        self.batch.append_with(keyspace, build)
    }

    /// As [`Batch::merge`]. It reads nothing, so it causes no conflict.
    pub fn merge<K>(
        &mut self,
        keyspace: &Keyspace<K>,
        key: impl AsKey<K>,
        operand: impl AsRef<[u8]>,
    ) {
        let now = self.snapshot.now;
        self.write(|batch| batch.merge_at(keyspace, key, operand.as_ref(), now));
    }

    /// As [`Batch::increment`].
    pub fn increment<K>(&mut self, keyspace: &Keyspace<K>, key: impl AsKey<K>, by: i64) {
        self.merge(keyspace, key, by.to_le_bytes());
    }

    /// As [`Batch::delete`].
    pub fn delete<K>(&mut self, keyspace: &Keyspace<K>, key: impl AsKey<K>) {
        self.write(|batch| batch.delete(keyspace, key));
    }

    /// As [`Batch::delete_range`].
    pub fn delete_range<K>(&mut self, keyspace: &Keyspace<K>, range: impl KeyBounds<K>) {
        self.write(|batch| batch.delete_range(keyspace, range));
    }

    /// As [`Batch::delete_prefix`].
    pub fn delete_prefix<K>(&mut self, keyspace: &Keyspace<K>, prefix: impl AsPrefix<K>) {
        self.write(|batch| batch.delete_prefix(keyspace, prefix));
    }

    /// Commits with the database's durability. One that wrote nothing never conflicts.
    pub fn commit(self) -> Result<()> {
        let durability = self.batch.running.engine.config().durability;
        self.commit_with(durability)
    }

    /// Commits with `durability`.
    pub fn commit_with(mut self, durability: Durability) -> Result<()> {
        self.batch.check()?;
        let running = self.batch.running.clone();
        running.engine.health().check_open()?;
        if self.batch.is_empty() {
            return Ok(());
        }
        let Snapshot { reads, own, .. } = &mut self.snapshot;
        let reads = reads.take().map_or(Vec::new(), |reads| reads.lock().clone());
        *own = Default::default();
        let then = self.snapshot.state();

        self.batch.commit_unless(durability, |latest| {
            let view = latest.view();
            let now = running.engine.clock().now();
            let is_untouched = latest.seq == then.seq && now == then.now;
            for (binding, range) in &reads {
                let stack = view.stack(binding.id, latest.seq)?;
                if !is_untouched
                    && !same_in(range, [(then.stack(binding)?, then.now), (stack, now)])?
                {
                    return Ok(Some(conflict(&binding.space.info.name)));
                }
            }
            Ok(None)
        })
    }
}

fn conflict(keyspace: &str) -> Error {
    let message =
        format!("the transaction read data in keyspace {keyspace:?} that has changed since");
    Error::new(ErrorKind::Conflict, message)
}

/// Whether `range` holds the same entries in two states, each judged at its own time.
fn same_in(range: &KeyRange, states: [(Stack<'_>, Timestamp); 2]) -> Result<bool> {
    if range.end.strip_suffix(&[0]) == Some(&range.start) {
        let [then, now] = states.map(|(stack, time)| stack.get_live(&range.start, || time));
        let same = |then: Found<'_>, now: Found<'_>| {
            let same_value = then.with_value(|then| now.with_value(|now| then == now))??;
            Ok(same_value && then.entry().time == now.entry().time)
        };
        return match (then?, now?) {
            (Some(then), Some(now)) => same(then, now),
            (then, now) => Ok(then.is_none() && now.is_none()),
        };
    }
    let bounds = states.map(|(stack, time)| stack.retained(range.clone(), time));
    let [mut then, mut now] = [0, 1].map(|at| Scan::new(states[at].0, &bounds[at], states[at].1));
    loop {
        then.step(Direction::Forward)?;
        now.step(Direction::Forward)?;
        match (then.entry(), now.entry()) {
            (None, None) => return Ok(true),
            (a, b) if a != b || then.expiry() != now.expiry() => return Ok(false),
            _ => {}
        }
    }
}

pub(crate) fn retry<T>(
    running: &Arc<Running>,
    mut work: impl FnMut(&mut Transaction) -> Result<T>,
) -> Result<T> {
    for attempt in 1.. {
        let mut transaction = Transaction::new(running.clone());
        let outcome = work(&mut transaction)?;
        match transaction.commit() {
            Err(error) if error.kind() == ErrorKind::Conflict && attempt < MAX_ATTEMPTS => {}
            committed => return committed.map(|()| outcome),
        }
        // Sleeps are uneven enough to break a tie between rivals.
        if attempt > 2 {
            std::thread::sleep(Duration::from_micros(10 * attempt.min(100)));
        }
    }
    unreachable!("the last attempt returns")
}

impl Deref for Transaction {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.snapshot).field(&self.batch).finish()
    }
}
