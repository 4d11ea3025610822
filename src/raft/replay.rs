//! Decides whether the log's committed position needs a sync of its own.
//!
//! A state machine that does not sync recovers by a replay up to that position, which must then be
//! on the disk before anything is applied. Ours syncs. The log trusts that only once it has seen
//! ours apply something, since the keyspaces alone may be left from a state machine of the past.

use super::store::{APPLIED, RECORDS};
use crate::{Bytes, Db, Durability, Result};

/// What the log knows of the state machine that it serves.
#[derive(Debug)]
pub(super) enum Replay {
    /// The state machine may rely on it.
    Possible { applied_at_open: Option<Bytes> },
    /// The state machine syncs what it applies.
    Needless,
}

impl Replay {
    pub fn new(db: &Db) -> Result<Self> {
        Ok(Self::Possible { applied_at_open: applied(db)? })
    }

    /// The durability that the next committed position needs.
    pub fn durability(&mut self, db: &Db) -> Result<Durability> {
        if let Self::Possible { applied_at_open } = self
            && applied(db)?.is_none_or(|now| applied_at_open.as_ref() == Some(&now))
        {
            return Ok(Durability::Synced);
        }
        *self = Self::Needless;
        Ok(Durability::Deferred)
    }
}

/// The stored position of our state machine, if `db` has one.
fn applied(db: &Db) -> Result<Option<Bytes>> {
    if !db.keyspaces()?.iter().any(|keyspace| keyspace.name == RECORDS) {
        return Ok(None);
    }
    db.keyspace(RECORDS)?.get(APPLIED)
}
