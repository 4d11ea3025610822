//! The type config, and what several tests do with it.

use firndb::Bytes;
use firndb::raft::{Command, StateMachine, Store};
use openraft::entry::RaftEntry;
use openraft::storage::{RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf};

openraft::declare_raft_types!(pub Types: D = Command, R = (), Node = openraft::EmptyNode);

pub type Machine = StateMachine<Types>;

pub fn log_id(index: u64) -> LogIdOf<Types> {
    openraft::testing::log_id::<Types>(1, 1, index)
}

pub fn put(index: u64, key: impl Into<Bytes>, value: impl Into<Bytes>) -> EntryOf<Types> {
    RaftEntry::new_normal(log_id(index), Command::put(key, value).unwrap())
}

pub fn delete(index: u64, key: impl Into<Bytes>) -> EntryOf<Types> {
    RaftEntry::new_normal(log_id(index), Command::delete(key).unwrap())
}

pub async fn apply(machine: &mut Machine, entries: impl IntoIterator<Item = EntryOf<Types>>) {
    let entries: Vec<_> = entries.into_iter().map(|entry| Ok((entry, None))).collect();
    machine.apply(futures_util::stream::iter(entries)).await.unwrap();
}

pub async fn snapshot_bytes(machine: &mut Machine) -> Vec<u8> {
    let built = machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
    let mut bytes = Vec::new();
    std::io::copy(&mut built.snapshot.into_reader(), &mut bytes).unwrap();
    bytes
}

pub fn contents(store: &Store) -> Vec<(Bytes, Bytes)> {
    store.view().range(..).map(Result::unwrap).collect()
}
