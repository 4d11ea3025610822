//! The calls of a keyspace with [`Uid64`] keys.

use std::ops::RangeBounds;
use std::time::SystemTime;

use super::Keyspace;
use crate::api::iter::Iter;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::ops::Ops;
use crate::uid::{BusinessId, Epoch, Uid64};

impl Keyspace<Uid64> {
    /// Stores `value` under a new ID, and returns that.
    ///
    /// No ID is handed out twice in the life of a database, whatever happens to the process or the
    /// clock, and one that [`Self::put`] has occupied is skipped. IDs are assigned at commit, so
    /// under one business ID they become visible in ascending order.
    ///
    /// ```
    /// use firndb::{Keyspace, Uid64};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    /// let first = events.append("signed up")?;
    /// let more = events.append_many(["logged in", "logged out"])?;
    /// assert!(first < more[0] && more[0] < more[1]);
    /// assert_eq!(events.between(events.time_of(first)..).count(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn append(&self, value: impl AsRef<[u8]>) -> Result<Uid64> {
        self.mint_for(Some(value.as_ref()))
    }

    /// Stores each of `values` under a new ID, in one commit, and returns the IDs.
    pub fn append_many(&self, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<Uid64>> {
        let (space, mut ops) = (self.binding.space.id, Ops::default());
        values
            .into_iter()
            .try_for_each(|value| ops.write(space, &[0; 8], Entry::put(value.as_ref())))?;
        let mut ids = vec![Uid64::MIN; ops.footprint.count];
        if !ids.is_empty() {
            self.engine()
                .commit_with_ids(&mut ops, (space, self.business), |at, id| ids[at] = id)?;
        }
        Ok(ids)
    }

    /// A new ID with nothing stored under it, to put in a batch beside its index entries. It is as
    /// unique as those of [`Self::append`], but may become visible after larger ones.
    pub fn mint(&self) -> Result<Uid64> {
        self.mint_for(None)
    }

    #[inline]
    fn mint_for(&self, value: Option<&[u8]>) -> Result<Uid64> {
        let (space, mut minted) = (self.binding.space.id, Uid64::MIN);
        Ops::with_scratch(|ops| {
            value.map_or(Ok(()), |value| ops.write(space, &[0; 8], Entry::put(value)))?;
            self.engine().commit_with_ids(ops, (space, self.business), |_, id| minted = id)
        })?;
        Ok(minted)
    }

    /// A handle on the same keyspace whose new IDs carry `business`, rather than 0.
    #[must_use]
    pub fn with_business(&self, business: BusinessId) -> Self {
        Self { business, ..self.clone() }
    }

    /// The instant from which the times in this keyspace's IDs count.
    pub fn epoch(&self) -> Epoch {
        self.binding.space.info.epoch
    }

    /// The time in `id`, to the millisecond.
    pub fn time_of(&self, id: Uid64) -> SystemTime {
        id.time(self.epoch())
    }

    /// The entries whose IDs' times are in `times`.
    pub fn between(&self, times: impl RangeBounds<SystemTime>) -> Iter<Uid64> {
        self.range(Uid64::range(self.epoch(), times))
    }
}
