//! The memory limit holds, as an allocator that counts every byte sees it.
//!
//! The count is for the whole process, so the tests take turns. It includes what they hold
//! themselves, which is little.

mod heap;

use std::sync::{Mutex, MutexGuard, PoisonError};

use heap::ALLOCATIONS;

use firndb::{
    COUNTER, Compression, Db, Durability, Keyspace, KeyspaceOptions, Result, SharedMemory,
};

const MIB: usize = 1 << 20;
const LIMIT: usize = 16 * MIB;

fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open(dir: &tempfile::TempDir, limit: usize) -> Result<Db> {
    Db::options().durability(Durability::Deferred).memory_limit(limit).open(dir)
}

/// Runs `load` on a new database. Then scans that, opens it again, and reads it by key.
fn assert_within(limit: usize, what: &str, load: impl FnOnce(&Db) -> Result<u64>) -> Result<()> {
    let _turn = take_turn();
    let dir = tempfile::tempdir().unwrap();
    let (peak, done) = heap::peak_during(|| {
        let loaded = load(&open(&dir, limit)?)?;
        read_all(&open(&dir, limit)?, loaded)
    });
    println!("{what}: the heap peaked at {:.1} MiB of {}", peak as f64 / MIB as f64, limit / MIB);
    assert!(peak <= limit);
    done
}

fn read_all(db: &Db, loaded: u64) -> Result<()> {
    let mut found = 0;
    for info in db.keyspaces()? {
        let space = db.raw_view(&info.name)?;
        let mut cursor = space.cursor();
        while cursor.next().is_ok()
            && let Some((key, _)) = cursor.entry()
        {
            assert!(found % 100 != 0 || space.contains(key)?);
            found += 1;
        }
    }
    assert_eq!(found, loaded);
    assert_eq!(db.stats()?.background_errors, 0);
    db.close()
}

/// Entries under keys in no order, spread over keyspaces. The values are text, and compress.
#[derive(Clone, Copy, Debug)]
struct Load {
    limit: usize,
    keyspaces: u64,
    key_len: usize,
    value_len: usize,
    compression: Compression,
}

const PLAIN: Load = Load {
    limit: LIMIT,
    keyspaces: 1,
    key_len: 16,
    value_len: 500,
    compression: Compression::Fast,
};
const TINY: Load = Load { key_len: 8, value_len: 4, ..PLAIN };
const LARGE: Load = Load { value_len: 256 << 10, ..PLAIN };
const LONG_KEYS: Load = Load { key_len: 2000, value_len: 10, ..PLAIN };
const SPREAD: Load = Load { keyspaces: 1000, ..PLAIN };
/// At this limit, several threads share each flush.
const SHARED: Load = Load { limit: 256 * MIB, keyspaces: 8, value_len: 7 * MIB, ..PLAIN };
const DENSE: Load = Load { compression: Compression::Dense, ..PLAIN };

impl Load {
    /// Writes `times` the limit from two threads.
    fn assert_within_limit(self, times: f64) -> Result<()> {
        let count = (times * self.limit as f64) as u64 / (self.key_len + self.value_len) as u64;
        assert_within(self.limit, &format!("{times} times the limit as {self:?}"), |db| {
            let options = KeyspaceOptions::new().compression(self.compression);
            let create = |n: u64| db.keyspace_with(&n.to_string(), options.clone());
            let spaces = (0..self.keyspaces).map(create).collect::<Result<Vec<_>>>()?;
            std::thread::scope(|scope| {
                let second_half = scope.spawn(|| self.write(&spaces, count / 2..count));
                self.write(&spaces, 0..count / 2).and(second_half.join().unwrap())
            })?;
            db.compact().map(|()| count)
        })
    }

    fn write(self, spaces: &[Keyspace], numbers: std::ops::Range<u64>) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(numbers.start);
        let text: Vec<_> = (0..self.value_len + (32 << 10)).map(|_| rng.u8(b'a'..b'q')).collect();
        let mut key = text[..self.key_len].to_vec();
        numbers.into_iter().try_for_each(|n| {
            key[..8].copy_from_slice(&n.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes());
            let value = &text[rng.usize(..32 << 10)..][..self.value_len];
            spaces[(n % self.keyspaces) as usize].put(&key, value)
        })
    }
}

#[test]
fn ordinary_records_stay_within_the_limit() -> Result<()> {
    PLAIN.assert_within_limit(20.0)
}

#[test]
fn tiny_records_stay_within_the_limit() -> Result<()> {
    TINY.assert_within_limit(0.75)
}

#[test]
fn large_values_stay_within_the_limit() -> Result<()> {
    LARGE.assert_within_limit(20.0)
}

#[test]
fn shared_flushes_stay_within_the_limit() -> Result<()> {
    SHARED.assert_within_limit(2.0)
}

#[test]
fn long_keys_stay_within_the_limit() -> Result<()> {
    LONG_KEYS.assert_within_limit(4.0)
}

#[test]
fn a_thousand_keyspaces_stay_within_the_limit() -> Result<()> {
    SPREAD.assert_within_limit(0.5)
}

#[test]
#[ignore = "takes minutes"]
fn long_run_of_tiny_records_stays_within_the_limit() -> Result<()> {
    TINY.assert_within_limit(20.0)
}

#[test]
#[ignore = "takes minutes"]
fn long_run_of_long_keys_stays_within_the_limit() -> Result<()> {
    LONG_KEYS.assert_within_limit(20.0)
}

#[test]
#[ignore = "takes minutes"]
fn long_run_of_dense_tables_stays_within_the_limit() -> Result<()> {
    DENSE.assert_within_limit(20.0)
}

#[test]
#[ignore = "takes minutes"]
fn long_run_of_a_thousand_keyspaces_stays_within_the_limit() -> Result<()> {
    SPREAD.assert_within_limit(20.0)
}

#[test]
fn range_deletes_and_operands_stay_within_the_limit() -> Result<()> {
    const KEYS: u64 = 100_000;
    assert_within(LIMIT, "range deletes and operands", |db| {
        let options = KeyspaceOptions::new().merge_operator(COUNTER);
        let counts: Keyspace<u64> = db.keyspace_with("counts", options)?;
        (0..2 * KEYS).try_for_each(|n| counts.increment(n, 1))?;
        (0..KEYS).map(|n| n * 7919 % KEYS * 2).try_for_each(|n| counts.delete_range(n..=n))?;
        Ok(KEYS)
    })
}

#[test]
fn a_bulk_load_and_a_backup_stay_within_the_limit() -> Result<()> {
    const KEYS: u64 = 100_000;
    assert_within(LIMIT, "a bulk load and a backup", |db| {
        let mut load = db.typed_keyspace::<u64>("numbers")?.bulk_load()?;
        (0..KEYS).try_for_each(|n| load.put(n, format!("{:0700}", n * n)))?;
        load.commit()?;
        db.backup(tempfile::tempdir().unwrap()).map(|()| KEYS)
    })
}

#[test]
fn a_cursor_allocates_nothing_per_step() -> Result<()> {
    let _turn = take_turn();
    let dir = tempfile::tempdir().unwrap();
    let db = open(&dir, LIMIT)?;
    let raw = db.keyspace("raw")?;
    PLAIN.write(std::slice::from_ref(&raw), 0..20_000)?;
    let mut cursor = raw.cursor();
    let before = ALLOCATIONS.get();
    for _ in 0..20_000 {
        cursor.next()?;
        assert_eq!(cursor.entry().unwrap().1.len(), PLAIN.value_len);
    }
    // Entering a table takes a few.
    let allocations = ALLOCATIONS.get() - before;
    assert!(allocations < 400, "{allocations} allocations");
    Ok(())
}

#[test]
fn snapshots_stay_within_the_limit_and_keep_their_moments() -> Result<()> {
    const KEYS: u64 = 10_000;
    let value = |round: u64, n: u64| format!("{round:0100}{n:0100}");
    assert_within(LIMIT, "40 snapshots", |db| {
        let data = db.typed_keyspace::<u64>("data")?;
        let counts: Keyspace =
            db.keyspace_with("counts", KeyspaceOptions::new().merge_operator(COUNTER))?;
        let mut snapshots = Vec::new();
        for round in 0..40 {
            data.clear()?;
            (round..KEYS).try_for_each(|n| data.put(n, value(round, n)))?;
            counts.increment("rounds", 1)?;
            snapshots.push(db.snapshot());
        }
        for (round, snapshot) in (0..).zip(snapshots) {
            assert_eq!(snapshot.counter(&counts, "rounds")?, round as i64 + 1);
            let expected = (round..KEYS).map(|n| (n, value(round, n).into()));
            assert!(snapshot.iter(&data).map(Result::unwrap).eq(expected));
        }
        Ok(KEYS - 39 + 1)
    })
}

#[test]
fn range_deletes_in_many_keyspaces_stay_within_the_limit() -> Result<()> {
    const KEYS: u64 = 2000;
    assert_within(LIMIT, "range deletes in many keyspaces", |db| {
        let create = |n: u64| db.typed_keyspace::<u64>(&n.to_string());
        let spaces = (0..50).map(create).collect::<Result<Vec<_>>>()?;
        for space in &spaces {
            (0..2 * KEYS).try_for_each(|n| space.put(n, "value"))?;
        }
        for n in (0..KEYS).map(|n| n * 7919 % KEYS * 2) {
            spaces.iter().try_for_each(|space| space.delete_range(n..=n))?;
        }
        Ok(50 * KEYS)
    })
}

#[test]
fn databases_stay_within_a_limit_that_they_share() -> Result<()> {
    let _turn = take_turn();
    let root = tempfile::tempdir().unwrap();
    let options = Db::options().durability(Durability::Deferred);
    let options = options.shared_memory(&SharedMemory::new(LIMIT));
    let (peak, done) = heap::peak_during(|| {
        let open = |n: u64| options.open(root.path().join(n.to_string()));
        let databases = (0..12).map(open).collect::<Result<Vec<_>>>()?;
        let spaces = databases.iter().map(|db| db.keyspace("data")).collect::<Result<Vec<_>>>()?;
        Load { keyspaces: 12, ..PLAIN }.write(&spaces, 0..72_000)?;
        databases.iter().try_for_each(|db| read_all(db, 6000))
    });
    assert!(peak <= LIMIT, "{peak} bytes");
    done
}
