//! Bulk loads and flushes that are large enough for several threads to share.

use firndb::{COUNTER, Db, Keyspace, KeyspaceOptions};

use crate::support::*;

/// The least at which a second thread helps. Each then takes 16 MiB of a load at a time.
const LIMIT: usize = 128 * MIB;
const RECORDS: u64 = 9000;

fn value(key: u64) -> Vec<u8> {
    let len = if key == 3000 { 17 * MIB } else { [0, 100, 3000, 20_000][key as usize % 4] };
    let mut value = vec![key as u8; len];
    value.extend(key.to_be_bytes());
    value
}

fn assert_holds(space: &Keyspace<u64>, keys: impl Iterator<Item = u64>) {
    let found = space.iter().map(Result::unwrap);
    assert!(found.eq(keys.map(|key| (key, value(key).into()))));
}

#[test]
fn a_long_bulk_load_is_whole_and_a_dropped_one_leaves_no_file() -> Outcome {
    let (dir, db) = fresh(deferred(LIMIT))?;
    let space = db.typed_keyspace::<u64>("data")?;
    let load = |records| -> Outcome<_> {
        let mut load = space.bulk_load()?;
        (0..records).try_for_each(|key| load.put(key, value(key)))?;
        Ok(load)
    };
    drop(load(3001)?);
    assert_eq!(files(&dir, ".tmp").len() + files(&dir, ".blob").len(), 0);
    // These end while the helper's share is being gathered, and while it is being written.
    for records in [2990, RECORDS] {
        load(records)?.commit()?;
        assert_holds(&space, 0..records);
    }
    db.close()?;
    assert_intact(&dir);
    Ok(())
}

#[test]
fn a_flush_in_parts_keeps_range_deletes_and_operands() -> Outcome {
    let (dir, db) = fresh(deferred(1024 * MIB))?;
    let options = KeyspaceOptions::new().merge_operator(COUNTER);
    let space: Keyspace<u64> = db.keyspace_with("data", options)?;
    let put = |key| space.put(key, value(key));
    (4000..RECORDS).step_by(100).try_for_each(put)?;
    db.flush()?;
    space.delete_range(4000..RECORDS)?;
    let kept = || (4000..RECORDS).filter(|key| key % 100 > 0);
    kept().try_for_each(put)?;
    space.increment(RECORDS, RECORDS.to_be().cast_signed())?;
    db.flush()?;
    assert!(files(&dir, ".blob").len() >= std::thread::available_parallelism()?.get().min(2));
    db.close()?;
    let space = Db::open(&dir)?.typed_keyspace::<u64>("data")?;
    assert_holds(&space, kept().chain([RECORDS]));
    Ok(())
}
