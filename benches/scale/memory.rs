//! The peak of the heap, under workloads that pile things up on it.

use std::time::Instant;

use firndb::{Db, SharedMemory};
use tempfile::tempdir;

use crate::heap;
use crate::support::*;

const LIMIT: usize = 64 * MIB;

fn report(what: String, limit: usize, work: impl FnOnce() -> Outcome) -> Outcome {
    let began = Instant::now();
    let (peak, done) = heap::peak_during(work);
    let peak = mib(peak as u64);
    println!("{what}: {peak:.0} MiB of heap under {}, in {:.1?}", limit / MIB, began.elapsed());
    done
}

fn report_on_one(what: String, work: impl FnOnce(&Db) -> Outcome) -> Outcome {
    let dir = tempdir()?;
    report(what, LIMIT, || work(&deferred().memory_limit(LIMIT).open(&dir)?))
}

/// Four million puts, with snapshots that are taken evenly among them and all kept.
pub fn snapshots(count: u64) -> Outcome {
    const PUTS: u64 = 4_000_000;
    let events = events();
    report_on_one(format!("{count} snapshots under load"), |db| {
        let space = db.keyspace("data")?;
        let mut snapshots = Vec::new();
        for n in 0..PUTS {
            space.put(key(n), &events[n as usize % events.len()])?;
            if count > 0 && (n + 1) % (PUTS / count) == 0 {
                snapshots.push((n, db.snapshot()));
            }
        }
        for (n, snapshot) in snapshots {
            assert!(snapshot.contains(&space, key(n))? && !snapshot.contains(&space, key(n + 1))?);
        }
        Ok(())
    })
}

/// A million range deletes, each of one of two million keys, and then gets.
pub fn range_deletes(keyspace_count: u64) -> Outcome {
    const KEYS: u64 = 2_000_000;
    let events = events();
    report_on_one(format!("range deletes in {keyspace_count} keyspaces"), |db| {
        let spaces = keyspaces(db, keyspace_count)?;
        let space = |n: u64| &spaces[(n / 2 % keyspace_count) as usize];
        (0..KEYS).try_for_each(|n| space(n).put(key(n), &events[n as usize % events.len()]))?;
        (0..KEYS).step_by(2).try_for_each(|n| space(n).delete_range(key(n)..=key(n)))?;
        for n in (0..KEYS).step_by(7) {
            assert_eq!(space(n).contains(key(n))?, n % 2 == 1);
        }
        Ok(())
    })
}

/// Two gigabytes of keys that each start with one of 50 prefixes, and then gets.
pub fn prefixes(prefix_len: u64) -> Outcome {
    let count = (2 << 30) / prefix_len;
    let noise = Noise::new();
    let key = |n: u64| [noise.value(n % 50, prefix_len as usize), &key(n)].concat();
    report_on_one(format!("keys with prefixes of {prefix_len} bytes"), |db| {
        let space = db.keyspace("data")?;
        (0..count).try_for_each(|n| space.put(key(n), "value"))?;
        for n in (0..count).step_by(7) {
            assert!(space.contains(key(n))?);
        }
        Ok(())
    })
}

/// Six million puts: half into one database, and half over all that share the default limit with it.
pub fn databases(count: u64) -> Outcome {
    const SHARED: usize = 256 * MIB;
    let root = tempdir()?;
    let events = events();
    report(format!("{count} databases that share a limit"), SHARED, || {
        let options = deferred().shared_memory(&SharedMemory::new(SHARED));
        let open = |n: u64| options.open(root.path().join(n.to_string()))?.keyspace("data");
        let spaces = (0..count).map(open).collect::<Result<Vec<_>, _>>()?;
        for n in 0..6_000_000 {
            let space = &spaces[if n % 2 == 0 { 0 } else { (n / 2 % count) as usize }];
            space.put(key(n), &events[n as usize % events.len()])?;
        }
        Ok(())
    })
}
