//! Commits and values that are large enough to take a path of their own.

use std::collections::BTreeMap;

use firndb::{COUNTER, Db, Keyspace, KeyspaceOptions};

use crate::support::*;

type Model = BTreeMap<(usize, Vec<u8>), i64>;

fn counters(db: &Db) -> firndb::Result<Vec<Keyspace>> {
    let open = |name| db.keyspace_with(name, KeyspaceOptions::new().merge_operator(COUNTER));
    ["a", "b", "c"].into_iter().map(open).collect()
}

fn assert_holds(db: &Db, spaces: &[Keyspace], model: &Model) {
    let snapshot = db.snapshot();
    let entries = spaces.iter().enumerate().flat_map(|(at, space)| {
        let count = |value: &[u8]| i64::from_le_bytes(value.try_into().unwrap());
        all(snapshot.iter(space)).into_iter().map(move |(k, v)| ((at, k.to_vec()), count(&v)))
    });
    assert!(Model::from_iter(entries) == *model);
    for ((at, key), &count) in model {
        assert_eq!(spaces[*at].counter(key).unwrap(), count);
    }
}

#[test]
fn a_batch_larger_than_a_memtable_applies_its_operations_in_their_order() -> Outcome {
    let options = || deferred(4 * MIB);
    let (dir, db) = fresh(options())?;
    let spaces = counters(&db)?;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut model = Model::new();
    for len in [20_000, 3, 8_000, 8_000, 50, 60_000] {
        let before = db.snapshot();
        let counts_before = Vec::from_iter(spaces.iter().map(|space| space.iter().count()));
        let mut batch = db.batch();
        for _ in 0..len {
            let at = rng.usize(..spaces.len());
            let space = &spaces[at];
            let number = rng.u32(..4000);
            // Keys that differ only far from their start tie in the sort.
            let key = |n: u32| format!("user {}, whose order is {n:04}", n / 1000).into_bytes();
            match rng.u32(..1000) {
                0 => {
                    let range = key(number)..key(number + 30);
                    model.retain(|(of, key), _| *of != at || !range.contains(key));
                    batch.delete_range(space, range);
                }
                1..200 => {
                    batch.increment(space, key(number), 7);
                    *model.entry((at, key(number))).or_default() += 7;
                }
                200..400 => {
                    batch.delete(space, key(number));
                    model.remove(&(at, key(number)));
                }
                _ => {
                    let count = rng.i64(..1 << 40);
                    batch.put(space, key(number), count.to_le_bytes());
                    model.insert((at, key(number)), count);
                }
            }
        }
        batch.commit()?;
        assert_holds(&db, &spaces, &model);
        assert!(spaces.iter().map(|space| before.iter(space).count()).eq(counts_before));
        let killed = copy_as_killed(&dir)?;
        let reopened = options().open(&killed)?;
        assert_holds(&reopened, &counters(&reopened)?, &model);
    }
    Ok(())
}

#[test]
fn a_large_batch_refills_an_emptied_queue_and_a_refused_one_leaves_nothing() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB))?;
    let jobs: Keyspace<u64> = db.typed_keyspace("jobs")?;
    (0..100).try_for_each(|n| jobs.put(n, "old"))?;
    while jobs.pop_first()?.is_some() {}
    let gone = db.keyspace("gone")?;
    let fill = |with_gone| {
        let mut batch = db.batch();
        (0..5000).for_each(|n| batch.put(&jobs, n, "new"));
        if with_gone {
            batch.put(&gone, "key", "value");
        }
        batch
    };
    let refused = fill(true);
    db.drop_keyspace("gone")?;
    assert!(refused.commit().is_err());
    assert!(jobs.first()?.is_none());
    fill(false).commit()?;
    assert!(all(jobs.iter().keys()).into_iter().eq(0..5000));
    Ok(())
}

#[test]
fn values_of_a_few_kibibytes_compress_as_well_as_shorter_ones() -> Outcome {
    let event =
        |n: u64| format!(r#"{{"user":{},"action":"view","ms":{}}}"#, scattered(n) >> 40, n % 977);
    let text = String::from_iter((0..20_000).map(event));
    let stored = |len: usize| -> Outcome<usize> {
        let (dir, db) = fresh(deferred(16 * MIB))?;
        let space: Keyspace<u64> = db.typed_keyspace("events")?;
        (0..).zip(text.as_bytes().chunks(len)).try_for_each(|(n, value)| space.put(n, value))?;
        db.flush()?;
        Ok(bytes_in(&dir, ".table"))
    };
    let short = stored(1000)?;
    // Each length gives another sample to learn symbols from.
    let longer = stored(1100)?.max(stored(4000)?);
    assert!(short > 0 && longer <= short + short / 16, "{longer} bytes against {short}");
    Ok(())
}
