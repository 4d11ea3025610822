//! Bulk load: sorted input written straight to tables, past the log and the memtable.

use std::fmt;

use super::{Expiry, Keyspace};
use crate::compaction::{Output, SortedLoad, newest_table};
use crate::error::{Error, Result};
use crate::format::ops::check_sizes;
use crate::key::{AsKey, KeyType};
use crate::value::{AsValue, ValueType};

/// Entries in ascending key order, which become visible together at [`Self::commit`]. Any amount
/// takes little memory. Dropping it discards them.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let db = firndb::Db::open(&dir)?;
/// let squares = db.typed_keyspace::<u64>("squares")?;
/// let mut load = squares.bulk_load()?;
/// for n in 0..1000u64 {
///     load.put(n, (n * n).to_string())?;
/// }
/// load.commit()?;
/// assert_eq!(squares.get(12)?.unwrap(), "144");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is stored until `commit`"]
pub struct BulkLoad<K = crate::Raw, V = crate::Raw> {
    /// After an error in writing, the load can only fail.
    load: Result<SortedLoad>,
    last_key: Option<Vec<u8>>,
    /// Last, so that the load has ended before a final handle closes the database.
    keyspace: Keyspace<K, V>,
}

impl<K: KeyType, V: ValueType> Keyspace<K, V> {
    /// Starts a [`BulkLoad`]. Its entries replace those with the same keys, and leave others alone.
    pub fn bulk_load(&self) -> Result<BulkLoad<K, V>> {
        let (seq, view) = self.engine().published().load();
        self.engine().health().check_writable()?;
        let stack = view.stack(self.binding.id, seq)?;
        let store = self.engine().store();
        let output = Output::new(store, stack.space, seq, newest_table(stack.runs));
        let load = SortedLoad::new(store.clone(), self.engine().health().clone(), output);
        Ok(BulkLoad { load: Ok(load), last_key: None, keyspace: self.clone() })
    }
}

impl<K: KeyType, V: ValueType> BulkLoad<K, V> {
    /// Adds an entry. It is refused unless its key is above all keys so far.
    pub fn put(&mut self, key: impl AsKey<K>, value: impl AsValue<V>) -> Result<()> {
        self.put_expiring(key, value, Expiry::Never)
    }

    /// Like [`Self::put`], with an expiry.
    pub fn put_expiring(
        &mut self,
        key: impl AsKey<K>,
        value: impl AsValue<V>,
        expiry: impl Into<Expiry>,
    ) -> Result<()> {
        let engine = self.keyspace.engine();
        let value = value.to_stored()?;
        let entry = expiry.into().entry(value.as_ref(), || engine.clock().now());
        key.with_encoded(|key| {
            engine.health().check_open()?;
            check_sizes(key, entry.body)?;
            if self.last_key.as_deref() >= Some(key) {
                return Err(Error::invalid(
                    "a bulk load's keys must ascend, and this one does not",
                ));
            }
            key.clone_into(self.last_key.get_or_insert_default());
            let load = self.load.as_mut().map_err(|error| error.clone())?;
            load.add(key, entry).inspect_err(|error| self.load = Err(error.clone()))
        })
    }

    /// Makes the entries one synced commit. Other commits pause for a flush meanwhile.
    pub fn commit(self) -> Result<()> {
        let engine = self.keyspace.engine();
        engine.health().check_writable()?;
        engine.ingest(self.keyspace.binding.id, self.load?.finish()?)
    }
}

impl<K, V> fmt::Debug for BulkLoad<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BulkLoad").field(&self.keyspace).finish()
    }
}
