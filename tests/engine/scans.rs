//! Scans at the edges of the key order, and past what has been deleted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Bound, RangeBounds};

use firndb::{Db, Keyspace};

use crate::support::*;

/// All keys of up to three bytes over the two lowest and the two highest bytes, in order.
fn edge_keys() -> Vec<Vec<u8>> {
    let mut keys = BTreeSet::from([Vec::new()]);
    for _ in 0..3 {
        let longer =
            keys.iter().flat_map(|key| [0, 1, 0xFE, 0xFF].map(|last| [key, &[last][..]].concat()));
        keys.extend(longer.collect::<Vec<_>>());
    }
    keys.into_iter().collect()
}

/// Runs `check` with the keys in memory, then spread over a table and memory, then in one table.
fn in_each_layout(mut check: impl FnMut(&Keyspace, &[Vec<u8>]) -> Outcome) -> Outcome {
    let (_dir, db) = fresh(deferred(16 * MIB))?;
    let keys = edge_keys();
    let raw = db.keyspace("raw")?;
    for stride in [1, 3] {
        keys.iter().step_by(stride).try_for_each(|key| raw.put(key, key))?;
        check(&raw, &keys)?;
        db.compact()?;
    }
    check(&raw, &keys)
}

#[test]
fn every_prefix_selects_exactly_its_keys() -> Outcome {
    in_each_layout(|raw, keys| {
        for prefix in keys {
            let expected: Vec<_> = keys.iter().filter(|key| key.starts_with(prefix)).collect();
            assert_eq!(all(raw.prefix(prefix).keys()), expected);
            assert!(all(raw.prefix(prefix).keys().rev()).iter().rev().eq(expected));
        }
        Ok(())
    })
}

#[test]
fn the_two_ends_of_a_range_meet_and_do_not_cross() -> Outcome {
    let mut rng = fastrand::Rng::with_seed(1);
    in_each_layout(|raw, keys| {
        for _ in 0..500 {
            let [start, end] = [(); 2].map(|()| {
                let key = rng.choice(keys).unwrap();
                [Bound::Included(key), Bound::Excluded(key), Bound::Unbounded][rng.usize(..3)]
            });
            let within = |key: &&Vec<u8>| RangeBounds::<Vec<u8>>::contains(&(start, end), *key);
            let mut expected: VecDeque<_> = keys.iter().filter(within).collect();
            let mut range = raw.range((start, end)).keys();
            for _ in 0..expected.len() + 2 {
                let (found, wanted) = match rng.bool() {
                    true => (range.next(), expected.pop_front()),
                    false => (range.next_back(), expected.pop_back()),
                };
                assert_eq!(found.transpose()?.as_deref(), wanted.map(Vec::as_slice));
            }
        }
        Ok(())
    })
}

#[test]
fn entries_from_both_ends_outlive_their_iterator() -> Outcome {
    let (_dir, db) = fresh(deferred(16 * MIB))?;
    let mut rng = fastrand::Rng::with_seed(2);
    let raw = db.keyspace("raw")?;
    let entry = |n: usize| (n.to_string().repeat(n % 3), n.to_string().repeat(n % 40));
    let expected = BTreeMap::from_iter((0..3000).map(entry));
    expected.iter().try_for_each(|(key, value)| raw.put(key, value))?;
    db.compact()?;

    let mut iter = raw.iter();
    let mut front = Vec::new();
    let mut back = Vec::new();
    for _ in 0..expected.len() {
        match rng.bool() {
            true => front.push(iter.next().unwrap()?),
            false => back.push(iter.next_back().unwrap()?),
        }
    }
    drop(iter);
    front.extend(back.into_iter().rev());
    let expected = expected.into_iter().map(|(key, value)| (key.into(), value.into()));
    assert_eq!(front, Vec::from_iter(expected));
    Ok(())
}

/// The cost of a search is taken as the bytes that it reads from unmapped files.
#[cfg(target_os = "linux")]
fn find_the_head_of_a_queue(rounds: u64) -> Outcome {
    const BACKLOG: u64 = 5000;
    fn bytes_read() -> Outcome<u64> {
        let counts = std::fs::read_to_string("/proc/thread-self/io")?;
        Ok(counts.split_whitespace().nth(1).ok_or("no count of bytes read")?.parse()?)
    }

    let (_dir, db) = fresh(deferred(2 * MIB).memory_map(false))?;
    let jobs: Keyspace<firndb::Uid64> = db.typed_keyspace("jobs")?;
    let mut waiting = VecDeque::from(jobs.append_many(vec![[0; 20]; BACKLOG as usize])?);
    let mut dearest = 0;
    for _ in 0..rounds / 1000 {
        let mut cost = 0;
        for round in 0..1000 {
            waiting.push_back(jobs.append([0; 20])?);
            let before = if round % 50 == 0 { Some(bytes_read()?) } else { None };
            let (head, _) = jobs.first()?.unwrap();
            cost += before.map_or(Ok(0), |before| bytes_read().map(|after| after - before))?;
            assert_eq!(Some(head), waiting.pop_front());
            jobs.delete(head)?;
        }
        dearest = dearest.max(cost / 20);
    }
    println!("queue of {rounds} rounds: finding the head read {dearest} bytes at its dearest");
    assert!(dearest < 32 * KIB as u64);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn the_head_of_a_queue_stays_cheap_to_find() -> Outcome {
    find_the_head_of_a_queue(60_000)
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "takes a minute"]
fn long_run_of_a_queue_stays_cheap() -> Outcome {
    find_the_head_of_a_queue(1_000_000)
}

#[test]
fn a_deleted_key_does_not_return_whatever_snapshots_held_it() -> Outcome {
    let (dir, db) = fresh(deferred(256 * KIB))?;
    let raw = db.keyspace("raw")?;
    let mut snapshots = Vec::new();
    ["a", "z"].iter().try_for_each(|key| raw.put(key, "neighbour"))?;
    for version in 0..200 {
        raw.put("key", noise(version, 2000))?;
        snapshots.push(db.snapshot());
    }
    raw.delete("key")?;
    db.compact()?;
    for (version, snapshot) in (0..).zip(snapshots) {
        assert_eq!(snapshot.get(&raw, "key")?.unwrap(), noise(version, 2000));
    }
    db.close()?;
    assert_eq!(all(Db::open(&dir)?.keyspace("raw")?.iter().keys()), ["a", "z"]);
    Ok(())
}

#[test]
fn every_way_to_delete_outlasts_a_reopen() -> Outcome {
    let deletes: [fn(&Db, &Keyspace) -> firndb::Result<()>; 9] = [
        |_, raw| raw.delete("key"),
        |_, raw| raw.delete_range("k".."l"),
        |_, raw| raw.delete_prefix("ke"),
        |_, raw| raw.clear(),
        |_, raw| raw.pop_first().map(drop),
        |_, raw| raw.compare_and_swap("key", Some(b"value"), None).map(drop),
        |_, raw| raw.set_expiry("key", start_time()).map(drop),
        |db, _| db.drop_keyspace("raw").map(drop),
        |db, raw| {
            let mut tx = db.transaction();
            tx.delete(raw, "key");
            tx.commit()
        },
    ];
    let dir = tempfile::tempdir()?;
    let open = || deferred(MIB).open(&dir);
    for (delete, flushed) in deletes.iter().flat_map(|delete| [(delete, false), (delete, true)]) {
        open()?.keyspace("raw")?.put("key", "value")?;
        if flushed {
            open()?.compact()?;
        }
        open().and_then(|db| delete(&db, &db.keyspace("raw")?))?;
        for settle in [Db::flush, Db::compact, Db::close] {
            let db = open()?;
            assert_eq!(db.keyspace("raw")?.first()?, None);
            settle(&db)?;
        }
    }
    Ok(())
}

#[test]
fn a_bound_on_a_key_of_the_greatest_length_holds() -> Outcome {
    let dir = tempfile::tempdir()?;
    let (space, longest) =
        (firndb::Db::open(&dir)?.keyspace("a")?, vec![b'a'; firndb::MAX_KEY_LEN]);
    space.put(&longest, "").and_then(|()| space.put("z", ""))?;
    assert_eq!(space.range(..=&longest).count(), 1);
    assert_eq!(space.range(..[&longest[..], b"longer"].concat()).count(), 1);
    Ok(())
}

#[test]
fn what_a_later_scan_skipped_as_expired_stays_in_a_snapshot() -> Outcome {
    let dir = tempfile::tempdir()?;
    let clock = firndb::ManualClock::new(std::time::SystemTime::now());
    let db = firndb::Db::options().clock(clock.clone()).open(&dir)?;
    let space = db.keyspace("a")?;
    let second = std::time::Duration::from_secs(1);
    for n in 0..20 {
        space.put_expiring([b'a', n], "", second).and_then(|()| space.delete([b'b', n]))?;
    }
    space.put("c", "")?;
    let snapshot = db.snapshot();
    clock.advance(second);
    assert_eq!(space.iter().count(), 1);
    assert_eq!([(); 2].map(|()| snapshot.iter(&space).count()), [21, 21]);
    Ok(())
}

#[test]
fn snapshots_keep_their_ends_among_later_appends_and_overwrites() -> Outcome {
    let (_dir, db) = fresh(deferred(64 * MIB))?;
    let space = db.typed_keyspace::<u64>("data")?;
    let mut rng = fastrand::Rng::with_seed(2);
    let mut model = BTreeMap::new();
    let mut moments = Vec::new();
    for n in 0..3000_u64 {
        let key = [2 * n, 2 * n, 7, rng.u64(..=2 * n)][rng.usize(..4)];
        space.put(key, n.to_be_bytes())?;
        model.insert(key, firndb::Bytes::from(n.to_be_bytes().to_vec()));
        if n % 97 == 0 {
            moments.push((db.snapshot(), Vec::from_iter(model.clone())));
        }
    }
    for (snapshot, mut expected) in moments {
        assert_eq!(all(snapshot.iter(&space)), expected);
        expected.reverse();
        assert_eq!(all(snapshot.iter(&space).rev()), expected);
    }
    Ok(())
}

#[test]
fn many_seeks_have_the_sealed_memtables_flushed() -> Outcome {
    let (_dir, db) = fresh(deferred(256 * MIB))?;
    let space = db.typed_keyspace::<u64>("data")?;
    (0..3000).try_for_each(|n| space.put(scattered(n), [0; 100]))?;
    eventually("there is a table", || {
        // These keep it from resting, which would flush them too.
        space.put(0, "").unwrap();
        assert_eq!((0..1000).filter_map(|n| space.range(scattered(n)..).next()).count(), 1000);
        db.stats().unwrap().table_bytes_written > 0
    });
    assert!(db.stats().unwrap().commits < 20_000);
    Ok(())
}
