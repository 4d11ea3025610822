//! The promises of durability, on a simulated disk that loses power before each of its changes.

use std::sync::Arc;

use openraft::entry::RaftEntry;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{EntryOf, LogIdOf};
use openraft::{LogIdOptionExt, RaftLogReader, RaftSnapshotBuilder, Vote};

use super::{Command, LogStore, StateMachine, Store};
use crate::env::lock::Mutex;
use crate::testing::disk::{Call, Disk, Fault, Image};
use crate::{Db, Durability};

openraft::declare_raft_types!(Types: D = Command, R = ());

/// A database each, so that neither gains from the other's syncs.
fn open(disk: &Disk) -> (LogStore<Types>, StateMachine<Types>) {
    let log = LogStore::open(&database(disk, "/log")).unwrap();
    let machine = StateMachine::open(&database(disk, "/machine")).unwrap();
    (log, machine)
}

fn open_shared(disk: &Disk) -> (LogStore<Types>, StateMachine<Types>) {
    let db = database(disk, "/node");
    (LogStore::open(&db).unwrap(), StateMachine::open(&db).unwrap())
}

fn database(disk: &Disk, dir: &str) -> Db {
    let options = Db::options().durability(Durability::Deferred).memory_limit(1 << 20);
    disk.mount(options).open(dir).unwrap()
}

fn log_id(index: u64) -> LogIdOf<Types> {
    openraft::testing::log_id::<Types>(1, 1, index)
}

/// Each entry adds a key, so the data tells how many were applied.
fn entry(index: u64) -> EntryOf<Types> {
    RaftEntry::new_normal(log_id(index), Command::put(index.to_string(), vec![7; 700]).unwrap())
}

async fn apply(machine: &mut StateMachine<Types>, indexes: std::ops::Range<u64>) {
    let entries = futures_util::stream::iter(indexes.map(|index| Ok((entry(index), None))));
    machine.apply(entries).await.unwrap();
}

/// What openraft has been told is durable.
#[derive(Clone, Copy, Debug, Default)]
struct Promised {
    term: u64,
    logged: u64,
    in_snapshot: u64,
}

async fn check(image: Image, promised: Promised) {
    let (mut log, mut machine) = open(&Disk::holding(image));
    let state = log.get_log_state().await.unwrap();
    let mut reader = log.get_log_reader().await;
    let vote = reader.read_vote().await.unwrap();
    assert!(vote.map_or(0, |vote| vote.leader_id.term) >= promised.term, "{promised:?}");

    let kept = state.last_purged_log_id.next_index()..state.last_log_id.next_index();
    assert!(kept.end >= promised.logged, "{kept:?}, {promised:?}");
    assert!(reader.try_get_log_entries(..).await.unwrap().into_iter().eq(kept.clone().map(entry)));

    let applied = machine.applied_state().await.unwrap().0.next_index();
    assert!(applied >= promised.in_snapshot.max(kept.start), "{applied}, {kept:?}, {promised:?}");
    assert_eq!(machine.store().view().range(..).map(Result::unwrap).count() as u64, applied);
}

#[test]
fn a_power_cut_takes_nothing_that_was_promised() {
    let disk = Disk::default();
    let promised = Arc::new(Mutex::new(Promised::default()));
    let moments = Arc::new(Mutex::new(Vec::new()));
    Types::run(async {
        let (mut log, mut machine) = open(&disk);
        let seen = moments.clone();
        let so_far = promised.clone();
        disk.0.lock().watcher =
            Some(Box::new(move |image| seen.lock().push((image.clone(), *so_far.lock()))));

        for round in 1..=3 {
            let indexes = (round - 1) * 10..round * 10;
            log.save_vote(&Vote::new(round, 1)).await.unwrap();
            promised.lock().term = round;
            log.blocking_append(indexes.clone().map(entry)).await.unwrap();
            promised.lock().logged = indexes.end;
            apply(&mut machine, indexes.clone()).await;
            machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
            promised.lock().in_snapshot = indexes.end;
            log.purge(log_id(indexes.end - 3)).await.unwrap();
        }

        let (_, mut leader) = open(&Disk::default());
        apply(&mut leader, 0..50).await;
        let built = leader.get_snapshot_builder().await.build_snapshot().await.unwrap();
        machine.install_snapshot(&built.meta, built.snapshot).await.unwrap();
        promised.lock().in_snapshot = 50;
        log.purge(log_id(49)).await.unwrap();
        drop((log, machine));

        let moments = std::mem::take(&mut *moments.lock());
        assert!(moments.len() > 20);
        for (at, (image, promised)) in (0..).zip(moments) {
            for seed in at * 8..(at + 1) * 8 {
                check(image.after_power_cut(seed), promised).await;
            }
        }
    });
}

#[test]
fn an_append_whose_sync_fails_is_not_acknowledged() {
    let disk = Disk::default();
    Types::run(async {
        let (mut log, _) = open(&disk);
        log.blocking_append([entry(0)]).await.unwrap();
        disk.0.lock().fault = Some(Fault { only: Some(Call::Sync), ..Fault::ONCE });
        assert!(log.blocking_append([entry(1)]).await.is_err());
    });
}

fn keys_shown(store: &Store) -> usize {
    store.view().range(..).map(Result::unwrap).count()
}

/// Some of what a power cut may leave of `image`.
fn power_cuts(image: &Image) -> impl Iterator<Item = Disk> {
    (0..8).map(|seed| Disk::holding(image.after_power_cut(seed)))
}

/// Takes one entry through the steps that openraft does.
async fn replicate(log: &mut LogStore<Types>, machine: &mut StateMachine<Types>, index: u64) {
    log.blocking_append([entry(index)]).await.unwrap();
    log.save_committed(Some(log_id(index))).await.unwrap();
    apply(machine, index..index + 1).await;
}

#[test]
fn a_view_never_shows_what_a_power_cut_takes_back() {
    for open in [open, open_shared] {
        let disk = Disk::default();
        let (mut log, mut machine) = open(&disk);
        let store = machine.store();
        let moments = Arc::new(Mutex::new(Vec::new()));
        let seen = moments.clone();
        disk.0.lock().watcher =
            Some(Box::new(move |image| seen.lock().push((image.clone(), keys_shown(&store)))));
        Types::run(async {
            for index in 0..4 {
                replicate(&mut log, &mut machine, index).await;
                let image = disk.image();
                moments.lock().push((image, index as usize + 1));
            }
        });
        let watcher = disk.0.lock().watcher.take();
        drop(watcher);

        for (image, shown) in moments.lock().iter() {
            for disk in power_cuts(image) {
                assert!(keys_shown(&open(&disk).1.store()) >= *shown);
            }
            // A process that is killed leaves writes in the cache, for the next one to show.
            let restarted = Disk::holding(image.clone());
            let (mut log, machine) = open(&restarted);
            let shown = keys_shown(&machine.store());
            let logged = Types::run(log.get_log_state()).unwrap();
            for disk in power_cuts(&restarted.image()) {
                let (mut log, machine) = open(&disk);
                assert_eq!(keys_shown(&machine.store()), shown);
                assert_eq!(Types::run(log.get_log_state()).unwrap(), logged);
            }
        }
    }
}

#[test]
fn a_log_used_alone_keeps_the_position_to_replay_to() {
    let disk = Disk::default();
    Types::run(async {
        // The keyspaces of a state machine that is no longer in use must not mislead the log.
        let (mut log, mut machine) = open_shared(&disk);
        replicate(&mut log, &mut machine, 0).await;
        drop((log, machine));

        let mut log = LogStore::<Types>::open(&database(&disk, "/node")).unwrap();
        for index in 1..4 {
            log.blocking_append([entry(index)]).await.unwrap();
            log.save_committed(Some(log_id(index))).await.unwrap();
            for disk in power_cuts(&disk.image()) {
                let mut log = LogStore::<Types>::open(&database(&disk, "/node")).unwrap();
                assert_eq!(log.read_committed().await.unwrap(), Some(log_id(index)));
            }
        }
    });
}

#[test]
fn the_committed_position_costs_no_sync_beside_a_durable_machine() {
    let open_declared = |disk: &Disk| {
        let (log, machine) = open(disk);
        (log.for_durable_machine(), machine)
    };
    for open in [open_shared, open_declared] {
        let disk = Disk::default();
        let (mut log, mut machine) = open(&disk);
        Types::run(async {
            replicate(&mut log, &mut machine, 0).await;
            log.blocking_append([entry(1)]).await.unwrap();
            disk.0.lock().sync_sites.clear();
            log.save_committed(Some(log_id(1))).await.unwrap();
            machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
            assert!(disk.0.lock().sync_sites.is_empty());
        });
    }
}
