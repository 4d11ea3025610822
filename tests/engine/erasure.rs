//! After a compaction, no file holds a piece of what is dead.
//!
//! Dead data is made of a word that no live data shares a piece with, so that it shows in a file
//! whether it is stored plainly, in a blob file or as compression symbols.

use std::collections::BTreeSet;
use std::path::Path;

use firndb::{Db, Keyspace, ManualClock};
use tempfile::tempdir;

use crate::support::*;

const SECRET: &str = "QZXJKVWQ";
const CUSTOMERS: u64 = 10;
const ERASED: u64 = 4;
const ROWS: u64 = 300;

fn key(customer: u64, row: u64) -> String {
    let name = if customer == ERASED { SECRET } else { "customer" };
    format!("{customer}/{name}/{row:03}")
}

fn value(customer: u64, row: u64) -> Vec<u8> {
    let word = if customer == ERASED { SECRET } else { "ordinary" };
    let text = format!("{word} text of row {row}, {word} {word};").into_bytes();
    if row.is_multiple_of(30) { [noise(row, 8 * KIB), text].concat() } else { text }
}

/// Every customer has rows in each of three overlapping flushes. Another keyspace follows, which
/// may take over the symbols.
fn fill(db: &Db, put: impl Fn(&Keyspace, u64, u64) -> firndb::Result<()>) -> Outcome<Keyspace> {
    let files = db.keyspace("files")?;
    for round in 0..3 {
        for row in (round..ROWS).step_by(3) {
            (0..CUSTOMERS).try_for_each(|customer| put(&files, customer, row))?;
        }
        db.flush()?;
    }
    let other = db.keyspace("other")?;
    (0..ROWS).try_for_each(|row| other.put(key(0, row), value(0, row)))?;
    db.flush()?;
    Ok(files)
}

fn put(files: &Keyspace, customer: u64, row: u64) -> firndb::Result<()> {
    files.put(key(customer, row), value(customer, row))
}

fn files_with_the_secret(dir: impl AsRef<Path>) -> Vec<std::path::PathBuf> {
    let pieces = BTreeSet::from_iter(SECRET.as_bytes().windows(5));
    let mut found = files(dir, "");
    found.retain(|(path, _)| {
        std::fs::read(path).is_ok_and(|bytes| bytes.windows(5).any(|it| pieces.contains(it)))
    });
    found.into_iter().map(|(path, _)| path).collect()
}

/// Kills one customer's rows with `kill`, and checks each way of erasing them.
fn assert_erased(
    put: impl Fn(&Keyspace, u64, u64) -> firndb::Result<()>,
    kill: impl Fn(&Keyspace, &ManualClock) -> firndb::Result<()>,
) -> Outcome {
    let erasures: [fn(&Db, &Keyspace) -> firndb::Result<()>; 3] = [
        |db, _| db.compact(),
        |_, files| files.compact(),
        |_, files| files.compact_prefix(format!("{ERASED}/")),
    ];
    for (erase, memory_limit) in erasures.into_iter().zip([256 * MIB, MIB, 256 * KIB]) {
        let clock = ManualClock::new(start_time());
        let (dir, db) = fresh(deferred(memory_limit).clock(clock.clone()))?;
        let files = fill(&db, &put)?;
        assert!(!files_with_the_secret(&dir).is_empty());
        kill(&files, &clock)?;
        erase(&db, &files)?;

        let backup = tempdir()?;
        db.backup(&backup)?;
        let found = [dir.path(), backup.path()].map(files_with_the_secret).concat();
        assert!(found.is_empty(), "{found:?} under a limit of {memory_limit}");
        for customer in (0..CUSTOMERS).filter(|&customer| customer != ERASED) {
            let values = all(files.prefix(format!("{customer}/"))).into_iter().map(|entry| entry.1);
            assert!(values.eq((0..ROWS).map(|row| value(customer, row))));
        }
    }
    Ok(())
}

#[test]
fn deleted_keys_and_values_are_erased() -> Outcome {
    assert_erased(put, |files, _| (0..ROWS).try_for_each(|row| files.delete(key(ERASED, row))))
}

#[test]
fn a_deleted_prefix_is_erased() -> Outcome {
    assert_erased(put, |files, _| files.delete_prefix(format!("{ERASED}/{SECRET}")))
}

#[test]
fn overwritten_values_are_erased() -> Outcome {
    let key = |customer: u64, row: u64| format!("{customer}/{row:03}");
    assert_erased(
        |files, customer, row| files.put(key(customer, row), value(customer, row)),
        |files, _| (0..ROWS).try_for_each(|row| files.put(key(ERASED, row), "")),
    )
}

#[test]
fn expired_keys_and_values_are_erased() -> Outcome {
    let put_briefly = |files: &Keyspace, customer, row| match customer {
        ERASED => files.put_expiring(key(customer, row), value(customer, row), HOUR),
        _ => put(files, customer, row),
    };
    assert_erased(put_briefly, |_, clock| {
        clock.advance(HOUR);
        Ok(())
    })
}

#[test]
fn a_dropped_keyspace_is_erased() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    fill(&db, put)?;
    db.drop_keyspace("files")?;
    db.compact()?;
    assert!(files_with_the_secret(&dir).is_empty());
    Ok(())
}

#[test]
fn a_snapshot_keeps_its_files_only_while_it_lives() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let files = fill(&db, put)?;
    let snapshot = db.snapshot();
    files.delete_prefix(format!("{ERASED}/"))?;
    db.compact()?;
    assert_eq!(snapshot.get(&files, key(ERASED, 0))?.unwrap(), value(ERASED, 0));
    drop(snapshot);
    assert!(files_with_the_secret(&dir).is_empty());
    Ok(())
}

#[test]
fn erasing_one_customer_rewrites_little_of_the_rest() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let rows: Keyspace<(u64, u64)> = db.typed_keyspace("rows")?;
    (0..40_000).try_for_each(|n| rows.put((n / 100, n), noise(n, 200)))?;
    db.compact()?;
    let before = db.stats()?.table_bytes_written;
    rows.delete_prefix(200)?;
    rows.compact_prefix(200)?;
    let rewritten = (db.stats()?.table_bytes_written - before) as usize;
    assert!(rewritten < bytes_in(&dir, ".table") / 8, "{rewritten}");
    assert_eq!(rows.iter().count(), 39_900);
    Ok(())
}

#[test]
fn a_snapshot_that_outlives_the_database_keeps_no_file() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    let files = fill(&db, put)?;
    let snapshot = db.snapshot();
    files.delete_prefix(format!("{ERASED}/"))?;
    db.compact()?;
    db.close()?;
    drop(snapshot);
    assert!(files_with_the_secret(&dir).is_empty());
    Ok(())
}

#[test]
fn a_table_that_is_mended_on_the_way_loses_what_has_expired() -> Outcome {
    let clock = ManualClock::new(start_time());
    let options = deferred(256 * MIB).clock(clock.clone());
    let (dir, db) = fresh(options.clone())?;
    let rows: Keyspace<u64> = db.typed_keyspace("rows")?;
    rows.put_expiring(0, SECRET, HOUR)?;
    (1..1000).try_for_each(|n| rows.put(n, noise(n, 200)))?;
    db.compact()?;
    let db = damage_a_table(db, dir.path(), options)?;
    let rows: Keyspace<u64> = db.typed_keyspace("rows")?;
    let lost = Vec::from_iter((0..1000).filter(|&n| rows.get(n).is_err()));
    assert!(!lost.is_empty() && !files_with_the_secret(&dir).is_empty());
    lost.iter().try_for_each(|n| rows.delete(n))?;
    clock.advance(HOUR);
    db.compact()?;
    assert!(files_with_the_secret(&dir).is_empty());
    Ok(())
}

#[test]
fn an_iterator_keeps_no_file_of_another_keyspace() -> Outcome {
    let (dir, db) = fresh(deferred(MIB))?;
    fill(&db, put)?;
    let other = db.keyspace("other")?;
    let iterators = [other.iter(), db.snapshot().iter(&other)];
    db.drop_keyspace("files")?;
    other.clear()?;
    db.compact()?;
    assert!(files_with_the_secret(&dir).is_empty());
    assert_eq!(iterators.map(|entries| all(entries).len() as u64), [ROWS; 2]);
    Ok(())
}
