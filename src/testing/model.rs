//! What the database should hold, kept in plain maps.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::{Bytes, Change, Commit, Db, Epoch, Operation, Result, Uid64};

/// The keyspace with [`Uid64`] keys and a retention.
pub const EVENTS: &str = "events";
/// The retention of [`EVENTS`].
pub const RETENTION: Duration = Duration::from_secs(60);

/// A keyspace's keys, each with its value and expiry.
pub type Entries = BTreeMap<Bytes, (Bytes, Option<SystemTime>)>;
/// The two ends of a range of keys.
pub type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// One write, to a keyspace that is named beside it.
#[derive(Clone, Debug)]
pub enum Write {
    /// A key, a value and an expiry.
    Put(Vec<u8>, Vec<u8>, Option<SystemTime>),
    /// A key.
    Delete(Vec<u8>),
    /// A key and an operand for [`concatenate`].
    Merge(Vec<u8>, Vec<u8>),
    /// A range.
    DeleteRange(Bounds),
    /// A prefix.
    DeletePrefix(Vec<u8>),
}

/// The workload's merge operator. It keeps a tail, so it is not associative, and order shows.
pub fn concatenate(value: Option<Vec<u8>>, operand: &[u8]) -> Vec<u8> {
    let value = value.unwrap_or(b"<".to_vec());
    [&value[value.len().saturating_sub(40)..], operand].concat()
}

/// Whether `key` lies within `bounds`.
pub fn within(bounds: &Bounds, key: &[u8]) -> bool {
    bounds.contains(&key.to_vec())
}

/// The contents of a database. Clones are cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model(pub BTreeMap<String, Arc<Entries>>);

impl Model {
    /// Reads all of `db`.
    pub fn read(db: &Db) -> Result<Self> {
        let snapshot = db.snapshot();
        let mut model = Self::default();
        for info in db.keyspaces()? {
            let mut cursor = snapshot.cursor(&db.raw_view(&info.name)?);
            let mut entries = Entries::new();
            cursor.next()?;
            while let Some((key, value)) = cursor.entry() {
                entries.insert(key.to_vec().into(), (value.to_vec().into(), cursor.expiry()));
                cursor.next()?;
            }
            model.0.insert(info.name, Arc::new(entries));
        }
        Ok(model)
    }

    /// What a reader sees of `keyspace` at `now`.
    pub fn live(&self, keyspace: &str, now: SystemTime) -> Entries {
        let retained = |key: &[u8]| {
            let id = || Uid64::from(u64::from_be_bytes(key.try_into().unwrap()));
            keyspace != EVENTS || id().time(Epoch::default()) + RETENTION > now
        };
        let mut entries = Entries::clone(&self.0[keyspace]);
        entries
            .retain(|key, (_, expiry)| retained(key) && expiry.is_none_or(|expiry| expiry > now));
        entries
    }

    /// What a reader sees of all keyspaces at `now`, to compare with [`Self::read`].
    pub fn at(&self, now: SystemTime) -> Self {
        Self(self.0.keys().map(|name| (name.clone(), Arc::new(self.live(name, now)))).collect())
    }

    /// Applies a commit of the change feed.
    pub fn replay(&mut self, commit: &Commit) -> Result<()> {
        for change in commit.changes() {
            let Change { keyspace, operation } = change?;
            let mut now = commit.time();
            let write = match operation {
                Operation::Put { key, value, expiry } => {
                    Write::Put(key.into(), value.into(), expiry)
                }
                Operation::Delete { key } => Write::Delete(key.into()),
                Operation::Merge { key, operand, time } => {
                    now = time;
                    Write::Merge(key.into(), operand.into())
                }
                Operation::DeleteRange { start, end } => {
                    let end = end.map_or(Bound::Unbounded, |end| Bound::Excluded(end.into()));
                    Write::DeleteRange((Bound::Included(start.into()), end))
                }
                Operation::Define => {
                    self.0.entry(keyspace.name.clone()).or_default();
                    continue;
                }
                Operation::Drop => {
                    self.0.remove(&keyspace.name).expect("the keyspace exists");
                    continue;
                }
            };
            self.apply(&keyspace.name, &write, now);
        }
        Ok(())
    }

    /// Applies a write that is committed at `now`.
    pub fn apply(&mut self, keyspace: &str, write: &Write, now: SystemTime) {
        let entries = Arc::make_mut(self.0.get_mut(keyspace).expect("the keyspace exists"));
        match write.clone() {
            Write::Put(key, value, expiry) => {
                drop(entries.insert(key.into(), (value.into(), expiry)))
            }
            Write::Delete(key) => drop(entries.remove(&key[..])),
            Write::Merge(key, operand) => {
                let old =
                    entries.remove(&key[..]).filter(|old| old.1.is_none_or(|expiry| expiry > now));
                let (value, expiry) =
                    old.map_or((None, None), |(value, time)| (Some(value.into()), time));
                entries.insert(key.into(), (concatenate(value, &operand).into(), expiry));
            }
            Write::DeleteRange(bounds) => entries.retain(|key, _| !within(&bounds, key)),
            Write::DeletePrefix(prefix) => entries.retain(|key, _| !key.starts_with(&prefix)),
        }
    }
}
