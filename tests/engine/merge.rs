//! Merge operators: counted once each, and kept when their operator is missing or refuses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use firndb::{COUNTER, Db, ErrorKind, Keyspace, KeyspaceOptions, Options};
use tempfile::tempdir;

use crate::support::*;

fn with_concat() -> Options {
    deferred(MIB).merge_operator("concat", |value, operand| match operand {
        b"bad" => Err("a bad operand".into()),
        b"panic" => panic!("a worse operand"),
        _ => Ok([&value.unwrap_or_default(), operand].concat()),
    })
}

fn notes(db: &Db) -> firndb::Result<Keyspace> {
    db.keyspace_with("notes", KeyspaceOptions::new().merge_operator("concat"))
}

#[test]
fn concurrent_increments_all_count() -> Outcome {
    let (_dir, db) = fresh(deferred(256 * KIB))?;
    let hits: Keyspace<u64> =
        db.keyspace_with("hits", KeyspaceOptions::new().merge_operator(COUNTER))?;
    let count = |_| Ok((0..3000).try_for_each(|n| hits.increment(n % 3, 1))?);
    beside(|| Ok(db.compact()?), || in_parallel(6, count))?;
    assert_eq!(all((0..3).map(|key| hits.counter(key))), [6000; 3]);
    Ok(())
}

#[test]
fn without_its_operator_a_read_fails_and_compaction_keeps_the_operands() -> Outcome {
    let (live, db) = fresh(with_concat())?;
    let written = notes(&db)?;
    written.put("merged", "a")?;
    written.put("plain", "p")?;
    db.flush()?;
    ["b", "c"].iter().try_for_each(|operand| written.merge("merged", operand))?;
    db.close()?;

    let db = Db::open(&live)?;
    let orphaned = db.keyspace("notes")?;
    for _ in 0..2 {
        assert_fails(orphaned.get("merged"), ErrorKind::Merge, "concat");
        assert_fails(orphaned.first(), ErrorKind::Merge, "concat");
        assert_fails(orphaned.merge("merged", "d"), ErrorKind::Merge, "concat");
        assert_eq!(orphaned.get("plain")?.unwrap(), "p");
        orphaned.put("other", "")?;
        db.compact()?;
    }
    db.close()?;
    assert_eq!(notes(&with_concat().open(&live)?)?.get("merged")?.unwrap(), "abc");
    Ok(())
}

#[test]
fn a_refused_operand_spoils_only_its_key_until_that_is_replaced() -> Outcome {
    let (_dir, db) = fresh(with_concat())?;
    let notes = notes(&db)?;
    notes.merge("spoiled", "bad")?;
    notes.merge("sound", "good")?;
    db.compact()?;
    assert_fails(notes.get("spoiled"), ErrorKind::Merge, "a bad operand");
    assert_eq!(notes.get("sound")?.unwrap(), "good");
    notes.put("spoiled", "mended")?;
    assert_eq!(notes.get("spoiled")?.unwrap(), "mended");
    Ok(())
}

#[test]
fn an_operator_that_panics_does_not_unwind_through_a_merge() -> Outcome {
    let (_dir, db) = fresh(with_concat())?;
    let notes = notes(&db)?;
    let merged = (0..1000).try_for_each(|_| notes.merge("key", "panic"));
    assert_fails(merged, ErrorKind::Panicked, "a worse operand");
    Ok(())
}

#[test]
fn operators_are_checked_by_name() -> Outcome {
    let (_dir, db) = fresh(with_concat())?;
    notes(&db)?;
    assert_fails(db.keyspace("raw")?.merge("key", ""), ErrorKind::Merge, "no merge operator");
    let other = KeyspaceOptions::new().merge_operator(COUNTER);
    assert_fails(db.raw_view_with("notes", "raw", other), ErrorKind::InvalidInput, "concat");
    let usurper = Db::options().merge_operator(COUNTER, |_, _| Ok(Vec::new()));
    assert_fails(usurper.open(tempdir()?), ErrorKind::InvalidInput, "taken");
    Ok(())
}

#[test]
fn a_compaction_folds_what_a_process_without_the_operator_left() -> Outcome {
    let dir = tempfile::tempdir()?;
    let with_operator =
        firndb::Db::options().merge_operator("last", |_, operand| Ok(operand.into()));
    let options = firndb::KeyspaceOptions::new().merge_operator("last");
    with_operator.open(&dir)?.keyspace_with::<firndb::Raw>("a", options)?.merge("key", "value")?;
    firndb::Db::open(&dir)?.compact()?;
    with_operator.open(&dir)?.compact()?;
    assert_eq!(firndb::Db::open(&dir)?.keyspace("a")?.get("key")?.unwrap(), "value");
    Ok(())
}

#[test]
fn batches_and_transactions_count_too() -> Outcome {
    let dir = tempfile::tempdir()?;
    let db = firndb::Db::open(&dir)?;
    let hits: firndb::Keyspace =
        db.keyspace_with("a", firndb::KeyspaceOptions::new().merge_operator(firndb::COUNTER))?;
    let mut batch = db.batch();
    batch.increment(&hits, "key", 5);
    batch.commit()?;
    let mut tx = db.transaction();
    tx.increment(&hits, "key", 2);
    assert_eq!((tx.counter(&hits, "key")?, db.snapshot().counter(&hits, "key")?), (7, 5));
    Ok(())
}

#[test]
fn merges_into_a_long_value_log_bytes_in_proportion_to_their_operands() -> Outcome {
    const MERGES: usize = 3000;
    let append = |value: Option<Vec<u8>>, operand: &[u8]| {
        let mut value = value.unwrap_or_default();
        value.extend(operand);
        Ok(value)
    };
    let (_dir, db) = fresh(deferred(256 * MIB).merge_operator("concat", append))?;
    let notes = notes(&db)?;
    notes.put("list", vec![0; 2 * MIB])?;
    let before = db.stats()?.log_bytes_written;
    (0..MERGES).try_for_each(|_| notes.merge("list", [1; 100]))?;
    // Folding at each 32nd would log ninety copies of the value.
    assert!(db.stats()?.log_bytes_written - before < 20 * MIB as u64);
    assert_eq!(notes.get("list")?.unwrap(), [vec![0; 2 * MIB], vec![1; 100 * MERGES]].concat());
    Ok(())
}

#[test]
fn a_read_never_has_many_operands_of_a_slow_operator_to_apply() -> Outcome {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let slow = move |value: Option<Vec<u8>>, _: &[u8]| {
        counted.fetch_add(1, Relaxed);
        std::thread::sleep(Duration::from_micros(100));
        Ok(value.unwrap_or_default())
    };
    let (_dir, db) = fresh(deferred(256 * MIB).merge_operator("concat", slow))?;
    let notes = notes(&db)?;
    notes.put("document", vec![0; 100 * KIB])?;
    (0..200).try_for_each(|_| notes.merge("document", "patch"))?;
    let calls_of_a_read = || {
        calls.store(0, Relaxed);
        notes.get("document").map(|_| calls.load(Relaxed))
    };
    assert!(calls_of_a_read()? < 32);
    let mut batch = db.batch();
    (0..200).for_each(|_| batch.merge(&notes, "document", "patch"));
    batch.commit()?;
    assert_eq!(calls_of_a_read()?, 0);
    Ok(())
}
