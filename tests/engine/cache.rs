//! Large values are kept decoded, and go with their files.

use firndb::{Db, Keyspace};

use crate::support::*;

/// It compresses, and differs for each seed.
fn document(seed: u64) -> Vec<u8> {
    noise(seed, 100).repeat(200)
}

fn load(db: &Db, seeds: std::ops::Range<u64>) -> Outcome<Keyspace<u64>> {
    let documents = db.typed_keyspace::<u64>("documents")?;
    (0..).zip(seeds).try_for_each(|(key, seed)| documents.put(key, document(seed)))?;
    db.flush()?;
    Ok(documents)
}

#[test]
fn every_read_gives_the_cached_value_until_it_is_replaced() -> Outcome {
    let (_dir, db) = fresh(deferred(1024 * MIB))?;
    let documents = load(&db, 0..100)?;
    assert_eq!((documents.iter().keys().count(), db.stats()?.cache_bytes), (100, 0));
    let first = documents.get(7)?.unwrap();
    assert_eq!(first, document(7));
    assert_eq!(documents.get(7)?.unwrap().as_ptr(), first.as_ptr());
    assert_eq!(documents.range(7..).next().unwrap()?.1.as_ptr(), first.as_ptr());
    let expected = Vec::from_iter((0..100).map(|key| (key, document(key).into())));
    assert_eq!(all(documents.iter()), expected);
    assert!(db.stats()?.cache_bytes > 100 * first.len());

    let before = db.snapshot();
    load(&db, 100..200)?;
    assert_eq!(documents.get(7)?.unwrap(), document(107));
    assert_eq!(all(before.iter(&documents)), expected);
    drop(before);
    documents.clear()?;
    db.compact()?;
    eventually("the cache is empty", || db.stats().unwrap().cache_bytes == 0);
    assert_eq!(first, document(7));
    Ok(())
}

#[test]
fn threads_read_more_than_the_cache_holds() -> Outcome {
    // This leaves the cache 2.5 MiB, for 8 MB of values.
    let (_dir, db) = fresh(deferred(460 * MIB))?;
    let documents = load(&db, 0..400)?;
    in_parallel(3, |thread| {
        for key in (0..2000).map(|n| scattered(3 * n + thread) % 400) {
            assert_eq!(documents.get(key)?.unwrap(), document(key));
        }
        Ok(())
    })?;
    assert!((MIB..=5 * MIB / 2).contains(&db.stats()?.cache_bytes));
    Ok(())
}
