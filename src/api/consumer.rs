//! Named consumers of the change feed, and the limit on what is kept for them.

use std::fmt;
use std::sync::Arc;

use crate::api::db::Db;
use crate::api::feed::Feed;
use crate::engine::background::Running;
use crate::error::{Error, Result};
use crate::format::number::Position;
use crate::format::ops::Ops;
use crate::format::policy::{Amendment, Claim};
use crate::history::backup;

/// A reader of the change feed whose position is stored in the database. The commits after that are
/// kept for it, across restarts, up to the [limit](Db::set_history_limit).
///
/// ```
/// use firndb::Operation;
///
/// # let db = firndb::Db::temporary()?;
/// let (users, by_email) = (db.keyspace("users")?, db.keyspace("by email")?);
/// let indexer = db.consumer("indexer")?;
/// users.put("7", "seven@example.com")?;
///
/// let mut feed = indexer.changes()?.only(["users"]);
/// while let Some(commit) = feed.try_next()? {
///     let mut batch = db.batch();
///     for change in commit.changes() {
///         if let Operation::Put { key, value, .. } = change?.operation {
///             batch.put(&by_email, value, key);
///         }
///     }
///     batch.advance(&indexer, commit.position());
///     batch.commit()?;
/// }
/// assert_eq!(by_email.get("seven@example.com")?.unwrap(), "7");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Consumer {
    running: Arc<Running>,
    name: Arc<str>,
}

impl Db {
    /// The consumer with this name, of 1 to 255 bytes. If it is missing, it is made at the latest commit.
    /// A database has at most 1,000.
    pub fn consumer(&self, name: &str) -> Result<Consumer> {
        if name == backup::CONSUMER {
            return Err(Error::invalid(format!(
                "the consumer {name:?} is the continuous backup's"
            )));
        }
        let consumer = Consumer { running: self.running.clone(), name: name.into() };
        if let Err(missing) = consumer.claim() {
            let engine = self.engine();
            if engine.config().read_only {
                return Err(missing);
            }
            engine.register_consumer(name, engine.config().durability)?;
        }
        Ok(consumer)
    }

    /// Removes a consumer, so that nothing more is kept for it, and says whether it existed.
    pub fn drop_consumer(&self, name: &str) -> Result<bool> {
        self.engine().release_consumer(name)
    }

    /// Sets how many bytes of flushed commits may be kept for feeds. The default is 1 GiB. Past it the
    /// oldest go, and whoever has yet to read those gets [`ErrorKind::Gone`](crate::ErrorKind::Gone).
    /// It is stored in the database.
    pub fn set_history_limit(&self, bytes: u64) -> Result<()> {
        self.engine().amend_policy("", Amendment::Limit(bytes), self.engine().config().durability)
    }

    /// Sets whether commits are kept up to the limit even if no consumer has asked for them. That lets
    /// a feed in another process stop, and go on later. It is stored in the database.
    pub fn keep_history(&self, keep: bool) -> Result<()> {
        self.engine().amend_policy("", Amendment::KeepAll(keep), self.engine().config().durability)
    }
}

impl Consumer {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it has last been advanced to. `None` if it never has: it is new, and may want to start by
    /// copying a [`Snapshot`](crate::Snapshot).
    pub fn position(&self) -> Result<Option<Position>> {
        let claim = self.claim()?;
        Ok(claim.has_advanced.then_some(Position::of(claim.position)))
    }

    /// The commits after its position, or else since it was made. Reading them does not advance it.
    pub fn changes(&self) -> Result<Feed> {
        Feed::new(self.running.clone(), Some(self.claim()?.position))
    }

    /// Records that it is done with all commits up to `position`. It never moves back.
    pub fn advance(&self, position: Position) -> Result<()> {
        let engine = &self.running.engine;
        engine.amend_policy(
            &self.name,
            Amendment::Advance(position.seq()),
            engine.config().durability,
        )
    }

    pub(super) fn add_advance(
        &self,
        to: &Arc<Running>,
        ops: &mut Ops,
        position: Position,
    ) -> Result<()> {
        if !Arc::ptr_eq(&self.running, to) {
            return Err(Error::invalid(format!(
                "consumer {:?} belongs to another database",
                self.name
            )));
        }
        ops.amend_policy(&self.name, Amendment::Advance(position.seq()))
    }

    fn claim(&self) -> Result<Claim> {
        let view = self.running.engine.published().view();
        self.running.engine.health().check_open()?;
        view.catalog.policy.consumer(&self.name)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.name).finish()
    }
}
