//! The calls that make a keyspace a log or a queue.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Keyspace;
use crate::api::iter::{Iter, Walk};
use crate::api::read_state::ReadState;
use crate::error::{Error, ErrorKind, Result};
use crate::format::entry::Entry;
use crate::key::order::{Direction, KeyRange, head, successor};
use crate::key::{AsKey, KeyType};
use crate::read::Scan;
use crate::uid::Uid64;

impl<K: KeyType> Keyspace<K> {
    /// The entry with the smallest key. Deleted entries before it do not slow this down.
    pub fn first(&self) -> Result<Option<(K::Owned, Bytes)>> {
        self.iter().next().transpose()
    }

    /// The entry with the largest key.
    pub fn last(&self) -> Result<Option<(K::Owned, Bytes)>> {
        self.iter().next_back().transpose()
    }

    /// Removes and returns the entry with the smallest key. Any number of threads may call this at
    /// once, and each entry goes to exactly one of them.
    ///
    /// ```
    /// # use firndb::{Keyspace, Uid64};
    /// # let dir = tempfile::tempdir()?;
    /// # let db = firndb::Db::open(&dir)?;
    /// let jobs: Keyspace<Uid64> = db.typed_keyspace("jobs")?;
    /// let ids = jobs.append_many(["wash", "dry"])?;
    /// assert_eq!(jobs.pop_first()?, Some((ids[0], "wash".into())));
    /// assert_eq!(jobs.first()?, jobs.last()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pop_first(&self) -> Result<Option<(K::Owned, Bytes)>> {
        self.update(|stack, now, ops| {
            let bounds = stack.retained(KeyRange::all(), now);
            let mut scan = Scan::new(stack, &bounds, now);
            scan.step(Direction::Forward)?;
            scan.skipped.take().map_or(Ok(()), |skipped| skipped.record(stack, now))?;
            let Some((key, value)) = scan.entry() else { return Ok(None) };
            ops.write(stack.space.id, key, Entry::TOMBSTONE)?;
            Ok(Some((K::from_encoded(key, Bytes::copy_from_slice)?, Bytes::copy_from_slice(value))))
        })
    }

    /// The first entry, waiting up to `timeout` for there to be one. It is not removed.
    pub fn wait_first(&self, timeout: Duration) -> Result<Option<(K::Owned, Bytes)>> {
        self.wait_past(None, timeout)
    }

    /// The first entry after `key`, waiting up to `timeout` for there to be one. Closing the
    /// database, or a failure that stops its writes, ends the wait with an error.
    ///
    /// A follower that passes the last key that it saw misses no appended entry. If one after `key`
    /// has passed the keyspace's retention, the error is [`ErrorKind::Gone`]. [`Uid64::MIN`] starts
    /// from the oldest entry that is left. A read-only database gets no new entries, so there the
    /// error is [`ErrorKind::ReadOnly`] in place of a wait.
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
    ) -> Result<Option<(K::Owned, Bytes)>> {
        key.with_encoded(|key| self.wait_past(Some(key), timeout))
    }

    fn wait_past(
        &self,
        key: Option<&[u8]>,
        timeout: Duration,
    ) -> Result<Option<(K::Owned, Bytes)>> {
        let engine = self.engine();
        let deadline = Instant::now().checked_add(timeout);
        let range = KeyRange { start: key.map_or(Bytes::new(), successor), ..KeyRange::all() };
        loop {
            let state = ReadState::latest(engine);
            let seen = state.seq;
            key.map_or(Ok(()), |key| self.check_not_behind(&state, key))?;
            let first =
                Iter::<K>::new(Walk::new(self.binding.clone(), &state, range.clone())).next();
            // A wait must keep no file.
            drop(state);
            if first.is_some() {
                return first.transpose();
            }
            if engine.config().read_only {
                let why = "a read-only database gets no new entries to wait for: open it again";
                return Err(Error::new(ErrorKind::ReadOnly, why));
            }
            engine.health().check_sound()?;
            let is_over = || engine.health().check_writable().is_err();
            if !engine.published().await_commit(seen, deadline, is_over) {
                return Ok(None);
            }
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
