//! The calls of a keyspace with [`Uid64`] keys.

use std::ops::RangeBounds;
use std::time::SystemTime;

use super::Keyspace;
use crate::api::iter::Iter;
use crate::commit::{Minter, Wait};
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::ops::Ops;
use crate::uid::{BusinessId, Epoch, Uid64};
use crate::value::{AsValue, ValueType};

impl<V: ValueType> Keyspace<Uid64, V> {
    /// Stores `value` under a new ID, and returns that.
    ///
    /// No ID is handed out twice in the life of a database, whatever happens to the process or the
    /// clock, and one that [`Self::put`] has occupied is skipped. IDs are assigned at commit, and
    /// become visible in ascending order. To use the ID in the same commit, see
    /// [`Batch::append_with`](crate::Batch::append_with).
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
    pub fn append(&self, value: impl AsValue<V>) -> Result<Uid64> {
        let mut minted = Uid64::MIN;
        Ops::with_scratch(|ops| {
            ops.write(self.binding.id, &[0; 8], Entry::put(value.to_stored()?.as_ref()))?;
            self.commit_under_new_ids(ops, std::slice::from_mut(&mut minted))
        })?;
        Ok(minted)
    }

    /// Stores each of `values` under a new ID, in one commit, and returns the IDs.
    pub fn append_many(&self, values: impl IntoIterator<Item: AsValue<V>>) -> Result<Vec<Uid64>> {
        let mut ops = Ops::default();
        for value in values {
            ops.write(self.binding.id, &[0; 8], Entry::put(value.to_stored()?.as_ref()))?;
        }
        let mut ids = vec![Uid64::MIN; ops.footprint.count];
        if !ids.is_empty() {
            self.commit_under_new_ids(&mut ops, &mut ids)?;
        }
        Ok(ids)
    }

    /// Gives each write a new ID as its key, and notes that in `ids`.
    #[inline]
    fn commit_under_new_ids(&self, ops: &mut Ops, ids: &mut [Uid64]) -> Result<()> {
        let count = ids.len();
        let fill = |minter: &mut Minter<'_>, ops: &mut Ops| {
            let mut ids = ids.iter_mut();
            ops.patch_writes(|key, _| {
                let id = ids.next().expect("there is one for each write");
                *id = self.mint(minter)?;
                key.copy_from_slice(&u64::from(*id).to_be_bytes());
                Ok(())
            })
        };
        let engine = self.engine();
        engine.finish(engine.write_appends(
            ops,
            engine.config().durability,
            Wait::Allowed,
            count,
            fill,
            |_, _| Ok(()),
        )?)
    }

    #[inline]
    pub(crate) fn mint(&self, minter: &mut Minter<'_>) -> Result<Uid64> {
        minter.mint(&self.binding.space, self.business)
    }

    /// A handle on the same keyspace whose new IDs carry `business`, rather than 0.
    ///
    /// The business ID outranks the sequence within a millisecond. So for IDs to ascend, an append
    /// under a lower one than the keyspace's last takes the next millisecond, and a keyspace can
    /// make about a thousand such changes a second. Give busy businesses a keyspace each.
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
    pub fn between(&self, times: impl RangeBounds<SystemTime>) -> Iter<Uid64, V> {
        self.range(Uid64::range(self.epoch(), times))
    }
}
