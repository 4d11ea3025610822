//! What much data calls for. A small memory limit brings it about sooner.

use std::ops::ControlFlow;

use firndb::{Db, Keyspace};
use tempfile::{TempDir, tempdir};

use crate::support::*;

const KEYS: u64 = 40_000;

/// With tables of 128 KiB, and several levels.
fn loaded() -> Outcome<(TempDir, Db, Keyspace<u64>)> {
    let (dir, db) = fresh(deferred(512 * KIB))?;
    let numbers = db.typed_keyspace("numbers")?;
    for chunk in Vec::from_iter(0..KEYS).chunks(100) {
        let mut batch = db.batch();
        chunk.iter().for_each(|&n| batch.put(&numbers, scattered(n), noise(n, 100)));
        batch.commit()?;
    }
    db.flush()?;
    Ok((dir, db, numbers))
}

fn assert_whole(numbers: &Keyspace<u64>) -> Outcome {
    assert_eq!(numbers.iter().count() as u64, KEYS);
    (0..KEYS).for_each(|n| assert!(numbers.get(scattered(n)).unwrap().unwrap() == noise(n, 100)));
    Ok(())
}

#[test]
fn a_compaction_reports_its_steps_and_can_be_cancelled_at_any() -> Outcome {
    let (_dir, db, numbers) = loaded()?;
    (0..KEYS).step_by(7).try_for_each(|n| numbers.put(scattered(n), noise(n, 100)))?;
    let mut calls = 0;
    let ending = db.compact_with(|progress| {
        calls += 1;
        assert!(progress.bytes_done > 0 && progress.bytes_left > 0);
        ControlFlow::Break(())
    })?;
    assert!(ending.is_break() && calls == 1);
    assert_whole(&numbers)?;

    let mut steps = Vec::new();
    let ending = db.compact_with(|progress| {
        steps.push(progress);
        ControlFlow::Continue(())
    })?;
    assert!(ending.is_continue() && steps.is_sorted_by_key(|step| step.bytes_done));
    assert_eq!(steps.last().unwrap().bytes_left, 0);
    assert_eq!(db.stats()?.keyspaces[0].levels.len(), 1);
    assert_whole(&numbers)
}

#[test]
fn indexes_thin_out_as_the_data_grows_and_answer_as_before() -> Outcome {
    let (_dir, db) = fresh(deferred(4 * MIB))?;
    let space = db.keyspace("long keys")?;
    let key = |n: u64| [&n.to_be_bytes()[..], &noise(n, 1000), &[0]].concat();
    // Neighbours differ only at their ends, so each fence is a whole key.
    let twins = |n: u64| (0..3).map(move |last| [&key(n)[..1008], &[last]].concat());
    const GROUPS: u64 = 6000;
    for part in Vec::from_iter(0..GROUPS).chunks(1000) {
        let mut load = space.bulk_load()?;
        part.iter().flat_map(|&n| twins(n)).try_for_each(|key| load.put(key, noise(0, 500)))?;
        load.commit()?;
        assert!(part.iter().flat_map(|&n| twins(n)).all(|key| space.contains(key).unwrap()));
    }
    eventually("the indexes fit", || {
        assert!((0..GROUPS).step_by(50).all(|n| space.contains(key(n)).unwrap()));
        db.stats().unwrap().index_bytes < 3 * MIB
    });
    let expected = || (0..GROUPS).flat_map(twins);
    assert!(space.iter().keys().map(Result::unwrap).eq(expected()));
    assert!(space.iter().keys().rev().map(Result::unwrap).eq(expected().rev()));
    assert!(!space.contains(&key(77)[..1008])?);
    Ok(())
}

#[test]
fn a_database_keeps_its_identity_and_no_copy_shares_it() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let space = db.keyspace("raw")?;
    let before = db.stats()?;
    space.put("key", "value")?;
    let position = db.stats()?.position;
    assert!(position > before.position && before.identity.is_some());
    let [checkpoint, repaired] = [tempdir()?, tempdir()?];
    db.checkpoint(&checkpoint)?;
    db.close()?;
    Db::repair(&dir, &repaired)?;

    let [again, checkpoint, repaired] =
        [dir, checkpoint, repaired].map(|dir| Db::open(&dir)?.stats());
    let again = again?;
    assert_eq!((&again.identity, again.position), (&before.identity, position));
    assert!(checkpoint?.identity != before.identity && repaired?.identity != before.identity);
    Ok(())
}
