//! The change feed, and what is kept for it.

use std::thread;
use std::time::{Duration, Instant};

use firndb::{
    COUNTER, Db, ErrorKind, Feed, Keyspace, KeyspaceOptions, ManualClock, Operation, Position,
};

use crate::limit::time_limit;
use crate::support::*;

/// All that a feed has now, a list for each commit.
fn drain(feed: &mut Feed) -> Vec<Vec<Operation<'static>>> {
    let commits = std::iter::from_fn(|| feed.try_next().unwrap());
    commits
        .map(|commit| {
            commit.changes().map(|change| change.unwrap().operation.into_owned()).collect()
        })
        .collect()
}

fn put(key: &'static str, value: &'static str) -> Operation<'static> {
    Operation::Put { key: key.as_bytes().into(), value: value.as_bytes().into(), expiry: None }
}

#[test]
fn every_kind_of_change_shows_and_no_bookkeeping() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB).clock(ManualClock::new(start_time())))?;
    let mut feed = db.changes()?;
    let space: Keyspace =
        db.keyspace_with("all", KeyspaceOptions::new().merge_operator(COUNTER))?;
    space.put_expiring("a", "1", HOUR)?;
    db.consumer("other")?.advance(db.position())?;
    db.flush()?;
    let mut load = space.bulk_load()?;
    load.put("b", "2")?;
    load.put("c", "3")?;
    load.commit()?;
    space.delete_prefix("b")?;
    space.clear()?;
    // So many operands are folded.
    (0..40).try_for_each(|_| space.increment("n", 1))?;
    db.drop_keyspace("all")?;

    let merge = Operation::Merge {
        key: b"n".into(),
        operand: 1i64.to_le_bytes().to_vec().into(),
        time: start_time(),
    };
    let mut expected = vec![
        vec![Operation::Define],
        vec![Operation::Put {
            key: b"a".into(),
            value: b"1".into(),
            expiry: Some(start_time() + HOUR),
        }],
        vec![put("b", "2"), put("c", "3")],
        vec![Operation::DeleteRange { start: b"b".into(), end: Some(b"c".into()) }],
        vec![Operation::DeleteRange { start: b"".into(), end: None }],
    ];
    expected.extend(vec![vec![merge]; 40]);
    expected.push(vec![Operation::Drop]);
    assert_eq!(drain(&mut feed), expected);
    assert_eq!(feed.position(), db.position());
    Ok(())
}

#[test]
fn a_feed_of_some_keyspaces_moves_past_the_others() -> Outcome {
    let db = Db::temporary()?;
    let wanted = db.keyspace("wanted")?;
    let other = db.keyspace("other")?;
    let mut feed = db.changes()?.only(["wanted"]);
    let mut batch = db.batch();
    batch.put(&other, "a", "1");
    batch.put(&wanted, "b", "2");
    batch.commit()?;
    other.put("c", "3")?;
    assert_eq!(drain(&mut feed), [[put("b", "2")]]);
    assert_eq!(feed.position(), db.position());
    Ok(())
}

#[test]
fn a_waiting_feed_sleeps_through_other_keyspaces_and_wakes_for_its_own() -> Outcome {
    let (_dir, db) = fresh(deferred(64 * MIB))?;
    let other = db.keyspace("other")?;
    db.keyspace("known")?;
    for name in ["known", "new"] {
        let mut feed = db.changes()?.only([name]);
        let waiting = thread::spawn(move || feed.wait(PATIENCE).unwrap().is_some());
        let syncs = db.stats()?.syncs;
        let began = Instant::now();
        for _ in 0..100 {
            other.put("key", "value")?;
            thread::sleep(Duration::from_millis(1));
        }
        // It looks ten times a second.
        let allowed = 4 + began.elapsed().as_millis() as u64 / 40;
        assert!(name == "new" || db.stats()?.syncs - syncs <= allowed);
        db.keyspace(name)?.put("key", "value")?;
        assert!(waiting.join().unwrap());
    }
    Ok(())
}

#[test]
fn feeds_that_start_anywhere_in_a_log_give_the_same_commits() -> Outcome {
    let (_dir, db) = fresh(deferred(64 * MIB))?;
    let mut whole = db.changes()?;
    let mut starts = vec![db.position()];
    for n in 0..60_u8 {
        db.keyspace(&format!("space {}", n / 10))?.put([n], "")?;
        starts.push(db.position());
    }
    let described = |feed: &mut Feed| {
        let describe = |commit: firndb::Commit| {
            (commit.position(), commit.time(), format!("{:?}", all(commit.changes())))
        };
        Vec::from_iter(std::iter::from_fn(|| feed.try_next().unwrap()).map(describe))
    };
    let commits = described(&mut whole);
    fastrand::Rng::with_seed(1).shuffle(&mut starts);
    for start in starts {
        let later = commits.partition_point(|(position, ..)| *position <= start);
        assert_eq!(described(&mut db.changes_after(start)?), commits[later..]);
    }
    Ok(())
}

#[test]
fn only_synced_commits_show_unless_others_are_asked_for() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let space = db.keyspace("data")?;
    let mut eager = db.changes()?.including_unsynced();
    let mut careful = db.changes()?;
    space.put("a", "1")?;
    assert_eq!(drain(&mut eager), [[put("a", "1")]]);
    assert_eq!(drain(&mut careful), [[put("a", "1")]]);
    assert!(db.stats()?.syncs > 0);

    // Nobody will sync the last commit of a writer that was killed.
    space.put("b", "2")?;
    let syncs = db.stats()?.syncs;
    let killed = copy_as_killed(&dir)?;
    let reader = read_only(&killed)?;
    assert_eq!(
        drain(&mut reader.changes_after(careful.position())?.including_unsynced()),
        [[put("b", "2")]]
    );
    let shown = drain(&mut reader.changes_after(careful.position())?);
    assert!(shown.is_empty() || db.stats()?.syncs > syncs);
    Ok(())
}

#[test]
fn a_new_consumer_copies_and_then_follows_beside_a_writer() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    let mut next = 0;
    let write = || {
        next += 1;
        Ok(numbers.put(next, noise(next, 200))?)
    };
    beside(write, || {
        eventually("some are written", || numbers.contains(500).unwrap());
        let consumer = db.consumer("copy")?;
        assert_eq!(consumer.position()?, None);
        let snapshot = db.snapshot();
        let copied = snapshot.iter(&numbers).count() as u64;
        consumer.advance(snapshot.position())?;
        db.flush()?;
        let mut feed = consumer.changes()?;
        for expected in copied + 1..copied + 20_000 {
            let commit = feed.wait(PATIENCE)?.unwrap();
            let key = expected.to_be_bytes().to_vec().into();
            let put = Operation::Put { key, value: noise(expected, 200).into(), expiry: None };
            assert_eq!(commit.changes().next().unwrap()?.operation, put);
        }
        Ok(())
    })
}

#[test]
fn a_consumer_moves_with_its_own_writes_and_outlasts_a_kill() -> Outcome {
    let (dir, db) = fresh(Db::options())?;
    let space = db.keyspace("data")?;
    let consumer = db.consumer("index")?;
    space.put("a", "1")?;
    let first = db.position();
    db.transact(|tx| {
        tx.put(&space, "b", "2");
        tx.advance(&consumer, first);
        Ok(())
    })?;
    let mut refused = db.batch();
    refused.put(&space, "c", "3");
    refused.advance(&consumer, Position::from(u64::MAX));
    assert_fails(refused.commit(), ErrorKind::InvalidInput, "ahead");
    consumer.advance(Position::START)?;

    let killed = copy_as_killed(&dir)?;
    let db = Db::open(&killed)?;
    db.keyspace("data")?.put("d", "4")?;
    let consumer = db.consumer("index")?;
    assert_eq!(consumer.position()?, Some(first));
    assert_eq!(drain(&mut consumer.changes()?), [[put("b", "2")], [put("d", "4")]]);
    assert!(db.drop_consumer("index")?);
    assert_fails(consumer.advance(first), ErrorKind::NotFound, "no consumer");
    eventually("its history goes", || files(&killed, ".changes").is_empty());
    Ok(())
}

#[test]
fn a_position_that_a_crash_has_taken_back_is_never_another_commits() -> Outcome {
    let (dir, db) = fresh(Db::options())?;
    db.keep_history(true)?;
    let space = db.keyspace("data")?;
    let before_the_last = copy_as_killed(&dir)?;
    space.put("lost", "")?;
    let lost = db.position();

    let db = Db::open(&before_the_last)?;
    (0..5).try_for_each(|_| db.keyspace("data")?.put("other", ""))?;
    assert_fails(db.changes_after(lost)?.try_next(), ErrorKind::Gone, "taken it back");
    assert_eq!(drain(&mut db.changes_kept()?).len(), 6);
    Ok(())
}

#[test]
fn history_stays_within_its_limit_and_in_few_files() -> Outcome {
    let (dir, db) = fresh(deferred(4 * MIB))?;
    let space: Keyspace<u64> = db.typed_keyspace("data")?;
    let forgotten = db.consumer("forgotten")?;
    for n in 0..50 {
        space.put(n, "small")?;
        db.flush()?;
    }
    assert_eq!(files(&dir, ".changes").len(), 1);
    assert_eq!(drain(&mut forgotten.changes()?).len(), 50);

    db.set_history_limit(4 * MIB as u64)?;
    for n in 0..12_000 {
        space.put(n, noise(n, KIB))?;
        assert!(n % 500 > 0 || db.stats()?.history_bytes <= 4 * MIB as u64);
    }
    assert_fails(forgotten.changes()?.try_next(), ErrorKind::Gone, "no longer kept");
    db.flush()?;
    eventually("nothing is kept for it", || files(&dir, ".changes").is_empty());
    Ok(())
}

#[test]
fn nothing_is_kept_without_a_consumer() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    db.keyspace("data")?.put("a", "1")?;
    db.flush()?;
    assert_eq!(files(&dir, ".changes"), []);
    assert_fails(db.changes_after(Position::START)?.try_next(), ErrorKind::Gone, "no longer kept");
    Ok(())
}

#[test]
fn compacting_erases_what_all_consumers_have_passed() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let secret = noise(1, 64);
    let is_stored = || holds(dir.path(), &secret);
    let space = db.keyspace("data")?;
    let consumer = db.consumer("slow")?;
    space.put("key", &secret)?;
    space.delete("key")?;
    let deleted = db.position();
    space.put("later", "1")?;
    db.compact()?;
    assert!(is_stored());
    consumer.advance(deleted)?;
    db.compact()?;
    assert!(!is_stored());
    assert_eq!(drain(&mut consumer.changes()?), [[put("later", "1")]]);
    Ok(())
}

#[test]
fn damage_to_history_harms_only_the_feed() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    db.consumer("slow")?;
    db.keyspace("data")?.put("key", noise(1, KIB))?;
    db.flush()?;
    db.close()?;
    let (path, len) = files(&dir, ".changes").remove(0);
    let mut bytes = std::fs::read(&path)?;
    bytes[len / 2] ^= 1;
    std::fs::write(&path, bytes)?;
    assert_eq!(Db::verify(&dir)?[0].location().unwrap().0, path);

    let db = Db::open(&dir)?;
    let mut feed = db.consumer("slow")?.changes()?;
    assert!(feed.try_next()?.is_some());
    assert_fails(feed.try_next(), ErrorKind::Corruption, ".changes");
    assert_eq!(db.keyspace("data")?.get("key")?.unwrap(), noise(1, KIB));
    db.compact()?;
    Ok(())
}

#[test]
fn waits_end_with_a_commit_a_timeout_or_a_close() -> Outcome {
    let _limit = time_limit();
    let db = Db::temporary()?;
    let space = db.keyspace("data")?;
    let mut feed = db.changes()?;
    assert!(feed.wait(Duration::from_millis(5))?.is_none());
    thread::scope(|scope| {
        scope.spawn(|| space.put("a", "1").unwrap());
        assert_eq!(smol::block_on(feed.next_async()).unwrap().changes().count(), 1);
        scope.spawn(|| db.close().unwrap());
        assert_fails(feed.wait(PATIENCE), ErrorKind::Closed, "closed");
    });
    Ok(())
}

#[test]
fn a_consumer_that_advances_between_a_seal_and_its_flush_keeps_its_place() -> Outcome {
    let (_dir, db) = fresh(deferred(4 * MIB))?;
    let space: Keyspace<u64> = db.typed_keyspace("data")?;
    let consumer = db.consumer("steady")?;
    let mut read = 0;
    for n in 0..10_000 {
        space.put(n, noise(n, 500))?;
        if n % 400 == 399 {
            let mut feed = consumer.changes()?;
            for _ in 0..350 {
                feed.try_next()?.unwrap();
                read += 1;
            }
            consumer.advance(feed.position())?;
        }
    }
    assert_eq!(read + drain(&mut consumer.changes()?).len(), 10_000);
    Ok(())
}
