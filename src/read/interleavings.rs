//! Runs the skiplist and the publication of commits under loom, which tries every interleaving and
//! every stale value that the memory model allows:
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test --lib --target-dir target/loom interleavings
//! ```

use std::sync::Arc;

use loom::thread;

use super::{Published, Topic};
use crate::env::sync::atomic::{AtomicBool, Ordering};
use crate::format::entry::Entry;
use crate::format::number::{Generation, KeyspaceId, Seq};
use crate::format::ops::{Code, Footprint, Op};
use crate::key::hash::KeyHash;
use crate::key::order::Direction::{self, Backward, Forward};
use crate::key::order::KeyRange;
use crate::memtable::{Memtable, MemtableWriter};
use crate::read::View;
use crate::version::Version;

const SPACE: KeyspaceId = KeyspaceId(0);

/// Explores `run` with up to two preemptions, unless `LOOM_MAX_PREEMPTIONS` asks for more.
fn explore(run: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.max_branches = 10_000;
    model.check(run);
}

/// Runs `read` beside `write`. Loom runs the first thread to its end before it looks for other
/// orders, and overlooks loads that came before a writer's own. So the writer must be the first.
fn race(write: impl FnOnce(), read: impl FnOnce() + 'static) {
    let reading = thread::spawn(read);
    write();
    reading.join().unwrap();
}

fn memtable_after(last: u64) -> MemtableWriter {
    let mut needed = Footprint::default();
    (needed.count, needed.bytes, needed.spaces) = (4, 64, 2);
    MemtableWriter::new(0, None, &needed, Seq(last))
}

/// Writes a key of one byte, whose value is the operation's number.
fn put(writer: &mut MemtableWriter, space: KeyspaceId, key: u8, seq: u64) {
    let body = &Entry::put(&[seq as u8]).to_payload();
    writer.apply(Op { code: Code::Write, space, key: &[key], body }, Seq(seq));
}

fn get(memtable: &Memtable, key: u8, seq: Seq) -> Option<u8> {
    let revision = memtable.get(SPACE, &[key], KeyHash::of(&[key]), seq)?;
    Some(Entry::decode(revision.payload()).body[0])
}

fn scan(memtable: &Memtable, seq: Seq, direction: Direction) -> Vec<(u8, u8)> {
    let mut cursor = memtable.cursor(SPACE, seq);
    let mut seen = Vec::new();
    cursor.seek(KeyRange::all().entrance(direction), direction);
    while let Some(revision) = cursor.revision() {
        seen.push((cursor.key()[0], Entry::decode(revision.payload()).body[0]));
        cursor.step(direction);
    }
    seen
}

/// Runs `read` on a memtable that holds `b` and `d`, while `key` is inserted as operation 3.
fn beside_an_insert(key: u8, read: fn(&Memtable)) {
    let mut writer = memtable_after(0);
    put(&mut writer, SPACE, b'b', 1);
    put(&mut writer, SPACE, b'd', 2);
    let memtable = writer.memtable.clone();
    race(|| put(&mut writer, SPACE, key, 3), move || read(&memtable));
    assert_eq!(get(&writer.memtable, key, Seq(3)), Some(3));
}

#[test]
fn an_insert_does_not_disturb_a_forward_scan() {
    explore(|| {
        beside_an_insert(b'c', |memtable| {
            assert_eq!(scan(memtable, Seq(2), Forward), [(b'b', 1), (b'd', 2)]);
        });
    });
}

#[test]
fn an_insert_at_the_end_does_not_disturb_a_backward_scan() {
    explore(|| {
        beside_an_insert(b'e', |memtable| {
            assert_eq!(scan(memtable, Seq(2), Backward), [(b'd', 2), (b'b', 1)]);
        });
    });
}

#[test]
fn a_new_version_does_not_hide_the_old_one() {
    explore(|| beside_an_insert(b'd', |memtable| assert_eq!(get(memtable, b'd', Seq(2)), Some(2))));
}

#[test]
fn a_revision_is_whole_as_soon_as_it_can_be_reached() {
    explore(|| {
        beside_an_insert(b'd', |memtable| {
            assert!(matches!(get(memtable, b'd', Seq(3)), Some(2 | 3)))
        });
    });
}

#[test]
fn a_node_is_whole_as_soon_as_it_can_be_reached() {
    explore(|| {
        beside_an_insert(b'a', |memtable| {
            let seen = scan(memtable, Seq(3), Forward);
            let all = [(b'a', 3), (b'b', 1), (b'd', 2)];
            assert!(seen == all || seen == all[1..], "{seen:?}");
        });
    });
}

#[test]
fn a_new_list_does_not_hide_another_in_its_bucket() {
    explore(|| {
        let mut writer = memtable_after(0);
        put(&mut writer, SPACE, b'a', 1);
        let memtable = writer.memtable.clone();
        let read = move || assert_eq!(get(&memtable, b'a', Seq(2)), Some(1));
        race(|| put(&mut writer, KeyspaceId(1), b'a', 2), read);
    });
}

fn share(write: impl FnOnce(&Published), read: impl FnOnce(&Published) + 'static) {
    let published = Arc::new(Published::new(View::default()));
    let shared = published.clone();
    race(|| write(&published), move || read(&shared));
}

#[test]
fn a_commit_into_a_new_memtable_is_seen_whole_or_not_at_all() {
    explore(|| {
        let commit = |published: &Published| {
            let mut writer = memtable_after(0);
            published.change(|view| view.memtables = [writer.memtable.clone()].into());
            put(&mut writer, SPACE, b'a', 1);
            put(&mut writer, SPACE, b'b', 2);
            published.reveal(Seq(2));
        };
        share(commit, |published| {
            let (seq, view) = published.load();
            let seen = [b'a', b'b'].map(|key| get(view.memtables.first()?, key, seq));
            assert_eq!(seen, if seq == Seq(0) { [None, None] } else { [Some(1), Some(2)] });
        });
    });
}

#[test]
fn a_reader_is_never_behind_the_tables_that_it_sees() {
    explore(|| {
        let flush = |published: &Published| {
            let mut version = Version::default();
            version.generation = Generation(1);
            version.flushed = Seq(1);
            published.install(Arc::new(version));
        };
        share(flush, |published| {
            let [(first, before), (second, after)] = [published.load(), published.load()];
            assert_eq!((first, second), (before.version.flushed, after.version.flushed));
            assert!(first <= second);
        });
    });
}

#[test]
fn commits_that_are_revealed_out_of_order_stay_visible() {
    explore(|| {
        share(
            |published| _ = published.reveal(Seq(1)),
            |published| {
                published.reveal(Seq(2));
                assert_eq!(published.visible(), Seq(2));
            },
        );
    });
}

#[test]
fn a_follower_never_misses_a_commit() {
    explore(|| {
        let commit = |published: &Published| {
            published.reveal(Seq(1));
            published.listeners.wake(&[SPACE]);
        };
        share(commit, |published| {
            let look = || Ok(Some(published.visible()).filter(|&seq| seq > Seq(0)));
            let seen = published.listeners.wait_for(
                &[Topic::Progress, Topic::Keyspace(SPACE)],
                None,
                look,
            );
            assert_eq!(seen.unwrap(), Some(Seq(1)));
        });
    });
}

#[test]
fn a_follower_never_misses_a_close() {
    explore(|| {
        let closed = Arc::new(AtomicBool::new(false));
        let closing = closed.clone();
        let close = move |published: &Published| {
            closing.store(true, Ordering::Release);
            published.listeners.wake_all();
        };
        share(close, move |published| {
            let look = || Ok(closed.load(Ordering::Acquire).then_some(()));
            assert!(published.listeners.wait_for(&[Topic::Any], None, look).unwrap().is_some());
        });
    });
}

#[test]
fn one_commit_reaches_all_that_wait_in_line() {
    explore(|| {
        let published = Arc::new(Published::new(View::default()));
        let wait = |published: Arc<Published>| {
            let look = || Ok((published.visible() > Seq(0)).then_some(()));
            assert!(published.listeners.wait_in_line(SPACE, None, look).unwrap().is_some());
        };
        let waiters =
            [published.clone(), published.clone()].map(|it| thread::spawn(move || wait(it)));
        published.reveal(Seq(1));
        published.listeners.wake(&[SPACE]);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}
