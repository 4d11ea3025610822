//! The change feed: a database's commits, in their order.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::batch::Batch;
use crate::api::db::Db;
use crate::commit::Durability;
use crate::engine::background::{Running, Watch};
use crate::engine::{Engine, Reach, Tail};
use crate::error::Result;
use crate::format::number::{Position, Seq};
use crate::format::ops::Ops;
use crate::history::Commit;
use crate::read::Topic;

/// More than can be logged while a feed sleeps through other keyspaces' commits. Under a lower limit on
/// history it could lose its place, so it wakes for each.
const LAG_BYTES: u64 = 512 << 20;

/// Reads a database's commits in their order, each once and whole.
///
/// While it lives, the commits that it has yet to read are kept, up to the
/// [limit](Db::set_history_limit). If one is not, it gives [`ErrorKind::Gone`](crate::ErrorKind::Gone)
/// and never passes over it. A [`Consumer`](crate::Consumer) keeps them across restarts too.
///
/// It shows only commits that survive a power cut, and syncs the log when it has no others to show.
/// On a read-only database it waits for the writer's sync instead, and keeps the database
/// [caught up](Db::catch_up).
///
/// ```
/// use firndb::Operation;
/// use std::time::Duration;
///
/// # let db = firndb::Db::temporary()?;
/// let fruit = db.keyspace("fruit")?;
/// let mut feed = db.changes()?;
/// fruit.delete("pear")?;
/// let commit = feed.wait(Duration::from_secs(60))?.unwrap();
/// let change = commit.changes().next().unwrap()?;
/// assert_eq!(change.keyspace.name, "fruit");
/// assert_eq!(change.operation, Operation::Delete { key: b"pear".into() });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Feed {
    tail: Tail,
    reach: Reach,
    only: Option<Arc<BTreeSet<String>>>,
    _watch: Option<Watch>,
    running: Arc<Running>,
}

/// What an async wait does next.
enum Next {
    Commit(Commit),
    Sync,
}

impl Db {
    /// The position of the latest commit.
    pub fn position(&self) -> Position {
        Position::of(self.engine().published().load().0)
    }

    /// A feed of the commits from now on.
    pub fn changes(&self) -> Result<Feed> {
        let feed = Feed::new(self.running.clone(), None)?;
        // A snapshot that is taken next must not be older than the feed's start.
        if feed.position() > self.position() && !self.engine().config().read_only {
            self.engine().commit(&mut Ops::default(), Durability::Deferred)?;
        }
        Ok(feed)
    }

    /// A feed of the commits after `position`. Those that have been flushed are there only if they
    /// were kept: for a feed, for a consumer, or by [`Self::keep_history`].
    pub fn changes_after(&self, position: Position) -> Result<Feed> {
        Feed::new(self.running.clone(), Some(position.seq()))
    }

    /// A feed that starts with the oldest commit that is still there to be read.
    pub fn changes_kept(&self) -> Result<Feed> {
        self.changes_after(Position::of(self.engine().start_of_history()?))
    }

    /// Brings a read-only database up to all commits that its writer has acknowledged, and returns
    /// its position. Snapshots and iterators stay as they are. It does nothing to a writer.
    ///
    /// ```
    /// # use firndb::Db;
    /// # let dir = tempfile::tempdir()?;
    /// let writer = Db::open(&dir)?;
    /// let reader = Db::options().read_only(true).open(&dir)?;
    /// writer.keyspace("fruit")?.put("pear", "green")?;
    /// reader.catch_up()?;
    /// assert_eq!(reader.keyspace("fruit")?.get("pear")?.unwrap(), "green");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn catch_up(&self) -> Result<Position> {
        self.engine().catch_up().map(|()| self.position())
    }
}

impl Feed {
    pub(super) fn new(running: Arc<Running>, after: Option<Seq>) -> Result<Self> {
        // A reader holds on to the logs that it has now, before it catches up.
        let early = after.and_then(|_| running.engine.tail(after).ok());
        let watch = running.watch()?;
        let tail = early.map_or_else(|| running.engine.tail(after), Ok)?;
        Ok(Self { tail, reach: Reach::Durable, only: None, _watch: watch, running })
    }

    /// Shows only the changes of the keyspaces with these names, and no commit that has none.
    #[must_use]
    pub fn only(self, keyspaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { only: Some(Arc::new(keyspaces.into_iter().map(Into::into).collect())), ..self }
    }

    /// Shows commits as soon as reads see them, even those that a power cut could take back.
    #[must_use]
    pub fn including_unsynced(self) -> Self {
        Self { reach: Reach::Visible, ..self }
    }

    /// It has given all commits up to here. That includes those which it does not show, so a consumer
    /// of a quiet keyspace can advance to this.
    pub fn position(&self) -> Position {
        Position::of(self.tail.position())
    }

    /// The next commit, or `None` if it has given all that were made before this call.
    pub fn try_next(&mut self) -> Result<Option<Commit>> {
        if let Some(commit) = self.read_to_the_present()? {
            return Ok(Some(commit));
        }
        if self.reach == Reach::Durable || self.engine().config().read_only {
            self.engine().settle()?;
        }
        self.read_to_the_present()
    }

    /// The next commit, waiting up to `timeout` for there to be one. Closing the database, or a
    /// failure that stops its writes, ends the wait with an error.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        if let Some(commit) = self.read()? {
            return Ok(Some(commit));
        }
        let engine = self.running.engine.clone();
        let deadline = Instant::now().checked_add(timeout);
        let topics = self.topics();
        engine.published().listeners.wait_for(&topics, deadline, || match self.try_next()? {
            None => engine.check_commits_can_come().map(|()| None),
            found => Ok(found),
        })
    }

    /// As [`Self::wait`], with no timeout. Dropping the future ends the wait, and loses no commit.
    pub async fn next_async(&mut self) -> Result<Commit> {
        if let Some(commit) = self.read()? {
            return Ok(commit);
        }
        let engine = self.running.engine.clone();
        let topics = self.topics();
        loop {
            let next = engine.published().listeners.until(&topics, || self.look_without_syncing());
            match next.await? {
                Next::Commit(commit) => return Ok(commit),
                Next::Sync => {
                    Batch::new(self.running.clone()).commit_with_async(Durability::Synced).await?
                }
            }
        }
    }

    /// What must wake it, up to the next commit that it shows. A name gets another keyspace only after a
    /// drop, which is such a commit.
    fn topics(&self) -> Vec<Topic> {
        let view = self.engine().published().view();
        let of_keyspace = |name: &String| Some(Topic::Keyspace(view.catalog.named(name)?.id));
        // It passes the commits of other keyspaces now and then, so that they need not be kept.
        let of_all = |names: &BTreeSet<String>| {
            names.iter().map(of_keyspace).chain([Some(Topic::Progress)]).collect()
        };
        let may_lag = view.catalog.policy.limit >= LAG_BYTES;
        self.only
            .as_deref()
            .filter(|_| may_lag)
            .and_then(of_all)
            .unwrap_or_else(|| vec![Topic::Any])
    }

    fn look_without_syncing(&mut self) -> Result<Option<Next>> {
        // Read before the log is, so that a sync in between is not taken for one that has been used.
        let durable = self.engine().commits().durable();
        if let Some(commit) = self.read_to_the_present()? {
            return Ok(Some(Next::Commit(commit)));
        }
        let engine = self.engine();
        engine.check_commits_can_come()?;
        let may_sync = self.reach == Reach::Durable && !engine.config().read_only;
        Ok((may_sync && durable < engine.published().visible()).then_some(Next::Sync))
    }

    fn engine(&self) -> &Engine {
        &self.running.engine
    }

    #[inline]
    fn read_to_the_present(&mut self) -> Result<Option<Commit>> {
        if let Some(commit) = self.read()? {
            return Ok(Some(commit));
        }
        self.tail.extend(&self.running.engine, self.reach);
        self.read()
    }

    #[inline]
    fn read(&mut self) -> Result<Option<Commit>> {
        while self.tail.peek(&self.running.engine)? {
            if let Some(commit) = Commit::next_of(&mut self.tail, self.only.as_ref())? {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("position", &self.position()).finish_non_exhaustive()
    }
}
