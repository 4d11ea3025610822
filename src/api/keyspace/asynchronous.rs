//! The async twins of a keyspace's single writes.

use super::Keyspace;
use crate::api::batch::Batch;
use crate::api::pending::Pending;
use crate::key::{AsKey, KeyType};
use crate::uid::Uid64;
use crate::value::{AsValue, ValueType};

impl<K: KeyType, V: ValueType> Keyspace<K, V> {
    /// As [`Self::put`]. For any other write, use a [`Batch`].
    pub fn put_async(&self, key: impl AsKey<K>, value: impl AsValue<V>) -> Pending<()> {
        let mut batch = Batch::new(self.binding.running.clone());
        batch.put(self, key, value);
        batch.commit_async()
    }

    /// As [`Self::delete`].
    pub fn delete_async(&self, key: impl AsKey<K>) -> Pending<()> {
        let mut batch = Batch::new(self.binding.running.clone());
        batch.delete(self, key);
        batch.commit_async()
    }
}

impl<V: ValueType> Keyspace<Uid64, V> {
    /// As [`Self::append`].
    pub fn append_async(&self, value: impl AsValue<V>) -> Pending<Uid64> {
        let mut batch = Batch::new(self.binding.running.clone());
        let new = batch.append(self, value);
        Pending::new(async move {
            batch.commit_async().await?;
            Ok(new.get().expect("the commit has succeeded"))
        })
    }
}
