//! The calls that make a keyspace a log or a queue.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Keyspace;
use crate::api::iter::{Iter, Walk};
use crate::api::moment::Moment;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::key::order::{Direction, KeyRange, successor};
use crate::key::{AsKey, KeyType};
use crate::read::Scan;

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
        self.wait_in(KeyRange::all(), timeout)
    }

    /// The first entry after `key`, waiting up to `timeout` for there to be one. Closing the
    /// database, or a failure that stops its writes, ends the wait with an error.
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
        self.wait_in(KeyRange { start: key.with_encoded(successor), ..KeyRange::all() }, timeout)
    }

    fn wait_in(&self, range: KeyRange, timeout: Duration) -> Result<Option<(K::Owned, Bytes)>> {
        let (engine, deadline) = (self.engine(), Instant::now().checked_add(timeout));
        loop {
            let moment = Moment::latest(engine);
            let seen = moment.seq;
            let first =
                Iter::<K>::new(Walk::new(self.binding.clone(), moment, range.clone())).next();
            if first.is_some() {
                return first.transpose();
            }
            engine.check_healthy()?;
            let is_over = || engine.check_open().and(engine.check_healthy()).is_err();
            if !engine.published.await_commit(seen, deadline, is_over) {
                return Ok(None);
            }
        }
    }
}
