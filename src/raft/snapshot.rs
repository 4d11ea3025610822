//! Raft snapshots: building, sending and receiving them.
//!
//! A snapshot is a [`View`] with its metadata, so building one copies nothing. It does not outlive
//! the process: after a restart, openraft asks for a new one if it needs one.

use std::io::{self, Read};
use std::sync::Arc;

use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{RaftSnapshotBuilder, RaftTypeConfig};

use super::origin::Origin;
use super::record::{decode, encode, invalid};
use super::store::Staged;
use super::stream::{Decoder, Encoder};
use super::{Store, View};
use crate::env::lock::Mutex;

/// The contents of a snapshot. One node sends [`Self::into_reader`], and the other passes those
/// bytes to [`Store::receive`].
#[derive(Debug)]
pub struct SnapshotData {
    metadata: Vec<u8>,
    view: View,
    /// Where a received snapshot waits to be installed.
    staged: Option<Staged>,
}

impl SnapshotData {
    /// The snapshot as bytes, with its metadata and a checksum. They are made as they are read,
    /// which may wait for the disk.
    pub fn into_reader(self) -> impl Read + Send + 'static {
        Encoder::new(&self.metadata, self.view.range(..))
    }

    /// Its data in a keyspace of `store`, to which it is copied unless it was received there.
    pub(super) fn stage_in<C: RaftTypeConfig>(
        mut self,
        store: &Store,
        meta: &SnapshotMetaOf<C>,
    ) -> io::Result<Staged> {
        if decode::<SnapshotMetaOf<C>>(&self.metadata)? != *meta {
            return Err(invalid(format!("the snapshot's data does not belong to {meta}")));
        }
        match self.staged.take_if(|staged| staged.belongs_to(store)) {
            Some(staged) => Ok(staged),
            None => Ok(load(store, self.into_reader())?.1),
        }
    }
}

impl Store {
    /// Writes a snapshot from another node to the disk, for
    /// [`Raft::install_full_snapshot`](openraft::Raft::install_full_snapshot). It takes little
    /// memory at any size, and blocks until `input` has given all of it.
    ///
    /// The data stays as it is until the snapshot is installed. Input that is damaged or cut short
    /// is an error. After that, or when the result is dropped, the space returns by itself.
    pub fn receive<C: RaftTypeConfig>(
        &self,
        input: impl Read,
    ) -> io::Result<SnapshotOf<C, SnapshotData>> {
        self.origin().check()?;
        let (metadata, staged) = load(self, input)?;
        let meta = decode(&metadata)?;
        let snapshot = SnapshotData { metadata, view: staged.view(), staged: Some(staged) };
        Ok(openraft::Snapshot { meta, snapshot })
    }
}

fn load(store: &Store, input: impl Read) -> io::Result<(Vec<u8>, Staged)> {
    let (entries, metadata) = Decoder::new(input)?;
    let staged = store.stage()?;
    let mut load = staged.data.bulk_load()?;
    entries.for_each(|key, value| load.put(key, value))?;
    load.commit()?;
    Ok((metadata, staged))
}

/// The data at a known position in the log.
#[derive(Clone, Debug)]
pub(super) struct Pinned<C: RaftTypeConfig> {
    pub meta: SnapshotMetaOf<C>,
    pub view: View,
}

impl<C: RaftTypeConfig> Pinned<C> {
    fn to_snapshot(&self) -> io::Result<SnapshotOf<C, SnapshotData>> {
        let metadata = encode(&self.meta)?;
        let view = self.view.clone();
        let snapshot = SnapshotData { metadata, view, staged: None };
        Ok(openraft::Snapshot { meta: self.meta.clone(), snapshot })
    }
}

/// The newest snapshot that was built or installed.
#[derive(Clone, Debug, Default)]
pub(super) struct Current<C: RaftTypeConfig>(Arc<Mutex<Option<Pinned<C>>>>);

impl<C: RaftTypeConfig> Current<C> {
    pub fn get(&self) -> io::Result<Option<SnapshotOf<C, SnapshotData>>> {
        self.0.lock().as_ref().map(Pinned::to_snapshot).transpose()
    }

    /// A build runs in a task of its own, so it may finish after a newer snapshot is installed.
    pub fn offer(&self, new: Pinned<C>) {
        let mut current = self.0.lock();
        if current.as_ref().is_none_or(|old| old.meta.last_log_id <= new.meta.last_log_id) {
            *current = Some(new);
        }
    }
}

/// Builds a snapshot for openraft, without I/O: all that was applied is on the disk already.
#[derive(Debug)]
pub struct SnapshotBuilder<C: RaftTypeConfig> {
    pub(super) pinned: Pinned<C>,
    pub(super) current: Current<C>,
    pub(super) origin: Origin,
}

impl<C: RaftTypeConfig> RaftSnapshotBuilder<C> for SnapshotBuilder<C> {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<C, SnapshotData>> {
        self.origin.check()?;
        self.current.offer(self.pinned.clone());
        self.pinned.to_snapshot()
    }
}
