//! Readers beside writers, and writers beside each other.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use firndb::{Db, Keyspace, Options, Uid64};

use crate::ledger::{Ledger, Progress, WORKERS};
use crate::limit::time_limit;
use crate::support::*;

fn read_beside_writers(options: Options, steps: u64) -> Outcome {
    let (_dir, db) = fresh(options)?;
    let ledger = Ledger::open(&db)?;
    let mut seen = Progress::default();
    let read = || {
        // Neither what was acknowledged nor what was seen before may be missing.
        let finished = ledger.finished();
        seen = ledger.check(std::array::from_fn(|at| seen[at].max(finished[at])))?;
        Ok(())
    };
    let write = || in_parallel(WORKERS, |worker| ledger.take_steps(worker, steps));
    beside(read, || beside(|| Ok(db.compact()?), write))?;
    assert_eq!(ledger.check(seen)?, [steps; WORKERS as usize]);
    assert_eq!(db.stats()?.background_errors, 0);
    Ok(())
}

#[test]
fn readers_see_whole_deferred_commits_in_order() -> Outcome {
    read_beside_writers(deferred(256 * KIB), 1000)
}

#[test]
fn readers_see_whole_synced_commits_in_order() -> Outcome {
    read_beside_writers(Db::options().memory_limit(256 * KIB).memory_map(false), 200)
}

#[test]
fn a_get_never_goes_back_in_time() -> Outcome {
    let (_dir, db) = fresh(deferred(256 * KIB))?;
    let raw = db.keyspace("raw")?;
    let written = AtomicU64::new(0);
    let mut seen = 0;
    let read = || {
        let at_least = written.load(SeqCst).max(seen);
        seen = number(raw.get("latest")?);
        assert!(seen >= at_least, "{seen} after {at_least}");
        Ok(())
    };
    beside(read, || {
        for n in 1..=30_000_u64 {
            raw.put("latest", n.to_be_bytes())?;
            written.store(n, SeqCst);
        }
        Ok(())
    })
}

/// A memtable of 4 KiB holds four of these values at most, so each round takes two rotations.
fn rotate_a_tiny_memtable(rounds: u64) -> Outcome {
    const WRITERS: u64 = 8;
    let (dir, db) = fresh(deferred(64 * KIB))?;
    let numbers: Keyspace<(u64, u64)> = db.typed_keyspace("numbers")?;
    in_parallel(WRITERS, |writer| {
        Ok((0..rounds).try_for_each(|n| numbers.put((n % 50, writer), noise(n ^ writer, 1000)))?)
    })?;
    let last_round =
        (rounds - 50..rounds).flat_map(|n| (0..WRITERS).map(move |writer| (n, writer)));
    let expected = last_round.map(|(n, writer)| ((n % 50, writer), noise(n ^ writer, 1000).into()));
    let expected: Vec<_> = expected.collect();
    assert!(all(numbers.iter()) == expected);
    db.close()?;
    assert!(all(Db::open(&dir)?.typed_keyspace::<(u64, u64)>("numbers")?.iter()) == expected);
    Ok(())
}

#[test]
fn many_writers_rotate_a_tiny_memtable_and_lose_nothing() -> Outcome {
    rotate_a_tiny_memtable(100)
}

#[test]
#[ignore = "takes a minute"]
fn long_run_of_rotations_loses_nothing() -> Outcome {
    rotate_a_tiny_memtable(1000)
}

#[test]
fn a_multi_get_reads_one_moment() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB))?;
    let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
    let read = || {
        let values = numbers.get_many(0..40)?;
        assert!(values.len() == 40 && values.iter().all(|value| *value == values[0]));
        Ok(())
    };
    beside(read, || {
        for round in 0..1000_u64 {
            let mut batch = db.batch();
            (0..40).for_each(|key| batch.put(&numbers, key, round.to_be_bytes()));
            batch.commit()?;
        }
        Ok(())
    })
}

#[test]
fn each_job_goes_to_exactly_one_worker() -> Outcome {
    let _limit = time_limit();
    const JOBS: u64 = 4000;
    let (_dir, db) = fresh(deferred(MIB))?;
    let jobs: Keyspace<Uid64> = db.typed_keyspace("jobs")?;
    // Even threads produce, and odd ones consume as many.
    let taken = in_parallel(8, |thread| {
        let mut taken = Vec::new();
        for n in 0..JOBS {
            if thread % 2 == 0 {
                jobs.append((thread / 2 * JOBS + n).to_be_bytes())?;
                continue;
            }
            while taken.len() as u64 == n {
                match jobs.pop_first()? {
                    Some(job) => taken.push(job),
                    None => assert!(jobs.wait_first(PATIENCE)?.is_some()),
                }
            }
        }
        assert!(taken.is_sorted());
        Ok(taken)
    })?;
    let mut done: Vec<_> = taken.concat().into_iter().map(|(_, job)| number(Some(job))).collect();
    done.sort_unstable();
    assert!(done.into_iter().eq(0..4 * JOBS));
    assert_eq!(jobs.first()?, None);
    Ok(())
}

#[test]
fn an_entry_that_stays_reaches_every_waiting_thread() -> Outcome {
    let db = Db::temporary()?;
    let jobs = db.keyspace("jobs")?;
    let found = in_parallel(20, |thread| match thread {
        0 => {
            std::thread::sleep(Duration::from_millis(50));
            Ok(jobs.put("job", "").is_ok())
        }
        // Those that give up at about that moment must not take the wake-up with them.
        1..8 => Ok(jobs.wait_first(Duration::from_millis(46 + thread)).is_ok()),
        _ => Ok(jobs.wait_first(Duration::MAX)?.is_some()),
    })?;
    assert_eq!(found, [true; 20]);
    Ok(())
}

#[test]
fn an_entry_that_moves_among_tombstones_is_always_found() -> Outcome {
    let (_dir, db) = fresh(deferred(MIB))?;
    let places: Keyspace<u64> = db.typed_keyspace("places")?;
    places.put(0, "token")?;
    let look = || {
        assert_eq!((all(places.iter()).len(), all(places.iter().rev()).len()), (1, 1));
        Ok(())
    };
    beside(look, || {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut place = 0;
        for _ in 0..30_000 {
            let mut batch = db.batch();
            batch.delete(&places, place);
            place = rng.u64(..500);
            batch.put(&places, place, "token");
            batch.commit()?;
        }
        Ok(())
    })
}

#[test]
fn threads_that_create_and_drop_keyspaces_agree() -> Outcome {
    let (dir, db) = fresh(deferred(256 * KIB))?;
    in_parallel(8, |thread| {
        for round in 0..40_u64 {
            db.typed_keyspace::<u64>(&format!("shared {}", round % 10))?.put(thread, "here")?;
            let own = db.typed_keyspace::<u64>(&format!("own {thread}"))?;
            assert_eq!(own.first()?, None);
            own.put(round, noise(round, 2000))?;
            assert!(db.drop_keyspace(own.name())?);
        }
        Ok(())
    })?;
    db.close()?;
    let db = Db::open(&dir)?;
    assert_eq!(db.keyspaces()?.len(), 10);
    for info in db.keyspaces()? {
        assert_eq!(db.raw_view(&info.name)?.iter().count(), 8);
    }
    Ok(())
}
