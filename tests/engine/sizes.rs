//! Keys, values and batches at awkward sizes and at their limits.

use firndb::{Compression, Db, ErrorKind, Keyspace, KeyspaceOptions};

use crate::support::*;

const GIB: usize = 1 << 30;

fn around(sizes: &[usize]) -> impl Iterator<Item = usize> {
    sizes.iter().flat_map(|&size| size - 1..=size + 1)
}

#[test]
fn awkward_sizes_survive_replay_flush_and_compaction() -> Outcome {
    let key_lens = around(&[1, 8, 128, 256, 16 * KIB, 64 * KIB - 1]).map(|len| (len, 10));
    let value_lens =
        around(&[1, 128, 256, KIB, 2 * KIB, 4 * KIB, 64 * KIB, MIB]).map(|len| (20, len));
    let entry = |(n, (key, value))| (noise(n, key), noise(n, value));
    let mut entries: Vec<_> = (0..).zip(key_lens.chain(value_lens)).map(entry).collect();
    entries.push((vec![0xFF; 64 * KIB], vec![0; MIB]));
    entries.sort();
    let check = |db: &Db| {
        let raw = db.keyspace("raw")?;
        let stored =
            all(raw.iter().rev()).into_iter().map(|(key, value)| (key.into(), value.into()));
        assert!(stored.rev().eq(entries.iter().cloned()));
        assert!(entries.iter().all(|(key, value)| raw.get(key).unwrap().unwrap() == value));
        Outcome::Ok(())
    };
    for compression in [Compression::None, Compression::Fast, Compression::Dense] {
        let (dir, db) = fresh(deferred(256 * MIB))?;
        let raw: Keyspace =
            db.keyspace_with("raw", KeyspaceOptions::new().compression(compression))?;
        entries.iter().try_for_each(|(key, value)| raw.put(key, value))?;
        let unclean = copy_as_killed(&dir)?;
        check(&db)?;
        db.flush()?;
        check(&db)?;

        // Here many of the entries are larger than a memtable, and some than the whole limit.
        let db = deferred(64 * KIB).open(&unclean)?;
        check(&db)?;
        let raw = db.keyspace("raw")?;
        entries.iter().rev().try_for_each(|(key, value)| raw.put(key, value))?;
        db.compact()?;
        check(&db)?;
        raw.delete_range(..=&entries[entries.len() - 1].0)?;
        db.compact()?;
        assert_eq!(raw.last()?, None);
    }
    Ok(())
}

#[test]
fn a_value_over_the_limit_is_refused() -> Outcome {
    let (_dir, db) = fresh(Db::options())?;
    // The pages of these zeros are never touched.
    let (raw, value, mut batch) = (db.keyspace("raw")?, vec![0; GIB + 1], db.batch());
    batch.put(&raw, "key", &value);
    for result in [raw.put("key", &value), raw.bulk_load()?.put("key", &value), batch.commit()] {
        assert_fails(result, ErrorKind::InvalidInput, "1 GiB");
    }
    assert_eq!(raw.first()?, None);
    Ok(())
}

#[test]
#[ignore = "takes 8 GiB of memory"]
fn huge_values_and_batches_reach_their_limits() -> Outcome {
    let (dir, db) = fresh(deferred(16 * MIB))?;
    let raw = db.keyspace("raw")?;
    let value = noise(0, GIB);
    let commit = |second_len| {
        let mut batch = db.batch();
        batch.put(&raw, "a", &value);
        batch.put(&raw, "b", &value[..second_len]);
        batch.commit()
    };
    assert_fails(commit(GIB - 1), ErrorKind::InvalidInput, "2 GiB");
    assert_eq!(raw.first()?, None);
    commit(GIB - 2)?;
    let unclean = copy_as_killed(&dir)?;
    db.close()?;
    for dir in [dir, unclean] {
        let raw = deferred(16 * MIB).open(&dir)?.keyspace("raw")?;
        assert_eq!(raw.get_with("a", |stored| stored == value)?, Some(true));
        assert_eq!(raw.get_with("b", |stored| *stored == value[..GIB - 2])?, Some(true));
    }
    Ok(())
}

#[test]
fn a_commit_over_the_memory_limit_is_not_starved_by_small_ones() -> Outcome {
    let dir = tempfile::tempdir()?;
    let db = firndb::Db::options()
        .durability(firndb::Durability::Deferred)
        .memory_limit(1 << 20)
        .open(&dir)?;
    let small = db.keyspace("small")?;
    let large = db.keyspace("large")?;
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| (0..3).try_for_each(|n| large.put([n], vec![n; 2 << 20])));
        let mut puts = 0..20_000_000_u32;
        while !writing.is_finished() {
            small.put(
                puts.next().expect("the large commits never got their turn").to_be_bytes(),
                "",
            )?;
        }
        writing.join().unwrap()
    })?;
    assert_eq!(large.iter().keys().count(), 3);
    Ok(())
}
