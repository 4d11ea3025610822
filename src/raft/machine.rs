//! The key-value state machine.
//!
//! Each commit holds changes to the data together with the position that they lead to, so a crash
//! leaves the two in step. Each is synced, and the engine shows it to readers only after that, so
//! neither a reply nor a view tells of anything that a power cut could take back.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{CommittedLeaderIdOf, LogIdOf, MembershipOf};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{Entry, EntryPayload, OptionalSend, RaftTypeConfig, StoredMembership};

use super::record::{self, encode};
use super::snapshot::{Current, Pinned};
use super::store::APPLIED;
use super::worker::Caller;
use super::{Command, PIECE_BYTES, SnapshotBuilder, SnapshotData, Store};
use crate::{Batch, Db, Durability};

/// openraft's state machine for a map of byte keys to byte values. A database holds one, so open
/// it once.
///
/// Its type config has `D = Command`, `R = ()` and openraft's own entry type.
#[derive(Debug)]
pub struct StateMachine<C: RaftTypeConfig> {
    store: Store,
    applied: SnapshotMetaOf<C>,
    current: Current<C>,
    writer: Caller,
}

impl<C: RaftTypeConfig> StateMachine<C> {
    /// Opens the state machine in `db`, creating it if it is missing.
    pub fn open(db: &Db) -> io::Result<Self> {
        record::sync_recovered(db)?;
        let store = Store::open(db)?;
        let applied = record::read(store.records(), APPLIED)?.unwrap_or_default();
        let writer = Caller::start("firndb-raft-apply")?;
        Ok(Self { store, applied, current: Current::default(), writer })
    }

    /// The handle that the application keeps when openraft takes the state machine.
    pub fn store(&self) -> Store {
        self.store.clone()
    }

    fn with_position(&self, mut batch: Batch, applied: &SnapshotMetaOf<C>) -> io::Result<Batch> {
        batch.put(self.store.records(), APPLIED, encode(applied)?);
        Ok(batch)
    }

    fn pin(&self) -> Pinned<C> {
        Pinned { meta: self.applied.clone(), view: self.store.view() }
    }
}

impl<C> RaftStateMachine<C> for StateMachine<C>
where
    C: RaftTypeConfig<
            R = (),
            Entry = Entry<CommittedLeaderIdOf<C>, EntryPayload<Command, MembershipOf<C>>>,
        >,
{
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder<C>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<C>>, StoredMembershipOf<C>)> {
        self.store.origin().check()?;
        Ok((self.applied.last_log_id.clone(), self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<C>>> + Unpin + OptionalSend,
    {
        self.store.origin().check()?;
        let data = self.store.data();
        loop {
            let mut batch = self.store.db().batch();
            let mut bytes = 0;
            let mut applied = self.applied.clone();
            // One for each entry, and `None` where no client waits.
            let mut responders = Vec::new();
            while bytes < PIECE_BYTES
                && let Some((Entry { log_id, payload }, responder)) = entries.try_next().await?
            {
                match payload {
                    EntryPayload::Blank => {}
                    EntryPayload::Normal(command) => {
                        bytes += command.key().len() + command.value().map_or(0, <[u8]>::len);
                        match command.value() {
                            Some(value) => batch.put(&data, command.key(), value),
                            None => batch.delete(&data, command.key()),
                        }
                    }
                    EntryPayload::Membership(members) => {
                        applied.last_membership =
                            StoredMembership::new(Some(log_id.clone()), members);
                    }
                }
                applied.last_log_id = Some(log_id);
                responders.push(responder);
            }
            if responders.is_empty() {
                return Ok(());
            }
            let batch = self.with_position(batch, &applied)?;
            self.writer.run::<C, _>(|| Ok(batch.commit_with(Durability::Synced)?)).await?;
            self.applied = applied;
            responders.into_iter().flatten().for_each(|responder| responder.send(()));
            if bytes < PIECE_BYTES {
                return Ok(());
            }
        }
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder<C> {
        SnapshotBuilder {
            pinned: self.pin(),
            current: self.current.clone(),
            origin: self.store.origin(),
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<C>,
        snapshot: SnapshotData,
    ) -> io::Result<()> {
        let batch = self.with_position(self.store.db().batch(), meta)?;
        let store = self.store();
        let expected = meta.clone();
        let install = move || snapshot.stage_in::<C>(&store, &expected)?.install(batch);
        self.writer.run::<C, _>(install).await?;
        self.applied = meta.clone();
        self.current.offer(self.pin());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<C, SnapshotData>>> {
        self.store.origin().check()?;
        self.current.get()
    }
}
