//! Appends within a batch or a transaction, which get their IDs at the commit.

use std::sync::{Arc, OnceLock};

use crate::api::batch::Batch;
use crate::api::keyspace::Keyspace;
use crate::commit::Minter;
use crate::error::{Error, Result};
use crate::format::ops::Ops;
use crate::uid::Uid64;
use crate::value::AsValue;

/// The ID that an append in a [`Batch`] or a [`Transaction`](crate::Transaction) gets at the commit.
#[derive(Clone, Debug)]
pub struct NewId(Arc<OnceLock<Uid64>>);

impl NewId {
    /// The ID, once the commit has succeeded.
    pub fn get(&self) -> Option<Uid64> {
        self.0.get().copied()
    }
}

/// The IDs of a commit's appends, which users may know once it has succeeded.
#[derive(Default)]
#[must_use]
pub(super) struct NewIds(Vec<(NewId, Uid64)>);

impl NewIds {
    pub fn announce(self) {
        for (new, id) in self.0 {
            new.0.get_or_init(|| id);
        }
    }
}

/// Adds the writes of one append to a batch, given its ID.
type Build = Box<dyn Fn(Uid64, &Keyspace<Uid64>, &mut Batch) + Send + Sync>;

pub(super) struct Append {
    /// How many bytes of the batch's other operations come before it.
    position: usize,
    keyspace: Keyspace<Uid64>,
    build: Build,
    id: NewId,
}

impl Batch {
    /// As [`Keyspace::append`].
    pub fn append<V>(&mut self, keyspace: &Keyspace<Uid64, V>, value: impl AsValue<V>) -> NewId {
        let value = self.unless_refused(value.to_stored());
        let value = value.map_or(Vec::new(), |value| value.as_ref().to_vec());
        let write =
            move |id, keyspace: &Keyspace<Uid64>, batch: &mut Self| batch.put(keyspace, id, &value);
        self.add_append(keyspace.with_codec(), Box::new(write))
    }

    /// Appends the value that `build` returns. It is given the new ID, and a batch for further writes
    /// that use the ID, such as index entries. All of it takes this place in the order of the writes.
    ///
    /// `build` runs at the commit, perhaps more than once, while other appends wait. So it should be
    /// quick and have no other effects, and it cannot append.
    ///
    /// ```
    /// use firndb::{Keyspace, Uid64};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    /// let by_user: Keyspace<(String, Uid64)> = db.typed_keyspace("by user")?;
    ///
    /// let mut batch = db.batch();
    /// let index = by_user.clone();
    /// let new = batch.append_with(&events, move |id, batch| {
    ///     batch.put(&index, ("user 7", id), "");
    ///     format!(r#"{{"id":"{id}","what":"paid"}}"#)
    /// });
    /// batch.commit()?;
    /// assert!(by_user.contains(("user 7", new.get().unwrap()))?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn append_with<V, T: AsValue<V>>(
        &mut self,
        keyspace: &Keyspace<Uid64, V>,
        build: impl Fn(Uid64, &mut Self) -> T + Send + Sync + 'static,
    ) -> NewId {
        let write = move |id: Uid64, keyspace: &Keyspace<Uid64>, batch: &mut Self| {
            let value = build(id, batch);
            if let Some(value) = batch.unless_refused(value.to_stored()) {
                batch.put(keyspace, id, value);
            }
        };
        self.add_append(keyspace.with_codec(), Box::new(write))
    }

    fn add_append(&mut self, keyspace: Keyspace<Uid64>, build: Build) -> NewId {
        let id = NewId(Arc::default());
        let position = self.ops.encoded().len();
        self.add(&keyspace, |_, _| Ok(()));
        self.appends.push(Append { position, keyspace, build, id: id.clone() });
        id
    }

    /// Makes `out` all of the batch's writes, and `ids` the IDs of its appends.
    pub(super) fn fill(
        &self,
        minter: &mut Minter<'_>,
        out: &mut Ops,
        ids: &mut Vec<Uid64>,
    ) -> Result<()> {
        let others = self.ops.encoded();
        let mut whole = Self::new(self.running.clone());
        let mut copied = 0;
        ids.clear();
        for Append { position, keyspace, build, .. } in &self.appends {
            whole.ops.extend(&others[copied..*position])?;
            copied = *position;
            let id = keyspace.mint(minter)?;
            ids.push(id);
            build(id, keyspace, &mut whole);
        }
        whole.check()?;
        if !whole.appends.is_empty() {
            return Err(Error::invalid("the closure of `append_with` cannot append"));
        }
        whole.ops.extend(&others[copied..])?;
        *out = whole.ops;
        Ok(())
    }

    pub(super) fn new_ids(&self, ids: Vec<Uid64>) -> NewIds {
        NewIds(self.appends.iter().map(|append| append.id.clone()).zip(ids).collect())
    }
}
