//! The calls that make a keyspace a log or a queue.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Keyspace;
use crate::api::iter::{Iter, Walk};
use crate::api::pending::Pending;
use crate::api::read_state::ReadState;
use crate::error::{Error, ErrorKind, Result};
use crate::key::order::{Direction, KeyRange, head, successor};
use crate::key::{AsKey, KeyType};
use crate::read::{Scan, Topic};
use crate::uid::Uid64;
use crate::value::ValueType;

impl<K: KeyType, V: ValueType> Keyspace<K, V> {
    /// The entry with the smallest key. Deleted entries before it do not slow this down.
    pub fn first(&self) -> Result<Option<(K::Owned, V::Owned)>> {
        self.iter().next().transpose()
    }

    /// The entry with the largest key.
    pub fn last(&self) -> Result<Option<(K::Owned, V::Owned)>> {
        self.iter().next_back().transpose()
    }

    /// The first entry, waiting up to `timeout` for there to be one. It is not removed.
    pub fn wait_first(&self, timeout: Duration) -> Result<Option<(K::Owned, V::Owned)>> {
        self.wait_past(None, timeout)
    }

    /// The first entry after `key`, waiting up to `timeout` for there to be one. Closing the
    /// database, or a failure that stops its writes, ends the wait with an error.
    ///
    /// A follower that passes the last key that it saw misses no appended entry. If one after `key`
    /// has passed the keyspace's retention, the error is [`ErrorKind::Gone`]. [`Uid64::MIN`] starts
    /// from the oldest entry that is left. A read-only database [catches up](crate::Db::catch_up)
    /// while it waits.
    ///
    /// ```
    /// # use firndb::{Keyspace, Uid64};
    /// # use std::time::Duration;
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    /// let seen = events.append("old news")?;
    /// let writer = events.clone();
    /// let writing = std::thread::spawn(move || writer.append("news"));
    /// let (_, next) = events.wait_after(seen, Duration::from_secs(60))?.unwrap();
    /// assert_eq!(next, "news");
    /// # writing.join().unwrap()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_after(
        &self,
        key: impl AsKey<K>,
        timeout: Duration,
    ) -> Result<Option<(K::Owned, V::Owned)>> {
        key.with_encoded(|key| self.wait_past(Some(key), timeout))
    }

    /// As [`Self::wait_first`], with no timeout. Dropping the future ends the wait.
    pub fn wait_first_async(&self) -> Pending<(K::Owned, V::Owned)> {
        self.wait_past_async(None)
    }

    /// As [`Self::wait_after`], with no timeout. Dropping the future ends the wait.
    pub fn wait_after_async(&self, key: impl AsKey<K>) -> Pending<(K::Owned, V::Owned)> {
        self.wait_past_async(Some(key.with_encoded(<[u8]>::to_vec)))
    }

    fn wait_past(
        &self,
        key: Option<&[u8]>,
        timeout: Duration,
    ) -> Result<Option<(K::Owned, V::Owned)>> {
        let deadline = Instant::now().checked_add(timeout);
        let _watch = self.binding.running.watch()?;
        let listeners = &self.engine().published().listeners;
        let look = || self.look_past(key);
        match key {
            // Workers take what they find, so most of a pool would wake in vain.
            None => listeners.wait_in_line(self.binding.id, deadline, look),
            Some(_) => listeners.wait_for(&[Topic::Keyspace(self.binding.id)], deadline, look),
        }
    }

    fn wait_past_async(&self, key: Option<Vec<u8>>) -> Pending<(K::Owned, V::Owned)> {
        let this = self.clone();
        Pending::new(async move {
            let _watch = this.binding.running.watch()?;
            let topic = Topic::Keyspace(this.binding.id);
            let listeners = &this.engine().published().listeners;
            listeners.until(&[topic], || this.look_past(key.as_deref())).await
        })
    }

    /// The first entry after `key`. An error if there is none, and none can come.
    fn look_past(&self, key: Option<&[u8]>) -> Result<Option<(K::Owned, V::Owned)>> {
        let engine = self.engine();
        let state = ReadState::latest(engine);
        key.map_or(Ok(()), |key| self.check_not_behind(&state, key))?;
        let range = KeyRange { start: key.map_or(Bytes::new(), successor), ..KeyRange::all() };
        match Iter::<K, V>::new(Walk::new(self.binding.clone(), &state, range)).next() {
            Some(first) => first.map(Some),
            None => engine.check_commits_can_come().map(|()| None),
        }
    }

    /// An error if the retention hides an entry after `key`, or has deleted one.
    fn check_not_behind(&self, state: &ReadState, key: &[u8]) -> Result<()> {
        let stack = state.stack(&self.binding)?;
        let position = Uid64::from(head(key));
        if position == Uid64::MIN {
            return Ok(());
        }
        let has_hidden_one = || -> Result<bool> {
            let Some(floor) = stack.space.info.floor(|| state.now).filter(|floor| key < &floor[..])
            else {
                return Ok(false);
            };
            let hidden = KeyRange { start: successor(key), end: floor.to_vec().into() };
            let mut scan = Scan::new(stack, &hidden, state.now);
            scan.keys_only = true;
            scan.step(Direction::Forward).map(|()| scan.key().is_some())
        };
        if state.view.version.expired_through(stack.space.id) > Some(position) || has_hidden_one()?
        {
            let name = self.name();
            let why = format!(
                "entries of keyspace {name:?} after {position} have passed their retention"
            );
            return Err(Error::new(ErrorKind::Gone, why));
        }
        Ok(())
    }
}
